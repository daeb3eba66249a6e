//! Makes a catalogue from cartridges and the key file alone.
//!
//! The indexes give the stripes and point to the roots. Roots and runs are ordinary objects, so from
//! there on they are recalled like any other, through parity if need be.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use entail_api::{Recall, Result, Urgency, Version, Want, failed};
use entail_codec::{
    RunId, StripeId, Time,
    block::record_bytes,
    chunk::Part,
    entry::{Entry, EntryPath, SealedEntry},
    root::{Root, Run},
    stripe::Stripe,
};
use entail_wave::{Barcode, Cause, Contents, Download};
use itertools::Itertools;
use serde::Serialize;

use crate::{
    Cartridge, CartridgeState, Service, catalogue::Location, commit::PAGE_BYTES, locate::Locator,
    recall::Session, runs, store::describe,
};

#[derive(Debug, Default, Serialize)]
pub struct Rescued {
    pub cartridges: u64,
    pub stripes: u64,
    pub versions: Vec<Version>,
    /// Cartridges that could not be read, and versions that are not whole.
    pub problems: Vec<String>,
}

/// A stripe, and the newest copy of each member that an index lists.
struct Found {
    written: Time,
    stripe: Stripe,
    copies: Vec<Option<(Time, Location)>>,
}

impl Service {
    /// The catalogue must be empty. With `partial`, a version is taken even if some files are lost.
    pub fn rescue(&self, partial: bool) -> Result<Rescued> {
        let mut rescued = Rescued::default();
        let (pointers, broken) = self.read_indexes(&mut rescued)?;
        let store = &self.0.store;
        let mut session = Session::new(self.0.clone(), Urgency::Prompt);
        let mut roots = vec![Vec::new(); pointers.len()];
        let objects: Vec<_> = pointers.into_iter().map(|part| vec![part]).collect();
        let lost = fetch(&mut session, &objects, |at, bytes| {
            roots[at].extend_from_slice(bytes);
            Ok(())
        })?;
        rescued
            .problems
            .extend(lost.values().map(|reason| format!("the root of a version is lost: {reason}")));
        let whole = roots.iter().enumerate().filter(|(at, _)| !lost.contains_key(at));
        let roots =
            whole.map(|(_, bytes)| entail_codec::decode(bytes)).collect::<Result<Vec<Root>, _>>();
        let roots = standing(roots.map_err(|error| failed(format!("a root on tape: {error}")))?);

        let runs: Vec<Run> = roots
            .iter()
            .flat_map(|(root, _)| &root.runs)
            .unique_by(|run| run.id)
            .cloned()
            .collect();
        let lost_runs = self.copy_runs(&mut session, &runs)?;
        let mut flawed = HashSet::new();
        for run in runs.iter().filter(|run| !lost_runs.contains_key(&run.id)) {
            if self.lost_files(&mut session, std::slice::from_ref(run))? > 0 {
                flawed.insert(run.id);
            }
        }
        let mut taken = Vec::new();
        for (mut root, rival) in roots {
            let name = format!("{}@{}", root.name, root.number);
            let mut flaw = root
                .runs
                .iter()
                .find_map(|run| lost_runs.get(&run.id))
                .map(|reason| format!("part of its list of files ({reason})"));
            if flaw.is_some() {
                root.runs.retain(|run| !lost_runs.contains_key(&run.id));
                (root.files, root.bytes) = runs::merged(store, &root.runs, &EntryPath::default())?
                    .filter_map_ok(|(_, entry)| Some(entry.content()?.size))
                    .fold_ok((0, 0), |(files, bytes), size| (files + 1, bytes + size))?;
            } else if root.runs.iter().any(|run| flawed.contains(&run.id))
                && let files @ 1.. = self.lost_files(&mut session, &root.runs)?
            {
                flaw = Some(format!("{files} of its {} files", root.files));
            }
            if let Some(flaw) = flaw {
                let fate = if partial {
                    "it is taken even so"
                } else {
                    "it is left out; --partial takes it"
                };
                rescued.problems.push(format!("{name} has lost {flaw}, and {fate}"));
                if !partial {
                    continue;
                }
            }
            if rival {
                root.name = format!("{}~{}", root.name, &root.id.to_string()[..8]);
                tracing::warn!(
                    "there is a second {name}, from a commit that was cut short or another catalogue; it is now {}",
                    root.name
                );
            }
            store.catalogue.transaction(|db| db.propose(&root).and_then(|_| db.confirm(&root)))?;
            rescued.versions.push(describe(&root, true));
            taken.extend(root.runs);
        }
        self.forget_unused(broken, taken.into_iter().unique_by(|run| run.id))?;
        Ok(rescued)
    }

    /// A pass that was cut short leaves stripes with too few members, and they are no loss.
    fn forget_unused(
        &self,
        mut broken: HashSet<i64>,
        runs: impl Iterator<Item = Run>,
    ) -> Result<()> {
        let store = &self.0.store;
        let mut locator = Locator::new(store.clone());
        for run in runs {
            if broken.is_empty() {
                break;
            }
            let mut keep = |parts: &[Part]| {
                locator.visit(parts, |place, _| _ = broken.remove(&place.stripe.number))
            };
            keep(&run.parts)?;
            for item in runs::merged(store, &[run], &EntryPath::default())? {
                item?.1.content().map(|content| keep(&content.parts)).transpose()?;
            }
        }
        store.catalogue.transaction(|db| {
            broken.iter().try_for_each(|&number| {
                db.stripe(number).and_then(|stripe| db.forget_stripe(&stripe))
            })
        })
    }

    /// Records the cartridges and the stripes, and returns where the roots are, and the stripes that
    /// have too few members to rebuild the others.
    fn read_indexes(&self, rescued: &mut Rescued) -> Result<(Vec<Part>, HashSet<i64>)> {
        let (store, link) = (&self.0.store, self.0.link()?);
        let inventory = link.scheduler.inventory()?;
        let barcodes: Vec<Barcode> =
            inventory.cartridges.into_iter().map(|(barcode, _)| barcode).sorted().collect();
        let (mut found, mut cartridges) = (HashMap::<StripeId, Found>::new(), Vec::new());
        for batch in barcodes.chunks(4 * inventory.drives.max(1)) {
            for (barcode, contents) in batch.iter().zip(link.node.contents(batch)) {
                match contents {
                    Ok(None) => {}
                    Ok(Some(contents)) if contents.label.block_size != store.block_size() => {
                        let bytes = contents.label.block_size.record_bytes();
                        return Err(failed(format!(
                            "the archive has blocks of {bytes} bytes; run this again with --block-size {bytes}"
                        )));
                    }
                    Ok(Some(contents)) => cartridges.push(take_in(barcode, contents, &mut found)),
                    Err(failure) if failure.is_fatal() => return Err(failure.into()),
                    Err(failure) if failure.cause == Cause::Foreign => {
                        tracing::warn!("cartridge {barcode}: {failure}")
                    }
                    Err(failure) => {
                        rescued.problems.push(format!("cartridge {barcode}: {failure}"))
                    }
                }
            }
        }
        if cartridges.is_empty() {
            return Err(failed(format!(
                "no cartridge in the pool is of this key file's archive, {}",
                store.archive()
            )));
        }
        // Only the newest cartridge for each member is known to have had room.
        cartridges.sort_by_key(|(written, _)| Reverse(*written));
        let mut members = HashSet::new();
        for (_, cartridge) in cartridges.iter_mut().filter(|(_, c)| c.state == CartridgeState::Open)
        {
            if cartridge.member.is_some_and(|member| !members.insert(member)) {
                cartridge.set_state(CartridgeState::Full, "it was no longer being written");
            }
        }
        let stripes: Vec<_> =
            found.into_values().sorted_by_key(|found| (found.written, found.stripe.id)).collect();
        let mut broken = HashSet::new();
        store.catalogue.transaction(|db| {
            cartridges.iter().try_for_each(|(_, cartridge)| db.save_cartridge(cartridge))?;
            for found in &stripes {
                let number =
                    db.add_stripe(&found.stripe, &found.locations(), found.written.seconds)?;
                broken.extend((!found.readable()).then_some(number));
            }
            Ok(())
        })?;
        (rescued.cartridges, rescued.stripes) = (cartridges.len() as u64, stripes.len() as u64);
        Ok((stripes.into_iter().flat_map(|found| found.stripe.roots).collect(), broken))
    }

    /// Returns those that are lost, and why.
    fn copy_runs(&self, session: &mut Session, runs: &[Run]) -> Result<HashMap<RunId, String>> {
        let catalogue = &self.0.store.catalogue;
        let size = |run: &Run| run.parts.iter().map(|part| part.chunks.plain_bytes()).sum::<u64>();
        let (mut current, mut waiting, mut left_bytes, mut page) = (None, Vec::new(), 0, 0);
        let objects: Vec<_> = runs.iter().map(|run| run.parts.clone()).collect();
        let lost = fetch(session, &objects, |at, bytes| {
            if current.replace(at) != Some(at) {
                (waiting, left_bytes, page) = (Vec::new(), size(&runs[at]), 0);
            }
            waiting.extend_from_slice(bytes);
            left_bytes -= bytes.len() as u64;
            if left_bytes > 0 && waiting.len() < 64 * PAGE_BYTES {
                return Ok(());
            }
            // A page holds whole entries, so the last one that has only begun waits for more.
            let (mut rest, mut start) = (waiting.as_slice(), 0);
            catalogue.transaction(|db| {
                loop {
                    let ended = entail_codec::take::<SealedEntry<'_>>(&mut rest).is_err();
                    let end = waiting.len() - rest.len();
                    if end - start >= PAGE_BYTES || ended && end > start {
                        db.add_page(runs[at].id, page, &waiting[start..end])?;
                        (start, page) = (end, page + 1);
                    }
                    if ended {
                        return Ok(());
                    }
                }
            })?;
            waiting.drain(..start);
            Ok(())
        })?;
        Ok(lost.into_iter().map(|(at, reason)| (runs[at].id, reason)).collect())
    }

    /// How many of the files that these runs make cannot be read.
    fn lost_files(&self, session: &mut Session, runs: &[Run]) -> Result<usize> {
        let (store, mut lost) = (&self.0.store, 0);
        for round in &runs::merged(store, runs, &EntryPath::default())?.chunks(100_000) {
            let entries = round.collect::<Result<Vec<_>>>()?;
            let want = |((_, entry), tag): (&(_, Entry), _)| {
                Some(Want { tag, parts: entry.content()?.parts.clone() })
            };
            lost += session.foresee(&mut entries.iter().zip(0..).filter_map(want))?.len();
        }
        Ok(lost)
    }
}

impl Found {
    fn readable(&self) -> bool {
        let at_hand = |&member: &usize| {
            self.copies[member].is_some() || self.stripe.member_bytes(member) == 0
        };
        (0..self.copies.len()).filter(at_hand).count() >= self.stripe.code.k()
    }

    /// A member that no index lists is put on a cartridge with no barcode, for repair to find.
    fn locations(&self) -> Vec<Option<Location>> {
        let nowhere =
            || Location { barcode: Barcode(String::new()), block: 0, drive: String::new() };
        let location = |(member, copy): (usize, &Option<(Time, Location)>)| {
            (self.stripe.member_bytes(member) > 0)
                .then(|| copy.clone().map_or_else(nowhere, |(_, location)| location))
        };
        self.copies.iter().enumerate().map(location).collect()
    }
}

/// Returns the cartridge's record, and when it was last written.
fn take_in(
    barcode: &Barcode,
    contents: Contents,
    found: &mut HashMap<StripeId, Found>,
) -> (Option<Time>, Cartridge) {
    let Contents { label, end_block, indexes } = contents;
    let newest = indexes.first();
    let written = newest.map(|(_, index)| index.time);
    let mut cartridge = Cartridge {
        label: label.id,
        end_block: end_block.or(newest.map(|(block, _)| *block)).unwrap_or(1),
        last_index: newest.map(|(block, _)| *block),
        member: newest.and_then(|(_, index)| Some(index.fragments.last()?.member.into())),
        ..Cartridge::blank(barcode.clone())
    };
    if end_block.is_none() {
        cartridge.set_state(CartridgeState::Frozen, "it has no end-of-data mark");
    }
    for (_, index) in indexes {
        for placed in index.fragments.into_iter().filter(|placed| placed.is_sound()) {
            let (member, width) = (usize::from(placed.member), placed.stripe.code.width());
            cartridge.used_bytes +=
                record_bytes(placed.stripe.member_bytes(member) as usize) as u64;
            let new = || Found {
                written: index.time,
                copies: vec![None; width],
                stripe: placed.stripe.clone(),
            };
            let stripe = found.entry(placed.stripe.id).or_insert_with(new);
            stripe.written = stripe.written.min(index.time);
            if stripe.stripe == placed.stripe
                && stripe.copies[member].as_ref().is_none_or(|(time, _)| *time < index.time)
            {
                let location = Location {
                    barcode: barcode.clone(),
                    block: placed.block,
                    drive: index.drive.clone(),
                };
                stripe.copies[member] = Some((index.time, location));
            }
        }
    }
    (written, cartridge)
}

/// The roots, oldest first, and whether each is the rival of another with its collection and number.
/// The one that stands is the one that a later root names as its parent, and otherwise the newest.
fn standing(mut roots: Vec<Root>) -> Vec<(Root, bool)> {
    let parents: HashSet<_> = roots.iter().filter_map(|root| root.parent).collect();
    roots.sort_by_key(|root| {
        (root.name.clone(), root.number, Reverse((parents.contains(&root.id), root.time)))
    });
    let mut seen = HashSet::new();
    let rival = |root: Root| {
        let is_rival = !seen.insert((root.name.clone(), root.number));
        (root, is_rival)
    };
    roots.into_iter().map(rival).collect()
}

/// Hands `take` the bytes of each object in turn, and returns those that are lost, and why.
fn fetch(
    session: &mut Session,
    objects: &[Vec<Part>],
    mut take: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<BTreeMap<usize, String>> {
    let (mut lost, mut first) = (BTreeMap::new(), 0);
    // An ordered stream stops at the first loss, so go on from the object after it.
    while first < objects.len() {
        let wanted = first..objects.len();
        let wants: Vec<_> =
            wanted.map(|at| Want { tag: at as u32, parts: objects[at].clone() }).collect();
        let (download, mut lanes) = Download::open(1);
        let fetched = std::thread::scope(|scope| {
            let fetching = scope.spawn(|| session.fetch(&mut wants.into_iter(), true, download));
            for frame in lanes.remove(0) {
                frame.spans.iter().try_for_each(|span| {
                    take(span.tag as usize, &frame.data[span.range.clone()])
                })?;
            }
            fetching.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        let Some(loss) = fetched.lost.into_iter().next() else { break };
        first = loss.tag as usize + 1;
        lost.insert(loss.tag as usize, loss.reason);
    }
    Ok(lost)
}
