//! Remote nodes, which a planner sees as one.
//!
//! A wave is split by the node that has each cartridge. Whatever one node needs of another, be it a
//! write's tiles or the terms of a decode, it copies from that node's stage as ciphertext. A node that
//! stops answering is down: its cartridges are unreachable, which a planner already knows how to work
//! around.

mod copy;
mod member;
mod read;
mod roster;
mod running;
mod split;
mod throughput;
mod write;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use copy::{Copies, Uncopied};
use entail_codec::{LabelId, SealId, chunk::Compression, keys::Lease, order::Hash};
use entail_net::Identity;
use entail_wave::{
    Announcement, Barcode, Cancel, Cause, Contents, Download, Event, Failure, Inlet, Inventory,
    LiveSlot, Node, OnStaged, OnStep, Outcome, RawEnd, RawReport, RawWave, ReadWave, ScrubMount,
    Scrubbed, Shelved, TapePath, Tile, Usage, Volume, WaveState, Witness, Work, WriteReport,
    WriteWave,
};
use member::{Common, Member};
pub use roster::NodeState;
use roster::Roster;
use serde::{Deserialize, Serialize};
pub use throughput::{Output, Throughput};

/// Long enough for every node that is running to announce itself to a planner that has just started.
const GATHER_FOR: Duration = Duration::from_secs(3);

/// What one node is doing.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct NodeDetail {
    pub slots: Vec<LiveSlot>,
    /// Each drive's last few, newest first.
    pub paths: Vec<TapePath>,
    /// Those that are running, without their events.
    pub waves: Vec<WaveState>,
}

pub struct Fleet {
    common: Arc<Common>,
    roster: Roster,
    started: Instant,
}

impl Fleet {
    /// `epoch` must be above that of every planner before, so that nodes refuse those.
    pub fn new(identity: Identity, epoch: u64) -> Self {
        let (fenced, stopped, revoked, ledger) = Default::default();
        let common = Arc::new(Common { identity, epoch, fenced, stopped, revoked, ledger });
        Self { common, roster: Roster::default(), started: Instant::now() }
    }

    /// Adds a node, or learns where it now is. It fails while the node shares a barcode with another.
    pub fn announce(&self, announcement: &Announcement) -> Result<(), Failure> {
        self.roster.announce(announcement, &self.common)
    }

    /// Forgets a node, until it announces itself again.
    pub fn remove(&self, name: &str) {
        self.roster.remove(name);
    }

    /// As last heard.
    pub fn nodes(&self) -> Vec<NodeState> {
        self.roster.states()
    }

    /// Asks the node, if there is one of that name.
    pub fn detail(&self, name: &str) -> Option<Result<NodeDetail, Failure>> {
        self.roster.named(name).ok().map(|node| {
            let (slots, paths) = (node.get("/v1/slots")?, node.get("/v1/paths")?);
            Ok(NodeDetail { slots, paths, waves: node.get("/v1/waves")? })
        })
    }

    /// Over as much of `period` as this planner has led for.
    pub fn throughput(&self, period: Duration) -> Throughput {
        self.common.ledger.lock().over(period, Instant::now())
    }

    /// Whether a node has heard from a later planner.
    pub fn is_fenced(&self) -> bool {
        self.common.fenced.is_set()
    }

    /// The longest that any node may go on using a key once it is cut off.
    pub fn lease(&self) -> Duration {
        self.roster
            .members()
            .iter()
            .map(|member| member.lease())
            .max()
            .unwrap_or(member::USUAL_LEASE)
    }

    /// Cancels every wave, and makes no more calls.
    pub fn stop(&self) {
        self.common.stopped.set();
    }

    /// Waits while the planner is so new that nodes may have yet to find it, unless `enough` have.
    fn gather(&self, enough: impl Fn() -> bool) {
        while self.started.elapsed() < GATHER_FOR && !enough() && !self.common.stopped.is_set() {
            std::thread::sleep(Cancel::POLL / 4);
        }
    }

    fn up(&self) -> Vec<Arc<Member>> {
        self.gather(|| !self.roster.members().is_empty());
        self.roster.members().into_iter().filter(|member| member.is_up()).collect()
    }

    /// The first node on which `work` succeeds.
    fn on_any(&self, work: &Work) -> Result<Outcome, Failure> {
        let mut outcome = Err(no_node());
        for member in self.up() {
            outcome = outcome.or_else(|_| member.run(work));
        }
        outcome
    }

    /// Gives each node its share of `items` at once, and puts their answers back in order.
    fn share_out<T: Sync, A: Send>(
        &self,
        items: &[T],
        barcode: impl Fn(&T) -> &Barcode,
        ask: impl Fn(&Arc<Member>, Vec<&T>) -> Result<Vec<A>, Failure> + Sync,
    ) -> Vec<Result<A, Failure>> {
        let owners = self.roster.owners(items.iter().map(barcode));
        let shares = split::by_owner(&owners);
        let answers = in_parallel(&shares, |(member, share)| {
            let answers = ask(member, share.iter().map(|&at| &items[at]).collect())?;
            (answers.len() == share.len()).then_some(answers).ok_or_else(|| member.confused())
        });
        let mut all = Vec::from_iter(owners.iter().map(|owner| owner.clone().and(Err(no_node()))));
        for ((_, share), answers) in shares.iter().zip(answers) {
            match answers {
                Ok(answers) => share.iter().zip(answers).for_each(|(&at, own)| all[at] = Ok(own)),
                Err(failure) => share.iter().for_each(|&at| all[at] = Err(failure.clone())),
            }
        }
        all
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Node for Fleet {
    fn inventory(&self) -> Result<Inventory, Failure> {
        self.gather(|| self.roster.has_settled());
        Ok(self.roster.take_stock())
    }

    fn ingest(
        &self,
        lease: Lease,
        compression: Compression,
        mut staged: OnStaged,
    ) -> Result<Inlet, Failure> {
        let member = self.roster.stager(&self.up()).ok_or_else(no_node)?;
        let mut wave = member.submit(&Work::Ingest { lease, compression })?;
        let ticket = wave.ticket()?;
        std::thread::spawn(move || {
            let unwanted = Cancel::default();
            let ending = wave.follow(&|| unwanted.is_set(), |event| {
                if let Event::Staged(tile) = event
                    && (unwanted.is_set() || !staged(member.outward(tile)))
                {
                    member.release(vec![tile]);
                    unwanted.set();
                }
            });
            // The client hears of it from the node, or by its silence.
            ending.map(drop).unwrap_or_else(|failure| tracing::debug!("{failure}"));
        });
        Ok(Inlet::There(ticket))
    }

    fn write(&self, wave: Arc<WriteWave>) -> WriteReport {
        write::run(self, &wave)
    }

    fn release(&self, tiles: &[Tile]) {
        for (member, tiles) in self.roster.holders(tiles.iter().copied()) {
            member.into_iter().for_each(|member| member.release(tiles.clone()));
        }
    }

    fn read_in_steps(&self, wave: Arc<ReadWave>, downloads: Vec<Download>, step: OnStep<'_>) {
        read::run(&self.roster, &wave, downloads, step);
    }

    fn shelve(&self, to: &Shelved, tiles: &[Tile], sync: bool) -> Result<(), Failure> {
        let member = self.roster.named(&to.library)?;
        let copies = Copies::make(&self.roster, tiles.iter().copied(), &member)
            .map_err(|(Uncopied::Source(_, failure) | Uncopied::Other(failure))| failure)?;
        let tiles = tiles.iter().map(|&tile| copies.local(tile)).collect();
        member.run(&Work::Shelve { to: to.clone(), tiles, sync }).map(drop)
    }

    fn sweep_shelf(&self, library: &str, keep: &[SealId]) -> Result<(), Failure> {
        self.roster.named(library)?.run(&Work::SweepShelf(keep.to_vec())).map(drop)
    }

    fn witness(&self, hash: Hash) -> Vec<Witness> {
        let signed = |member: &Arc<Member>| match member.run(&Work::Witness(hash)) {
            Ok(Outcome::Witnessed(witness)) if witness.saw(hash) => Some(witness),
            _ => None,
        };
        in_parallel(&self.up(), signed).into_iter().flatten().collect()
    }

    /// A node that cannot be told now is told before any lease of its is granted or renewed.
    fn revoke(&self, objects: &[SealId]) {
        self.common.revoke(objects);
        in_parallel(&self.up(), |member| member.tell_revoked().ok());
    }

    fn import(&self, named: &[Barcode]) -> Result<Vec<Barcode>, Failure> {
        let one = |barcode: &Barcode| self.on_any(&Work::Import(vec![barcode.clone()]));
        let outcomes = match &self.up()[..] {
            [] => return Err(no_node()),
            [_, _, ..] if !named.is_empty() => named.iter().map(one).collect(),
            members => in_parallel(members, |member| member.run(&Work::Import(named.to_vec()))),
        };
        let mut imported = Vec::new();
        for outcome in outcomes {
            if let Outcome::Imported(barcodes) = outcome? {
                imported.extend(barcodes);
            }
        }
        Ok(imported)
    }

    fn export(&self, barcode: &Barcode) -> Result<(), Failure> {
        let work = Work::Export(barcode.clone());
        match self.roster.owner(barcode) {
            Ok(member) => member.run(&work).map(drop),
            Err(failure) if self.roster.lists(barcode) => Err(failure),
            // No node lists what is outside its pool.
            Err(_) => self.on_any(&work).map(drop),
        }
    }

    fn label(&self, volume: &Volume, spare: Option<LabelId>, erase: bool) -> Result<(), Failure> {
        let barcode = &volume.barcode;
        let about = |why: Failure| Failure::new(why.cause, format!("cartridge {barcode}: {why}"));
        let member = self.roster.owner(barcode).map_err(about)?;
        member.run(&Work::Label { volume: volume.clone(), spare, erase }).map(drop)
    }

    fn scrub(&self, mounts: Vec<ScrubMount>) -> Vec<Scrubbed> {
        let scrub = |member: &Arc<Member>, mounts: Vec<&ScrubMount>| {
            let work = Work::Scrub(mounts.into_iter().cloned().collect());
            let Outcome::Scrubbed(mut all) = member.run(&work)? else {
                return Err(member.confused());
            };
            all.iter_mut().flat_map(|one| &mut one.failure).for_each(|why| member.excuse(why));
            Ok(all)
        };
        let answers = self.share_out(&mounts, |mount| &mount.volume.barcode, scrub);
        let settle = |(answer, mount): (Result<_, _>, &ScrubMount)| {
            answer.unwrap_or_else(|failure| Scrubbed::nothing(mount, Some(failure)))
        };
        answers.into_iter().zip(&mounts).map(settle).collect()
    }

    fn contents(&self, barcodes: &[Barcode]) -> Vec<Result<Option<Contents>, Failure>> {
        let read = |member: &Arc<Member>, barcodes: Vec<&Barcode>| {
            let work = Work::Contents(barcodes.into_iter().cloned().collect());
            let Outcome::Contents(mut all) = member.run(&work)? else {
                return Err(member.confused());
            };
            all.iter_mut().filter_map(|one| one.as_mut().err()).for_each(|why| member.excuse(why));
            Ok(all)
        };
        self.share_out(barcodes, |barcode| barcode, read).into_iter().map(Result::flatten).collect()
    }

    fn raw(&self, wave: RawWave, end: RawEnd, cancel: &Cancel) -> Result<RawReport, Failure> {
        let barcode = &wave.barcode;
        let about = |why: Failure| Failure::new(why.cause, format!("cartridge {barcode}: {why}"));
        let member = self.roster.owner(barcode).map_err(about)?;
        let running = member.submit(&Work::Raw(wave))?;
        let outcome = running.follow(&|| cancel.is_set() || end.is_closed(), |event| {
            if let Event::Ticket { ticket, .. } = event {
                end.invite(ticket);
            }
        });
        let Outcome::Raw(report) = outcome? else { return Err(member.confused()) };
        Ok(report)
    }

    fn dismount(&self, barcode: &Barcode) {
        self.roster
            .owner(barcode)
            .and_then(|member| member.run(&Work::Dismount(barcode.clone())))
            .ok();
    }

    fn park(&self) -> Usage {
        let add = |sum, outcome| match outcome {
            Ok(Outcome::Parked(usage)) => sum + usage,
            _ => sum,
        };
        let outcomes = in_parallel(&self.roster.members(), |member| member.run(&Work::Park));
        outcomes.into_iter().fold(Usage::default(), add)
    }
}

fn no_node() -> Failure {
    Failure::new(Cause::Unreachable, "no node is up; start one with 'entail node --planner URL'")
}

fn in_parallel<T: Sync, A: Send>(items: &[T], work: impl Fn(&T) -> A + Sync) -> Vec<A> {
    let Some((first, rest)) = items.split_first() else { return Vec::new() };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(rest.iter().map(|item| scope.spawn(|| work(item))));
        let rest = threads.into_iter().map(|thread| thread.join().expect("it does not panic"));
        [work(first)].into_iter().chain(rest).collect()
    })
}
