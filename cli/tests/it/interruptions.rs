//! Ctrl-C and kill -9, and then the same command again.

use std::time::Instant;

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rustix::process::Signal;

use crate::site::{MIB, Ran, Site, each, wait_until};

#[test]
fn ctrl_c_leaves_an_archive_tidy_and_says_how_to_resume() {
    let site = Site::new();
    (0..32).for_each(|number| site.put(&format!("{number:02}"), MIB));
    site.pace(Some(100));
    let archive = site.start("archive src data");
    wait_until(|| site.tape_bytes() > 6 << 20);
    archive.signal(Signal::INT);
    archive.finish().exits(1).says("same command again");
    site.assert_stage_is_empty();
    assert!(each(&site.json("cartridge list"), "place").iter().all(|place| *place == "slot"));
    assert_eq!(each(&site.json("job list"), "state"), ["cancelled"]);
    site.pace(None);
    assert!(site.json("archive src data")["resumed_bytes"].as_u64().unwrap() > 0);
    site.assert_intact();
}

#[test]
fn an_interrupted_recall_resumes_without_reading_finished_files_again() {
    let site = Site::on_two_cartridges("--sim-drives 1");
    // The second cartridge is then two seconds away.
    site.pace(Some(30));
    let recall = site.start("recall data out");
    wait_until(|| site.path("out/first").exists() || site.path("out/second").exists());
    recall.signal(Signal::INT);
    recall.finish().exits(1).says("finished files are kept");
    assert_eq!(site.sh("ls -A out | wc -l"), "1\n");
    site.pace(None);
    let report = site.json("recall data out");
    assert_eq!(
        [&report["present_files"], &report["tape_bytes"], &report["mounts"]],
        [1, MIB / 2, 1]
    );
    site.assert_same("src", "out");
}

/// Each round's kills fall anywhere in the time that the last whole run took.
fn kill_at_random(site: &Site, line: &str, mut prepare: impl FnMut(usize), check: impl Fn()) {
    let (mut random, mut span) = (SmallRng::seed_from_u64(9), std::time::Duration::ZERO);
    for round in 0..7 {
        prepare(round);
        // A redaction that an earlier run of the round finished finds nothing more.
        let finished = |ran: &Ran| {
            ran.status == Some(0) || round > 0 && ran.err.contains("nothing is destroyed")
        };
        let mut started = Instant::now();
        for _ in 0..round.min(2) {
            let running = site.start(line);
            std::thread::sleep(span.mul_f64(random.random()));
            running.signal(Signal::KILL);
            let ran = running.finish();
            assert!(ran.status.is_none() || finished(&ran), "{}", ran.err);
            started = Instant::now();
        }
        let last = site.run(line);
        assert!(finished(&last), "{}", last.err);
        span = if round == 0 { started.elapsed() } else { span };
        site.assert_stage_is_empty();
        check();
    }
    let cartridges = site.json("cartridge list");
    assert!(
        each(&cartridges, "state")
            .iter()
            .all(|state| ["open", "full", "blank", "released"].contains(state)),
        "{cartridges:#}"
    );
    assert!(!each(&site.json("job list"), "state").contains(&"running"));
}

fn put_round(site: &Site, round: usize) {
    site.put("large", 5 * MIB + round);
    (0..30).for_each(|number| site.put(&format!("small/{number}"), 3000 * number + round));
}

#[test]
fn an_archive_killed_at_any_moment_is_finished_by_the_same_command() {
    let site = Site::with("--sim-cartridge-size 8MiB --sim-cartridges 60");
    kill_at_random(
        &site,
        "archive src data",
        |round| put_round(&site, round),
        || drop(site.assert_intact()),
    );
    let versions = site.json("versions data");
    assert_eq!(versions.as_array().unwrap().len(), 7, "{versions:#}");
    assert_eq!(site.ok("cat data@3 large").out.len(), 5 * MIB + 2);
}

#[test]
fn a_repair_killed_at_any_moment_is_finished_by_the_same_command() {
    let site = Site::with("--sim-cartridges 40");
    put_round(&site, 0);
    site.ok("archive src data");
    kill_at_random(
        &site,
        "repair",
        |_| drop(site.ok(&format!("sim destroy {}", site.holders("large")[0]))),
        || {
            site.ok("status").prints("full margin");
            assert_eq!(site.assert_intact()["decoded_bytes"], 0);
        },
    );
}

#[test]
fn a_repack_killed_at_any_moment_is_finished_by_the_same_command() {
    let site = Site::with("--sim-cartridges 120");
    put_round(&site, 0);
    site.ok("archive src data");
    kill_at_random(
        &site,
        "repack --collection data",
        |round| drop(site.ok(&format!("collection set data --code {}", ["3+1", "2+2"][round % 2]))),
        || {
            assert_eq!(site.json("status")["collections"][0]["stripes_off_policy"], 0);
            site.assert_intact();
        },
    );
}

#[test]
fn a_redaction_killed_at_any_moment_is_finished_by_the_same_command() {
    let site = Site::new();
    site.put("kept", 1000);
    kill_at_random(
        &site,
        "redact data --unit gone --authority test --yes",
        |round| {
            site.sh(&format!(
                "mkdir -p other; echo {round} > other/{round}; entail archive src data"
            ));
            site.sh("entail archive other data --under other --unit gone; rm other/*");
        },
        || assert_eq!(site.files("data"), ["kept"]),
    );
}

#[test]
fn a_recall_killed_at_any_moment_is_finished_by_the_same_command() {
    let site = Site::new();
    put_round(&site, 0);
    site.sh("ln src/large src/twin; ln -s large src/link; entail archive src data");
    site.ok(&format!("sim destroy {}", site.holders("large")[0]));
    kill_at_random(
        &site,
        "recall data out",
        |_| drop(site.sh("rm -rf out")),
        || site.assert_same("src", "out"),
    );
}
