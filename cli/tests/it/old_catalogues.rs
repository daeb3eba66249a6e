//! Catalogues that know less than the cartridges do.

use crate::site::Site;

#[test]
fn a_backup_finds_what_was_written_on_cartridges_that_it_had_released() {
    let site = Site::new().archived();
    site.sh("entail repack E0000{1,2,3}L9; entail backup old; entail cartridge label --erase E0000{1,2,3}L9");
    site.sh("for n in 4 5 6; do entail cartridge freeze E0000${n}L9; done");
    site.put("later", 1000);
    site.sh("entail archive src data; rm -r home/catalogue; entail restore old");
    site.assert_intact();
}

#[test]
fn an_old_copy_says_so_before_it_has_caught_up() {
    let site = Site::new().archived();
    site.put("later", 1000);
    site.sh("cp -a home/catalogue old; entail archive src data; rm -r home/catalogue; mv old home/catalogue");
    site.run("status").exits(1).prints("catch-up");
    site.ok("ls data").says("old copy");
}

/// Versions 2 and 3 are written, and are away while a restored catalogue commits a 2 of its own.
#[test]
fn of_two_histories_each_keeps_its_own_tags_citations_and_expiries() {
    let site = Site::new().archived();
    site.sh("entail backup old; for n in 1 2 3; do entail cartridge freeze E0000${n}L9; done");
    site.sh(
        "cp -a src theirs; echo 2 > theirs/b; entail archive theirs data; entail note data theirs",
    );
    let citation = site.ok("freeze data").text();
    site.sh("echo 3 > theirs/c; entail archive theirs data; entail tag data paper; entail branch open data side
             entail collection set data --retention last:1; entail gc
             for n in 4 5 6; do entail library export E0000${n}L9; entail sim take E0000${n}L9; done
             rm -r home/catalogue; entail restore old");
    site.put("precious", 1000);
    site.sh("entail archive src data; for n in 4 5 6; do entail sim insert E0000${n}L9; done; entail library import");
    for then in [
        "entail catch-up; entail gc; entail repack --sparse 99",
        "rm -r home/catalogue; entail rescue",
    ] {
        site.sh(then);
        site.assert_intact();
        site.sh("for at in paper side; do entail recall data@$at out; diff -r out theirs; rm -r out; done");
        assert_eq!(site.files(&citation), ["a", "b", "sub/b", "sub/c.log"]);
        assert_eq!(crate::site::each(&site.json("versions data"), "note"), ["", "", "theirs", ""]);
    }
}

#[test]
fn the_offsite_copy_is_asked_for_by_a_repair_and_taken_in_by_a_rescue() {
    let site = Site::new();
    site.ok("collection set data --offsite E0002*");
    let site = site.archived();
    site.sh("entail library export E0002{0,1}L9; for n in 1 2 3; do entail sim destroy E0000${n}L9; done");
    site.run("repair").exits(1).says("from the vault");
    site.sh("rm -r home/catalogue; entail rescue");
    site.assert_intact();
}

#[test]
fn an_offsite_copy_that_was_away_during_a_rescue_is_not_made_again() {
    let site = Site::new();
    site.ok("collection set data --offsite E0002*");
    let site = site.archived();
    site.sh("entail library export E0002{0,1}L9; entail sim take E00020L9; entail sim take E00021L9; rm -r home/catalogue");
    site.run("rescue").says("vault");
    site.sh("entail sim insert E00020L9; entail sim insert E00021L9; entail library import");
    assert_eq!(site.json("repair")["fragments"], 0);
    site.ok("status");
}

#[test]
fn once_what_was_lost_has_been_sent_again_and_has_expired_all_is_well() {
    let site = Site::new().archived();
    site.sh("for n in 1 2 3; do entail sim destroy E0000${n}L9; entail cartridge lost E0000${n}L9; done");
    site.run("status").exits(1).prints("--resend");
    site.sh("entail archive src data --resend; entail collection set data --retention last:1; entail gc");
    site.ok("status");
    site.assert_intact();
}
