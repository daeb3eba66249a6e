//! Nodes in this process, and just enough of a planner to use them.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use entail_codec::{
    ArchiveId, LabelId, StripeId,
    block::BlockSize,
    chunk::{Compression, Part},
    keys::{Cursor, KeyTree, Role as KeyRole, Secret},
    stripe::{Code, Coefficient, Stripe},
};
use entail_fleet::Fleet;
use entail_net::{Authority, Client, Identity, Peer, Role};
use entail_node::{LocalNode, Pool, Settings, ShardPlan};
use entail_node_server::Options;
use entail_sim::Spec;
use entail_wave::{
    Announcement, Barcode, Cancel, Download, EPOCH_HEADER, Failure, Fragment, Frame, Health,
    Member, Node, Outbox, Piece, ReadReport, ReadWave, StripePlan, Target, Term, Tile, Volume,
    Welcome, WriteMount, WriteWave,
};
use rand::Rng;

use crate::link::{Faults, relay};

pub const MIB: usize = 1 << 20;
const ARCHIVE: ArchiveId = ArchiveId([7; 16]);

pub struct Rig {
    pub fleet: Fleet,
    pub sites: Vec<Site>,
    keys: KeyTree,
    lease: Duration,
    stage_bytes: u64,
    folder: tempfile::TempDir,
}

type Serving = JoinHandle<Result<(), Failure>>;

pub struct Site {
    name: String,
    pub home: PathBuf,
    pub control: Arc<Faults>,
    pub streams: Arc<Faults>,
    running: Option<(Cancel, Serving, SocketAddr)>,
}

/// One stripe on tape. Each xorb is one strand of objects, which are tagged in order.
pub struct Stored {
    pub stripe: Stripe,
    pub volumes: Vec<Volume>,
    pub blocks: Vec<u64>,
    /// By xorb.
    pub parts: Vec<Vec<(u32, Part)>>,
    pub content: Vec<Vec<u8>>,
}

pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "never: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn volume(barcode: &str) -> Volume {
    Volume { barcode: Barcode(barcode.into()), label: LabelId(rand::random()) }
}

pub fn identity(tls: &std::path::Path, role: Role, name: &str) -> Identity {
    let authority = Authority::load(tls).unwrap();
    let issued = authority.issue(&Peer::new(role, name).unwrap(), &[]).unwrap();
    Identity::from_pem(authority.trust().clone(), &issued.certificate, &issued.key).unwrap()
}

impl Site {
    pub fn stop(&mut self) {
        if let Some((stop, thread, _)) = self.running.take() {
            stop.set();
            thread.join().unwrap().unwrap();
        }
    }

    pub fn cut(&self, cut: bool) {
        [&self.control, &self.streams].iter().for_each(|link| link.cut.store(cut, Relaxed));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.fleet.stop();
        self.sites.iter_mut().for_each(Site::stop);
    }
}

impl Rig {
    /// A node for each letter, which its barcodes start with.
    pub fn new(prefixes: &str, lease_s: u64, stage_mib: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        entail_net::provide(&folder.path().join("tls"), "local").unwrap();
        let site = |(number, prefix): (usize, char)| {
            let (name, home) = (format!("n{number}"), folder.path().join(number.to_string()));
            let spec =
                Spec { drives: 2, cartridges: 4, barcode_prefix: prefix.into(), ..Spec::default() };
            entail_sim::Library::create(&home.join("library"), &spec).unwrap();
            Site { name, home, control: Arc::default(), streams: Arc::default(), running: None }
        };
        let mut rig = Self {
            fleet: Fleet::new(identity(&folder.path().join("tls"), Role::Planner, "p"), 1),
            sites: prefixes.chars().enumerate().map(site).collect(),
            keys: KeyTree::new(ARCHIVE, Secret(rand::random())),
            lease: Duration::from_secs(lease_s),
            stage_bytes: (stage_mib * MIB) as u64,
            folder,
        };
        (0..rig.sites.len()).for_each(|site| rig.start(site));
        rig
    }

    pub fn identity(&self, role: Role, name: &str) -> Identity {
        identity(&self.folder.path().join("tls"), role, name)
    }

    pub fn start(&mut self, number: usize) {
        let (site, stop) = (&self.sites[number], Cancel::default());
        let library = entail_sim::Library::open(&site.home.join("library")).unwrap();
        let options = Options {
            identity: self.identity(Role::Node, &site.name),
            site: "here".into(),
            listen: "127.0.0.1:0".parse().unwrap(),
            advertise: None,
            planners: Vec::new(),
            archive: Some(Welcome { archive: ARCHIVE, block_size: BlockSize::default() }),
            lease: self.lease,
            stop_after: Duration::from_secs(10),
            state: site.home.join("node"),
        };
        let settings = Settings {
            name: site.name.clone(),
            site: options.site.clone(),
            simulated: true,
            archive: ARCHIVE,
            block_size: BlockSize::default(),
            changer: library.changer_serial(),
            drives: Vec::new(),
            take_over: Vec::new(),
            pool: Pool::new(&["*".into()]).unwrap(),
            stage: site.home.join("stage"),
            stage_bytes: self.stage_bytes,
            state: options.state.clone(),
            cancel: stop.clone(),
        };
        // A loopback address of its own has every port free.
        let listen =
            SocketAddr::from(([127, rand::random_range(1..255), rand::random(), 9], 17_000));
        let allowed = rustix::thread::sched_getaffinity(None).unwrap();
        let shard = ShardPlan {
            core: (0..).find(|&core| allowed.is_set(core)).unwrap(),
            drives: Vec::new(),
            listen: Some(listen),
            advertise: Some(relay(listen, &site.streams).to_string()),
        };
        let (file, own_stop) = (options.state.join("address"), stop.clone());
        let start = move |_| LocalNode::start_placed(library.bus(), settings, &[shard]);
        let thread =
            std::thread::spawn(move || entail_node_server::serve(options, start, &own_stop));
        eventually("the node listens", || file.exists() || thread.is_finished());
        let address = std::fs::read_to_string(file).unwrap().trim().parse().unwrap();
        self.sites[number].running = Some((stop, thread, address));
        self.fleet.announce(&self.announcement(number)).ok();
    }

    pub fn announcement(&self, site: usize) -> Announcement {
        let Site { name, control, running, .. } = &self.sites[site];
        let address = relay(running.as_ref().unwrap().2, control).to_string();
        Announcement { name: name.clone(), site: "here".into(), address }
    }

    /// It passes no relay.
    pub fn url(&self, site: usize) -> String {
        format!("https://{}", self.sites[site].running.as_ref().unwrap().2)
    }

    pub fn client(&self, site: usize, role: Role, epoch: u64) -> Client {
        let client =
            Client::new(&self.url(site), "node.entail", None, Some(&self.identity(role, "x")));
        client.unwrap().with_header(EPOCH_HEADER, epoch.to_string())
    }

    pub fn health(&self, site: usize) -> Health {
        self.client(site, Role::Monitor, 0).get("/v1/health").unwrap()
    }

    pub fn assert_idle(&self) {
        for site in (0..self.sites.len()).filter(|&site| self.sites[site].running.is_some()) {
            let is_idle = |health: Health| health.stage_used_tiles + health.running_waves == 0;
            eventually("stages empty, and waves end", || is_idle(self.health(site)));
        }
    }

    /// Stages objects of these sizes as one strand.
    pub fn stage(&self, sizes: &[usize]) -> (Vec<Tile>, Vec<Part>, Vec<Vec<u8>>) {
        let ((staged, tiles), lease) =
            (flume::unbounded(), self.keys.lease(rand::random(), 0).unwrap());
        let staged = Box::new(move |tile| staged.send(tile).is_ok());
        let inlet = self.fleet.ingest(lease, Compression::Off, staged).unwrap();
        let mut outbox = Outbox::new(inlet.open().unwrap());
        let send = |&bytes: &usize| {
            let mut content = vec![0; bytes];
            rand::rng().fill_bytes(&mut content);
            outbox.write(&content).and_then(|()| outbox.end_object()).map(|_| content).unwrap()
        };
        let content = sizes.iter().map(send).collect();
        let parts = outbox.drain().unwrap();
        outbox.close().unwrap();
        (tiles.try_iter().collect(), parts, content)
    }

    /// A stripe with a xorb for each list of sizes, and a parity for each further barcode.
    pub fn plan(&self, xorbs: &[&[usize]], barcodes: &[&str]) -> (WriteWave, Stored) {
        let code =
            Code::try_from((xorbs.len() as u8, (barcodes.len() - xorbs.len()) as u8)).unwrap();
        let (mut runs, mut parts, mut content) = (Vec::new(), Vec::new(), Vec::new());
        for sizes in xorbs {
            let (tiles, own, objects) = self.stage(sizes);
            runs.push(tiles);
            parts.push((content.len() as u32..).zip(own).collect());
            content.extend(objects);
        }
        let plan = StripePlan::new(StripeId(rand::random()), code, runs, Vec::new());
        let volumes = Vec::from_iter(barcodes.iter().map(|barcode| volume(barcode)));
        let mounts =
            volumes.iter().enumerate().map(|(member, volume)| mount(volume, member)).collect();
        let stored =
            Stored { stripe: plan.stripe.clone(), volumes, blocks: Vec::new(), parts, content };
        let block_size = BlockSize::default();
        (WriteWave { block_size, stripes: vec![plan], mounts, sources: Vec::new() }, stored)
    }

    pub fn store(&self, xorbs: &[&[usize]], barcodes: &[&str]) -> Stored {
        let (wave, mut stored) = self.plan(xorbs, barcodes);
        let tiles = Vec::from_iter(wave.tiles().copied());
        let mut report = self.fleet.write(Arc::new(wave));
        self.fleet.release(&tiles);
        stored.blocks = report.passes.into_iter().map(|pass| pass.unwrap().blocks[0]).collect();
        stored.stripe.digests = report.digests.remove(0).unwrap();
        stored
    }

    /// All of a xorb, from these members.
    pub fn target(&self, stored: &Stored, xorb: usize, members: &[usize]) -> Target {
        let piece = |(tag, part): &(u32, Part)| Piece {
            start: part.offset as u32,
            chunks: part.chunks.clone(),
            object: part.object,
            key: Cursor::default()
                .key(&self.keys, part.leaf, KeyRole::Object, part.object)
                .unwrap(),
            tag: *tag,
            offset: 0,
            window: 0..u64::MAX,
        };
        let pieces = stored.parts[xorb].iter().map(piece).collect();
        Target { stream: 0, terms: stored.terms(xorb, members), pieces, bytes: None, shelf: None }
    }

    /// One wave, and the frames that it gave.
    pub fn read(&self, wave: ReadWave) -> (ReadReport, Vec<Frame>) {
        let (download, lanes) = Download::open(1);
        let frames = std::thread::spawn(move || lanes[0].iter().collect());
        (self.fleet.read(Arc::new(wave), vec![download]), frames.join().unwrap())
    }

    /// Asks again for whatever is missed, and returns how many waves that took.
    pub fn read_all(&self, mut wave: ReadWave, download: &Download) -> usize {
        for rounds in 1.. {
            let again = ReadWave { volumes: wave.volumes.clone(), targets: Vec::new(), ..wave };
            let asked = Arc::new(std::mem::replace(&mut wave, again));
            let report = self.fleet.read(asked.clone(), vec![download.clone()]);
            assert!(report.failures.is_empty() && rounds < 200, "{report:?}");
            wave.targets = lacking(&asked, &report);
            if wave.targets.is_empty() {
                return rounds;
            }
        }
        unreachable!()
    }

    /// Returns the frames, and how many waves it took.
    pub fn recall(&self, wave: ReadWave) -> (Vec<Frame>, usize) {
        let (download, lanes) = Download::open(1);
        let frames = std::thread::spawn(move || lanes[0].iter().collect());
        let rounds = self.read_all(wave, &download);
        drop(download);
        (frames.join().unwrap(), rounds)
    }
}

pub fn mount(volume: &Volume, member: usize) -> WriteMount {
    let fragments = vec![Member { stripe: 0, member }];
    WriteMount { volume: volume.clone(), end_block: 0, last_index: None, fragments }
}

/// Each target that missed anything, from there on.
pub fn lacking(wave: &ReadWave, report: &ReadReport) -> Vec<Target> {
    let rest = |(number, target): (usize, &Target)| {
        let missed = report.missed.iter().filter(|missed| missed.target == number);
        let (from, mut target) = (missed.map(|missed| missed.range.start).min()?, target.clone());
        target.pieces.retain_mut(|piece| {
            piece.take_within(from.saturating_sub(piece.start).into());
            !piece.chunks.range.is_empty()
        });
        Some(target)
    };
    wave.targets.iter().enumerate().filter_map(rest).collect()
}

impl Stored {
    pub fn fragment(&self, member: usize) -> Fragment {
        let (block, bytes) = (self.blocks[member], self.stripe.member_bytes(member));
        Fragment { volume: member, block, bytes, stripe: self.stripe.id, member: member as u8 }
    }

    pub fn terms(&self, wanted: usize, members: &[usize]) -> Vec<Term> {
        let own = members == [wanted];
        let factors = if own {
            vec![Coefficient::ONE]
        } else {
            self.stripe.code.coefficients(wanted, members)
        };
        let term = |(&member, coefficient)| Term { fragment: self.fragment(member), coefficient };
        members.iter().zip(factors).map(term).collect()
    }

    pub fn wave(&self, targets: Vec<Target>, ordered: bool) -> ReadWave {
        ReadWave {
            block_size: BlockSize::default(),
            ordered,
            volumes: self.volumes.clone(),
            targets,
        }
    }

    /// Every byte of these objects must have come once, and nothing else.
    pub fn assert_got(&self, frames: &[Frame], tags: std::ops::Range<usize>, in_order: bool) {
        let (mut spans, mut last) = (BTreeMap::new(), None);
        for (frame, span) in frames.iter().flat_map(|f| f.spans.iter().map(move |span| (f, span))) {
            let place = (span.tag as usize, span.offset);
            assert!(!in_order || last.replace(place) < Some(place), "{place:?} is out of order");
            assert!(spans.insert(place, &frame.data[span.range.clone()]).is_none());
        }
        let got = Vec::from_iter(spans.into_values()).concat();
        assert!(got == self.content[tags].concat(), "{} bytes came", got.len());
    }
}
