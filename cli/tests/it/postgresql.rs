//! The catalogue on PostgreSQL, and standby planners. Each test starts a server of its own.

use std::{
    io::Write,
    os::unix::{fs::chown, process::CommandExt},
    process::Command,
    time::Duration,
};

use entail_planner::{Catalogue, admin::Holder};
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::{
    daemons::{Planner, free_port},
    site::{MIB, Site, wait_until},
};

const PASSWORD: &str = "not-for-printing";

struct Server {
    folder: TempDir,
    port: u16,
}

impl Server {
    fn start() -> Self {
        let server = Self { folder: tempfile::tempdir().unwrap(), port: free_port() };
        chown(&server.folder, Self::user(), None).unwrap();
        server.sh(&format!(
            "initdb --no-sync -A scram-sha-256 -U entail --pwfile <(echo {PASSWORD}) -E UTF8 data
             printf '%s\\n' port={} \"listen_addresses='127.0.0.1'\" \"unix_socket_directories=''\" \
                 fsync=off >> data/postgresql.conf
             pg_ctl -D data -l log start",
            server.port
        ));
        server
    }

    /// PostgreSQL refuses to run as root.
    fn user() -> Option<u32> {
        let id = Command::new("id").args(["-u", "postgres"]).output().unwrap().stdout;
        geteuid().is_root().then(|| String::from_utf8(id).unwrap().trim().parse().unwrap())
    }

    fn sh(&self, script: &str) {
        let script = format!("PATH=$(ls -dv /usr/lib/postgresql/*/bin | tail -1):$PATH\n{script}");
        let mut bash = Command::new("bash");
        bash.args(["-ec", &script]).current_dir(&self.folder);
        Self::user().into_iter().for_each(|user| _ = bash.uid(user));
        let ran = bash.output().unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    }

    fn url(&self) -> String {
        format!("postgres://entail:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.sh("pg_ctl -D data -m immediate stop || true");
    }
}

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
    site.sh(&format!(
        "entail cartridge contents {barcode}; entail sim corrupt {barcode}; ! entail scrub
         entail repair; entail catch-up; entail status; entail recall data out; diff -r src out"
    ));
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

#[test]
#[ignore = "needs Debian's postgresql"]
fn nothing_committed_is_lost_as_planners_nodes_and_the_database_fail() {
    let (server, site) = (Server::start(), Site::new());
    site.ok(&format!("catalogue move {}", server.url()));
    site.sh(
        "sed -i '/^\\[planner\\]/a lease = \"3s\"\\nsession_timeout = \"5s\"' home/entail.toml",
    );
    let ports = [free_port(), free_port()];
    let first = Planner::start(&site, "http", ports[0]);
    wait_until(|| first.health() == Some(200));
    let second = Planner::start(&site, "http", ports[1]);
    assert_eq!(second.health(), Some(503));
    let both = format!("--planner {},{}", second.url, first.url);
    let mut nodes = Vec::from_iter(["east", "west", "north"].map(|name| {
        first.sh(&format!("entail enrol join $(entail enrol invite {name}) --home {name}"));
        site.start(&format!("node --simulated --home {name} {both}"))
    }));
    first.await_nodes(3);
    first.sh("entail collection set data --domain library");
    let add = |name: &str| {
        site.put(name, 3 * MIB);
        site.ok(&format!("archive src data {both}"));
    };
    let interrupt = |fault: &dyn Fn()| {
        let mut archive = site.start(&format!("archive - data --name cut {both}"));
        archive.child.stdin.as_mut().unwrap().write_all(&vec![1; 3 * MIB]).unwrap();
        fault();
        archive.finish().exits(1);
    };
    add("before");

    server.sh("pg_ctl -D data -l log -m immediate restart");
    add("after the database");

    // A frozen planner is one whose every link has been cut.
    interrupt(&|| first.process.signal(Signal::STOP));
    second.await_nodes(3);
    add("after a freeze");
    first.process.signal(Signal::CONT);
    first.process.finish().exits(1).says("taken over");

    let first = Planner::start(&site, "http", ports[0]);
    interrupt(&|| second.process.signal(Signal::KILL));
    first.await_nodes(3);
    add("after a kill");

    nodes.pop();
    first.await_nodes(2);
    first.sh("entail recall data out; diff -r src out; entail log verify");
    assert!(!first.sh("entail job list").contains("running"));
}
