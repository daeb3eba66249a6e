//! A target whose seeds are refused would fuzz little but the refusal.

#[test]
fn every_target_accepts_its_seeds() {
    let mut faults = Vec::new();
    for target in entail_fuzz::TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{} has no seed", target.name);
        let refused = seeds.iter().filter(|seed| (target.run)(seed).is_none());
        faults
            .extend(refused.map(|seed| format!("{} refuses {}", target.name, seed.escape_ascii())));
    }
    assert_eq!(faults, Vec::<String>::new());
}
