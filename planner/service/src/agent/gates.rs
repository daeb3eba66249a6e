//! What a wish for bytes would take, and the four gates that it must pass: coverage, pledge, plant, policy.

use std::{collections::HashMap, sync::Arc};

use entail_api::{
    Call, Error, Moment, Result, Rewrite, Source,
    verbs::{Caps, Freeze, Interval, Realise, Spending},
};
use entail_codec::SealId;

use super::{
    Book, Principal, Rules, bad_request,
    coverage::Claim,
    plant::{self, Price, View},
    residency::{self, Stage},
    subject::{Cited, Profile},
};
use crate::{
    Shared,
    derive::{self, Plan},
    standing::Room,
};

pub const DAY_S: f64 = 86_400.0;
/// For what came from tape, and for what was built.
const LEASES_S: [f64; 2] = [7.0 * DAY_S, DAY_S / 4.0];
const MAX_LEASE_S: f64 = 3660.0 * DAY_S;
/// The names of the parts of a [`Spending`], and their units.
pub const TERMS: [(&str, &str); 4] = [
    ("drive_seconds", "seconds of one drive, from a cartridge's slot and back"),
    ("byte_days", "bytes on a node's shelf, times days"),
    ("compute_seconds", "seconds of one sandbox"),
    ("pin_bytes", "bytes kept from being collected"),
];

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sink {
    Residency,
    /// A residency that nobody may read yet.
    Intent,
    /// A residency with no end.
    Local,
    /// A residency that a locus then archives.
    Promotion,
    /// Straight to a client.
    Stream,
}

pub struct Quote {
    pub wish: Realise,
    pub sink: Sink,
    pub rules: Rules,
    pub view: Arc<View>,
    /// For an extract.
    pub profile: Option<Arc<Profile>>,
    /// For a derivation.
    pub plan: Option<Plan>,
    pub claim: Arc<Claim>,
    /// `None` for a stream from tape, or if no library is known.
    pub room: Option<Room>,
    pub price: Arc<Price>,
    pub lease_s: f64,
}

fn parts(spending: &mut Spending) -> [&mut f64; 4] {
    let Spending { drive_seconds, byte_days, compute_seconds, pin_bytes } = spending;
    [drive_seconds, byte_days, compute_seconds, pin_bytes]
}

impl Book {
    fn institutions(&mut self, purpose: &str) -> Result<Vec<String>> {
        let named = self
            .purposes
            .get(purpose)?
            .into_iter()
            .flat_map(|charter| &charter.request.institutions);
        Ok(named.map(ToString::to_string).collect())
    }

    /// The second gate. What cannot be foreseen is not a number, and needs only that something is left.
    pub fn check_pledge(&mut self, principal: &Principal, mut need: Spending) -> Result<()> {
        let Caps { max_drive_seconds, max_byte_days, max_compute_seconds, max_pin_bytes, .. } =
            principal.caps;
        let spent =
            self.accounts.get(&principal.purpose)?.map(|account| account.spent).unwrap_or_default();
        let own = [max_drive_seconds, max_byte_days, max_compute_seconds, max_pin_bytes];
        let (names, mut purses) = (
            self.institutions(&principal.purpose)?,
            vec![("the Purpose".to_owned(), own, spent, 1.0)],
        );
        for name in &names {
            // One that has pledged nothing has nothing to draw.
            let pledged = self.pledges.get(name)?;
            let limit = |(term, _)| pledged.map_or(Some(0), |it| it.entitlement.get(term).copied());
            let drawn = pledged.map(|it| it.drawn).unwrap_or_default();
            purses.push((format!("{name}'s pledge"), TERMS.map(limit), drawn, names.len() as f64));
        }
        for (whose, limits, mut spent, shares) in purses {
            let amounts = parts(&mut need).into_iter().zip(parts(&mut spent)).zip(limits);
            for (((need, spent), limit), (term, _)) in amounts.zip(TERMS) {
                let need = if need.is_nan() { 1.0 } else { *need / shares };
                if let Some(limit) =
                    limit.filter(|&limit| need > 0.0 && *spent + need > limit as f64)
                {
                    let (need, left) =
                        (need.ceil() as u64, (limit as f64 - *spent).max(0.0) as u64);
                    let message =
                        format!("it needs {need} {term}, and {whose} has {left} left of {limit}");
                    return Err(Error::refused(
                        "PLEDGE",
                        message,
                        &[("need", need), ("left", left), ("cap", limit)],
                    ));
                }
            }
        }
        Ok(())
    }

    /// An amount below 0 is given back.
    pub fn draw(&mut self, purpose: &str, mut amount: Spending) -> Result<()> {
        let mut add = |to: &mut Spending, shares: usize| {
            for (own, amount) in
                parts(to).into_iter().zip(parts(&mut amount)).filter(|(_, amount)| !amount.is_nan())
            {
                *own = (*own + *amount / shares as f64).max(0.0);
            }
        };
        add(&mut self.accounts.edit_or_default(purpose)?.spent, 1);
        let names = self.institutions(purpose)?;
        for name in &names {
            self.pledges
                .edit(name)?
                .into_iter()
                .for_each(|pledged| add(&mut pledged.drawn, names.len()));
        }
        Ok(())
    }

    pub fn spend(&mut self, principal: &Principal, amount: Spending) -> Result<()> {
        self.check_pledge(principal, amount).and_then(|()| self.draw(&principal.purpose, amount))
    }

    pub fn allows(&mut self, rules: &Rules, site: &str) -> Result<bool> {
        Ok(rules.allow(site, self.loci.all()?.get(site)))
    }

    /// The files that a library's shelf has or is waiting for.
    pub fn shelf_files(&mut self, library: &str) -> Result<HashMap<SealId, u64>> {
        let there = self.residences.all()?.values().filter(|it| it.room.library == library);
        Ok(there.flat_map(|it| it.files.iter().copied()).collect())
    }

    pub fn shelf_size(&mut self, shared: &Shared, site: &str) -> Result<u64> {
        Ok(self
            .loci
            .all()?
            .get(site)
            .and_then(|locus| locus.shelf_size)
            .unwrap_or(shared.settings.stage_bytes))
    }

    /// How long the recalls that are wanted at once will keep every drive.
    pub fn backlog_s(&mut self, view: &View) -> Result<f64> {
        let waiting =
            self.residences.all()?.values().filter(|it| it.stage.is_pending() && it.due.is_none());
        Ok(waiting.map(|it| it.modelled_s).sum::<f64>()
            / view.plant.drives as f64
            / (1.0 - view.reserved()))
    }
}

/// Where it is already, or else the best place that is allowed, or else any, for the last gate to refuse.
fn choose_room(
    shared: &Shared,
    view: &View,
    rules: &Rules,
    wish: &Realise,
) -> Result<Option<Room>> {
    let (mut book, mut ranked) = (shared.agency.ledger.book(), Vec::new());
    for room in view.rooms() {
        let there = book.residences.get(&residency::id(&wish.target, wish.first, &room.site))?;
        let has_it =
            there.is_some_and(|it| it.room == *room && !matches!(it.stage, Stage::Failed(_)));
        let is_named = wish.locus.as_ref().is_none_or(|site| *site == room.site);
        let builds = matches!(wish.target, Source::Derived(_));
        let can_build = builds && shared.agency.works.sandbox_at(&room.site).is_ok();
        ranked.push((
            (
                builds && has_it,
                is_named,
                book.allows(rules, &room.site)?,
                room.up,
                has_it,
                can_build,
            ),
            room,
        ));
    }
    let best = ranked.into_iter().rev().max_by_key(|(rank, _)| *rank);
    match (&wish.locus, best) {
        (Some(site), Some(((false, false, ..), _))) => {
            let sites =
                itertools::Itertools::join(&mut view.rooms().iter().map(|room| &room.site), ", ");
            Err(bad_request(format!(
                "there is no site {:.100}; there is {sites}",
                site.escape_debug().to_string()
            )))
        }
        (_, best) => Ok(best.map(|(_, room)| room.clone())),
    }
}

impl Quote {
    pub fn of(
        shared: &Shared,
        principal: &Principal,
        mut wish: Realise,
        sink: Sink,
    ) -> Result<Self> {
        let lease_s = wish.lease.map(|lease| lease.0.as_secs_f64());
        if lease_s > Some(MAX_LEASE_S) {
            return Err(bad_request("a lease is at most 10 years"));
        }
        let view = View::of(shared)?;
        let (profile, plan) = match &wish.target {
            Source::Version(version) => {
                let freeze = Freeze::all_of(version.clone());
                let refusal = Error::refused(
                    "NOT_FROZEN",
                    "only an extract or a derivation can be realised",
                    &[],
                );
                return Err(
                    refusal.or_else([Rewrite::new("freeze it, and name the citation", &freeze)])
                );
            }
            Source::Extract(citation) => (
                Some(Profile::of(shared, &Cited::find(shared, principal, citation)?, wish.first)?),
                None,
            ),
            Source::Derived(_) if wish.first.is_some() => {
                return Err(bad_request("first is only for an extract"));
            }
            Source::Derived(id) => (None, Some(derive::plan(shared, principal, id, &view)?)),
        };
        wish.first = profile.as_ref().and_then(|profile| profile.first);
        let sources =
            Vec::from_iter(profile.iter().chain(plan.iter().flat_map(|plan| &plan.sources)));
        let rules = match &plan {
            Some(plan) => principal.rules(shared, plan.collections.iter().map(String::as_str)),
            None => principal
                .rules(shared, sources.iter().flat_map(|profile| profile.cited.collections())),
        }?;
        let mut claim = Arc::<Claim>::default();
        for (at, profile) in sources.iter().enumerate().filter(|_| !principal.is_owner()) {
            let more = profile.claim(shared)?;
            if at == 0 { claim = more } else { Arc::make_mut(&mut claim).absorb(&more) }
        }
        let from_tape = sink == Sink::Stream && plan.is_none();
        let room = if from_tape { None } else { choose_room(shared, &view, &rules, &wish)? };
        let price = match (&profile, &plan) {
            (Some(profile), _) => {
                view.price(shared, profile, room.as_ref().map(|room| room.library.as_str()))?
            }
            (_, plan) => plan.as_ref().map(|plan| plan.price.clone()).unwrap_or_default(),
        };
        let lease_s = lease_s.unwrap_or(LEASES_S[usize::from(plan.is_some())]);
        Ok(Self { wish, sink, rules, view, profile, plan, claim, room, price, lease_s })
    }

    pub fn for_call(
        shared: &Shared,
        call: &Call,
        wish: Realise,
        sink: Sink,
    ) -> Result<(Arc<Principal>, Self)> {
        let principal = Principal::of(shared, call)?;
        Self::of(shared, &principal, wish, sink).map(|quote| (principal, quote))
    }

    pub fn residency(&self) -> Option<String> {
        self.room.as_ref().map(|room| residency::id(&self.wish.target, self.wish.first, &room.site))
    }

    /// Whether it is there, or someone else has already paid for it to come.
    pub fn is_warm(&self, book: &mut Book) -> Result<bool> {
        let there = self.residency().map(|id| book.residences.get(&id)).transpose()?.flatten();
        Ok(there.is_some_and(|it| !matches!(it.stage, Stage::Failed(_))))
    }

    pub fn shelf_bytes(&self) -> u64 {
        let built = self.plan.as_ref().map_or(0, |plan| plan.output_bytes);
        built
            + self
                .price
                .files
                .iter()
                .map(|(_, bytes)| bytes)
                .filter(|_| self.room.is_some())
                .sum::<u64>()
    }

    /// If it has to be fetched or built.
    pub fn cold_cost(&self) -> Spending {
        Spending {
            drive_seconds: self.price.estimate.drive_seconds,
            byte_days: self.rules.blur_bytes(self.shelf_bytes()) as f64 * self.lease_s / DAY_S,
            compute_seconds: self
                .plan
                .as_ref()
                .map_or(0.0, |plan| plan.compute_s.unwrap_or(f64::NAN)),
            pin_bytes: 0.0,
        }
    }

    pub fn cost(&self, book: &mut Book) -> Result<Spending> {
        Ok(if self.is_warm(book)? { Spending::default() } else { self.cold_cost() })
    }

    /// Until it is ready. The queue counts only as its bucket.
    pub fn horizon(&self, book: &mut Book) -> Result<Interval> {
        let there = self.residency().map(|id| book.residences.get(&id)).transpose()?.flatten();
        if there.is_some_and(|it| it.stage == Stage::Ready) {
            return Ok(Interval::default());
        }
        let Interval { low, high } = plant::interval(book, self.price.estimate.seconds)?;
        let compute_s = self.plan.as_ref().and_then(|plan| plan.compute_s).unwrap_or_default();
        let queue_s = if high > 0.0 { plant::bucket_end(book.backlog_s(&self.view)?) } else { 0.0 };
        Ok(Interval { low: low + compute_s.floor(), high: high + compute_s.ceil() + queue_s })
    }

    pub fn check(&self, shared: &Shared, book: &mut Book, principal: &Principal) -> Result<()> {
        principal.demand_standing(book)?;
        if self.sink != Sink::Local {
            book.check_coverage(principal, &self.rules, &self.claim)?;
        }
        let cost = self.cost(book)?;
        book.check_pledge(principal, cost)?;
        if let Some(cap) = principal.caps.max_jobs
            && book.jobs.all()?.values().filter(|job| job.purpose == principal.purpose).count()
                as u64
                >= cap
        {
            let message = format!("the Purpose has all {cap} of its jobs at once; release one");
            return Err(Error::refused("PLEDGE", message, &[("jobs_cap", cap)]));
        }
        self.check_plant(shared, book)?;
        self.check_policy(shared, book, principal)
    }

    fn check_plant(&self, shared: &Shared, book: &mut Book) -> Result<()> {
        let (is_warm, estimate) = (self.is_warm(book)?, &self.price.estimate);
        let degraded =
            |why: &str| Err(Error::refused("DEGRADED_PLANT", why, &[]).retry_after(Some(600)));
        if self.room.as_ref().map_or(self.sink != Sink::Stream, |room| !room.up) {
            return degraded("the locus's node is down");
        } else if !is_warm && estimate.mounts > 0 && self.view.standing.survey.drives == 0 {
            return degraded("no drive is in service");
        } else if !is_warm && self.price.unreachable {
            return degraded("some of it is on cartridges that cannot be had now");
        } else if !is_warm
            && !estimate.pick_list.is_empty()
            && self.profile.is_some()
            && self.sink != Sink::Stream
        {
            return degraded("some of it is in a vault, from which an operator must bring it");
        }
        let need_s = self.horizon(book)?.high;
        if let Some(left_s) =
            self.wish.deadline.map(Moment::seconds_left).filter(|&left_s| need_s > left_s)
        {
            let (need_s, left_s) = (need_s as u64, left_s.max(0.0) as u64);
            let (code, why) = match self.view.stripes_short {
                0 => ("PLANT", String::new()),
                _ => (
                    "DEGRADED_PLANT",
                    format!(
                        ", while repair holds {:.0}% of the drives",
                        100.0 * self.view.reserved()
                    ),
                ),
            };
            let message = format!("it can take {need_s} s{why}, and the deadline is in {left_s} s");
            return Err(Error::refused(code, message, &[("need", need_s), ("left", left_s)]));
        }
        let Some(room) = self.room.as_ref().filter(|_| !is_warm && self.sink != Sink::Stream)
        else {
            return Ok(());
        };
        let (files, size) =
            (book.shelf_files(&room.library)?, book.shelf_size(shared, &room.site)?);
        let has = |(file, bytes): &(SealId, u64)| files.contains_key(file).then_some(*bytes);
        let need = self.shelf_bytes() - self.price.files.iter().filter_map(has).sum::<u64>();
        let free = size.saturating_sub(files.values().sum());
        if need > free || free == 0 && self.plan.is_some() {
            // To a sixteenth of the shelf, so as to say little of others' work.
            let (need, left) = (self.rules.blur_bytes(need), free - free % (size / 16).max(1));
            let there = book.residences.all()?.values().filter(|it| it.room == *room && !it.kept);
            let lapse_s = there
                .map(|it| it.until.seconds_left().max(0.0) as u64)
                .min()
                .filter(|_| need <= size);
            let message = format!(
                "it needs {need} bytes of the shelf at {}, which has about {left} free of {size}; nothing is evicted to make room. 'entail recall' streams it with no shelf, and 'entail declare-locus' sets the size",
                room.site
            );
            let refusal =
                Error::refused("STAGE", message, &[("need", need), ("left", left), ("cap", size)]);
            return Err(
                refusal.retry_after(lapse_s.map(|seconds| seconds.next_multiple_of(3600).max(60)))
            );
        }
        Ok(())
    }

    fn check_policy(&self, shared: &Shared, book: &mut Book, principal: &Principal) -> Result<()> {
        // A stream is decrypted wherever its cartridges are.
        for Room { site, .. } in self.room.as_ref().map_or(self.view.rooms(), std::slice::from_ref)
        {
            if !book.allows(&self.rules, site)? {
                let message = format!(
                    "the Purpose, the token or a collection does not allow it to be decrypted at {site}"
                );
                return Err(Error::refused("MATERIALISATION_POLICY", message, &[]));
            }
        }
        self.wish
            .task
            .iter()
            .try_for_each(|task| derive::demand_open(book, principal, task).map(drop))?;
        match (&self.plan, &self.room) {
            (Some(plan), Some(room)) => plan.check(shared, book, principal, self, &room.site),
            _ if matches!(self.sink, Sink::Residency | Sink::Stream) => {
                self.rules.demand_delivery()
            }
            _ => Ok(()),
        }
    }
}
