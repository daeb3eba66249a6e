use entail_device::{Drive, DriveOptions, ElementKind, Fault, Read, scsi::tape_alert};
use entail_sim::{Effect, Injection, Trigger};

use crate::rig::*;

/// Flushes 3 records, writes 2 more, and meets `effect` on the next.
fn interrupted(effect: Effect) -> (Rig, Drive, Fault) {
    let rig = Rig::new();
    rig.inject(effect, Trigger::AfterWrites(5));
    let mut drive = rig.written(3);
    write_all(&mut drive, 3..5);
    let fault = fault(write(&mut drive, 5));
    assert!(rig.library.armed().unwrap().is_empty());
    (rig, drive, fault)
}

#[test]
fn writing_carries_on_from_what_reached_the_tape() {
    for (effect, expected, kept) in [
        (Effect::Reset, Fault::Reset, 5),
        (Effect::Renumber, Fault::Reset, 5),
        (Effect::LostReply, Fault::Reset, 6),
        (Effect::PowerLoss, Fault::Reset, 3),
        (Effect::WriteError, Fault::Medium, 5),
        (Effect::HostDiskFull, Fault::Other, 5),
    ] {
        let (_rig, mut drive, fault) = interrupted(effect);
        let path = drive.identity().path.clone();
        assert_eq!((fault, resume(&mut drive).unwrap()), (expected, kept), "{effect:?}");
        assert_eq!(drive.identity().path != path, effect == Effect::Renumber);
        write_all(&mut drive, kept..8);
        assert_holds(&mut drive, 8);
    }
}

#[test]
fn after_a_reset_nothing_is_written_until_the_modes_are_set_again() {
    let (_rig, mut drive, _) = interrupted(Effect::Reset);
    assert_eq!(fault(write(&mut drive, 5)), Fault::Reset);
    drive.recover().unwrap();
    assert_eq!(fault(write(&mut drive, 5)), Fault::Reset);
    drive.load().unwrap();
    assert_eq!(fault(write(&mut drive, 5)), Fault::Overwrite);
}

#[test]
fn a_flush_fails_when_only_a_query_heard_of_the_power_loss() {
    let rig = Rig::new();
    let mut drive = rig.mount(FIRST, 0);
    write_all(&mut drive, 0..2);
    rig.inject(Effect::PowerLoss, Trigger::Now);
    drive.counters().unwrap();
    assert_eq!(fault(drive.write_filemarks(1)), Fault::Reset);
}

#[test]
fn a_deferred_error_surfaces_in_a_later_write_or_the_flush() {
    for successes in [2, 8] {
        let rig = Rig::new();
        let mut drive = rig.written(3);
        rig.inject(Effect::DeferredWriteError, Trigger::AfterWrites(1));
        write_all(&mut drive, 3..4 + successes);
        let next =
            if successes == 8 { write(&mut drive, 0).map(drop) } else { drive.write_filemarks(1) };
        assert_eq!(fault(next), Fault::Deferred);
        assert_eq!(drive.position().unwrap(), 4);
        assert_eq!(drive.counters().unwrap().unrecovered_write_errors, Some(1));
        assert_holds(&mut drive, 4);
    }
}

#[test]
fn a_cartridge_with_no_end_of_data_mark_reads_but_does_not_append() {
    let (_rig, mut drive, _) = interrupted(Effect::PowerLossMidWrite);
    assert_eq!(fault(resume(&mut drive)), Fault::NoEndOfData);
    drive.locate(2).unwrap();
    assert_eq!(read(&mut drive).unwrap(), intact(2));
    assert_eq!(fault(read(&mut drive)), Fault::NoEndOfData);
    assert_eq!(fault(write(&mut drive, 3)), Fault::Overwrite);
}

#[test]
fn a_full_host_disk_is_named() {
    let rig = Rig::new();
    rig.inject(Effect::HostDiskFull, Trigger::AfterWrites(0));
    let words = write(&mut rig.mount(FIRST, 0), 0).unwrap_err().to_string();
    assert!(words.contains("the disk that holds the simulated library is full"), "{words}");
}

#[test]
fn a_dead_drive_keeps_its_cartridge_until_it_is_replaced() {
    let (rig, mut drive, _) = interrupted(Effect::DriveDies);
    assert_eq!(fault(drive.recover()), Fault::Gone);
    assert_eq!(fault(rig.carry(FIRST, rig.bay(1))), Fault::Hardware);
    let serial = rig.library.replace_drive(&drive.identity().serial).unwrap();
    assert_ne!(serial, drive.identity().serial);
    assert_eq!(rig.holder(FIRST).kind, ElementKind::Slot);
    assert_holds(&mut rig.mount(FIRST, 0), 3);
}

#[test]
fn a_stuck_cartridge_is_blamed_on_the_drive() {
    let rig = Rig::new();
    let mut drive = rig.written(1);
    rig.inject(Effect::WillNotEject, Trigger::Now);
    assert_eq!(fault(drive.unload()), Fault::Hardware);
    assert!(drive.alerts().unwrap().suspects_drive());
}

#[test]
fn a_dead_hosts_reservation_holds_until_it_is_preempted() {
    let (rig, mut drive, _) = interrupted(Effect::ForeignReservation { key: 0xDEAD });
    assert_eq!(fault(drive.recover()), Fault::Reserved);
    drop(drive);
    let error = Drive::open(rig.library.bus(), &rig.serial(0), OPTIONS).err().unwrap();
    assert!(error.to_string().contains("000000000000dead"), "{error}");
    assert_holds(&mut Drive::preempt(rig.library.bus(), &rig.serial(0), OPTIONS).unwrap(), 5);
}

#[test]
fn a_reservation_keeps_other_keys_off_until_it_is_released() {
    let mut rig = Rig::new();
    let open_as_other = |rig: &Rig| {
        let options = DriveOptions { reservation_key: 2, ..OPTIONS };
        Drive::open(rig.library.bus(), &rig.serial(0), options).map(drop)
    };
    std::mem::forget(rig.drive(0));
    rig.reopen();
    assert_eq!(fault(open_as_other(&rig)), Fault::Reserved);
    drop(rig.drive(0));
    open_as_other(&rig).unwrap();
}

#[test]
fn tape_alerts_are_cleared_by_reading() {
    let rig = Rig::new();
    let alert = Effect::TapeAlert { flag: tape_alert::TEMPERATURE };
    rig.library.inject(Injection::now(alert).on_drive(&rig.serial(2))).unwrap();
    assert!(rig.drive(0).alerts().unwrap().is_empty());
    let alerts = rig.drive(2).alerts().unwrap();
    assert_eq!(alerts.names(), ["drive temperature"]);
    assert!(alerts.suspects_drive() && !alerts.suspects_cartridge());
    assert!(rig.drive(2).alerts().unwrap().is_empty());
}

#[test]
fn a_second_drive_tells_a_bad_drive_from_a_bad_cartridge() {
    for (effect, readers) in
        [(Effect::CannotRead, [false, true]), (Effect::WritesOnlyItCanRead, [true, false])]
    {
        let rig = Rig::new();
        rig.inject(effect, Trigger::Now);
        let mut writer = rig.written(1);
        writer.rewind().unwrap();
        let results = [read(&mut writer), read(&mut rig.mount(FIRST, 1))];
        let expected = readers.map(|reads| if reads { Ok(intact(0)) } else { Err(Fault::Medium) });
        assert_eq!(results.map(|result| result.map_err(|error| error.fault())), expected);
    }
}

#[test]
fn an_unreadable_block_can_be_stepped_over() {
    let rig = Rig::new();
    let mut drive = rig.written(3);
    rig.inject(Effect::UnreadableBlock { block: None }, Trigger::AfterReads(1));
    drive.rewind().unwrap();
    assert_eq!(read(&mut drive).unwrap(), intact(0));
    assert_eq!(fault(read(&mut drive)), Fault::Medium);
    assert!(drive.alerts().unwrap().suspects_cartridge());
    drive.locate(2).unwrap();
    assert_eq!([(); 2].map(|()| read(&mut drive).unwrap()), [intact(2), Read::EndOfData]);
}
