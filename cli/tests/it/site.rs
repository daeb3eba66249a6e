//! A temporary folder in which commands run, with `home/` and `src/` in it.

use std::{
    fs::{self, File},
    os::unix::{fs::FileExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rand::{Rng, SeedableRng, rngs::SmallRng};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;
const NOBODY: u32 = 65534;
const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// One field of each item of a JSON array.
pub fn each<'a>(array: &'a Value, field: &str) -> Vec<&'a str> {
    array.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

pub struct Site {
    folder: TempDir,
    binary: PathBuf,
    user: Option<u32>,
    environment: Vec<(&'static str, &'static str)>,
}

/// It is killed if it is dropped.
pub struct Running {
    pub child: Child,
    what: String,
    outputs: [File; 2],
}

pub struct Ran {
    what: String,
    pub status: Option<i32>,
    pub out: Vec<u8>,
    pub err: String,
}

impl Site {
    /// With no home yet.
    pub fn bare() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("src")).unwrap();
        Self {
            folder,
            binary: env!("CARGO_BIN_EXE_entail").into(),
            user: None,
            environment: Vec::new(),
        }
    }

    pub fn new() -> Self {
        Self::with("")
    }

    /// `options` are for `entail init`.
    pub fn with(options: &str) -> Self {
        let site = Self::bare();
        site.ok(&format!("init --stage-size 4MiB --xorb-size 1MiB {options}"));
        site
    }

    /// Has `first` and `second` in the collection `data`, each whole on a cartridge of its own. A
    /// small stage could cut them apart.
    pub fn on_two_cartridges(options: &str) -> Self {
        let site = Self::bare();
        site.ok(&format!("init {options}"));
        for name in ["first", "second"] {
            site.put(name, MIB / 2);
            site.ok("archive src data");
        }
        site
    }

    /// Root can read and write anything, so from here on it runs commands as nobody.
    pub fn unprivileged(mut self) -> Self {
        if geteuid().is_root() {
            let copy = self.path("entail");
            self.sh(&format!("ln \"$ENTAIL\" entail || cp \"$ENTAIL\" entail; chown -R {NOBODY}:{NOBODY} home src; chown {NOBODY} ."));
            (self.binary, self.user) = (copy, Some(NOBODY));
        }
        self
    }

    pub fn with_env(mut self, name: &'static str, value: &'static str) -> Self {
        self.environment.push((name, value));
        self
    }

    /// Makes the library take real time, so that there is a middle to a job.
    pub fn pace(&self, mechanics_speedup: Option<u32>) {
        let path = self.path("home/library/spec.json");
        let mut spec: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let real_time = |speedup| json!({ "real_time": { "mechanics_speedup": speedup } });
        spec["pace"] = mechanics_speedup.map_or(json!("virtual"), real_time);
        fs::write(path, spec.to_string()).unwrap();
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn read(&self, relative: &str) -> Vec<u8> {
        fs::read(self.path(relative)).unwrap()
    }

    /// Writes noise to a file of the source.
    pub fn put(&self, name: &str, length: usize) {
        let (path, mut bytes) = (self.path("src").join(name), vec![0; length]);
        let seed = u64::from(entail_codec::crc32c(name.as_bytes())) + length as u64;
        SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Puts `a`, `sub/b` and `sub/c.log` in the collection `data`.
    pub fn archived(self) -> Self {
        self.put("a", 3 * MIB);
        self.put("sub/b", 70_000);
        self.put("sub/c.log", 10);
        self.ok("archive src data");
        self
    }

    fn spawn(&self, command: &mut Command) -> Running {
        let outputs = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let [out, err] = outputs.each_ref().map(|file| file.try_clone().unwrap());
        let what = format!("{:?}", Vec::from_iter(command.get_args()));
        command.current_dir(&self.folder).env("ENTAIL_HOME", self.path("home"));
        command.env("ENTAIL", &self.binary).env("LC_ALL", "C").envs(self.environment.clone());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        let child = command.stdin(Stdio::piped()).stdout(out).stderr(err).spawn().unwrap();
        Running { child, what, outputs }
    }

    /// `line` is split at spaces.
    pub fn start(&self, line: &str) -> Running {
        self.spawn(Command::new(&self.binary).args(line.split_whitespace()))
    }

    pub fn run(&self, line: &str) -> Ran {
        self.start(line).finish()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        self.run(line).exits(0)
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.ok(&format!("{line} --json")).json()
    }

    /// It exits with status 1, and gives this reason.
    #[track_caller]
    pub fn fails(&self, line: &str, reason: &str) -> Ran {
        self.run(line).exits(1).says(reason)
    }

    /// In the script, `entail` is the binary.
    pub fn bash(&self, script: &str) -> Ran {
        let script = format!("entail() {{ \"$ENTAIL\" \"$@\"; }}\n{script}");
        self.spawn(Command::new("bash").args(["-e", "-o", "pipefail", "-c", &script])).finish()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.bash(script).exits(0).text()
    }

    /// The files of a version, as `entail ls` spells them.
    #[track_caller]
    pub fn files(&self, selection: &str) -> Vec<String> {
        let mut listing = self.json(&format!("ls {selection}"));
        listing.as_array_mut().unwrap().retain(|entry| entry["kind"] == "file");
        each(&listing, "path").into_iter().map(String::from).collect()
    }

    /// By GNU find and tar: names, kinds, modes, owners, times, links, attributes and content.
    #[track_caller]
    pub fn assert_same(&self, one: &str, other: &str) {
        let describe = |folder| {
            self.sh(&format!(
                "cd {folder}; find . -mindepth 1 -printf '%p %y %m %U %G %T@ %n %l\\0' | sort -z | cat -v
                 tar -c --sort=name --format=pax --xattrs --mtime=@0 --mode=700 \
                     --pax-option=exthdr.name=x,delete=atime,delete=ctime . | cksum"
            ))
        };
        let (one, other) = (describe(one), describe(other));
        one.split("^@").zip(other.split("^@")).for_each(|(one, other)| assert_eq!(one, other));
    }

    /// The collection `data` comes back as the source now is.
    #[track_caller]
    pub fn assert_intact(&self) -> Value {
        let report = self.json("recall data copy");
        self.assert_same("src", "copy");
        self.sh("chmod -R u+rwX copy; rm -r copy");
        self.assert_stage_is_empty();
        report
    }

    #[track_caller]
    pub fn assert_stage_is_empty(&self) {
        assert_eq!(self.sh("find home/stage -type f -size +0"), "");
    }

    /// The cartridges that hold a file of the collection `data`.
    pub fn holders(&self, path: &str) -> Vec<String> {
        let found = self.json(&format!("where data {path}"));
        found["data"].as_object().unwrap().keys().cloned().collect()
    }

    /// As far as the catalogue knows, which is what has verified.
    pub fn tape_bytes(&self) -> u64 {
        let all = self.json("cartridge list");
        all.as_array().unwrap().iter().map(|one| one["used_bytes"].as_u64().unwrap()).sum()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.bash("chmod -R u+rwX -- */");
    }
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn finish(mut self) -> Ran {
        drop(self.child.stdin.take());
        wait_until(|| self.has_ended());
        let [out, err] = self.outputs.each_ref().map(|file| {
            let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
            file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
        });
        let (status, err) =
            (self.child.wait().unwrap().code(), String::from_utf8_lossy(&err).into());
        Ran { what: std::mem::take(&mut self.what), status, out, err }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

impl Ran {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.out).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.out).unwrap()
    }

    fn transcript(&self) -> String {
        format!("{}\n{:.1000}\n{}", self.what, self.out.escape_ascii().to_string(), self.err)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.transcript());
        self
    }

    /// On standard error.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.err.contains(words), "no {words:?} from {}", self.transcript());
        self
    }

    /// On standard output.
    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        assert!(self.text().contains(words), "no {words:?} from {}", self.transcript());
        self
    }
}
