//! Jobs in the background.

use crate::site::{Site, each, wait_until};

fn queue(site: &Site, line: &str) -> u64 {
    site.json(&format!("{line} --no-wait"))["id"].as_u64().unwrap()
}

fn state(site: &Site, id: u64) -> String {
    site.json(&format!("job show {id}"))["state"].as_str().unwrap().to_owned()
}

#[test]
fn queued_jobs_are_listed_shown_and_waited_for() {
    let site = Site::new();
    site.put("a", 100_000);
    let archive = queue(&site, "archive src data");
    assert_eq!(site.json(&format!("job wait {archive}"))["result"]["added_files"], 1);
    let recall = queue(&site, "recall data out");
    site.ok(&format!("job wait {recall}")).prints("100000 bytes came from tape");
    site.assert_same("src", "out");
    let failing = queue(&site, "archive - data --name dump --exec no-such-program");
    site.run(&format!("job wait {failing}")).exits(1).prints("no-such-program: command not found");
    assert_eq!(each(&site.json("job list"), "state"), ["done", "done", "failed"]);
    site.fails(&format!("job cancel {archive}"), "already ended");
    site.fails("job show 99", "no job 99");
}

#[test]
fn a_job_is_cancelled_in_the_queue_or_while_it_runs() {
    let site = Site::new().archived();
    let mut foreground = site.start("archive - data --name dump");
    wait_until(|| site.run("job show 2").text().contains("running"));
    let (dropped, kept) = (queue(&site, "recall data dropped"), queue(&site, "recall data kept"));
    assert_eq!(site.json(&format!("job cancel {dropped}"))["state"], "cancelled");
    assert_eq!(state(&site, kept), "queued");
    assert_eq!(site.json("job cancel 2")["state"], "cancelled");
    wait_until(|| foreground.has_ended());
    foreground.finish().exits(1);
    site.ok(&format!("job wait {kept}"));
    site.assert_same("src", "kept");
    assert!(!site.path("dropped").exists());
}

#[test]
fn a_recall_with_a_deadline_waits_for_company_and_an_urgent_one_does_not() {
    let site = Site::new().archived();
    let [patient, unwanted] = ["patient", "unwanted"]
        .map(|folder| queue(&site, &format!("recall data {folder} --deadline 8h")));
    wait_until(|| site.path("patient/sub").exists() && site.path("unwanted/sub").exists());
    assert_eq!(site.json(&format!("job cancel {unwanted}"))["state"], "cancelled");
    assert_eq!(state(&site, patient), "running");
    let urgent = queue(&site, "recall data urgent --urgent");
    for (id, folder) in [(urgent, "urgent"), (patient, "patient")] {
        site.ok(&format!("job wait {id}"));
        site.assert_same("src", folder);
    }
}

#[test]
fn a_deadline_that_is_near_is_met_without_company() {
    let site = Site::new();
    site.put("a", 100_000);
    for line in ["archive src data --deadline 10m", "recall data out --deadline 2001-01-01T00:00Z"]
    {
        site.ok(&format!("job wait {}", queue(&site, line)));
    }
    site.assert_same("src", "out");
}

#[test]
fn an_archive_with_a_deadline_is_not_committed_while_it_waits() {
    // The default stage, which so little data does not press.
    let site = Site::bare();
    site.put("a", 100_000);
    let patient = queue(&site, "archive src data --deadline 8h");
    wait_until(|| site.run("versions data").text().contains("committing"));
    site.run("cat data a").exits(1);
    let behind = queue(&site, "archive src data");
    wait_until(|| state(&site, behind) == "running");
    assert_eq!(site.json(&format!("job cancel {behind}"))["state"], "cancelled");
    site.ok(&format!("job wait {}", queue(&site, "archive src other --urgent")));
    site.ok(&format!("job wait {patient}"));
    site.assert_intact();
}
