//! Runs the suite on the libraries that need no hardware.

use std::{path::Path, process::Command};

const SUITE: &str = env!("CARGO_BIN_EXE_entail-hwtest");

/// Returns the suite's report, once it has passed and skipped exactly these checks.
fn report(command: &mut Command, skips: &[&str]) -> String {
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout).into_owned();
    println!("{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{}", output.status);
    let skipped = report.lines().filter_map(|line| line.strip_prefix("skip")?.split('/').nth(1));
    let skipped: Vec<_> = skipped.filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(skipped, skips);
    report
}

#[test]
fn the_suite_passes_on_the_simulator() {
    // A test of the whole workspace has built it. Building it alone would choose other features of
    // its dependencies, and compile them again.
    let folder = Path::new(SUITE).parent().unwrap();
    if !folder.join("entail").exists() {
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--package", "entail", "--target-dir"]).arg(folder.parent().unwrap());
        build.args(folder.ends_with("release").then_some("--release"));
        assert!(build.status().unwrap().success());
    }
    let need_sg = ["identity", "inventory", "reservation", "io-mode", "interchange"];
    report(Command::new(SUITE).arg("--simulate"), &need_sg);
}

#[test]
#[ignore = "needs QEMU, tgt and the rest of hwtest/packages.txt"]
fn the_driver_passes_on_tgt_with_copied_and_direct_io() {
    for (allow_dio, mode) in [(0, "copied"), (1, "direct")] {
        let script = format!(
            "echo {allow_dio} >/sys/module/sg/parameters/allow_dio && \"$0\" device \
             --changer CHANGER1 --drives DRIVE1,DRIVE2,DRIVE3 --scratch TST001L8,TST002L8"
        );
        let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/guest"));
        let report = report(guest.args(["sh", "-c", &script, SUITE]), &["reservation", "lengths"]);
        assert!(report.contains(&format!("{mode} I/O both ways")));
    }
}
