//! What scripts rely on, and what is left on disk.

use sha2::{Digest, Sha256};

use crate::site::{MIB, Site, each};

#[test]
fn the_first_archive_makes_a_home_and_says_that_it_is_simulated() {
    let site = Site::bare();
    site.put("a", MIB);
    site.fails("ls", "no home");
    site.ok("archive src data").says("simulated").says("entail.key").prints("Committed data@1");
    site.sh("cd home; test -d catalogue -a -d keys -a -d stage -a -d library");
    assert_eq!(site.sh("stat -c %a home/keys/entail.key"), "600\n");
    site.sh("mv home moved; entail recall data out --home moved");
    site.assert_same("src", "out");
}

#[test]
fn bad_usage_is_status_2_and_failure_is_status_1() {
    let site = Site::new().archived();
    for line in [
        "",
        "archive src",
        "archive - data",
        "archive src data --name x",
        "archive src a@b",
        "archive src data --under ../x",
        "archive src data --compress lzma",
        "recall data",
        "recall data@3x out",
        "recall data out --glob [",
        "recall data out --deadline soon",
        "init --code 9+9",
        "init --stage-size 1MiB",
    ] {
        assert!(site.run(line).exits(2).out.is_empty());
    }
    for (line, reason) in [
        ("archive missing data", "missing"),
        ("archive src/a data", "not a folder"),
        ("recall typo out", "no collection typo"),
        ("recall data@7 out", "no 7"),
        ("where data typo", "has no typo"),
        ("sim destroy TYPO", "TYPO"),
    ] {
        assert!(site.fails(line, reason).out.is_empty());
    }
    assert!(!site.path("out").exists());
}

#[test]
fn json_has_the_shapes_that_scripts_expect() {
    let site = Site::new().archived();
    let cartridges = site.json("cartridge list");
    let used =
        cartridges.as_array().unwrap().iter().filter(|one| one["used_bytes"].as_u64().unwrap() > 0);
    assert_eq!((each(&cartridges, "barcode").len(), used.count()), (24, 3));
    assert_eq!(each(&site.json("ls"), "collection"), ["data"]);
    assert_eq!(site.json("ls data")[0]["sha256"], hex::encode(Sha256::digest(site.read("src/a"))));
    assert_eq!(site.files("data --glob none"), [""; 0]);
    let recall = site.assert_intact();
    assert_eq!([&recall["tape_bytes"], &recall["mounts"]], [3 * MIB + 70_010, 2]);
    assert!(recall["gb_per_drive_hour"].as_f64().unwrap() > 0.0);
}

#[test]
fn the_plant_benchmark_gives_a_row_for_each_policy() {
    let rows = Site::bare().json("bench plant --profile reference --workload datasets --seed 1");
    assert!(["entail", "cta"].iter().all(|policy| each(&rows, "policy").contains(policy)));
    let is_whole = |row: &serde_json::Value| {
        row["gb_per_drive_hour"].is_f64() && row["deadlines_missed"].is_u64()
    };
    assert!(rows.as_array().unwrap().iter().all(is_whole));
}

#[test]
fn where_names_the_only_cartridge_that_a_file_needs() {
    let site = Site::new().archived();
    let (holders, all) = (site.holders("sub/c.log"), site.json("cartridge list"));
    assert_eq!(holders.len(), 1);
    for other in each(&all, "barcode")[..3].iter().filter(|barcode| **barcode != holders[0]) {
        site.ok(&format!("sim destroy {other}"));
    }
    assert_eq!(site.ok("cat data sub/c.log").out, site.read("src/sub/c.log"));
}

#[test]
fn no_name_content_or_digest_is_in_clear_under_the_home() {
    let site = Site::new();
    site.sh("mkdir src/telltale-folder; yes telltale-content | head -c 3000000 > src/telltale-folder/telltale-name || true
        ln -s telltale-target src/link; mkfifo src/telltale-pipe; (cd src; sha256sum */*) > sums
        entail job wait $(entail archive src data --no-wait --checksums sums)
        ! entail job wait $(entail archive - data --name telltale-dump --exec 'cat telltale-missing' --no-wait)
        entail job wait $(entail recall data telltale-copy --no-wait)");
    // The stage is looked at while it holds something.
    let mut waiting = site.start("archive - data --name telltale-stream");
    let content = site.read("src/telltale-folder/telltale-name");
    std::io::Write::write_all(waiting.child.stdin.as_mut().unwrap(), &content[..3 * MIB / 2])
        .unwrap();
    crate::site::wait_until(|| !site.sh("find home/stage -size +0 -type f").is_empty());
    let digest = Sha256::digest(&content);
    for file in site.sh("find home -type f").lines() {
        let bytes = std::fs::read(site.path(file)).unwrap_or_default();
        for secret in [b"telltale", &digest[..], hex::encode(digest).as_bytes()] {
            assert!(!bytes.windows(secret.len()).any(|window| window == secret), "{file}");
        }
    }
}

#[test]
fn the_demo_runs_on_a_small_folder_and_leaves_nothing() {
    let site = Site::bare();
    site.put("sub/file", MIB);
    site.sh("mkdir scratch");
    let report = site.bash("TMPDIR=$PWD/scratch entail demo src --json").exits(0).json();
    assert_eq!(report["identical"], true);
    assert_ne!(report["degraded_recall"]["decoded_bytes"], 0);
    site.ok("demo src").prints("GB per drive-hour");
    assert_eq!(site.sh("ls -A . scratch"), ".:\nscratch\nsrc\n\nscratch:\n");
}
