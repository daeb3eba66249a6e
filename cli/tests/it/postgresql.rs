//! The catalogue on PostgreSQL.

use std::time::Duration;

use entail_planner::{Catalogue, admin::Holder};

use crate::{
    database::{PASSWORD, Server},
    site::{MIB, Site},
};

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_moved_catalogue_does_all_that_it_did() {
    let (server, site) = (Server::start(), Site::new().archived());
    let wrong = site.run(&format!("catalogue move {}x", server.url())).exits(1);
    let moved = site.ok(&format!("catalogue move {}", server.url()));
    assert!(!(wrong.err + &moved.err + &moved.text()).contains(PASSWORD));
    Site::new().fails(&format!("catalogue move {}", server.url()), "another archive");
    site.assert_intact();

    site.put("more", MIB);
    site.sh("entail archive src data; entail tag data second; entail diff data@1 data@2
             entail collection set data --retention last:1; entail gc; entail flush; entail report data
             citation=$(entail freeze data --json | grep -o 'gfs:[^\"]*' | head -1)
             entail shape $citation; entail cartridge list; entail job list
             entail redact data --prefix more --authority request --yes; rm src/more
             entail repack --sparse 100; entail backup saved; entail log verify");
    let barcode = &site.holders("a")[0];
    site.sh(&format!("entail cartridge contents {barcode}; entail sim corrupt {barcode}"));
    site.run("scrub").exits(1);
    site.sh(
        "entail repair; entail catch-up; entail status; entail recall data out; diff -r src out",
    );
    server.sh("pg_ctl -D data stop");
    assert!(!site.run("ls").exits(1).says("catalogue postgres://").err.contains(PASSWORD));
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_writer_that_has_lost_the_lease_commits_nothing() {
    let server = Server::start();
    let [old, new] = [(); 2].map(|()| Catalogue::connect(&server.url()).unwrap());
    let length = Duration::from_secs(60);
    let first = old.fence("old", length).unwrap().unwrap();
    assert_eq!(new.fence("new", length).unwrap().err().unwrap(), "old");

    let save = |by: &Catalogue, name| by.db().save_holder(Holder::Token, name, None, &name);
    let mut second = None;
    let overtaken = old.transaction(|db| {
        db.save_holder(Holder::Token, "under way", None, &"under way")?;
        first.release();
        second = new.fence("new", length)?.ok();
        save(&new, "new")
    });
    assert!(overtaken.is_err() && second.as_ref().unwrap().epoch() > first.epoch());
    assert!(save(&old, "late").unwrap_err().to_string().contains("taken the lease"));
    assert_eq!(new.db().holders::<String>(Holder::Token).unwrap(), [(None, "new".to_owned())]);
}
