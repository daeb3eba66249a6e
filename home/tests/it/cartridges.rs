//! Which cartridges are written, and which never are.

use entail_api::verbs::{CartridgeMark, Import};
use entail_client::ArchiveOptions;
use entail_sim::CartridgeKind;
use entail_wave::Barcode;

use crate::{
    rig::{MIB, Rig, barcode},
    tape::Tape,
};

#[test]
fn foreign_data_is_never_written_over_unless_an_operator_erases_it() {
    let rig = Rig::new();
    let contents: [&[&[u8]]; 3] = [&[b"VOL1E00001", b"theirs"], &[&[7; MIB]], &[]];
    let foreign = [1, 2, 3].map(barcode);
    for (barcode, records) in foreign.iter().zip(contents) {
        rig.library().write_foreign(barcode, records).unwrap();
    }
    let read = || foreign.each_ref().map(|barcode| Tape::read(&rig, barcode).records);
    let (before, first) = (read(), Barcode(barcode(1)));
    rig.archive_sample("a");
    assert!(rig.label(&first, false).unwrap_err().to_string().contains("--erase"));
    assert!(read() == before);
    assert_eq!(rig.in_state("foreign"), foreign);
    rig.label(&first, true).unwrap();
    assert_eq!(rig.state(&first.0), "open");
    rig.assert_survived();
}

#[test]
fn another_archives_cartridge_is_never_written() {
    let (theirs, rig) = (Rig::new(), Rig::new());
    theirs.archive_sample("a");
    for name in ["library/E00001L9.data", "library/E00001L9.records"] {
        std::fs::copy(theirs.home.path.join(name), rig.home.path.join(name)).unwrap();
    }
    rig.archive_sample("a");
    assert!(Tape::read(&rig, &barcode(1)).records == Tape::read(&theirs, &barcode(1)).records);
    rig.assert_survived();
}

#[test]
fn a_label_that_disagrees_with_its_barcode_is_never_written() {
    let rig = Rig::new();
    rig.archive_sample("before");
    let swapped = [rig.holders().remove(0), barcode(4)];
    rig.library().swap_barcodes(&swapped[0], &swapped[1]).unwrap();
    let read = || swapped.each_ref().map(|barcode| Tape::read(&rig, barcode).records);
    let before = read();
    rig.archive_sample("after");
    assert!(read() == before);
    assert!(rig.assert_intact().decoded_bytes > 0);
    rig.library().swap_barcodes(&swapped[0], &swapped[1]).unwrap();
    assert_eq!(rig.assert_intact().decoded_bytes, 0);
}

#[test]
fn a_write_protected_cartridge_is_read_but_not_written_until_it_is_thawed() {
    let rig = Rig::new();
    rig.archive_sample("before");
    let protected = Barcode(barcode(1));
    rig.library().write_protect(&protected.0, true).unwrap();
    let before = Tape::read(&rig, &protected.0).records;
    rig.archive_sample("during");
    assert!(Tape::read(&rig, &protected.0).records == before);
    assert!(rig.cartridge(&protected.0).note.contains("write-protected"));
    rig.assert_survived();
    rig.library().write_protect(&protected.0, false).unwrap();
    rig.mark(&protected, CartridgeMark::Thaw);
    rig.archive_sample("after");
    assert!(Tape::read(&rig, &protected.0).records.len() > before.len());
    rig.assert_intact();
}

#[test]
fn worm_cartridges_are_appended_to_and_never_labelled_again() {
    let rig = Rig::with(|_, spec| (spec.cartridges, spec.worm_cartridges) = (0, 4));
    rig.archive_sample("first");
    rig.inject(entail_sim::Injection::new(
        entail_sim::Effect::Reset,
        entail_sim::Trigger::AfterWrites(3),
    ));
    rig.archive_sample("second");
    assert_eq!(rig.used().len(), 3);
    let spare = Barcode("W00004LZ".into());
    rig.label(&spare, false).unwrap();
    assert!(rig.label(&spare, true).unwrap_err().to_string().contains("WORM"));
    assert_eq!(rig.state(&spare.0), "open");
    rig.assert_survived();
}

#[test]
fn only_the_pools_cartridges_are_touched() {
    let rig = Rig::with(|config, _| config.library.pool = vec!["e0001[0-2]*".into()]);
    rig.archive_sample("first");
    rig.archive_sample("second");
    for number in 1..=24 {
        let written = !Tape::read(&rig, &barcode(number)).records.is_empty();
        assert_eq!(written, (10..=12).contains(&number), "{number}");
    }
    assert!(rig.label(&Barcode(barcode(1)), false).is_err());
    rig.assert_survived();
}

#[test]
fn a_stripe_carries_on_after_a_cartridge_fills() {
    let rig = Rig::with(|_, spec| spec.cartridge_bytes = Some(8 << 20));
    ["a", "b", "c", "d"].into_iter().for_each(|folder| rig.archive_sample(folder));
    assert!(rig.in_state("full").len() >= 3);
    rig.assert_no_operator_needed();
    rig.assert_survived();
}

#[test]
fn with_no_blank_left_an_archive_stops_and_carries_on_after_an_import() {
    let rig = Rig::with(|_, spec| (spec.cartridges, spec.cartridge_bytes) = (3, Some(12 << 20)));
    rig.put("large", 28 * MIB);
    let error = rig.try_archive(ArchiveOptions::default()).unwrap_err().to_string();
    assert!(error.contains("no blank cartridge"), "{error}");
    (4..=6).for_each(|number| rig.library().insert(&barcode(number), CartridgeKind::Data).unwrap());
    assert_eq!(rig.ask(Import { barcodes: Vec::new() }).0.len(), 3);
    assert!(rig.archive().resumed_bytes > 0);
    rig.assert_survived();
}
