//! Tasks, and their scratch.

use crate::{
    daemons::Planner,
    site::{Site, wait_until},
    study::text,
};

#[test]
fn scratch_goes_to_tape_on_its_cadence_and_is_removed_only_once_it_is_there() {
    let site = Site::study();
    site.purpose("agent", "data --write results");
    let (planner, node) = Planner::with_node(&site, "http");
    let _locus = site.start(&format!("locus --planner {}", planner.url));
    let agent = |command: &str| {
        planner.bash(&format!("entail --json --token-file agent {command}")).reply()
    };
    let open = "open-task study --flush-every 1s --on-close promote --promote-to results";
    let task = agent(open);
    assert_eq!(agent(open)["id"], task["id"], "{task:#}");
    let id = text(&task["id"]);
    let status = || agent(&format!("task-status {id}"));
    wait_until(|| status()["scratch"]["folder"].is_string());
    let folder = std::path::PathBuf::from(text(&status()["scratch"]["folder"]));
    std::fs::write(folder.join("plan"), "first").unwrap();
    wait_until(|| status()["scratch"]["durable_through"] == 1);
    assert_eq!(planner.sh(&format!("entail cat {} {id}/plan", text(&task["collection"]))), "first");

    drop(node);
    std::fs::write(folder.join("plan"), "second").unwrap();
    agent(&format!("release {id}"));
    wait_until(|| status()["scratch"]["problem"].is_string());
    assert!(
        status()["state"] == "draining"
            && status()["recreation"] == "unflushed"
            && folder.join("plan").exists()
    );
    let _node = site.start(&format!("node --planner {}", planner.url));
    wait_until(|| status()["state"] == "closed");
    assert_eq!(planner.sh(&format!("entail cat results {id}/plan")), "second");
    assert!(!folder.exists());
}

#[test]
#[ignore = "needs bubblewrap and Debian's python3"]
fn only_a_sandbox_that_reads_no_governed_data_has_scratch() {
    let site = Site::laboratory();
    let (task, all) = (site.line("entail open-task t"), site.cite("all"));
    let keep = site.transform("#!/bin/sh\ntouch /out/done; echo x >> /scratch/log", "");
    let realise = |inputs: &str| {
        site.run(&format!("realise {}", site.derive(&keep, &format!("{inputs} --task {task}"))))
    };
    realise("").exits(0);
    realise(&all).exits(1);
    realise("").exits(0);
    let status = site.json(&format!("task-status {task}"));
    assert_eq!(
        site.sh(&format!("entail cat {} {task}/log", text(&status["collection"]))),
        "x\nx\n"
    );
    site.ok("redact data --unit donor-04 --authority consent --yes");
    let status = site.json(&format!("task-status {task}"));
    assert!(
        status["quarantined"].as_array().unwrap().len() == 1
            && status["rewrites"][0]["verb"] == "compose",
        "{status:#}"
    );
}

#[test]
fn scratch_stays_with_one_locus_comes_back_from_tape_and_may_be_emptied() {
    let site = Site::study();
    let id = site.line("entail open-task t --on-close expire");
    let folder = site.json(&format!("task-status {id}"))["scratch"]["folder"].take();
    let (folder, flush) = (text(&folder), format!("entail task-status {id} >&2"));
    assert_eq!(
        site.sh(&format!(
            "echo kept > {folder}/plan; {flush}; rm -r home/locus; {flush}; cat {folder}/plan"
        )),
        "kept\n"
    );
    site.sh(&format!("rm {folder}/plan; {flush}"));
    assert!(site.files("scratch").is_empty());

    let (planner, _node) = Planner::with_node(&site, "http");
    let _loci = ["one", "other"]
        .map(|work| site.start(&format!("locus --planner {} --work {work}", planner.url)));
    let status = || planner.bash(&format!("entail task-status {id} --json")).reply();
    wait_until(|| status()["scratch"]["folder"] != folder);
    site.sh(&format!("echo last > {}/plan", text(&status()["scratch"]["folder"])));
    planner.sh(&format!("entail release {id}"));
    wait_until(|| status()["state"] == "closed");
    let flushed = status()["scratch"]["durable_through"].take();
    assert_eq!(planner.sh(&format!("entail cat scratch@{flushed} {id}/plan")), "last\n");
    assert!(site.files("scratch").is_empty());
}
