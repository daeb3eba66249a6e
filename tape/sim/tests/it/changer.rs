use entail_device::{Element, ElementKind, Fault, scan};
use entail_sim::{CartridgeKind, Dvcid, Effect, Quirks, Spec, Trigger};

use crate::rig::*;

fn inventory(quirks: Quirks) -> Vec<Element> {
    // More slots than 16 bits of reply can describe.
    Rig::of(Spec { empty_slots: 1500, quirks, ..Spec::default() }).changer().inventory().unwrap()
}

#[test]
fn a_scan_and_the_inventory_agree_on_the_drives() {
    let rig = Rig::new();
    let found = scan(&*rig.library.bus()).unwrap();
    assert_eq!((found.drives.len(), found.changers.len(), found.problems.len()), (4, 1, 0));
    let inventory = rig.changer().inventory().unwrap();
    let serials = inventory.iter().filter_map(|element| element.drive_serial.as_ref());
    assert!(serials.eq(found.drives.iter().map(|drive| &drive.serial)));
    assert_eq!(inventory.iter().filter(|element| element.full).count(), 25);
}

#[test]
fn a_changers_limits_do_not_change_the_inventory() {
    let plain = inventory(Quirks::default());
    assert_eq!(plain.len(), 1 + 1525 + 4 + 4);
    for quirks in [
        Quirks { dvcid: Dvcid::NotWithVolumeTags, ..Quirks::default() },
        Quirks { length_16_bits: true, ..Quirks::default() },
        Quirks { max_elements: Some(100), ..Quirks::default() },
        Quirks { max_transfer_bytes: Some(4000), ..Quirks::default() },
    ] {
        assert!(inventory(quirks.clone()) == plain, "{quirks:?}");
    }
}

#[test]
fn what_a_changer_cannot_tell_is_left_out() {
    let mut expected = inventory(Quirks::default());
    expected.iter_mut().for_each(|element| element.drive_serial = None);
    let mut quirks = Quirks { dvcid: Dvcid::Absent, ..Quirks::default() };
    assert!(inventory(quirks.clone()) == expected);

    expected.iter_mut().flat_map(|element| &mut element.barcode).for_each(|code| code.truncate(6));
    quirks.six_character_barcodes = true;
    assert!(inventory(quirks.clone()) == expected);

    expected.iter_mut().for_each(|element| element.barcode = None);
    assert!(inventory(Quirks { no_barcode_reader: true, ..quirks }) == expected);
}

#[test]
fn impossible_moves_are_named() {
    let rig = Rig::new();
    let (full, empty) = (rig.holder(SECOND).address, rig.empty(ElementKind::Slot));
    assert_eq!(fault(rig.changer().move_medium(empty, full)), Fault::SourceEmpty);
    assert_eq!(fault(rig.carry(FIRST, full)), Fault::DestinationFull);
    assert_eq!(fault(rig.carry(FIRST, 99)), Fault::Other);
}

#[test]
fn a_cartridge_left_in_a_drive_goes_home_once_it_is_unloaded() {
    let rig =
        Rig::with(Quirks { cartridge_in_drive: true, needs_unload: true, ..Quirks::default() });
    let home = rig.holder(FIRST).source.unwrap();
    let mut drive = rig.drive(0);
    assert!(drive.has_cartridge().unwrap());
    assert_eq!(fault(rig.carry(FIRST, home)), Fault::NeedsUnload);
    drive.unload().unwrap();
    rig.carry(FIRST, home).unwrap();
    assert!(!drive.has_cartridge().unwrap());
}

#[test]
fn a_failed_move_leaves_the_cartridge_in_the_picker() {
    let rig = Rig::new();
    rig.inject(Effect::RobotFails, Trigger::AfterMoves(1));
    rig.carry(SECOND, rig.bay(1)).unwrap();
    assert_eq!(fault(rig.carry(FIRST, rig.bay(0))), Fault::Hardware);
    assert_eq!(rig.holder(FIRST).kind, ElementKind::Picker);
    assert!(rig.carry(SECOND, rig.bay(2)).is_err());
    assert_holds(&mut rig.mount(FIRST, 0), 0);
}

#[test]
fn the_inventory_shows_a_move_whose_answer_was_lost() {
    let rig = Rig::new();
    let (mut changer, from, to) = (rig.changer(), rig.holder(FIRST).address, rig.bay(0));
    rig.inject(Effect::ChangerReset, Trigger::Now);
    assert_eq!(fault(changer.move_medium(from, to)), Fault::Reset);
    changer.recover().unwrap();
    changer.rescan().unwrap();
    assert_eq!(rig.holder(FIRST).address, to);
}

#[test]
fn an_exported_cartridge_comes_back_with_its_data() {
    let rig = Rig::new();
    drop(rig.written(2));
    assert!(rig.library.take(FIRST).is_err());
    rig.carry(FIRST, rig.empty(ElementKind::MailSlot)).unwrap();
    rig.library.take(FIRST).unwrap();
    rig.library.insert(FIRST, CartridgeKind::Data).unwrap();
    assert!(rig.library.insert(FIRST, CartridgeKind::Data).is_err());
    assert!(rig.library.insert("../E1", CartridgeKind::Data).is_err());
    assert_holds(&mut rig.mount(FIRST, 1), 2);
}
