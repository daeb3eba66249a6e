//! Puts one pass on an open cohort. A cartridge that fills or fails is replaced, and its stripes
//! carry on on the next.

use std::{collections::HashMap, sync::Arc};

use entail_api::{Result, failed};
use entail_codec::{
    Digest, StripeId, block::BlockSize, chunk::Part, stripe::Stripe, volume::FIRST_DATA_BLOCK,
};
use entail_policy::Lane;
use entail_wave::{Barcode, Cause, Failure, Member, Node, StripePlan, Tile, WriteMount, WriteWave};
use parking_lot::Mutex;

use crate::{
    Cartridge, CartridgeState, Settings, Store,
    catalogue::{Db, Location, Piece, StoredStripe, now},
    layout::{Layout, Taken},
    scheduler::{Scheduler, Ticket},
    standing::Survey,
};

/// More than this in one pass points to the drives, and going on would spoil every blank.
const MAX_DAMAGED_CARTRIDGES: usize = 4;

pub struct Passes {
    pub store: Arc<Store>,
    pub settings: Settings,
    pub node: Arc<dyn Node>,
    pub scheduler: Arc<Scheduler>,
    /// Held while cartridges have on them what the catalogue does not.
    pub one_at_a_time: Mutex<()>,
}

/// What one pass is for, and on whose behalf.
pub struct Order<'a> {
    pub ticket: &'a Ticket,
    pub lane: Lane,
    pub layout: &'a Layout,
}

/// How far a pass has got.
struct Progress {
    stripes: Vec<StripePlan>,
    sources: Vec<(Vec<Tile>, Digest)>,
    /// By stripe and member.
    locations: Vec<Vec<Option<Location>>>,
    /// By member: the stripes whose fragment is still to be written.
    pending: Vec<Vec<usize>>,
    /// The stripes before this are in the catalogue.
    recorded: usize,
    taken: Taken,
    refused: HashMap<Barcode, Failure>,
}

/// The number of the last stripe that this home is known to have recorded.
pub fn high_water(settings: &Settings) -> i64 {
    std::fs::read_to_string(&settings.high_water)
        .ok()
        .and_then(|text| text.trim().parse().ok())
        .unwrap_or(0)
}

impl Passes {
    /// Refuses to put on a real cartridge what one lost file would make unreadable.
    pub fn check_custody(&self) -> Result<()> {
        let inventory = self.scheduler.inventory()?;
        if inventory.libraries.is_empty() {
            return Err(failed("no node has joined the planner; start 'entail node'"));
        }
        if Survey::from(&inventory).simulated { Ok(()) } else { self.store.keyring.check_custody() }
    }

    /// For each data member. It only guides placement, so an unreadable catalogue counts as empty.
    pub fn used_bytes(&self, layout: &Layout) -> Vec<u64> {
        let cartridges = self.store.cartridges().unwrap_or_default();
        let seated = |member| {
            cartridges.iter().find(|c| c.member == Some(member) && c.cohort == layout.cohort)
        };
        (0..layout.code.k()).map(|member| seated(member).map_or(0, |c| c.used_bytes)).collect()
    }

    /// Writes new stripes. `runs` has the xorbs for each data member, and the nth of each go in the nth
    /// stripe. `sources` are as in [`WriteWave`]. `before_recording` is called before any stripe
    /// enters the catalogue.
    pub fn write(
        &self,
        order: &Order<'_>,
        runs: &[Vec<Vec<Tile>>],
        anchors: &[Part],
        sources: Vec<(Vec<Tile>, Digest)>,
        before_recording: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let stripe = |number| {
            let xorbs: Vec<Vec<Tile>> =
                Vec::from_iter(runs.iter().map(|run| run.get(number).cloned().unwrap_or_default()));
            let starts_here = |anchor: &&Part| {
                let holds = |tile: &Tile| {
                    (tile.offset..tile.offset + u64::from(tile.bytes)).contains(&anchor.offset)
                };
                xorbs.iter().flatten().any(|tile| tile.strand == anchor.strand && holds(tile))
            };
            let anchors = anchors.iter().filter(starts_here).cloned().collect();
            StripePlan::new(StripeId(rand::random()), order.layout.code, xorbs, anchors)
        };
        let stripes = (0..runs.iter().map(Vec::len).max().unwrap_or(0)).map(stripe).collect();
        let mut progress = Progress::new(stripes, |stripe, member| {
            member >= stripe.stripe.code.k() || !stripe.tiles[member].is_empty()
        });
        progress.sources = sources;
        let record = |db: &mut Db<'_>, _, stripe: &Stripe, locations: &[Option<Location>]| {
            let number = db.add_stripe(stripe, locations, now())?;
            Piece::all(number, stripe).try_for_each(|piece| db.map(&piece, |_| false))
        };
        self.carry_out(order, progress, before_recording, record)
    }

    /// Writes rebuilt members, each in a domain that has no other member of its stripe. The other
    /// members of all the stripes must be in the same domains.
    pub fn rewrite(
        &self,
        order: &Order<'_>,
        plans: Vec<(StripePlan, Arc<StoredStripe>)>,
    ) -> Result<()> {
        let (plans, stored): (Vec<_>, Vec<_>) = plans.into_iter().unzip();
        let mut progress = Progress::new(plans, |stripe, member| !stripe.tiles[member].is_empty());
        let cartridges: HashMap<_, _> =
            self.store.cartridges()?.into_iter().map(|c| (c.barcode.clone(), c)).collect();
        for (member, Location { barcode, .. }) in stored.iter().flat_map(|stripe| stripe.members())
        {
            progress.taken.cartridges.insert(barcode.clone(), None);
            let domain = cartridges.get(barcode).and_then(|c| order.layout.domain(member, c));
            let stays = progress.pending[member].is_empty();
            progress
                .taken
                .domains
                .extend(domain.filter(|_| stays).map(|domain| (domain.clone(), member)));
        }
        let record = |db: &mut Db<'_>, at: usize, _: &Stripe, locations: &[Option<Location>]| {
            let mut moved = locations
                .iter()
                .enumerate()
                .filter_map(|(member, new)| Some((member, new.as_ref()?)));
            moved.try_for_each(|(member, new)| db.note_sound(stored[at].number, member, new))
        };
        self.carry_out(order, progress, || Ok(()), record)
    }

    /// `record` is called for each stripe once all that was to be written of it has verified.
    fn carry_out(
        &self,
        order: &Order<'_>,
        mut progress: Progress,
        before_recording: impl Fn() -> Result<()>,
        record: impl Fn(&mut Db<'_>, usize, &Stripe, &[Option<Location>]) -> Result<()>,
    ) -> Result<()> {
        let _alone = self.one_at_a_time.lock();
        while progress.recorded < progress.stripes.len() {
            let mut cohort = self.choose(order.layout, &mut progress)?;
            let mount = |(member, cartridge): &(usize, Cartridge)| WriteMount {
                volume: cartridge.volume(),
                end_block: cartridge.end_block,
                last_index: cartridge.last_index,
                fragments: progress.pending[*member]
                    .iter()
                    .map(|&stripe| Member { stripe, member: *member })
                    .collect(),
            };
            let wave = WriteWave {
                block_size: self.store.block_size(),
                mounts: cohort.iter().map(mount).collect(),
                stripes: progress.stripes.clone(),
                sources: progress.sources.clone(),
            };
            let bytes = |Member { stripe, member }: &Member| {
                u64::from(wave.stripes[*stripe].stripe.member_bytes(*member))
            };
            let most_bytes =
                wave.mounts.iter().map(|mount| mount.fragments.iter().map(bytes).sum()).max();
            let report = order.ticket.write(order.lane, wave, most_bytes.unwrap_or(0));
            for (stripe, digests) in progress.stripes.iter_mut().zip(report.digests) {
                stripe.stripe.digests =
                    digests.unwrap_or(std::mem::take(&mut stripe.stripe.digests));
            }
            let mut result = Ok(());
            for ((member, cartridge), pass) in cohort.iter_mut().zip(report.passes) {
                result =
                    result.and(progress.note(*member, cartridge, pass, self.store.block_size()));
            }
            before_recording()?;
            let whole =
                progress.pending.iter().filter_map(|stripes| stripes.first().copied()).min();
            let whole = whole.unwrap_or(progress.stripes.len());
            let last_stripe = self.store.catalogue.transaction(|db| {
                progress.save(db, &cohort)?;
                for at in progress.recorded..whole {
                    record(db, at, &progress.stripes[at].stripe, &progress.locations[at])?;
                }
                db.last_stripe()
            })?;
            // It is only a second line of defence, so a full disk does not matter.
            std::fs::write(&self.settings.high_water, format!("{last_stripe}\n")).ok();
            progress.recorded = whole;
            result?;
        }
        Ok(())
    }

    /// A cartridge for each member that has fragments to write. Its label is in the catalogue before
    /// it is on tape, so that a kill in between leaves nothing that looks foreign.
    fn choose(&self, layout: &Layout, progress: &mut Progress) -> Result<Vec<(usize, Cartridge)>> {
        let inventory = self.scheduler.inventory()?;
        let mut reachable = Vec::from_iter(inventory.cartridges());
        reachable.retain(|(barcode, _)| !progress.refused.contains_key(barcode));
        // Parity first: with too few drives, the digests that cost most then come for nothing.
        let members = (0..progress.pending.len()).rev();
        let members =
            Vec::from_iter(members.filter(|&member| !progress.pending[member].is_empty()));
        self.store.catalogue.transaction(|db| {
            let known = db.cartridges()?;
            let chosen = layout.choose(&members, known.clone(), &reachable, &mut progress.taken);
            let chosen = chosen.map_err(|shortage| progress.no_blank(layout, &shortage))?;
            chosen.iter().filter(|&c| !known.contains(c)).try_for_each(|c| db.save_cartridge(c))?;
            Ok(members.iter().copied().zip(chosen).collect())
        })
    }
}

impl Progress {
    fn new(stripes: Vec<StripePlan>, to_write: impl Fn(&StripePlan, usize) -> bool) -> Self {
        let width = stripes.first().map_or(0, |plan| plan.stripe.code.width());
        let present = |member: usize| {
            (0..stripes.len()).filter(|&at| to_write(&stripes[at], member)).collect()
        };
        Self {
            pending: (0..width).map(present).collect(),
            locations: vec![vec![None; width]; stripes.len()],
            recorded: 0,
            sources: Vec::new(),
            taken: Taken::default(),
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
        block_size: BlockSize,
    ) -> Result<()> {
        // It may have void blocks that the catalogue never heard of. The last of the rest is a filemark.
        let had_it_all = |pass: &entail_wave::Pass| {
            let written = pass.written_bytes.div_ceil(block_size.record_bytes() as u64);
            pass.end_block <= FIRST_DATA_BLOCK + written + 1
        };
        let barcode = cartridge.barcode.clone();
        let failure = match pass {
            Ok(pass) if pass.blocks.is_empty() && had_it_all(&pass) => {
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
                        checked: now(),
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

    /// An operator may have marked a cartridge meanwhile, and that stands.
    fn save(&self, db: &mut Db<'_>, cohort: &[(usize, Cartridge)]) -> Result<()> {
        let barcodes = Vec::from_iter(cohort.iter().map(|(_, written)| written.barcode.clone()));
        db.change_cartridges(&barcodes, |known| {
            if let Some((_, written)) =
                cohort.iter().find(|(_, written)| written.barcode == known.barcode)
            {
                (known.end_block, known.last_index, known.used_bytes) =
                    (written.end_block, written.last_index, written.used_bytes);
                if known.state == CartridgeState::Open && written.state != known.state {
                    known.set_state(written.state, &written.note);
                }
            }
        })?;
        let refusals =
            barcodes.iter().filter_map(|barcode| Some((barcode, self.refused.get(barcode)?)));
        let mut gone =
            refusals.filter(|(_, refusal)| matches!(refusal.cause, Cause::Foreign | Cause::Erased));
        gone.try_for_each(|(barcode, refusal)| db.note_damage(barcode, None, &refusal.message))
    }

    fn no_blank(&self, layout: &Layout, shortage: &str) -> entail_api::Error {
        let (code, width) = (layout.code, layout.code.width());
        let refusal = self.refused.iter().find(|(_, failure)| failure.cause != Cause::Full);
        let refusal =
            refusal.map(|(barcode, failure)| format!(" (cartridge {barcode}: {failure})"));
        failed(format!(
            "{shortage}{}, and code {code} writes {width} at a time; import some, and run \
             the same command again to carry on",
            refusal.unwrap_or_default()
        ))
    }
}
