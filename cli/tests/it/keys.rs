//! Key custody, from the command line.

use crate::site::Site;

const UNLOCK: &str = "export ENTAIL_PASSPHRASE_FILE=$PWD/phrase";

fn wrapped() -> Site {
    let site = Site::new().archived();
    site.sh(&format!("echo 'a long enough phrase' > phrase; {UNLOCK}; entail key protect"));
    site
}

/// With no terminal to be asked at.
fn detached(line: &str) -> String {
    format!("setsid -w \"$ENTAIL\" {line}")
}

#[test]
fn only_what_needs_keys_needs_the_passphrase() {
    let site = wrapped();
    for line in ["status", "scrub", "repair", "key status", "log verify"] {
        site.sh(&detached(line));
    }
    site.bash(&detached("recall data out")).exits(1).says("ENTAIL_PASSPHRASE_FILE");
    site.bash("echo not this phrase > other; ENTAIL_PASSPHRASE_FILE=other entail ls data")
        .exits(1)
        .says("passphrase is wrong");
    site.sh("mkdir given; cp phrase given/entail.passphrase
             CREDENTIALS_DIRECTORY=$PWD/given entail recall data out; diff -r src out");
}

#[test]
fn shares_stand_in_for_a_forgotten_passphrase() {
    let site = wrapped();
    site.sh(&format!(
        "{UNLOCK}; entail key split -t 2 -n 3 --out old; echo the new phrase > phrase"
    ));
    site.fails("key recover old/share-1.txt --new-passphrase-file phrase", "2 different shares");
    site.sh("ENTAIL_SHARES=old/share-2.txt:old/share-3.txt entail cat data a | cmp - src/a");
    site.ok("key recover old/share-1.txt old/share-3.txt --new-passphrase-file phrase");
    site.sh(&format!("{UNLOCK}; entail cat data a | cmp - src/a"));
    site.fails("key reshare -t 2 -n 2 --out old old/share-1.txt old/share-2.txt", "another --out");
    site.ok("key reshare -t 2 -n 2 --out new old/share-1.txt old/share-2.txt");
    site.fails("key recover old/share-1.txt old/share-2.txt", "before a reshare");
    site.ok("log").prints("key_reshare");
}

#[test]
fn an_approved_order_reaches_every_holder() {
    let site = wrapped();
    let run = |script: &str| site.bash(&format!("{UNLOCK}; {script}"));
    run("entail key approver add $(entail key approver new approver.key)
         entail key copy --removable stick/; mv stick safe; cp home/keys/entail.key theirs")
    .exits(0);
    let redact = "entail redact data --prefix sub --authority request";
    let refusal = run(&format!("{redact} --yes")).exits(1).says("approver's signature").err;
    let id = refusal.split_once("key approve ").unwrap().1.split(' ').next().unwrap();
    run(&format!("{redact} --yes --approval $(entail key approve {id} --key approver.key)"));

    run("entail redactions --json").prints("stick/entail.key");
    site.run("key status").exits(1).prints("missed an order");
    run("mv safe stick; entail key sync; entail redactions --json").exits(0).prints("\"done\"");
    run(&format!(
        "entail key order {id} > order.json; entail key apply order.json --key-file theirs
         entail key export one; entail key export two --key-file theirs; cmp one two"
    ))
    .exits(0);
}
