//! A home in a temporary folder, with a source folder and the verbs that every test uses.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Mutex, Once, mpsc},
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use entail_api::{
    Call, Result, Selector, Urgency,
    verbs::{self, CartridgeInfo, CartridgeMark, Place, Verb},
};
use entail_client::{ArchiveOptions, Archived, Client, Progress, Recalled};
use entail_home::{
    Home, Session,
    config::Config,
    request::{Report, Request, Source},
};
use entail_node::{DriveStatus, Service};
use entail_sim::{Injection, Library, Spec};
use entail_wave::{Barcode, Cancel};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;
pub const COLLECTION: &str = "data";
/// A test that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// Every line that any test's home has logged.
pub static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Logger;

impl Write for Logger {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        eprint!("{line}");
        LOG.lock().unwrap().push(line.into_owned());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Content by relative path.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

pub fn files_in(folder: &Path) -> Files {
    let (mut files, mut folders) = (Files::new(), vec![folder.to_owned()]);
    while let Some(next) = folders.pop() {
        for path in fs::read_dir(next).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else {
                let name = path.strip_prefix(folder).unwrap().to_str().unwrap();
                files.insert(name.to_owned(), fs::read(&path).unwrap());
            }
        }
    }
    files
}

#[track_caller]
pub fn assert_same(found: &Files, expected: &Files) {
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
    expected.iter().for_each(|(name, bytes)| assert!(found[name] == *bytes, "{name} differs"));
}

#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE / 3, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The `number`th rewritable cartridge, from 1. Blanks are taken in this order.
pub fn barcode(number: u16) -> String {
    format!("E{number:05}L9")
}

pub fn request<V: Verb>(fields: serde_json::Value) -> V {
    serde_json::from_value(fields).unwrap()
}

pub fn recall_request(version: &str, folder: &Path, urgency: Urgency) -> Request {
    Request::Recall {
        version: version.parse().unwrap(),
        folder: folder.into(),
        selector: Selector::default(),
        overwrite: false,
        urgency,
    }
}

pub fn archive_request(folder: &Path, collection: &str, options: ArchiveOptions) -> Request {
    let (source, collection) = (Source::Folder(folder.into()), collection.parse().unwrap());
    Request::Archive { source, collection, options: Box::new(options) }
}

pub struct Rig {
    pub home: Home,
    pub source: PathBuf,
    folder: TempDir,
    /// Ends the process unless it is dropped in time.
    _watchdog: mpsc::Sender<()>,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|_, _| ())
    }

    /// By default: code 2+1, xorbs of 1 MiB, a stage of 8 MiB, and 4 drives.
    pub fn with(adjust: impl FnOnce(&mut Config, &mut Spec)) -> Self {
        static LOGGING: Once = Once::new();
        LOGGING
            .call_once(|| tracing_subscriber::fmt().without_time().with_writer(|| Logger).init());
        let (watchdog, dropped) = mpsc::channel();
        let test = std::thread::current();
        std::thread::spawn(move || {
            if dropped.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                writeln!(io::stderr(), "{} has hung", test.name().unwrap_or_default()).ok();
                std::process::exit(1);
            }
        });
        let (mut config, mut spec) = (Config::default(), Spec::default());
        (config.xorb_size, config.stage.size) = (ByteSize::mib(1), ByteSize::mib(8));
        adjust(&mut config, &mut spec);
        let folder = tempfile::tempdir().unwrap();
        let home = Home::create(&folder.path().join("home"), &config, Default::default(), &spec);
        let source = folder.path().join("source");
        fs::create_dir(&source).unwrap();
        Self { home: home.unwrap(), source, folder, _watchdog: watchdog }
    }

    pub fn library(&self) -> &Library {
        self.home.simulator.as_ref().unwrap()
    }

    pub fn inject(&self, fault: Injection) {
        self.library().inject(fault).unwrap();
    }

    pub fn serials(&self) -> Vec<String> {
        self.library().drive_serials().unwrap()
    }

    pub fn session(&self) -> Session {
        self.home.session(&Cancel::default()).unwrap()
    }

    pub fn scratch(&self) -> TempDir {
        tempfile::tempdir_in(&self.folder).unwrap()
    }

    pub fn put(&self, name: &str, length: usize) {
        let path = self.source.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, noise(entail_codec::crc32c(name.as_bytes()).into(), length)).unwrap();
    }

    /// Adds a folder of a little over 6 MiB, in files large, small and empty.
    pub fn put_sample(&self, folder: &str) {
        for (number, length) in [4 * MIB + 3, 2 * MIB, 70_000, 1, 0].into_iter().enumerate() {
            self.put(&format!("{folder}/{number}"), length);
        }
    }

    pub fn run(&self, request: &Request) -> Result<Report> {
        self.session().run(request, &Progress::default(), &Cancel::default()).0
    }

    pub fn try_ask<V: Verb>(&self, verb: V) -> Result<V::Reply> {
        let call = Call { caller: "tester".into(), ..Call::default() };
        if V::ONLY_LOOKS {
            verbs::ask(&self.home.looking(), &verb, &call)
        } else {
            verbs::ask(&self.session().planner, &verb, &call)
        }
    }

    #[track_caller]
    pub fn ask<V: Verb>(&self, verb: V) -> V::Reply {
        self.try_ask(verb).unwrap()
    }

    /// Changes the collection's policy.
    pub fn configure(&self, mut fields: serde_json::Value) {
        fields["collection"] = COLLECTION.into();
        self.ask(request::<verbs::Configure>(fields));
    }

    pub fn cartridges(&self) -> Vec<CartridgeInfo> {
        self.ask(verbs::Cartridges {}).0
    }

    pub fn cartridge(&self, barcode: &str) -> CartridgeInfo {
        self.cartridges().into_iter().find(|cartridge| cartridge.barcode.0 == barcode).unwrap()
    }

    pub fn mark(&self, barcode: &Barcode, mark: CartridgeMark) {
        self.ask(verbs::Mark { barcode: barcode.clone(), mark, note: String::new() });
    }

    pub fn label(&self, barcode: &Barcode, erase: bool) -> Result<verbs::CartridgeList> {
        self.try_ask(verbs::Relabel { barcodes: vec![barcode.clone()], erase })
    }

    pub fn as_client<T>(&self, work: impl FnOnce(Client<'_>) -> T) -> T {
        let (session, progress, cancel) =
            (self.session(), &Progress::default(), &Cancel::default());
        work(Client { planner: &session.planner, progress, cancel })
    }

    pub fn try_archive(&self, options: ArchiveOptions) -> Result<Archived> {
        match self.run(&archive_request(&self.source, COLLECTION, options))? {
            Report::Archived(report) => Ok(report),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn archive(&self) -> Archived {
        let report = self.try_archive(ArchiveOptions::default()).unwrap();
        assert_eq!(report.problems, []);
        assert!(report.version.as_ref().unwrap().committed);
        report
    }

    #[track_caller]
    pub fn archive_sample(&self, folder: &str) {
        self.put_sample(folder);
        self.archive();
    }

    #[track_caller]
    pub fn recall(&self, version: &str) -> (Recalled, Files) {
        let copy = self.scratch();
        match self.run(&recall_request(version, copy.path(), Urgency::Prompt)).unwrap() {
            Report::Recalled(report) => (report, files_in(copy.path())),
            other => panic!("{other:?}"),
        }
    }

    /// The newest version comes back as the source now is.
    #[track_caller]
    pub fn assert_intact(&self) -> Recalled {
        let (report, files) = self.recall(COLLECTION);
        assert_eq!(report.problems, []);
        assert_same(&files, &files_in(&self.source));
        report
    }

    /// Also, every injection has struck, and parity still covers the loss of a cartridge.
    #[track_caller]
    pub fn assert_survived(&self) {
        self.assert_intact();
        assert_eq!(self.library().armed().unwrap(), []);
        self.library().destroy(&self.holders()[0]).unwrap();
        assert!(self.assert_intact().decoded_bytes > 0 || self.home.config.code.k() == 1);
    }

    /// The cartridges that a healthy recall reads, fullest first.
    pub fn holders(&self) -> Vec<String> {
        let everything =
            verbs::Where { source: COLLECTION.parse().unwrap(), path: Default::default() };
        let mut data = Vec::from_iter(self.ask(everything).data);
        data.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        data.into_iter().map(|(barcode, _)| barcode.0).collect()
    }

    pub fn used(&self) -> Vec<Barcode> {
        let all = self.cartridges().into_iter();
        all.filter(|cartridge| cartridge.used_bytes > 0).map(|used| used.barcode).collect()
    }

    pub fn state(&self, barcode: &str) -> String {
        self.cartridge(barcode).state
    }

    pub fn in_state(&self, state: &str) -> Vec<String> {
        let all = self.cartridges().into_iter();
        all.filter(|cartridge| cartridge.state == state).map(|found| found.barcode.0).collect()
    }

    pub fn drives(&self) -> Vec<DriveStatus> {
        self.session().node().unwrap().drives()
    }

    pub fn ready_drives(&self) -> Vec<String> {
        let ready = self.drives().into_iter().filter(|drive| drive.service == Service::Ready);
        ready.map(|drive| drive.serial).collect()
    }

    /// Every drive is in service, and every cartridge is in its slot.
    #[track_caller]
    pub fn assert_no_operator_needed(&self) {
        assert_eq!(self.ready_drives().len(), self.serials().len(), "{:#?}", self.drives());
        for cartridge in self.cartridges() {
            assert_eq!(cartridge.place, Place::Slot, "{cartridge:?}");
        }
    }

    pub fn stage_bytes(&self) -> u64 {
        let files = fs::read_dir(self.home.path.join("stage")).unwrap();
        files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
    }
}
