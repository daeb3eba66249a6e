//! A PostgreSQL server of a test's own, on loopback.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    process::Command,
};

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::daemons::free_port;

pub const PASSWORD: &str = "not-for-printing";

pub struct Server {
    folder: TempDir,
    pub port: u16,
}

impl Server {
    pub fn start() -> Self {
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

    pub fn sh(&self, script: &str) {
        let script = format!("PATH=$(ls -dv /usr/lib/postgresql/*/bin | tail -1):$PATH\n{script}");
        let mut bash = Command::new("bash");
        bash.args(["-ec", &script]).current_dir(&self.folder);
        Self::user().into_iter().for_each(|user| _ = bash.uid(user));
        let ran = bash.output().unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    }

    /// Kills each of its processes at once.
    pub fn kill(&self) {
        self.sh("first=$(head -1 data/postmaster.pid); kill -STOP $first
                 kill -KILL $(pgrep -P $first) $first; rm data/postmaster.pid");
    }

    pub fn revive(&self) {
        self.sh("[ -e data/postmaster.pid ] || pg_ctl -D data -l log start");
    }

    pub fn url(&self) -> String {
        format!("postgres://entail:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.sh("pg_ctl -D data -m immediate stop || true");
    }
}
