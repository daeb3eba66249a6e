//! `entail mcp`, driven by the official Python client.

use crate::{daemons::Planner, site::Site};

#[test]
#[ignore = "needs the mcp package from PyPI"]
fn the_official_client_goes_from_a_purpose_to_a_receipt() {
    let site = Site::study();
    site.purpose("agent", "data --max-leaves 30");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/mcp_agent.py");
    let run = |folder| {
        format!(
            "ENTAIL_TOKEN=$(cat agent) python3 {script} \"$ENTAIL\" data {folder} > receipt
             entail verify receipt; diff -r src/p14 {folder}/p14; test ! -e {folder}/p15"
        )
    };
    site.bash(&run("alone")).exits(0).prints("for 30 files").says("COVERAGE");
    let (planner, _node) = Planner::with_node(&site, "http");
    planner.bash(&run("served")).exits(0).prints("for 30 files");
}
