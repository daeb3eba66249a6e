//! Puts fragments on other cartridges as they are, whether they can still be read or must be rebuilt.

use std::{collections::BTreeSet, sync::Arc};

use entail_api::{Call, Result, Urgency, failed};
use entail_order::Media;
use entail_policy::Lane;
use entail_wave::{StripePlan, TILE_BYTES};
use itertools::Itertools;

use crate::{
    Link, Shared, catalogue::StoredStripe, layout::Layout, model::Moves, pass::Order,
    recall::Session, scheduler::Ticket, standing::Standing,
};

/// The members of a stripe that are to move.
pub type Move = (Arc<StoredStripe>, Vec<usize>);

/// A repair or a repack under way.
pub struct Mover<'a> {
    pub shared: &'a Arc<Shared>,
    pub call: &'a Call,
    pub standing: Standing,
    pub dry_run: bool,
    pub shunned: Option<Media>,
    pub moves: Moves,
    /// What has moved, and what could not, and why.
    pub fragments: u64,
    pub bytes: u64,
    pub failures: u64,
    pub reasons: BTreeSet<String>,
    drives: Option<(Session, Ticket)>,
}

/// The room that a fragment takes in the stage, in tiles.
pub fn tiles(stripe: &StoredStripe, member: usize) -> usize {
    (stripe.stripe.member_bytes(member) as usize).div_ceil(TILE_BYTES - TILE_BYTES / 2048)
}

impl<'a> Mover<'a> {
    pub fn new(shared: &'a Arc<Shared>, dry_run: bool, call: &'a Call) -> Result<Self> {
        let standing = if dry_run { shared.standing()? } else { shared.reach()? };
        let (moves, reasons) = Default::default();
        Ok(Self {
            shared,
            call,
            standing,
            dry_run,
            shunned: None,
            moves,
            fragments: 0,
            bytes: 0,
            failures: 0,
            reasons,
            drives: None,
        })
    }

    pub fn drives(&mut self) -> Result<(&'a Link, &mut Session, &Ticket)> {
        self.call.cancel.check()?;
        let link = self.shared.link()?;
        let start =
            || (Session::new(self.shared.clone(), Urgency::Prompt), link.scheduler.ticket());
        let (session, ticket) = self.drives.get_or_insert_with(start);
        session.refresh().map(|()| (link, session, &*ticket))
    }

    fn stage_tiles(&self) -> usize {
        match self.shared.linked() {
            Some(link) => link.scheduler.stage_tiles(),
            None => self.shared.settings.stage_bytes as usize / TILE_BYTES,
        }
    }

    /// How many tiles one round may stage. The other half of the stage is for sums that wait.
    pub fn room(&self, least: usize) -> Result<usize> {
        let stage_tiles = self.stage_tiles();
        let short = || {
            failed(format!(
                "moving fragments needs a stage of {} MiB; raise stage.size in entail.toml",
                2 * least
            ))
        };
        (least <= stage_tiles / 2).then_some(stage_tiles / 2).ok_or_else(short)
    }

    pub fn layout(&self, collection: Option<&String>) -> Result<Layout> {
        let mut layout =
            Arc::unwrap_or_clone(self.shared.layout(collection.map_or("", String::as_str))?);
        layout.shunned = self.shunned;
        Ok(layout)
    }

    /// Counts the reading of a member, or of as many others as it takes. False if too few are at hand.
    pub fn price(
        &mut self,
        stripe: &StoredStripe,
        member: usize,
        counted: &mut Vec<usize>,
    ) -> bool {
        let readable = |&other: &usize| {
            let at_hand =
                |at: &crate::catalogue::Location| self.standing.place(&at.barcode).is_at_hand();
            !stripe.damaged.contains(&other) && stripe.locations[other].as_ref().is_none_or(at_hand)
        };
        let (code, others) = (stripe.stripe.code, (0..stripe.locations.len()).filter(readable));
        let sources =
            if readable(&member) { vec![member] } else { others.take(code.k()).collect() };
        for &source in &sources {
            let bytes = stripe.stripe.member_bytes(source);
            if !counted.contains(&source) {
                self.moves
                    .read(stripe.extent(source, 0..bytes, self.shared.store.block_size()), bytes);
                counted.push(source);
            }
        }
        sources == [member] || sources.len() == code.k()
    }

    pub fn fail(&mut self, reason: impl ToString) {
        self.failures += 1;
        self.reasons.insert(reason.to_string());
    }

    /// In the order given, as far as neighbours can share a pass.
    pub fn move_all(&mut self, all: impl IntoIterator<Item = Move>) -> Result<()> {
        let (mut kinds, mut layouts) =
            (Vec::<(_, Layout, Vec<Move>)>::new(), std::collections::HashMap::new());
        for (stripe, members) in all {
            let owner =
                self.shared.store.catalogue.db().owners_in(stripe.number)?.into_iter().next();
            if !layouts.contains_key(&owner) {
                layouts.insert(owner.clone(), self.layout(owner.as_ref())?);
            }
            let layout = layouts[&owner].for_code(stripe.stripe.code);
            let staying = stripe.members().filter(|(member, _)| !members.contains(member));
            let domains = staying.filter_map(|(member, at)| {
                layout.domain(member, self.standing.cartridges.get(&at.barcode)?)
            });
            let kind = (layout.cohort.clone(), members.clone(), Vec::from_iter(domains.cloned()));
            match kinds.iter_mut().find(|(other, ..)| *other == kind) {
                Some((.., moves)) => moves.push((stripe, members)),
                None => kinds.push((kind, layout, vec![(stripe, members)])),
            }
        }
        for (_, layout, moves) in kinds {
            let largest = moves
                .iter()
                .flat_map(|(stripe, members)| members.iter().map(|&member| tiles(stripe, member)))
                .max();
            let (largest, members) = (largest.unwrap_or(1), moves[0].1.clone());
            let room = self.room(largest)?;
            moves.iter().for_each(|(stripe, members)| self.count(&layout, stripe, members));
            for members in members.chunks(room / largest).filter(|_| !self.dry_run).collect_vec() {
                let mut left = moves.iter().map(|(stripe, _)| stripe).peekable();
                while left.peek().is_some() {
                    let mut used = 0;
                    let fits = |stripe: &&Arc<StoredStripe>| {
                        used += members.iter().map(|&member| tiles(stripe, member)).sum::<usize>();
                        used <= room
                    };
                    let round =
                        Vec::from_iter(left.peeking_take_while(fits).map(|stripe| stripe.number));
                    self.round(&layout, &round, members)?;
                }
            }
        }
        Ok(())
    }

    fn count(&mut self, layout: &Layout, stripe: &StoredStripe, members: &[usize]) {
        let mut counted = Vec::new();
        for &member in members {
            let (possible, bytes) = (
                self.price(stripe, member, &mut counted),
                u64::from(stripe.stripe.member_bytes(member)),
            );
            self.moves.write(&layout.cohort, member, bytes);
            match possible {
                _ if !self.dry_run => {}
                true => (self.fragments, self.bytes) = (self.fragments + 1, self.bytes + bytes),
                false => self.fail("too few of a stripe's members are at hand and undamaged"),
            }
        }
    }

    fn round(&mut self, layout: &Layout, numbers: &[i64], members: &[usize]) -> Result<()> {
        // Read afresh, since an earlier round may have moved others of their members.
        let stripe = |&number| self.shared.store.catalogue.db().stripe(number).map(Arc::new);
        let stripes = numbers.iter().map(stripe).collect::<Result<Vec<_>>>()?;
        let wanted =
            Vec::from_iter(stripes.iter().cloned().cartesian_product(members.iter().copied()));
        let (link, session, ticket) = self.drives()?;
        let rebuilt = session.rebuild(&wanted)?;
        let plan = |(stripe, rebuilt): (Arc<StoredStripe>, &[Result<_, _>])| {
            let mut tiles = vec![Vec::new(); stripe.locations.len()];
            members
                .iter()
                .zip(rebuilt)
                .for_each(|(&member, made)| tiles[member] = made.clone().unwrap_or_default());
            rebuilt
                .iter()
                .any(Result::is_ok)
                .then(|| (StripePlan { stripe: stripe.stripe.clone(), tiles }, stripe))
        };
        let plans =
            stripes.into_iter().zip(rebuilt.chunks(members.len())).filter_map(plan).collect();
        let written =
            link.writer.passes().rewrite(&Order { ticket, lane: Lane::Maintenance, layout }, plans);
        rebuilt.iter().flatten().for_each(|tiles| link.node.release(tiles));
        written?;
        for ((stripe, member), made) in wanted.iter().zip(rebuilt) {
            match made {
                Ok(_) => {
                    (self.fragments, self.bytes) = (
                        self.fragments + 1,
                        self.bytes + u64::from(stripe.stripe.member_bytes(*member)),
                    )
                }
                Err(reason) => self.fail(reason),
            }
        }
        Ok(())
    }

    pub fn cost(&mut self) -> entail_api::verbs::Cost {
        let mut survey = self.standing.survey.clone();
        let plant = crate::model::plant(&survey, self.shared.store.block_size());
        survey.places.retain(|barcode, _| {
            self.shunned.is_none_or(|media| Media::of_barcode(&barcode.0) != Some(media))
        });
        std::mem::take(&mut self.moves).cost(
            &plant,
            survey.media(),
            (self.stage_tiles() * TILE_BYTES) as u64,
        )
    }
}
