//! Moving live data, and letting cartridges go.

use std::fs;

use entail_api::verbs::{AskShape, Freeze, Gc, Import, Repack, Repacked, Status};
use entail_client::ArchiveOptions;
use entail_sim::CartridgeKind;
use entail_wave::Barcode;
use serde_json::json;

use crate::rig::{COLLECTION, MIB, Rig, barcode, request};

/// Half of what is on tape is dead.
fn sparse(rig: Rig) -> Rig {
    (0..40).for_each(|number| rig.put(&format!("{}-{}", number / 2, number % 2), MIB / 8));
    rig.archive();
    (0..20).for_each(|number| fs::remove_file(rig.source.join(format!("{number}-1"))).unwrap());
    rig.try_archive(ArchiveOptions { mirror: true, ..Default::default() }).unwrap();
    rig.configure(json!({ "retention": "last:1" }));
    assert_eq!(rig.ask(Gc { collection: None, dry_run: false }).expired.len(), 1);
    rig
}

fn of_collection(regroup: bool) -> Repack {
    Repack { collection: Some(COLLECTION.parse().unwrap()), regroup, ..Repack::default() }
}

/// With those gone, and the catalogue too, all is there with its full margin.
fn assert_not_needed(mut rig: Rig, barcodes: &[Barcode]) {
    assert!(!barcodes.is_empty());
    barcodes.iter().for_each(|barcode| rig.library().destroy(&barcode.0).unwrap());
    assert_eq!(rig.ask(Status {}).worst_margin, None);
    assert_eq!(rig.rescue(false).problems, [""; 0]);
    assert_eq!(rig.ask(Status {}).worst_margin, None);
    rig.assert_survived();
}

#[test]
fn sparse_cartridges_are_emptied_at_the_cost_that_a_dry_run_states() {
    let rig = sparse(Rig::new());
    let (before, verb) = (rig.cartridges(), Repack { sparse: Some(70), ..Repack::default() });
    let foreseen = rig.ask(Repack { dry_run: true, ..verb.clone() });
    assert_eq!(rig.cartridges(), before);
    assert!(
        foreseen.cost.drive_hours > 0.0 && foreseen.cost.cartridges_written == 3,
        "{foreseen:?}"
    );
    let done = rig.ask(verb.clone());
    assert_eq!((&done.released, done.released.len()), (&foreseen.released, 3));
    let open = rig.cartridges().into_iter().filter(|cartridge| cartridge.state == "open");
    let written = open.map(|cartridge| cartridge.used_bytes).sum::<u64>();
    assert!(written.abs_diff(foreseen.cost.written_bytes) < written / 8, "{written}: {foreseen:?}");
    assert!(written < before.iter().map(|cartridge| cartridge.used_bytes).sum::<u64>() * 3 / 4);
    assert_eq!(rig.ask(verb), Repacked::default());
    assert_not_needed(rig, &done.released);
}

#[test]
fn a_released_cartridge_is_used_again_once_it_has_a_new_label() {
    let rig = sparse(Rig::with(|_, spec| spec.cartridges = 6));
    let released = rig.ask(Repack { sparse: Some(70), ..Repack::default() }).released;
    assert!(rig.label(&released[0], false).unwrap_err().to_string().contains("--erase"));
    released.iter().for_each(|barcode| drop(rig.label(barcode, true).unwrap()));
    let others = (4..=6).map(|number| Barcode(barcode(number))).collect();
    let done = rig.ask(Repack { barcodes: others, ..Repack::default() });
    assert_not_needed(rig, &done.released);
}

#[test]
fn nothing_is_released_that_there_was_no_room_to_copy() {
    let rig = Rig::with(|_, spec| spec.cartridges = 4);
    rig.archive_sample("a");
    let verb = Repack { barcodes: rig.used(), ..Repack::default() };
    assert!(rig.try_ask(verb).is_err());
    assert_eq!(rig.in_state("released"), [""; 0]);
    assert!(rig.label(&Barcode(barcode(1)), true).is_err());
    assert_eq!(rig.assert_intact().decoded_bytes, 0);
}

#[test]
fn worm_cartridges_are_retired_and_never_reused() {
    let rig = sparse(Rig::with(|_, spec| (spec.cartridges, spec.worm_cartridges) = (0, 6)));
    let done = rig.ask(Repack { sparse: Some(70), ..Repack::default() });
    assert_eq!((done.released.len(), done.retired.len()), (0, 3));
    assert!(rig.label(&done.retired[0], true).is_err());
    assert_not_needed(rig, &done.retired);
}

#[test]
fn a_collection_changes_its_code_with_no_key() {
    let (mut rig, mut done) = (Rig::new(), Repacked::default());
    rig.archive_sample("a");
    rig.configure(json!({ "code": "3+2" }));
    assert_ne!(rig.ask(Status {}).collections[0].stripes_off_policy, 0);
    rig.without_the_key(|rig| done = rig.ask(of_collection(false)));
    let safety = &rig.ask(Status {}).collections[0];
    assert_eq!((safety.margin, safety.stripes_off_policy), (2, 0));
    assert_not_needed(rig, &done.released);
}

#[test]
fn regrouping_brings_together_what_came_in_many_commits() {
    let rig = Rig::with(|config, _| config.stage.size.0 = 64 << 20);
    for round in 0..6 {
        ["a", "b"].iter().for_each(|folder| rig.put(&format!("{folder}/{round}"), 150_000));
        rig.archive();
    }
    let freeze = json!({ "versions": [COLLECTION], "pick": { "prefix": "a" }, "class": "scratch" });
    let citation = rig.ask(request::<Freeze>(freeze)).citation;
    let runs = || rig.ask(AskShape { citation }).contiguous_runs;
    assert!(runs() >= 6);
    rig.ask(of_collection(true));
    assert!(runs() <= 2);
    rig.assert_survived();
}

#[test]
fn lto9_moves_to_lto10_though_neither_drive_reads_the_others_media() {
    let mut rig = Rig::with(|_, spec| (spec.drives, spec.cartridges) = (1, 5));
    rig.archive_sample("a");
    let (old_drive, old) = (rig.serials().remove(0), rig.used());
    rig.library().add_drive(10).unwrap();
    (1..=3).for_each(|number| {
        rig.library().insert(&format!("N0000{number}LA"), CartridgeKind::Data).unwrap()
    });
    rig.ask(Import { barcodes: Vec::new() });
    let done = rig.ask(Repack { media: Some("LTO-9".into()), ..Repack::default() });
    assert_eq!(done.released, old);
    rig.home.config.library.drives =
        rig.serials().into_iter().filter(|serial| *serial != old_drive).collect();
    assert!(rig.holders().iter().all(|holder| holder.ends_with("LA")));
    assert_eq!(rig.assert_intact().decoded_bytes, 0);
    assert_not_needed(rig, &old);
}
