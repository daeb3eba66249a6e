use std::time::{Duration, Instant};

use entail_device::{ElementKind, Status};
use entail_sim::{Pace, Spec};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use crate::rig::*;

#[test]
fn a_drive_that_runs_ahead_does_not_delay_the_others() {
    let rig = Rig::new();
    let mut ahead = rig.mount(FIRST, 0);
    ahead.sleep(Duration::from_secs(1000));
    let (mut changer, home) = (rig.changer(), rig.empty(ElementKind::Slot));
    let late = changer.move_medium(rig.bay(0), home).unwrap();
    let early = changer.move_medium(rig.holder(SECOND).address, rig.bay(1)).unwrap();
    assert!(late.start.as_secs() > 1000 && early.end.as_secs() < 30, "{late:?} {early:?}");
    assert_eq!(ahead.now(), late.end);
    // The cartridge, though, cannot arrive before it has left.
    assert_eq!(changer.move_medium(home, rig.bay(2)).unwrap().start, late.end);
    assert_eq!(rig.library.align_clocks().unwrap(), rig.drive(3).now());
}

#[test]
fn the_tally_accounts_for_a_mount() {
    let rig = Rig::new();
    let mut drive = rig.written(10);
    assert_holds(&mut drive, 10);
    drive.unload().unwrap();
    let stats = rig.library.stats();
    let tally = stats.drives[0].tally;
    assert_eq!((stats.moves, tally.mounts, tally.flushes, tally.backhitches), (1, 1, 1, 0));
    assert_eq!([tally.read_bytes, tally.written_bytes], [10 * RECORD_BYTES as u64; 2]);
    assert_eq!((tally.seconds.load.round(), tally.seconds.unload.round()), (17.0, 30.0));
    assert_eq!(drive.counters().unwrap().repositions, Some(0));
}

#[test]
fn in_real_time_a_read_takes_as_long_as_the_tape_does() {
    let rig = Rig::of(Spec { pace: Pace::RealTime { mechanics_speedup: 1e4 }, ..Spec::default() });
    let mut drive = rig.written(600);
    let started = Instant::now();
    assert_holds(&mut drive, 600);
    // 39 MB at 400 MB/s, less the 20 ms that a drive may run ahead.
    assert!(started.elapsed() > Duration::from_millis(75));
}

proptest! {
    #![proptest_config(Config {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_command_gets_an_answer(
        commands in prop::collection::vec(
            (any::<u8>(), any::<[u8; 16]>(), any::<u16>(), 0..3, any::<[u8; 48]>()),
            500,
        )
    ) {
        use entail_device::{Data, scsi::opcode};
        let rig = Rig::new();
        let drive = rig.written(2);
        for path in [&drive.identity().path, &rig.changer().identity().path] {
            let mut transport = rig.library.bus().open(path).unwrap();
            let named: Vec<u8> = (0..=255).filter(|&code| opcode::name(code) != opcode::name(255)).collect();
            for (pick, mut cdb, zeros, direction, mut buffer) in commands.clone() {
                // Most fields of a valid command are zero or small.
                for (index, byte) in cdb.iter_mut().enumerate() {
                    *byte &= if zeros >> index & 1 == 0 || index == 2 { 0 } else { 0x3F };
                }
                cdb[0] = named[usize::from(pick) % named.len()];
                let data = match direction {
                    0 => Data::None,
                    1 => Data::FromDevice(&mut buffer),
                    _ => Data::ToDevice(&buffer),
                };
                let cdb = &cdb[..opcode::cdb_length(cdb[0])];
                let completion = transport.execute(cdb, data, Duration::MAX).unwrap();
                prop_assert!(!matches!(completion.status, Status::Other(_) | Status::Busy));
            }
        }
    }
}
