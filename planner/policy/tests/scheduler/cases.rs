use entail_order::{Geometry, Media};
use entail_policy::{Action, Chosen, Extent, Lane, Plant, Read, Scheduler, estimate};

use crate::rig::{extent, healthy, plant};

const LATER: Lane = Lane::Deadline(10_000.0);

fn wave(wave: u64, reads: &[(u64, usize, usize)]) -> Action {
    let chosen = |&(request, read, option): &_| Chosen { request, read, option };
    Action::Read { wave, reads: reads.iter().map(chosen).collect() }
}

fn replicated(cartridges: [u32; 2]) -> Read {
    Read { options: cartridges.map(|cartridge| vec![extent(cartridge, 0)]).into() }
}

#[test]
fn a_plain_recall_starts_at_once_on_every_drive() {
    let mut scheduler = Scheduler::new(plant(2));
    scheduler.read(0.0, 1, Lane::Prompt, (0..3).map(|id| healthy(id, 0)).collect(), false);
    assert_eq!(scheduler.poll(0.0), [wave(1, &[(1, 0, 0)]), wave(2, &[(1, 1, 0)])]);
    scheduler.finished(5.0, 1);
    assert_eq!(scheduler.poll(5.0), [Action::Park(0), wave(3, &[(1, 2, 0)])]);
}

#[test]
fn a_deadline_waits_for_company() {
    let mut scheduler = Scheduler::new(plant(2));
    scheduler.read(0.0, 1, LATER, vec![healthy(7, 0)], false);
    scheduler.read(0.0, 2, Lane::Deadline(20_000.0), vec![healthy(7, 900)], false);
    assert_eq!(scheduler.poll(0.0), []);
    let wake_s = scheduler.wake_s().unwrap();
    assert!((9400.0..9800.0).contains(&wake_s));
    assert_eq!(scheduler.poll(wake_s), [wave(1, &[(1, 0, 0), (2, 0, 0)])]);
}

#[test]
fn a_late_arrival_follows_and_the_cartridge_stays_until_all_close() {
    let mut scheduler = Scheduler::new(plant(2));
    scheduler.read(0.0, 1, Lane::Prompt, vec![healthy(7, 0)], false);
    scheduler.poll(0.0);
    scheduler.read(1.0, 2, LATER, vec![healthy(7, 5)], false);
    assert_eq!(scheduler.poll(1.0), []);
    scheduler.finished(2.0, 1);
    scheduler.close(1);
    assert_eq!(scheduler.poll(2.0), [wave(2, &[(2, 0, 0)])]);
    scheduler.finished(3.0, 2);
    assert_eq!(scheduler.poll(3.0), []);
    scheduler.close(2);
    assert_eq!(scheduler.poll(4.0), [Action::Park(7)]);
}

#[test]
fn a_replica_rides_with_whichever_cartridge_goes_first() {
    let mut scheduler = Scheduler::new(plant(2));
    scheduler.read(0.0, 1, LATER, vec![replicated([1, 2])], false);
    scheduler.read(0.0, 2, Lane::Prompt, vec![healthy(2, 9)], false);
    assert_eq!(scheduler.poll(0.0), [wave(1, &[(2, 0, 0), (1, 0, 1)])]);
    assert_eq!(scheduler.wake_s(), None);
}

#[test]
fn a_healthy_read_is_not_turned_into_a_decode() {
    let read = |n| Read { options: vec![vec![extent(1, n), extent(2, n)], vec![extent(0, n)]] };
    assert_eq!(estimate(&plant(3), &[read(0), read(1)]).mounts, 1);
}

#[test]
fn a_decode_ties_cartridges_into_one_wave_even_on_one_drive() {
    let mut scheduler = Scheduler::new(plant(1));
    let decode = Read { options: vec![vec![extent(1, 0), extent(2, 0)]] };
    scheduler.read(0.0, 1, Lane::Prompt, vec![healthy(1, 5), healthy(2, 5), decode], false);
    let [Action::Read { reads, .. }] = &scheduler.poll(0.0)[..] else { panic!("not one wave") };
    assert_eq!(reads.len(), 3);
}

#[test]
fn a_cancelled_request_takes_its_urgency_with_it() {
    let mut scheduler = Scheduler::new(plant(1));
    scheduler.read(0.0, 1, LATER, vec![healthy(1, 0)], false);
    scheduler.read(0.0, 2, Lane::Urgent, vec![healthy(1, 1)], false);
    scheduler.write(0.0, 3, Lane::Prompt, vec![4, 5], 1);
    scheduler.close(2);
    scheduler.close(3);
    assert_eq!(scheduler.poll(0.0), []);
    assert_eq!(scheduler.poll(9999.0), [wave(1, &[(1, 0, 0)])]);
}

#[test]
fn urgent_reads_go_ahead_of_a_long_backlog_on_their_cartridge() {
    let mut scheduler = Scheduler::new(plant(1));
    scheduler.read(0.0, 1, LATER, (0..200).map(|object| healthy(1, object)).collect(), false);
    scheduler.read(0.0, 2, Lane::Urgent, vec![healthy(1, 900)], false);
    assert_eq!(scheduler.poll(0.0), [wave(1, &[(2, 0, 0)])]);
}

#[test]
fn an_estimate_has_lto_9s_slow_unload_only_after_a_long_read() {
    let unload_s = |blocks| {
        let reads = [Read { options: vec![vec![Extent { cartridge: 0, blocks: 0..blocks }]] }];
        let lto_9 = Plant::published(1, Media::Lto9, 1 << 18);
        let bare = Plant { mount_s: 0.0, ..lto_9.clone() };
        let (geometry, cost) = (Geometry::new(Media::Lto9, 1 << 18, &[]), lto_9.cost);
        let tour_s = entail_order::plan(&geometry, &cost, 0, &Vec::from_iter(Some(0..blocks)));
        let tape_s = tour_s.positioning_s + cost.read_s(&geometry, 0..blocks);
        (estimate(&bare, &reads).drive_seconds - tape_s).round()
    };
    assert_eq!([10, 40_000, 400_000].map(unload_s), [40.0, 95.0, 150.0]);
}

#[test]
fn an_estimate_shares_mounts_and_drives() {
    let reads = [replicated([1, 2]), replicated([3, 2]), healthy(4, 0), healthy(4, 0)];
    let (one, two) = (estimate(&plant(1), &reads), estimate(&plant(2), &reads));
    assert_eq!((one.mounts, one.seconds), (2, one.drive_seconds));
    assert_eq!(two.seconds, one.seconds / 2.0);
}
