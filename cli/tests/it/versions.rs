//! Branches, tags, compare-and-set, merges, expiry and deduplication.

use serde_json::json;

use crate::site::{MIB, Site, each};

#[test]
fn a_version_is_named_by_number_tag_branch_or_date() {
    let site = Site::new().archived();
    site.ok("tag data release-1");
    site.ok("note data first");
    let between = site.sh("sleep 0.01; date -u +%FT%T.%NZ");
    site.put("later", 1);
    site.ok("archive src data -m second");
    for name in ["1", "release-1", between.trim()] {
        assert_eq!(site.files(&format!("data@{name}")), ["a", "sub/b", "sub/c.log"]);
    }
    assert_eq!(site.files("data@main").len(), 4);
    assert_eq!(each(&site.json("versions data"), "note"), ["first", "second"]);
    site.fails("ls data@2001-01-01", "2001");
    site.fails("tag data release-1", "release-1");
    site.ok("untag data release-1");
    site.fails("ls data@release-1", "release-1");
    site.ok("diff data@1 data@2").prints("later");
}

#[test]
fn the_loser_of_a_compare_and_set_keeps_its_work() {
    let site = Site::new().archived();
    site.sh("mkdir one two three; echo 1 > one/x; echo 2 > two/x; echo 3 > three/y");
    site.ok("archive one data --parent 1");
    site.fails("archive two data --parent 1", "moved to version 2").says("\n  x");
    assert_eq!(site.ok("cat data x").text(), "1\n");
    assert_eq!(site.ok("cat data@3 x").text(), "2\n");
    site.fails("archive three data --parent 1", "No path conflicts");
    let versions = site.json("versions data");
    let branches = each(&versions, "branch");
    site.fails(&format!("merge data@{}", branches[2]), "x");
    site.ok(&format!("merge data@{}", branches[3]));
    assert_eq!(site.files("data"), ["a", "sub/b", "sub/c.log", "x", "y"]);
}

#[test]
fn a_branch_under_a_lease_takes_only_its_holders_commits() {
    let site = Site::new().archived();
    site.ok("branch open data work --holder one");
    site.put("new", 1);
    site.fails("archive src data --branch work --holder two", "one");
    site.fails("branch close data work --holder two", "one");
    site.fails("archive src data --branch nowhere", "nowhere");
    site.ok("archive src data --branch work --holder one");
    assert_eq!((site.files("data").len(), site.files("data@work").len()), (3, 4));
    site.ok("branch open data work --holder one --lease 1s");
    site.sh("sleep 1.1");
    site.ok("branch close data work --holder two");
}

#[test]
fn nothing_expires_unless_asked_and_never_what_is_named_or_held() {
    let site = Site::new();
    for round in 1..=4 {
        site.put("file", 2 * MIB + round);
        site.sh(&format!("echo {round} | cat - src/file > next; mv next src/file"));
        site.ok("archive src data");
    }
    assert_eq!(site.json("gc")["expired"], json!([]));
    site.ok("collection set data --retention last:1");
    site.ok("tag data@1 kept");
    let citation = site.ok("freeze data@2").text();
    site.ok("collection hold data inquiry --reason subpoena");
    assert_eq!(site.json("gc")["expired"], json!([]));
    site.fails("redact data --prefix file --authority x --yes", "inquiry");
    site.ok("collection lift-hold data inquiry");
    assert_eq!(site.json("gc --dry-run")["expired"], site.json("gc")["expired"]);
    site.fails("ls data@3", "expired");
    site.ok("repack --sparse 100");
    site.sh("rm -r home/catalogue; entail rescue");
    site.ok("recall data@kept one");
    site.ok(&format!("recall {citation} two"));
    assert_eq!(site.sh("head -qn1 one/file two/file"), "1\n2\n");
    site.fails("ls data@3", "expired");
    site.assert_intact();
}

#[test]
fn identical_files_are_stored_once_within_a_unit() {
    let site = Site::new();
    site.put("one", 3 * MIB);
    site.put("small", 5000);
    site.sh("cp src/one src/two; cp src/small src/tiny");
    let sent = |line: &str| site.json(line)["sent_bytes"].as_u64().unwrap() as usize;
    assert_eq!(sent("archive src data --unit p1"), 3 * MIB + 5000);
    assert_eq!(sent("archive src data --under again --unit p1"), 0);
    assert_eq!(sent("archive src data --under other --unit p2"), 3 * MIB + 5000);
    site.ok("redact data --unit p1 --authority x --yes");
    site.ok("recall data out");
    site.sh("diff -r src out/other");
}

#[test]
fn content_shared_across_units_goes_with_the_last_of_them() {
    let site = Site::new();
    site.put("file", MIB);
    site.ok("collection set data --share-across-units");
    site.ok("archive src data --under one --unit p1");
    assert_eq!(site.json("archive src data --under two --unit p2")["sent_bytes"], 0);
    let first = site.json("redact data --unit p1 --authority x --yes");
    assert_eq!([&first["objects"], &first["shared_objects"]], [0, 1]);
    assert!(site.ok("cat data two/file").out == site.read("src/file"));
    let last = site.json("redact data --unit p2 --authority x --yes");
    assert_eq!([&last["objects"], &last["shared_objects"]], [1, 0]);
}

#[test]
fn a_large_file_that_changes_stores_only_what_changed() {
    let site = Site::new();
    site.put("log", 10 * MIB + 5);
    site.sh("entail archive src data; cp src/log first");
    let sent = || site.json("archive src data")["sent_bytes"].as_u64().unwrap() as usize;
    site.sh("echo more >> src/log");
    assert_eq!(sent(), 10);
    site.sh("echo x | dd of=src/log bs=1 seek=5000000 conv=notrunc");
    assert_eq!(sent(), MIB);
    site.assert_intact();
    assert!(site.ok("cat data@1 log").out == site.read("first"));
    assert_eq!(site.json("archive src data --unit first")["sent_bytes"], 0);
    site.sh("echo more >> src/log");
    assert_eq!(site.json("archive src data --unit other")["sent_bytes"], 10 * MIB + 15);
}

#[test]
fn where_any_two_branches_parted_does_not_expire() {
    let site = Site::new().archived();
    site.sh("add() { mkdir $2; echo $2 > $2/$2; entail archive $2 data --branch $1; }
             entail branch open data x; add x one; entail branch open data@x y; add x two; add y three
             entail collection set data --retention last:1; entail gc; entail merge data@y --into x; entail merge data@x");
    assert_eq!(site.files("data").len(), 6);
}
