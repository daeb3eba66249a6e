//! A write wave on several nodes.
//!
//! Every index lists the digests of whole stripes. So the node that has the tiles works those out
//! first, and then each node needs only the tiles of its own members.

use std::sync::Arc;

use entail_wave::{Cause, Failure, Outcome, Tile, Work, WriteMount, WriteReport, WriteWave};
use parking_lot::Mutex;

use crate::{
    Fleet,
    copy::{Copies, Uncopied},
    member::Member,
    roster::Roster,
    split,
};

pub fn run(fleet: &Fleet, wave: &WriteWave) -> WriteReport {
    let (roster, mut wave) = (&fleet.roster, wave.clone());
    let owners = roster.owners(wave.mounts.iter().map(|mount| &mount.volume.barcode));
    if split::by_owner(&owners).len() > 1
        && let Err(failure) = digest(roster, &mut wave)
    {
        return WriteReport::failed(&wave, &failure);
    }
    let known = wave.stripes.iter().map(|plan| Some(plan.stripe.digests.clone()));
    let digests = Mutex::new(Vec::from_iter(known.map(|own| own.filter(|own| !own.is_empty()))));
    let write = |member: &Arc<Member>, mounts: Vec<&WriteMount>| {
        let share = split::write_share(&wave, mounts.into_iter().cloned().collect());
        let Outcome::Written(mut report) = run_on(roster, member, share, Work::Write)? else {
            return Err(member.confused());
        };
        report
            .passes
            .iter_mut()
            .filter_map(|pass| pass.as_mut().err())
            .for_each(|why| member.excuse(why));
        for (known, found) in digests.lock().iter_mut().zip(report.digests) {
            *known = known.take().or(found);
        }
        Ok(report.passes)
    };
    let passes = fleet.share_out(&wave.mounts, |mount| &mount.volume.barcode, write);
    WriteReport {
        passes: passes.into_iter().map(Result::flatten).collect(),
        digests: digests.into_inner(),
    }
}

/// No other cartridge would fare better, and each that was tried would be set aside for nothing.
fn staged_data_lost(failure: Failure) -> Failure {
    match failure.cause {
        Cause::Unreachable => Failure::new(
            Cause::Node,
            format!("the data was staged on {failure}; run the same command again to carry on"),
        ),
        _ => failure,
    }
}

/// Fills in the digests, and checks the sources.
fn digest(roster: &Roster, wave: &mut WriteWave) -> Result<(), Failure> {
    if wave.sources.is_empty() && wave.stripes.iter().all(|plan| !plan.stripe.digests.is_empty()) {
        return Ok(());
    }
    let holders = roster.holders(wave.tiles().copied()).into_iter();
    let holder = holders.max_by_key(|(_, tiles)| tiles.len()).and_then(|(holder, _)| holder);
    let holder = holder.ok_or_else(|| Failure::new(Cause::Node, "no node has the staged data"))?;
    let outcome = run_on(roster, &holder, wave.clone(), Work::Digest).map_err(staged_data_lost)?;
    let Outcome::Digests(digests) = outcome else { return Err(holder.confused()) };
    for (plan, digests) in wave.stripes.iter_mut().zip(digests) {
        digests.into_iter().for_each(|digests| plan.stripe.digests = digests);
    }
    wave.sources.clear();
    Ok(())
}

fn run_on(
    roster: &Roster,
    member: &Arc<Member>,
    mut wave: WriteWave,
    work: fn(WriteWave) -> Work,
) -> Result<Outcome, Failure> {
    let copies = Copies::make(roster, wave.tiles().copied(), member).map_err(|why| match why {
        Uncopied::Source(_, failure) => staged_data_lost(failure),
        Uncopied::Other(failure) => failure,
    })?;
    let members = wave.stripes.iter_mut().flat_map(|plan| &mut plan.tiles);
    let tiles = members.chain(wave.sources.iter_mut().map(|(tiles, _)| tiles)).flatten();
    tiles.for_each(|tile: &mut Tile| *tile = copies.local(*tile));
    member.run(&work(wave))
}
