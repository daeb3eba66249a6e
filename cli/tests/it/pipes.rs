//! Streams in and out, and compression.

use crate::{
    directories::make_awkward_tree,
    site::{MIB, Site},
};

#[test]
fn a_stream_of_unknown_length_comes_back_through_cat() {
    let site = Site::new();
    for length in [0, 1, MIB, 9 * MIB + 5] {
        site.put("dump", length);
        site.sh("cat src/dump | entail archive - data --name db/dump; entail cat data db/dump | cmp - src/dump");
    }
    assert_eq!(site.ok("cat data@2 db/dump").out.len(), 1);
    site.sh("entail recall data out; cmp out/db/dump src/dump");
    site.fails("cat data db", "not a file");
    site.fails("cat data other", "has no other");
    site.fails("archive - data --name db", "is a folder");
}

#[test]
fn exec_commits_nothing_if_any_part_of_the_command_fails() {
    let site = Site::new();
    site.put("dump", 6 * MIB);
    site.sh("entail archive - data --name dump --exec 'echo good'");
    for command in ["cat src/dump; exit 3", "false | cat", "kill -9 $$"] {
        site.bash(&format!("entail archive - data --name dump --exec '{command}'"))
            .exits(1)
            .says("nothing was committed");
    }
    assert_eq!(site.ok("cat data dump").text(), "good\n");
    site.assert_stage_is_empty();
}

#[test]
fn a_reader_that_leaves_early_ends_cat() {
    let site = Site::new();
    site.put("large", 24 * MIB);
    site.ok("archive src data");
    assert_eq!(site.bash("entail cat data large | head -c 10").exits(1).out.len(), 10);
    site.assert_intact();
}

#[test]
fn gnu_tar_unpacks_a_recall_as_the_source_was() {
    let site = Site::new();
    make_awkward_tree(&site);
    // Unless it is root, GNU tar cannot give extended attributes to what is read-only.
    site.sh("chmod u+w src/read-only src/closed");
    site.ok("archive src data");
    site.sh("mkdir out; entail recall data --tar | tar -xp --xattrs --numeric-owner --delay-directory-restore -C out");
    site.assert_same("src", "out");
    site.ok("recall data --tar some.tar --prefix closed/inner");
    assert_eq!(site.sh("tar -tf some.tar"), "closed\nclosed/inner\nclosed/inner/file\n");
    site.fails("recall data --tar some.tar", "--overwrite");
}

#[test]
fn compression_is_kept_by_the_collection_and_survives_a_lost_cartridge() {
    let site = Site::new();
    site.put("noise", MIB);
    site.sh("seq 2000000 > src/text; entail archive src data --compress zstd");
    let first = site.tape_bytes();
    assert!(first < 9 << 20, "16 MB and their parity took {first} bytes");
    site.sh("cat src/noise src/text src/noise > src/mixed; entail archive src data");
    assert!(site.tape_bytes() < 3 * first);
    site.ok(&format!("sim destroy {}", site.holders("mixed")[0]));
    assert!(site.assert_intact()["decoded_bytes"].as_u64().unwrap() > 0);
    site.sh("entail cat data mixed | cmp - src/mixed");
    assert_eq!(site.json("archive src data --compress off")["version"]["version"], 3);
}
