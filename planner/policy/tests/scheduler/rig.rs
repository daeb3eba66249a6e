//! A node that takes as long as the ordering model says, and checks every action it is given.

use std::collections::{BTreeMap, BTreeSet};

use entail_order::Media;
use entail_policy::{
    Action, CartridgeId, Extent, Lane, Plant, Read, RequestId, Scheduler, WaveId, estimate,
};

/// Ten seconds of streaming.
pub const OBJECT_BLOCKS: u64 = 16_384;

pub fn plant(drives: usize) -> Plant {
    Plant::published(drives, Media::Lto10, 1 << 18)
}

pub fn extent(cartridge: CartridgeId, object: u64) -> Extent {
    Extent { cartridge, blocks: object * OBJECT_BLOCKS..(object + 1) * OBJECT_BLOCKS }
}

pub fn healthy(cartridge: CartridgeId, object: u64) -> Read {
    Read { options: vec![vec![extent(cartridge, object)]] }
}

#[derive(Clone, Debug)]
pub enum Work {
    Read {
        reads: Vec<Read>,
        alone: bool,
    },
    /// As long a run as the scheduler allows, up to this many bytes.
    Write {
        cartridges: Vec<CartridgeId>,
        bytes: u64,
    },
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at_s: f64,
    pub lane: Lane,
    pub work: Work,
}

impl Request {
    pub fn reading(at_s: f64, lane: Lane, reads: Vec<Read>) -> Self {
        Self { at_s, lane, work: Work::Read { reads, alone: false } }
    }

    fn parts(&self) -> usize {
        if let Work::Read { reads, .. } = &self.work { reads.len() } else { 1 }
    }
}

#[derive(Clone, Debug)]
pub struct Wave {
    pub start_s: f64,
    pub end_s: f64,
    pub cartridges: BTreeSet<CartridgeId>,
    /// Each request, and which of its reads.
    pub parts: Vec<(usize, usize)>,
}

impl Wave {
    pub fn serves(&self, request: usize) -> bool {
        self.parts.iter().any(|part| part.0 == request)
    }
}

struct Rig<'a> {
    plant: Plant,
    requests: &'a [Request],
    scheduler: Scheduler,
    running: BTreeMap<WaveId, Wave>,
    mounted: BTreeSet<CartridgeId>,
    /// When each drive has done all that it was given.
    drives_s: Vec<f64>,
}

/// Every wave, in order of ending. `requests` are in order of arrival.
pub fn play(drives: usize, requests: &[Request]) -> Vec<Wave> {
    let mut rig = Rig {
        plant: plant(drives),
        requests,
        scheduler: Scheduler::new(plant(drives)),
        running: BTreeMap::new(),
        mounted: BTreeSet::new(),
        drives_s: vec![0.0; drives],
    };
    let mut left: Vec<usize> = requests.iter().map(Request::parts).collect();
    let (mut waves, mut next) = (Vec::new(), 0);
    loop {
        let ends_s = rig.running.values().map(|wave| wave.end_s);
        let arrival_s = requests.get(next).map(|request| request.at_s);
        let events_s = ends_s.chain(arrival_s).chain(rig.scheduler.wake_s());
        let Some(now_s) = events_s.reduce(f64::min) else { break };
        for (id, wave) in rig.running.extract_if(.., |_, wave| wave.end_s <= now_s) {
            rig.scheduler.finished(now_s, id);
            for &(request, _) in &wave.parts {
                left[request] -= 1;
                if left[request] == 0 {
                    rig.scheduler.close(request as RequestId);
                }
            }
            waves.push(wave);
        }
        while requests.get(next).is_some_and(|request| request.at_s <= now_s) {
            rig.submit(next);
            next += 1;
        }
        rig.scheduler.poll(now_s).into_iter().for_each(|action| rig.obey(now_s, action));
        if rig.running.values().all(|wave| wave.cartridges.len() == 1) {
            assert!(rig.mounted.len() <= drives, "more cartridges than drives");
        }
        assert!(rig.scheduler.wake_s().is_none_or(|wake_s| wake_s > now_s));
    }
    let issued: BTreeSet<_> = waves.iter().flat_map(|wave| &wave.parts).collect();
    assert!(left.iter().all(|&parts| parts == 0), "work is stuck");
    assert_eq!(issued.len(), requests.iter().map(Request::parts).sum(), "a read went out twice");
    assert!(rig.mounted.is_empty(), "a cartridge was never parked");
    waves
}

impl Rig<'_> {
    fn run_bytes(&self, cartridges: &[CartridgeId], bytes: u64) -> u64 {
        bytes.min(self.scheduler.max_run_bytes(cartridges.len()))
    }

    fn submit(&mut self, index: usize) {
        let (Request { at_s, lane, work }, id) = (self.requests[index].clone(), index as RequestId);
        match work {
            Work::Read { reads, alone } => self.scheduler.read(at_s, id, lane, reads, alone),
            Work::Write { cartridges, bytes } => {
                let bytes = self.run_bytes(&cartridges, bytes);
                self.scheduler.write(at_s, id, lane, cartridges, bytes);
            }
        }
    }

    fn obey(&mut self, now_s: f64, action: Action) {
        let (wave, chosen): (_, Vec<_>) = match action {
            Action::Park(cartridge) => {
                assert!(self.running.values().all(|wave| !wave.cartridges.contains(&cartridge)));
                return assert!(self.mounted.remove(&cartridge));
            }
            Action::Read { wave, reads } => {
                (wave, reads.iter().map(|c| (c.request as usize, c.read, c.option)).collect())
            }
            Action::Write { wave, request } => (wave, vec![(request as usize, 0, 0)]),
        };
        let mut extents: BTreeMap<CartridgeId, Vec<Read>> = BTreeMap::new();
        for &(request, read, option) in &chosen {
            let wanted = match &self.requests[request].work {
                Work::Read { reads, alone } => {
                    assert!(
                        !alone
                            || chosen.len() == reads.len() && chosen.iter().all(|c| c.0 == request)
                    );
                    reads[read].options[option].clone()
                }
                Work::Write { cartridges, bytes } => {
                    let blocks = 0..2 * self.run_bytes(cartridges, *bytes) / self.plant.block_bytes;
                    cartridges
                        .iter()
                        .map(|&cartridge| Extent { cartridge, blocks: blocks.clone() })
                        .collect()
                }
            };
            for extent in wanted {
                extents
                    .entry(extent.cartridge)
                    .or_default()
                    .push(Read { options: vec![vec![extent]] });
            }
        }
        let cartridges: BTreeSet<_> = extents.keys().copied().collect();
        assert!(self.running.values().all(|other| other.cartridges.is_disjoint(&cartridges)));
        assert!(self.drives_s.iter().any(|&free_s| free_s <= now_s), "no drive is free");
        let mut end_s = now_s;
        for reads in extents.values() {
            let drive_s = self.drives_s.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
            *drive_s = drive_s.max(now_s) + estimate(&self.plant, reads).drive_seconds;
            end_s = end_s.max(*drive_s);
        }
        self.mounted.extend(&cartridges);
        let parts = chosen.iter().map(|&(request, read, _)| (request, read)).collect();
        self.running.insert(wave, Wave { start_s: now_s, end_s, cartridges, parts });
    }
}
