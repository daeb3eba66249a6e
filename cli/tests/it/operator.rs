//! The verbs for libraries, drives and cartridges.

use crate::site::{Site, each};

#[test]
fn a_scan_prints_a_configuration_that_init_takes() {
    let site = Site::with("--sim-drives 2 --sim-cartridges 5");
    let scanned = site.ok("library scan --simulated").prints("\"E00005L9\"").text();
    assert!(!scanned.contains("CLN"));
    let serials = site.json("library scan --simulated")["libraries"][0]["drives"].clone();
    site.sh("entail library scan --simulated > found.toml; rm -r home; entail init --library-config found.toml");
    let site = site.archived();
    assert_eq!(each(&site.json("drive status"), "serial"), each(&serials, "serial"));
    assert_eq!(site.json("cartridge list").as_array().unwrap().len(), 5);
    site.assert_intact();
}

#[test]
fn doctor_checks_the_host_and_says_how_to_mend_what_fails() {
    let site = Site::new();
    let ran = site.run("doctor --json");
    let checks = ran.json();
    for name in ["drives", "locked memory", "io_uring", "CPU pinning", "stage speed"] {
        assert!(each(&checks, "name").contains(&name), "{checks:#}");
    }
    let checks = checks.as_array().unwrap();
    assert!(checks.iter().all(|check| check["ok"] == true || check["mend"] != ""));
    ran.exits(checks.iter().any(|check| check["ok"] == false).into());
    site.assert_stage_is_empty();
}

#[test]
fn a_cartridge_leaves_and_returns_through_the_mail_slots() {
    let site = Site::new().archived();
    let barcode = &site.holders("a")[0];
    let place = || site.json(&format!("cartridge show {barcode}"))["place"].clone();
    site.ok("library inventory --rescan").prints(barcode);
    site.ok(&format!("library export {barcode}"));
    assert_eq!(place(), "mail_slot");
    site.ok(&format!("sim take {barcode}"));
    assert_eq!(place(), "vaulted");
    assert_ne!(site.assert_intact()["decoded_bytes"], 0);
    site.fails(&format!("library import {barcode}"), "not in a mail slot");
    site.sh(&format!("entail sim insert {barcode}; entail library import"));
    assert_eq!(site.assert_intact()["decoded_bytes"], 0);
    site.fails("library export NOSUCH", "not in the library");
}

#[test]
fn a_drive_is_drained_resumed_cleaned_and_tested() {
    let site = Site::with("--sim-drives 1").archived();
    let status = site.json("drive status");
    let serial = each(&status, "serial")[0];
    assert_eq!(site.json(&format!("drive drain {serial}"))[0]["state"], "drained");
    site.fails("recall data out", "no drive is in service");
    assert_eq!(site.json(&format!("drive resume {serial}"))[0]["state"], "ready");
    site.ok(&format!("drive clean {serial}"));
    site.ok(&format!("drive test {serial} E00009L9 --size 4MiB")).prints("passed");
    site.fails(&format!("drive test {serial} E00001L9 --erase"), "never overwritten");
    site.fails("drive drain NOSUCH", "no drive NOSUCH");
    site.assert_intact();
}

#[test]
fn cartridges_are_labelled_frozen_thawed_and_retired() {
    let site = Site::new();
    assert_eq!(site.json("cartridge label e00005l9")[0]["state"], "open");
    let shown = site.json("cartridge show E00005L9 --load");
    assert!(shown["label"].is_string() && shown["label"] == shown["loaded"]["label"]);
    site.ok("cartridge show E00005L9 --load").prints("worm = false");
    site.ok("cartridge freeze E00001L9 --note dropped").prints("dropped");
    let site = site.archived();
    assert_eq!(site.json("cartridge show E00001L9")["used_bytes"], 0);
    assert_eq!(site.json("cartridge thaw E00001L9")[0]["state"], "blank");
    let holder = &site.holders("a")[0];
    site.fails(&format!("cartridge label {holder} --erase"), "never overwritten");
    site.ok(&format!("cartridge retire {holder}"));
    site.fails(&format!("cartridge thaw {holder}"), "for good");
    assert_ne!(site.assert_intact()["decoded_bytes"], 0);
    site.ok(&format!("sim destroy {}", site.holders("a")[1]));
    site.assert_intact();
}

#[test]
fn a_corrupt_block_is_rebuilt_and_shown_against_its_cartridge() {
    let site = Site::new().archived();
    let holder = &site.holders("a")[0];
    site.ok(&format!("sim corrupt {holder}"));
    assert_ne!(site.assert_intact()["decoded_bytes"], 0);
    site.ok(&format!("cartridge show {holder}")).prints("suspect").prints("1 found damaged");
}
