//! Several nodes, some of them down.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use entail_codec::block::BlockSize;
use entail_wave::{Cause, Node, ScrubMount, StripePlan, Target, WriteWave};

use crate::rig::{MIB, Rig, eventually, mount, volume};

const XORBS: [&[usize]; 2] = [&[5 * MIB, 1, 70_000], &[300, 2 * MIB + 5, 65_536]];
const COHORT: [&str; 3] = ["A00001L9", "B00001L9", "C00001L9"];

#[test]
fn a_stripe_crosses_three_nodes_and_reads_back_in_order_with_none_of_it_through_the_planner() {
    let rig = Rig::new("ABC", 60, 16);
    let stored = rig.store(&XORBS, &COHORT);
    for ordered in [false, true] {
        let targets = vec![rig.target(&stored, 0, &[0]), rig.target(&stored, 1, &[1])];
        stored.assert_got(&rig.recall(stored.wave(targets, ordered)).0, 0..6, ordered);
    }
    let scrub = |member: usize| ScrubMount {
        volume: stored.volumes[member].clone(),
        fragments: vec![(stored.fragment(member), stored.stripe.digests[member])],
        challenges: vec![],
    };
    let scrubbed = rig.fleet.scrub((0..3).map(scrub).collect());
    assert!(scrubbed.iter().all(|one| one.verdicts == [Some(Ok(()))]), "{scrubbed:?}");
    for contents in rig.fleet.contents(&COHORT.map(|code| code.parse().unwrap())) {
        assert_eq!(contents.unwrap().unwrap().indexes[0].1.fragments[0].stripe, stored.stripe);
    }
    assert!(rig.sites.iter().all(|site| site.control.bytes.load(Relaxed) < MIB / 2));
    let path = &rig.fleet.detail("n1").unwrap().unwrap().paths[0];
    assert_eq!((path.barcode.0.as_str(), path.extents_done), (COHORT[1], path.legs.len()));
    assert!(rig.fleet.park().mounts >= 3);
    rig.assert_idle();
}

#[test]
fn with_a_node_cut_off_the_others_decode_and_rebuild_what_it_has() {
    let rig = Rig::new("ABCD", 6, 8);
    let xorbs: [&[usize]; 2] = [&[5 * MIB, 1, 70_000], &[MIB + 5]];
    let stored = rig.store(&xorbs, &["B00001L9", "A00001L9", "C00001L9", "A00002L9"]);
    rig.sites[1].cut(true);
    let (report, frames) = rig.read(stored.wave(vec![rig.target(&stored, 0, &[0])], false));
    assert!(frames.is_empty() && report.missed.len() == 1);
    assert_eq!((report.failures[0].0, report.failures[0].1.cause), (0, Cause::Unreachable));
    let libraries = rig.fleet.inventory().unwrap().libraries;
    assert_eq!(
        Vec::from_iter(libraries.iter().map(|l| l.cartridges.is_some())),
        [true, false, true, true]
    );

    for (ordered, members) in [(false, [1, 2]), (true, [1, 2]), (false, [2, 3])] {
        let targets = vec![rig.target(&stored, 0, &members), rig.target(&stored, 1, &[1])];
        let (frames, rounds) = rig.recall(stored.wave(targets, ordered));
        stored.assert_got(&frames, 0..4, ordered);
        assert!(rounds > 1, "more than half a stage must be deferred");
    }

    let (mut tiles, end) = (Vec::new(), stored.stripe.member_bytes(0));
    let mut left = Some(0..end);
    while let Some(bytes) = left {
        let target = Target {
            stream: 0,
            terms: stored.terms(0, &[2, 3]),
            pieces: vec![],
            bytes: Some(bytes),
            shelf: None,
        };
        let (report, _) = rig.read(stored.wave(vec![target], false));
        left = report.missed.first().map(|missed| missed.range.start..end);
        tiles.extend(report.staged.into_iter().map(|(_, tile)| tile));
    }
    tiles.sort_by_key(|tile| tile.offset);
    let plan = StripePlan {
        stripe: stored.stripe.clone(),
        tiles: vec![tiles.clone(), vec![], vec![], vec![]],
    };
    let (new, block_size) = (volume("D00001L9"), BlockSize::default());
    let wave = WriteWave {
        block_size,
        stripes: vec![plan],
        mounts: vec![mount(&new, 0)],
        sources: vec![],
    };
    let mut stored = stored;
    stored.blocks[0] = rig.fleet.write(Arc::new(wave)).passes.remove(0).unwrap().blocks[0];
    stored.volumes[0] = new;
    rig.fleet.release(&tiles);
    stored.assert_got(
        &rig.recall(stored.wave(vec![rig.target(&stored, 0, &[0])], false)).0,
        0..3,
        false,
    );

    rig.sites[1].cut(false);
    eventually("it is up again", || rig.fleet.nodes().iter().all(|node| node.up));
    rig.assert_idle();
}

#[test]
fn a_write_loses_only_the_mounts_of_a_dead_node_unless_that_staged_its_data() {
    let mut rig = Rig::new("ABC", 6, 32);
    let (first, second) =
        (rig.plan(&XORBS, &COHORT).0, rig.plan(&XORBS, &["A00002L9", "B00002L9", "B00003L9"]).0);
    rig.fleet.inventory().unwrap();
    let causes = |rig: &Rig, wave| {
        let passes = rig.fleet.write(Arc::new(wave)).passes.into_iter();
        Vec::from_iter(passes.map(|pass| pass.err().map(|failure| failure.cause)))
    };
    rig.sites[2].stop();
    assert_eq!(causes(&rig, first), [None, None, Some(Cause::Unreachable)]);
    rig.sites[0].stop();
    rig.start(0);
    assert_eq!(causes(&rig, second), [Some(Cause::Node); 3]);
    rig.sites[0].stop();
    rig.store(&XORBS, &["B00002L9", "B00003L9", "B00004L9"]);
    rig.assert_idle();
}

#[test]
fn a_node_that_was_away_opens_no_chunk_of_an_object_revoked_meanwhile() {
    let mut rig = Rig::new("A", 6, 8);
    let stored = rig.store(&[&[1000, 2000]], &COHORT[..1]);
    rig.sites[0].stop();
    rig.fleet.revoke(&[stored.parts[0][0].1.object]);
    for _ in 0..2 {
        rig.start(0);
        let (report, frames) = rig.read(stored.wave(vec![rig.target(&stored, 0, &[0])], false));
        assert!(report.missed.len() == 1 && report.missed[0].rejected, "{report:?}");
        stored.assert_got(&frames, 1..2, false);
        rig.sites[0].stop();
    }
}

#[test]
fn a_barcode_that_two_nodes_have_is_used_on_neither() {
    let rig = Rig::new("AAB", 60, 8);
    let inventory = rig.fleet.inventory().unwrap();
    assert!(inventory.cartridges().all(|(barcode, _)| barcode.0.starts_with('B')));
    assert_eq!(inventory.cartridges().count(), 4);
    let refusal = rig.fleet.announce(&rig.announcement(1)).unwrap_err().message;
    assert!(refusal.contains("nodes n0 and n1 both have a cartridge A00001L9"), "{refusal}");
    assert!(
        rig.fleet.label(&volume(COHORT[0]), None, false).unwrap_err().message.contains("both have")
    );
    rig.fleet.remove("n1");
    assert_eq!(rig.fleet.inventory().unwrap().cartridges().count(), 8);
}
