use std::time::Duration;

use entail_order::Media;
use entail_sim::mechanics::{BUFFER_BYTES, Mechanism, Robot, Tape};

const GB: u64 = 1_000_000_000;
const STEP_BYTES: u64 = 1_000_000;

type Transfer = fn(&mut Mechanism, Duration, u64) -> Duration;

fn tape(seed: u64) -> Tape {
    Tape::new(Media::Lto9, Media::Lto9.capacity_bytes(), seed)
}

fn loaded() -> (Mechanism, Duration) {
    let mut mechanism = Mechanism::new(1.0);
    let ready = mechanism.load(Duration::ZERO, tape(1), Media::Lto9.capacity_bytes());
    (mechanism, ready)
}

/// Moves 20 GB for a host of that speed. Returns the backhitches and the MB/s reached.
fn stream(transfer: Transfer, host_mb_per_s: f64) -> (u64, f64) {
    let (mut mechanism, start) = loaded();
    let work = Duration::from_secs_f64(1.0 / host_mb_per_s);
    let steps = 20 * GB / STEP_BYTES;
    let end = (0..steps).fold(start, |now, _| transfer(&mut mechanism, now + work, STEP_BYTES));
    (mechanism.tally().backhitches, steps as f64 / (end - start).as_secs_f64())
}

#[test]
fn the_tape_matches_any_host_above_its_slowest_speed() {
    for transfer in [Mechanism::read as Transfer, Mechanism::write] {
        for host_mb_per_s in [180.0, 300.0, 5000.0] {
            let (backhitches, mb_per_s) = stream(transfer, host_mb_per_s);
            assert_eq!(backhitches, 0);
            assert!((mb_per_s / host_mb_per_s.min(400.0) - 1.0).abs() < 0.04, "{mb_per_s}");
        }
        assert!(stream(transfer, 100.0).0 > 10);
    }
}

#[test]
fn a_host_that_pauses_costs_a_backhitch_only_if_the_buffer_runs_out() {
    for (pause_s, backhitches) in [(1, 0), (5, 1)] {
        let (mut mechanism, start) = loaded();
        let paused = mechanism.read(start, GB) + Duration::from_secs(pause_s);
        mechanism.read(paused, GB);
        assert_eq!(mechanism.tally().backhitches, backhitches);
    }
}

#[test]
fn a_fast_writer_is_one_buffer_ahead_of_the_tape_until_it_flushes() {
    let (mut mechanism, start) = loaded();
    let accepted = mechanism.write(start, 2 * GB);
    assert_eq!(
        mechanism.on_tape_bytes(accepted) / STEP_BYTES,
        (2 * GB - BUFFER_BYTES) / STEP_BYTES
    );
    let flushed = mechanism.flush(accepted);
    assert_eq!((flushed - start).as_secs_f64().round(), 5.0 + 3.0);
    assert_eq!((mechanism.on_tape_bytes(flushed), mechanism.flush(flushed)), (2 * GB, flushed));
}

#[test]
fn a_short_gap_is_read_through_and_a_step_back_is_not() {
    let (mut mechanism, start) = loaded();
    let now = mechanism.read(start, GB);
    let ahead = mechanism.locate(now, GB + 40 * STEP_BYTES);
    assert_eq!(((ahead - now).as_secs_f64() * 10.0).round(), 1.0);
    assert!(mechanism.locate(ahead, GB) - ahead > Duration::from_secs(5));
    assert_eq!(mechanism.tally().locates, 1);
}

#[test]
fn wraps_are_uneven_seeded_and_serpentine() {
    let (tape, other) = (tape(1), tape(2));
    let ends = tape.wrap_ends();
    assert_eq!((ends.len(), ends[279]), (280, Media::Lto9.capacity_bytes()));
    assert!(ends != other.wrap_ends() && ends[1] != 2 * ends[0]);
    let locate_s = |offset| tape.locate_s(tape.spot(0), tape.spot(offset));
    assert!(locate_s(ends[0]) > 100.0 && locate_s(ends[1]) < 10.0);
}

#[test]
fn lto9_unloads_slowly_after_much_work() {
    let unload_s = |bytes| {
        let (mut mechanism, start) = loaded();
        let halfway = tape(1).wrap_ends()[0] / 2;
        let now = mechanism.locate(start, halfway - bytes);
        let now = mechanism.read(now, bytes);
        (mechanism.unload(now) - now).as_secs()
    };
    // IBM gives 55 and 110 s to rewind, and 30 s to unload.
    assert_eq!([unload_s(GB), unload_s(10 * GB)], [87, 142]);
}

#[test]
fn the_robot_makes_one_move_at_a_time_and_fills_gaps() {
    let mut robot = Robot::new(Duration::from_secs(10), 1);
    let moves = [100, 0, 0, 95].map(|earliest_s| robot.book(Duration::from_secs(earliest_s), 1, 2));
    let starts = moves.clone().map(|span| span.start);
    assert_eq!(starts, [Duration::from_secs(100), Duration::ZERO, moves[1].end, moves[0].end]);
}
