//! Whether a drive or a cartridge gets the blame.

use entail_node::Service;
use entail_sim::{Effect, Injection, Trigger};

use crate::rig::Rig;

const MEDIA_ALERT: u8 = 0x04;
const HARDWARE_ALERT: u8 = 0x1E;

#[test]
fn a_drive_that_asks_to_be_cleaned_is_cleaned_once() {
    let rig = Rig::with(|_, spec| spec.drives = 1);
    let cleanings = |folder| {
        let moves = rig.library().stats().moves;
        rig.put(folder, 100);
        let request = crate::rig::archive_request(&rig.source, "data", Default::default());
        let (report, usage) = rig.session().run(&request, &Default::default(), &Default::default());
        report.unwrap();
        (rig.library().stats().moves - moves) / 2 - usage.mounts as usize
    };
    rig.inject(Injection::new(Effect::Dirty, Trigger::AfterWrites(1)));
    assert_eq!([cleanings("a"), cleanings("b")], [1, 0]);
    rig.assert_no_operator_needed();
    rig.assert_survived();
}

#[test]
fn a_hardware_alert_fences_the_drive_until_it_is_resumed() {
    let rig = Rig::new();
    let (alert, serial) = (Effect::TapeAlert { flag: HARDWARE_ALERT }, &rig.serials()[0]);
    rig.inject(Injection::new(alert, Trigger::AfterWrites(3)).on_drive(serial));
    rig.archive_sample("a");
    assert_eq!(rig.ready_drives(), rig.serials()[1..]);
    let mounts = || rig.library().stats().drives[0].tally.mounts;
    let before = mounts();
    rig.archive_sample("b");
    assert_eq!((mounts(), rig.in_state("suspect").len()), (before, 0));
    rig.session().node().unwrap().set_service(serial, Service::Ready).unwrap();
    rig.assert_no_operator_needed();
    rig.assert_survived();
}

#[test]
fn a_media_alert_makes_the_cartridge_suspect() {
    let rig = Rig::new();
    rig.inject(Injection::new(Effect::TapeAlert { flag: MEDIA_ALERT }, Trigger::AfterWrites(3)));
    rig.archive_sample("a");
    rig.archive_sample("b");
    assert_eq!((rig.in_state("suspect").len(), rig.used().len()), (1, 4));
    rig.assert_no_operator_needed();
    rig.assert_survived();
}

#[test]
fn a_failed_read_is_tried_on_another_drive_before_parity() {
    let rig = Rig::new();
    rig.archive_sample("a");
    let serial = &rig.serials()[0];
    rig.inject(Injection::now(Effect::CannotRead).on_drive(serial));
    for _ in 0..3 {
        assert_eq!(rig.assert_intact().decoded_bytes, 0);
    }
    assert_eq!(rig.in_state("suspect"), [""; 0]);
    assert_eq!(rig.ready_drives(), rig.serials()[1..]);
}

#[test]
fn a_drive_that_writes_what_only_it_can_read_is_caught_before_a_commit() {
    let rig = Rig::new();
    let serial = &rig.serials()[0];
    rig.inject(Injection::now(Effect::WritesOnlyItCanRead).on_drive(serial));
    rig.archive_sample("a");
    assert_eq!(rig.ready_drives(), rig.serials()[1..]);
    rig.library().replace_drive(serial).unwrap();
    assert_eq!(rig.assert_intact().decoded_bytes, 0);
    rig.assert_survived();
}

#[test]
fn a_block_that_no_drive_reads_is_the_cartridges_fault() {
    let rig = Rig::new();
    rig.archive_sample("a");
    let holder = rig.holders().remove(0);
    rig.inject(Injection::now(Effect::UnreadableBlock { block: Some(3) }).on_cartridge(&holder));
    assert!((1..=1 << 20).contains(&rig.assert_intact().decoded_bytes));
    assert_eq!(rig.in_state("suspect"), [holder]);
    rig.assert_no_operator_needed();
}
