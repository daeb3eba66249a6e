//! The scheduler's promises, on seeded random days.

use entail_policy::{Lane, MAINTENANCE_SHARE, Read, YIELD_S};
use proptest::{collection::vec, prelude::*, sample::subsequence, test_runner::RngSeed};

use crate::rig::{Request, Wave, Work, extent, healthy, play};

const HOUR_S: f64 = 3600.0;

fn any_read() -> impl Strategy<Value = Read> {
    let option = (subsequence(Vec::from_iter(0..12), 1..4), 0..5000_u64)
        .prop_map(|(on, object)| on.into_iter().map(|id| extent(id, object)).collect());
    vec(option, 1..3).prop_map(|options| Read { options })
}

fn any_request() -> impl Strategy<Value = Request> {
    let reading = (vec(any_read(), 1..5), prop::bool::weighted(0.2))
        .prop_map(|(reads, alone)| Work::Read { reads, alone });
    let writing = (subsequence(Vec::from_iter(8..14), 1..6), 1..2_000_000_000_000_u64)
        .prop_map(|(cartridges, bytes)| Work::Write { cartridges, bytes });
    let lane = prop_oneof![
        Just(Lane::Urgent),
        Just(Lane::Prompt),
        (0.0..9.0 * HOUR_S).prop_map(Lane::Deadline),
        Just(Lane::Maintenance),
    ];
    (0.0..4.0 * HOUR_S, lane, prop_oneof![4 => reading, 1 => writing])
        .prop_map(|(at_s, lane, work)| Request { at_s, lane, work })
}

fn in_order(mut requests: Vec<Request>) -> Vec<Request> {
    requests.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
    requests
}

/// More than the drives can do, each request on a cartridge of its own, for `hours`.
fn flood(drives: usize, hours: f64, lane: impl Fn(f64) -> Lane) -> Vec<Request> {
    let step_s = 100.0 / drives as f64;
    let request = |n: u32| {
        let at_s = f64::from(n) * step_s;
        Request::reading(at_s, lane(at_s), vec![healthy(100 + n, u64::from(n) * 7 % 5000)])
    };
    (0..(hours * HOUR_S / step_s) as u32).map(request).collect()
}

fn lane_of(kind: u8, at_s: f64) -> Lane {
    [Lane::Urgent, Lane::Prompt, Lane::Deadline(at_s + HOUR_S)][usize::from(kind)]
}

fn start_s(waves: &[Wave], request: usize) -> f64 {
    waves.iter().find(|wave| wave.serves(request)).unwrap().start_s
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded(500))]

    /// The rig checks these as it goes.
    #[test]
    fn every_read_goes_out_once_on_drives_that_exist(drives in 1..6_usize, requests in vec(any_request(), 1..40)) {
        play(drives, &in_order(requests));
    }

    /// The deadlines are those of a schedule that mounts once for each request, at the dearest
    /// place on the tape and with a tenth to spare. Everything is known from the start.
    #[test]
    fn feasible_deadlines_are_met(
        drives in 1..5_usize,
        recalls in vec((0..30_u32, 0..5000_u64, 1..60_u64, 0.0..600.0), 1..40),
    ) {
        let mut free_s = vec![0.0_f64; drives];
        let mut back_s = [0.0_f64; 30];
        let request = |(cartridge, first, objects, pause_s): (u32, u64, u64, f64)| {
            let drive_s = free_s.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
            let start_s = drive_s.max(back_s[cartridge as usize]) + pause_s;
            *drive_s = start_s + 1.1 * (380.0 + 11.0 * objects as f64);
            back_s[cartridge as usize] = *drive_s;
            let reads = (first..first + objects).map(|object| healthy(cartridge, object));
            Request::reading(0.0, Lane::Deadline(*drive_s), reads.collect())
        };
        let requests: Vec<Request> = recalls.into_iter().map(request).collect();
        for wave in play(drives, &requests) {
            for (request, _) in wave.parts {
                let Lane::Deadline(by_s) = requests[request].lane else { unreachable!() };
                prop_assert!(wave.end_s <= by_s, "request {request} is {} s late", wave.end_s - by_s);
            }
        }
    }

    #[test]
    fn writes_and_maintenance_yield_to_urgent_work(
        drives in 1..7_usize,
        width in 1..4_u32,
        urgent_s in 0.0..3.0 * HOUR_S,
    ) {
        let write = |n: u32| {
            let cartridges = (10 * n..10 * n + width).collect();
            Request { at_s: 0.0, lane: Lane::Prompt, work: Work::Write { cartridges, bytes: 1 << 41 } }
        };
        let scrub = |id| Request::reading(0.0, Lane::Maintenance, (0..600).map(|n| healthy(id, n)).collect());
        let mut requests: Vec<Request> = (0..8).map(write).chain((100..104).map(scrub)).collect();
        requests.push(Request::reading(urgent_s, Lane::Urgent, vec![healthy(100, 4000)]));
        let waited_s = start_s(&play(drives, &requests), requests.len() - 1) - urgent_s;
        prop_assert!(waited_s <= YIELD_S, "{waited_s}");
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn urgent_work_takes_the_next_drive(drives in 1..4_usize, kind in 1..3_u8, at_s in HOUR_S..3.0 * HOUR_S) {
        let mut requests = flood(drives, 3.0, |at_s| lane_of(kind, at_s));
        let urgent = requests.partition_point(|request| request.at_s <= at_s);
        requests.insert(urgent, Request::reading(at_s, Lane::Urgent, vec![healthy(0, 0)]));
        let waves = play(drives, &requests);
        let before = at_s..start_s(&waves, urgent);
        prop_assert!(waves.iter().all(|wave| !before.contains(&wave.start_s)));
    }

    #[test]
    fn nothing_starves(drives in 1..3_usize, kind in 0..3_u8, lane in 1..4_u8, work in any_request()) {
        let mut requests = flood(drives, 30.0, |at_s| lane_of(kind, at_s));
        let lane = if lane == 3 { Lane::Maintenance } else { lane_of(lane, 0.0) };
        let work = match work.work {
            Work::Read { reads, .. } => Work::Read { reads, alone: true },
            write => write,
        };
        requests.insert(10, Request { at_s: requests[10].at_s, lane, work });
        prop_assert!(start_s(&play(drives, &requests), 10) < 20.0 * HOUR_S);
    }

    #[test]
    fn maintenance_gets_its_share_of_a_busy_plant(drives in 2..4_usize, kind in 1..3_u8) {
        let scrub = (0..5000).map(|object| healthy(0, object)).collect();
        let mut requests = vec![Request::reading(0.0, Lane::Maintenance, scrub)];
        requests.extend(flood(drives, 24.0, |at_s| lane_of(kind, at_s)));
        let day_s = 24.0 * HOUR_S;
        let waves = play(drives, &requests);
        let scrubs = waves.iter().filter(|wave| wave.serves(0) && wave.start_s < day_s);
        let share = scrubs.map(|wave| wave.end_s - wave.start_s).sum::<f64>() / (drives as f64 * day_s);
        prop_assert!((0.8..1.1).contains(&(share / MAINTENANCE_SHARE)), "{share}");
    }
}
