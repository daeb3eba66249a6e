//! Files waiting work into jobs, so that each cartridge is mounted once for all of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    CartridgeId, Extent, RequestId, YIELD_S,
    job::{Claim, Job, JobId, Kind, Pending},
    load::Load,
    plant::Prices,
};

#[derive(Debug)]
pub(crate) struct Queue {
    pub jobs: BTreeMap<JobId, Job>,
    pub prices: Prices,
    /// The shared job that wants each cartridge.
    shared: BTreeMap<CartridgeId, JobId>,
    /// For each cartridge, others under which reads were filed that it could supply instead.
    stands_in_for: BTreeMap<CartridgeId, BTreeSet<CartridgeId>>,
    /// How many reads and writes each request has waiting.
    waiting: BTreeMap<RequestId, usize>,
    next_job: JobId,
}

impl Queue {
    pub fn new(prices: Prices) -> Self {
        Self {
            jobs: BTreeMap::new(),
            prices,
            shared: BTreeMap::new(),
            stands_in_for: BTreeMap::new(),
            waiting: BTreeMap::new(),
            next_job: 0,
        }
    }

    pub fn has_recalls_for(&self, cartridge: CartridgeId) -> bool {
        self.shared.contains_key(&cartridge)
    }

    pub fn has_work_of(&self, request: RequestId) -> bool {
        self.waiting.contains_key(&request)
    }

    /// Takes the reads of one call.
    pub fn read(&mut self, reads: Vec<Pending>, alone: bool) {
        let Some(first) = reads.first() else { return };
        *self.waiting.entry(first.chosen.request).or_default() += reads.len();
        if alone {
            self.insert(Job::new(Kind::Private { later: Vec::new() }, reads, &self.prices));
        } else if first.claim.is_maintenance() {
            self.file_maintenance(reads);
        } else {
            reads.into_iter().for_each(|read| self.share(read));
        }
    }

    pub fn write(&mut self, request: RequestId, claim: Claim, on: &[CartridgeId], bytes_each: u64) {
        *self.waiting.entry(request).or_default() += 1;
        let loads = on.iter().map(|&cartridge| (cartridge, Load::default())).collect();
        self.insert(Job { kind: Kind::Write { request, bytes_each }, claim, reads: vec![], loads });
    }

    pub fn cancel(&mut self, request: RequestId) {
        if self.waiting.remove(&request).is_none() {
            return;
        }
        let is_mine = |read: &Pending| read.chosen.request == request;
        let has_mine = |job: &Job| match job.kind {
            Kind::Write { request: writer, .. } => writer == request,
            _ => job.reads.iter().any(is_mine),
        };
        let ids: Vec<JobId> =
            self.jobs.iter().filter(|(_, job)| has_mine(job)).map(|(&id, _)| id).collect();
        let reads: Vec<Pending> = ids.into_iter().flat_map(|id| self.remove(id).reads).collect();
        reads.into_iter().filter(|read| !is_mine(read)).for_each(|read| self.share(read));
    }

    /// Takes a job out as a wave that starts now on `drives` drives. With `is_split`, reads
    /// whose deadlines leave time for another mount stay behind.
    pub fn issue(&mut self, id: JobId, now_s: f64, drives: usize, is_split: bool) -> Job {
        let mut job = self.remove(id);
        match &mut job.kind {
            Kind::Write { request, .. } => self.count_issued(*request),
            Kind::Private { later } => self.file_slices(std::mem::take(later)),
            // The node orders a wave for the least total time, so a long one could reach its
            // urgent reads last.
            Kind::Shared if job.claim.is_urgent() => {
                if job.elapsed_s(drives, &self.prices) > YIELD_S {
                    job = self.trim(job, |read| read.claim.is_urgent());
                }
            }
            Kind::Shared if is_split => {
                if let Some(second) = job.by_deadline(&self.prices).get(1) {
                    let later_s = second.claim.deadline_s..f64::INFINITY;
                    job = self.trim(job, |read| !later_s.contains(&read.claim.deadline_s));
                }
            }
            Kind::Shared => self.gather(&mut job, now_s, drives),
        }
        job.reads.iter().for_each(|read| self.count_issued(read.chosen.request));
        job
    }

    fn count_issued(&mut self, request: RequestId) {
        match self.waiting.get_mut(&request) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.waiting.remove(&request)),
        }
    }

    fn insert(&mut self, job: Job) -> JobId {
        self.next_job += 1;
        self.jobs.insert(self.next_job, job);
        self.next_job
    }

    fn remove(&mut self, id: JobId) -> Job {
        let job = self.jobs.remove(&id).expect("job ids come from this queue");
        if matches!(job.kind, Kind::Shared) {
            for cartridge in job.cartridges() {
                self.shared.remove(&cartridge);
            }
        }
        job
    }

    /// Adds a read to the job of its cartridges, joining their jobs if a decode ties several.
    fn share(&mut self, read: Pending) {
        let mut tied: Vec<JobId> =
            read.extents().iter().filter_map(|e| self.shared.get(&e.cartridge).copied()).collect();
        tied.sort_unstable_by_key(|id| (self.jobs[id].reads.len(), *id));
        tied.dedup();
        let id = tied.pop();
        let id = id.unwrap_or_else(|| self.insert(Job::new(Kind::Shared, vec![], &self.prices)));
        for smaller in tied {
            self.remove(smaller).reads.into_iter().for_each(|read| self.add_shared(id, read));
        }
        self.add_shared(id, read);
    }

    fn add_shared(&mut self, id: JobId, read: Pending) {
        self.shared.extend(read.extents().iter().map(|extent| (extent.cartridge, id)));
        if let Some(home) = read.extents().first() {
            for other in read.options.iter().flatten().filter(|e| e.cartridge != home.cartridge) {
                self.stands_in_for.entry(other.cartridge).or_default().insert(home.cartridge);
            }
        }
        self.jobs.get_mut(&id).expect("the job was just found").add(read, &self.prices);
    }

    /// The other reads wait again, and may follow as the next wave on the cartridge.
    fn trim(&mut self, job: Job, keeps: impl Fn(&Pending) -> bool) -> Job {
        let (kept, rest): (Vec<_>, Vec<_>) = job.reads.into_iter().partition(keeps);
        rest.into_iter().for_each(|read| self.share(read));
        Job::new(Kind::Shared, kept, &self.prices)
    }

    /// Takes in reads that were filed under other cartridges, as far as deadlines allow.
    fn gather(&mut self, job: &mut Job, now_s: f64, drives: usize) {
        let homes = job.cartridges().filter_map(|cartridge| self.stands_in_for.remove(&cartridge));
        let homes: BTreeSet<CartridgeId> = homes.flatten().collect();
        let others: BTreeSet<JobId> =
            homes.iter().filter_map(|home| self.shared.get(home).copied()).collect();
        let mut end_s = now_s + job.elapsed_s(drives, &self.prices);
        let reads: Vec<Pending> = others.into_iter().flat_map(|id| self.remove(id).reads).collect();
        for mut read in reads {
            let is_here = |option: &Vec<Extent>| {
                option.len() <= read.extents().len()
                    && option.iter().all(|extent| job.loads.contains_key(&extent.cartridge))
            };
            let here = read.options.iter().position(is_here).filter(|_| !read.claim.is_urgent());
            let more_s = here.map_or(0.0, |option| self.prices.extents_s(&read.options[option]));
            match here {
                Some(option)
                    if end_s + more_s <= job.claim.deadline_s.min(read.claim.deadline_s) =>
                {
                    read.chosen.option = option;
                    job.add(read, &self.prices);
                    end_s = now_s + job.elapsed_s(drives, &self.prices);
                }
                _ => self.share(read),
            }
        }
    }

    /// Cuts maintenance into waves short enough to yield, in block order so that the tape streams.
    fn file_maintenance(&mut self, reads: Vec<Pending>) {
        let mut sets: BTreeMap<Vec<CartridgeId>, Vec<Pending>> = BTreeMap::new();
        for read in reads {
            let mut cartridges: Vec<_> = read.extents().iter().map(|e| e.cartridge).collect();
            cartridges.sort_unstable();
            sets.entry(cartridges).or_default().push(read);
        }
        for mut reads in sets.into_values() {
            reads.sort_by_key(|read| read.extents().first().map(|extent| extent.blocks.start));
            let mut slices = Vec::new();
            let mut slice = Job::new(Kind::Shared, Vec::new(), &self.prices);
            for read in reads {
                // Priced for one drive, which is all that it may get.
                let end_s =
                    slice.elapsed_s(1, &self.prices) + self.prices.extents_s(read.extents());
                let streaming_s = end_s - slice.loads.len() as f64 * self.prices.visit_s;
                if end_s > YIELD_S && streaming_s > self.prices.visit_s && !slice.reads.is_empty() {
                    slices.push(slice.reads);
                    slice = Job::new(Kind::Shared, Vec::new(), &self.prices);
                }
                slice.add(read, &self.prices);
            }
            slices.push(slice.reads);
            slices.reverse();
            self.file_slices(slices);
        }
    }

    fn file_slices(&mut self, mut later: Vec<Vec<Pending>>) {
        if let Some(reads) = later.pop() {
            self.insert(Job::new(Kind::Private { later }, reads, &self.prices));
        }
    }
}
