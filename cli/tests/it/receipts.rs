//! Receipts, checkpoints, attestations and challenges.

use serde_json::{Value, json};

use crate::{site::Site, study::text};

#[test]
fn after_a_withdrawal_a_receipt_shows_whether_its_own_work_can_be_reproduced() {
    let site = Site::study();
    site.purpose("agent", "data");
    let all = site.cite("all");
    let job = site.reply("agent", &format!("realise {all}"))["id"].take();
    let part = text(&job);
    site.sh(&format!(
        "export ENTAIL_TOKEN=$(cat agent); entail open {part} --max-bytes 5000; entail release {part}; entail recall {all} out"
    ));
    let whole = site.reply("agent", "receipts")[0]["id"].take();
    let whole = text(&whole);
    site.ok("checkpoint");
    site.ok("redact data --unit donor-17 --authority IRB-2027-1 --yes");
    site.sh(&format!(
        "export ENTAIL_TOKEN=$(cat agent); entail certificate {all} > certificate
         entail receipts {part} --json > part; entail receipts {whole} --json > whole"
    ));
    assert_eq!(
        site.reply("agent", &format!("resolve-citation {all}"))["state"],
        "PARTIALLY_REDACTED"
    );
    let online = site.reply("agent", &format!("verify {whole}"));
    assert_eq!(
        (&online["reproducible"], &online["withdrawals"][0]["leaves"]),
        (&json!(false), &json!(2)),
        "{online:#}"
    );
    assert_eq!(online["withdrawals"][0]["authority"], "IRB-2027-1");
    assert_eq!(site.reply("agent", &format!("verify {part}"))["leaves"], 4);

    site.sh("rm -r home");
    site.ok("verify part certificate").prints("It is reproducible").prints("co-signed by 1 node");
    site.run("verify whole certificate").exits(1).prints("withdrew 2 of");
    let sound: Value = serde_json::from_slice(&site.read("part")).unwrap();
    for (field, fault) in [
        ("payload/files", "changed"),
        ("inclusion/index", "tree"),
        ("inclusion/checkpoint/head/epoch", "signature"),
    ] {
        let mut forged = sound.clone();
        let number = forged.pointer_mut(&format!("/0/{field}")).unwrap();
        *number = json!(number.as_u64().unwrap() ^ 1);
        std::fs::write(site.path("forged"), forged.to_string()).unwrap();
        site.fails("verify forged", fault);
    }
}

#[test]
fn a_payload_can_be_destroyed_and_checkpoints_come_back_from_tape() {
    let site = Site::study();
    site.sh("entail recall data out; entail checkpoint; entail flush");
    let receipt = site.json("receipts")[0].take();
    let id = text(&receipt["id"]);
    assert_eq!(
        (&receipt["payload"]["files"], &site.json(&format!("verify {id}"))["on_tape"]),
        (&json!(60), &json!(true))
    );
    site.run(&format!("forget {id} --authority erasure"));
    assert_eq!(site.json("receipts")[0], receipt);
    site.sh(&format!(
        "entail forget {id} --authority erasure --yes; entail receipts {id} --json > bare"
    ));
    site.ok("verify bare").prints("payload has been destroyed").prints("in epoch");

    site.sh("rm -r home/catalogue; entail rescue");
    assert_eq!(
        site.json("attest")["attested"]["last_checkpoint"],
        receipt["inclusion"]["checkpoint"]
    );
    site.ok("recall data again");
    let next = site.json("checkpoint")[0]["head"].take();
    assert!(
        next["epoch"].as_u64() > receipt["inclusion"]["checkpoint"]["head"]["epoch"].as_u64()
            && next["previous"].is_string()
    );
}

#[test]
fn a_challenge_fails_once_a_fragment_is_not_what_was_written() {
    let site = Site::study();
    site.purpose("agent", "data");
    let all = site.cite("all");
    let challenge = || site.reply("agent", &format!("challenge {all} --samples 64"));
    let proved = challenge();
    assert!(proved["passed"] == true && proved["samples"][0]["proof"].is_object(), "{proved:#}");
    let attested = site.reply("agent", &format!("attest {all}"));
    assert_eq!(
        (&attested["attested"]["margin"], &attested["attested"]["custody"]["sound"]),
        (&json!(1), &json!(false))
    );
    assert!(!format!("{proved}{attested}").contains("E0000"));
    std::fs::write(site.path("word"), attested.to_string()).unwrap();
    site.ok("verify word").prints("is sound");
    site.ok(&format!("sim destroy {}", site.holders("p00/scan")[0]));
    assert_eq!(challenge()["passed"], false);
}
