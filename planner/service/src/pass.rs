//! Puts one pass on the open cohort. A cartridge that fills or fails is replaced, and its stripes
//! carry on on the next.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use entail_api::{Result, failed};
use entail_codec::{StripeId, chunk::Part, stripe::Stripe};
use entail_policy::Lane;
use entail_wave::{
    Barcode, Cause, Failure, Member, Node, StripePlan, TILE_BYTES, Tile, WriteMount, WriteWave,
};

use crate::{
    Away, Cartridge, CartridgeState, Settings, Store,
    catalogue::{Db, Location, StoredStripe},
    scheduler::{Scheduler, Ticket},
};

/// More than this in one pass points to the drives, and going on would spoil every blank.
const MAX_DAMAGED_CARTRIDGES: usize = 4;

pub struct Passes {
    pub store: Arc<Store>,
    pub settings: Settings,
    pub node: Arc<dyn Node>,
    pub scheduler: Arc<Scheduler>,
}

/// How far a pass has got.
struct Progress {
    stripes: Vec<StripePlan>,
    /// By stripe and member.
    locations: Vec<Vec<Option<Location>>>,
    /// By member: the stripes whose fragment is still to be written.
    pending: Vec<Vec<usize>>,
    /// The stripes before this are in the catalogue.
    recorded: usize,
    /// Which member each cartridge has taken. It may take no other. One that held a member before the pass may take none.
    members: HashMap<Barcode, Option<usize>>,
    refused: HashMap<Barcode, Failure>,
}

impl Passes {
    /// For each data member. It only guides placement, so an unreadable catalogue counts as empty.
    pub fn cohort_used_bytes(&self) -> Vec<u64> {
        let cartridges = self.store.cartridges().unwrap_or_default();
        let used = |member| {
            cartridges.iter().find(|c| c.member == Some(member)).map_or(0, |c| c.used_bytes)
        };
        (0..self.settings.code.k()).map(used).collect()
    }

    /// `runs` has the tiles for each data member. `before_recording` is called before any stripe
    /// enters the catalogue.
    pub fn write(
        &self,
        ticket: &Ticket,
        lane: Lane,
        runs: &[Vec<Tile>],
        roots: &[Part],
        before_recording: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let progress = Progress::new(self.stripes(runs, roots), |stripe, member| {
            member >= stripe.stripe.code.k() || !stripe.tiles[member].is_empty()
        });
        let record = |db: &mut Db<'_>, _, stripe: &Stripe, locations: &[Option<Location>]| {
            db.add_stripe(stripe, locations, jiff::Timestamp::now().as_second()).map(drop)
        };
        self.carry_out(ticket, lane, progress, before_recording, record)
    }

    /// Writes rebuilt members, each on a cartridge that has no other member of its stripe.
    pub fn rewrite(
        &self,
        ticket: &Ticket,
        plans: Vec<(StripePlan, Arc<StoredStripe>)>,
    ) -> Result<()> {
        let (plans, stored): (Vec<_>, Vec<_>) = plans.into_iter().unzip();
        let mut progress = Progress::new(plans, |stripe, member| !stripe.tiles[member].is_empty());
        for location in stored.iter().flat_map(|stripe| &stripe.locations).flatten() {
            progress.members.insert(location.barcode.clone(), None);
        }
        let record = |db: &mut Db<'_>, at: usize, _: &Stripe, locations: &[Option<Location>]| {
            let mut moved = locations
                .iter()
                .enumerate()
                .filter_map(|(member, new)| Some((member, new.as_ref()?)));
            moved.try_for_each(|(member, new)| db.note_sound(stored[at].number, member, new))
        };
        self.carry_out(ticket, Lane::Maintenance, progress, || Ok(()), record)
    }

    /// `record` is called for each stripe once all that was to be written of it has verified.
    fn carry_out(
        &self,
        ticket: &Ticket,
        lane: Lane,
        mut progress: Progress,
        before_recording: impl Fn() -> Result<()>,
        record: impl Fn(&mut Db<'_>, usize, &Stripe, &[Option<Location>]) -> Result<()>,
    ) -> Result<()> {
        while progress.recorded < progress.stripes.len() {
            let mut cohort = self.choose(&mut progress)?;
            let mount = |(member, cartridge): &(usize, Cartridge)| WriteMount {
                volume: cartridge.volume(),
                end_block: cartridge.end_block,
                last_index: cartridge.last_index,
                fragments: progress.pending[*member]
                    .iter()
                    .map(|&stripe| Member { stripe, member: *member })
                    .collect(),
            };
            let mounts = cohort.iter().map(mount).collect();
            let wave = WriteWave {
                block_size: self.store.block_size(),
                stripes: progress.stripes.clone(),
                mounts,
            };
            let bytes = |Member { stripe, member }: &Member| {
                u64::from(wave.stripes[*stripe].stripe.member_bytes(*member))
            };
            let most_bytes =
                wave.mounts.iter().map(|mount| mount.fragments.iter().map(bytes).sum()).max();
            let report = ticket.write(lane, wave, most_bytes.unwrap_or(0));
            for (stripe, digests) in progress.stripes.iter_mut().zip(report.digests) {
                stripe.stripe.digests = digests.unwrap_or_default();
            }
            let mut result = Ok(());
            for ((member, cartridge), pass) in cohort.iter_mut().zip(report.passes) {
                result = result.and(progress.note(*member, cartridge, pass));
            }
            before_recording()?;
            let whole =
                progress.pending.iter().filter_map(|stripes| stripes.first().copied()).min();
            let whole = whole.unwrap_or(progress.stripes.len());
            self.store.catalogue.transaction(|db| {
                for (_, cartridge) in &cohort {
                    db.save_cartridge(cartridge)?;
                    let refusal = progress.refused.get(&cartridge.barcode);
                    if let Some(gone) = refusal
                        .filter(|refusal| matches!(refusal.cause, Cause::Foreign | Cause::Erased))
                    {
                        db.note_damage(&cartridge.barcode, None, &gone.message)?;
                    }
                }
                (progress.recorded..whole).try_for_each(|at| {
                    record(db, at, &progress.stripes[at].stripe, &progress.locations[at])
                })
            })?;
            progress.recorded = whole;
            result?;
        }
        Ok(())
    }

    /// The nth xorb of each run goes in the nth stripe.
    fn stripes(&self, runs: &[Vec<Tile>], roots: &[Part]) -> Vec<StripePlan> {
        let xorb_tiles = self.settings.xorb_bytes as usize / TILE_BYTES;
        let count = runs.iter().map(|tiles| tiles.len().div_ceil(xorb_tiles)).max().unwrap_or(0);
        let stripe = |number| {
            let xorb = |tiles: &Vec<Tile>| {
                tiles.chunks(xorb_tiles).nth(number).unwrap_or_default().to_vec()
            };
            let xorbs: Vec<_> = runs.iter().map(xorb).collect();
            let starts_here = |root: &&Part| {
                let holds = |tile: &Tile| {
                    (tile.offset..tile.offset + u64::from(tile.bytes)).contains(&root.offset)
                };
                xorbs.iter().flatten().any(|tile| tile.strand == root.strand && holds(tile))
            };
            let roots = roots.iter().filter(starts_here).cloned().collect();
            StripePlan::new(StripeId(rand::random()), self.settings.code, xorbs, roots)
        };
        (0..count).map(stripe).collect()
    }

    /// A cartridge for each member that has fragments to write. Its label is in the catalogue before
    /// it is on tape, so that a kill in between leaves nothing that looks foreign.
    fn choose(&self, progress: &mut Progress) -> Result<Vec<(usize, Cartridge)>> {
        let mut reachable: Vec<_> =
            self.scheduler.inventory()?.cartridges.into_iter().map(|(code, _)| code).collect();
        reachable.retain(|barcode| !progress.refused.contains_key(barcode));
        reachable.sort();
        let width = progress.pending.len();
        self.store.catalogue.transaction(|db| {
            let mut known = db.cartridges()?;
            let listed: HashSet<_> =
                known.iter().map(|cartridge| cartridge.barcode.clone()).collect();
            let mut blanks = reachable.iter().filter(|barcode| !listed.contains(barcode));
            let usable = |c: &Cartridge| {
                c.state == CartridgeState::Open
                    && c.away != Some(Away::Lost)
                    && reachable.binary_search(&c.barcode).is_ok()
            };
            for gone in known.iter_mut().filter(|c| {
                c.member.is_some_and(|member| {
                    member >= self.settings.code.width().max(width)
                        || !usable(c)
                        || progress.pending.get(member).is_some_and(|left| !left.is_empty())
                            && !progress.may_take(c, member)
                })
            }) {
                gone.member = None;
                db.save_cartridge(gone)?;
            }
            let mut cohort = Vec::new();
            // Parity first: with too few drives, the digests that cost most then come for nothing.
            for member in (0..width).rev().filter(|&member| !progress.pending[member].is_empty()) {
                let free =
                    |c: &Cartridge| usable(c) && c.member.is_none() && progress.may_take(c, member);
                let found = known
                    .iter()
                    .position(|c| c.member == Some(member))
                    .or_else(|| known.iter().position(free));
                let mut cartridge = match (found, found.is_none().then(|| blanks.next()).flatten())
                {
                    (Some(at), _) => known.remove(at),
                    (_, Some(barcode)) => Cartridge::blank(barcode.clone()),
                    _ => return Err(progress.no_blank(self.settings)),
                };
                if cartridge.member.replace(member).is_none() {
                    db.save_cartridge(&cartridge)?;
                }
                progress.members.insert(cartridge.barcode.clone(), Some(member));
                cohort.push((member, cartridge));
            }
            Ok(cohort)
        })
    }
}

impl Progress {
    fn may_take(&self, cartridge: &Cartridge, member: usize) -> bool {
        self.members.get(&cartridge.barcode).is_none_or(|&had| had == Some(member))
    }

    fn new(stripes: Vec<StripePlan>, to_write: impl Fn(&StripePlan, usize) -> bool) -> Self {
        let width = stripes.first().map_or(0, |plan| plan.stripe.code.width());
        let present = |member: usize| {
            (0..stripes.len()).filter(|&at| to_write(&stripes[at], member)).collect()
        };
        Self {
            pending: (0..width).map(present).collect(),
            locations: vec![vec![None; width]; stripes.len()],
            recorded: 0,
            members: HashMap::new(),
            refused: HashMap::new(),
            stripes,
        }
    }

    /// Takes in how one mount went. An error ends the pass.
    fn note(
        &mut self,
        member: usize,
        cartridge: &mut Cartridge,
        pass: Result<entail_wave::Pass, Failure>,
    ) -> Result<()> {
        let barcode = cartridge.barcode.clone();
        let failure = match pass {
            Ok(pass) if pass.blocks.is_empty() && cartridge.end_block == 0 => {
                cartridge.set_state(CartridgeState::Full, "one xorb filled it");
                return Err(failed(format!(
                    "cartridge {barcode} cannot hold even one xorb; lower xorb_size in entail.toml"
                )));
            }
            Ok(pass) => {
                for (stripe, &block) in
                    self.pending[member].drain(..pass.blocks.len()).zip(&pass.blocks)
                {
                    self.locations[stripe][member] = Some(Location {
                        barcode: barcode.clone(),
                        block,
                        drive: pass.drive.clone(),
                    });
                }
                (cartridge.end_block, cartridge.last_index) = (pass.end_block, pass.index);
                cartridge.used_bytes += pass.written_bytes;
                let Some(failure) = pass.closed else { return Ok(()) };
                failure
            }
            Err(failure) => failure,
        };
        let state = match failure.cause {
            Cause::Cancelled => return Err(failure.into()),
            Cause::Node => return Err(failed(format!("cartridge {barcode}: {failure}"))),
            Cause::Unreachable => CartridgeState::Open,
            Cause::Foreign => CartridgeState::Foreign,
            Cause::ReadOnly => CartridgeState::Frozen,
            Cause::Full => CartridgeState::Full,
            Cause::Damaged | Cause::Erased => CartridgeState::Suspect,
        };
        if state != CartridgeState::Full {
            tracing::warn!("cartridge {barcode}: {failure}; going on with another");
        }
        if state != CartridgeState::Open {
            cartridge.set_state(state, &failure);
        }
        self.refused.insert(barcode, failure);
        if self.refused.values().filter(|failure| failure.cause == Cause::Damaged).count()
            > MAX_DAMAGED_CARTRIDGES
        {
            return Err(failed(
                "one cartridge after another fails; try the drives with 'entail drive test'",
            ));
        }
        Ok(())
    }

    fn no_blank(&self, settings: Settings) -> entail_api::Error {
        let (code, width) = (settings.code, settings.code.width());
        let refusal = self.refused.iter().find(|(_, failure)| failure.cause != Cause::Full);
        let refusal =
            refusal.map(|(barcode, failure)| format!(" (cartridge {barcode}: {failure})"));
        failed(format!(
            "no blank cartridge is left{}, and code {code} writes {width} at a time; import some, and run \
             the same command again to carry on",
            refusal.unwrap_or_default()
        ))
    }
}
