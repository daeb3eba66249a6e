use entail_policy::{Backlog, Group, Placement, Share, place};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

const MIB: u64 = 1 << 20;

fn closed(id: u64, mib: u64) -> Group {
    Group { id, bytes: mib * MIB, open: false, due_s: None }
}

fn backlog(groups: &[Group]) -> Backlog<'_> {
    Backlog {
        now_s: 10.0,
        groups,
        k: 2,
        stage_bytes: 1000 * MIB,
        slot_used_bytes: &[0, 0],
        max_run_bytes: u64::MAX,
        grain_bytes: MIB,
    }
}

/// Each share's group and MiB.
fn runs(backlog: &Backlog) -> Vec<Vec<(u64, u64)>> {
    let Placement::Pass { runs } = place(backlog) else { panic!("it waits") };
    runs.iter().map(|run| run.iter().map(|s| (s.group, s.bytes / MIB)).collect()).collect()
}

#[test]
fn a_small_batch_waits_for_its_deadline() {
    let groups = [closed(1, 9), Group { due_s: Some(50.0), ..closed(2, 9) }];
    assert_eq!(place(&backlog(&groups)), Placement::Wait { until_s: Some(50.0) });
    assert_eq!(runs(&Backlog { now_s: 50.0, ..backlog(&groups) }), [[(2, 9)], [(1, 9)]]);
}

#[test]
fn a_lone_group_is_split_evenly() {
    let groups = [Group { due_s: Some(10.0), ..closed(1, 100) }];
    assert_eq!(runs(&backlog(&groups)), [[(1, 50)], [(1, 50)]]);
}

#[test]
fn groups_stay_whole_and_the_odd_one_waits() {
    let mut groups: Vec<Group> = (1..=5).map(|id| closed(id, 80)).collect();
    groups.insert(0, Group { open: true, ..closed(0, 100) });
    assert_eq!(runs(&backlog(&groups)), [[(1, 80), (3, 80)], [(2, 80), (4, 80)]]);
}

#[test]
fn a_crumb_goes_to_the_least_used_cartridge() {
    let groups = [Group { due_s: Some(0.0), ..closed(1, 1) }];
    assert_eq!(
        runs(&Backlog { slot_used_bytes: &[9, 3], ..backlog(&groups) }),
        [vec![], vec![(1, 1)]]
    );
}

#[test]
fn a_full_stage_is_written_half_at_a_time() {
    let groups = [Group { open: true, ..closed(1, 4) }];
    assert_eq!(runs(&Backlog { stage_bytes: 4 * MIB, ..backlog(&groups) }), [[(1, 1)], [(1, 1)]]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn passes_are_even_bounded_and_never_leave_producers_blocked(
        sizes in vec((0..40 * MIB, any::<bool>(), any::<bool>()), 0..12),
        k in 1..6_usize,
        stage_mib in 4..400_u64,
        max_run_mib in prop_oneof![Just(u64::MAX / MIB), 1..50_u64],
    ) {
        let group = |(id, &(bytes, open, is_due)): (u64, &(u64, bool, bool))| {
            Group { id, bytes, open, due_s: is_due.then_some(0.0) }
        };
        let mut groups: Vec<Group> = (0..).zip(&sizes).map(group).collect();
        let (stage_bytes, max_run_bytes) = (stage_mib * MIB, max_run_mib * MIB);
        while let Placement::Pass { runs } =
            place(&Backlog { k, stage_bytes, max_run_bytes, ..backlog(&groups) })
        {
            let length = |run: &Vec<Share>| run.iter().map(|share| share.bytes).sum::<u64>();
            let (total, longest) = (runs.iter().map(length).sum::<u64>(), runs.iter().map(length).max());
            prop_assert!(runs.len() == k && total > 0);
            if total >= k as u64 * MIB {
                prop_assert!(longest <= Some(max_run_bytes.min(total / k as u64 * 9 / 8 + MIB)));
            }
            prop_assert!(longest <= Some(max_run_bytes));
            for share in runs.iter().flatten() {
                let left = &mut groups[share.group as usize].bytes;
                prop_assert!((1..=*left).contains(&share.bytes));
                *left -= share.bytes;
            }
        }
        prop_assert!(groups.iter().map(|group| group.bytes).sum::<u64>() < stage_bytes / 2);
        prop_assert!(groups.iter().all(|group| group.bytes == 0 || group.due_s.is_none()));
    }
}
