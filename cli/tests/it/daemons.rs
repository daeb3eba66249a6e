//! Planners and nodes as processes of their own, on loopback.

use std::net::TcpListener;

use entail_net::{CallError, Client, Role};
use entail_remote::{Credential, Remote};
use entail_wave::Cancel;
use serde_json::Value;

use crate::site::{Ran, Running, Site, wait_until};

pub const OWNER: &str = "home/tls/owner.token";

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A planner of the site's home.
pub struct Planner<'a> {
    site: &'a Site,
    pub url: String,
    pub process: Running,
}

impl<'a> Planner<'a> {
    /// Returns once it answers, if only as a standby.
    pub fn start(site: &'a Site, scheme: &str, port: u16) -> Self {
        let tls = if scheme == "https" { "--tls" } else { "" };
        let process =
            site.start(&format!("planner --listen 127.0.0.1:{port} {tls} --log-format json"));
        let mut planner = Self { site, url: format!("{scheme}://127.0.0.1:{port}"), process };
        wait_until(|| planner.process.has_ended() || planner.health().is_some());
        if planner.process.has_ended() {
            panic!("{}", planner.process.finish().err);
        }
        planner
    }

    /// With the home's own node.
    pub fn with_node(site: &'a Site, scheme: &str) -> (Self, Running) {
        let planner = Self::start(site, scheme, free_port());
        let node = site.start(&format!("node --planner {}", planner.url));
        planner.await_nodes(1);
        (planner, node)
    }

    pub fn health(&self) -> Option<u16> {
        self.http(OWNER).get::<Value>("/healthz").map_or_else(|error| error.status(), |_| Some(200))
    }

    /// `None` unless it leads.
    pub fn nodes_up(&self) -> Option<usize> {
        let fleet: Value = self.http(OWNER).get("/v1/fleet").ok()?;
        Some(fleet["nodes"].as_array()?.iter().filter(|node| node["up"] == true).count())
    }

    pub fn await_nodes(&self, count: usize) {
        wait_until(|| self.nodes_up() == Some(count));
    }

    fn credential(&self, file: &str) -> Credential {
        Credential::load(&self.site.path(file)).unwrap()
    }

    pub fn http(&self, token_file: &str) -> Client {
        let token = self.credential(token_file);
        let client = Client::new(&self.url, &Role::Planner.dns_name(), token.trust.as_ref(), None);
        client.unwrap().with_header("authorization", token.bearer())
    }

    pub fn session(&self, token_file: &str) -> Remote {
        let urls = std::slice::from_ref(&self.url);
        Remote::connect(urls, &self.credential(token_file), &Cancel::default()).unwrap()
    }

    /// Every command in the script goes to this planner.
    pub fn bash(&self, script: &str) -> Ran {
        self.site.bash(&format!("export ENTAIL_PLANNER={}\n{script}", self.url))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.bash(script).exits(0).text()
    }
}

pub fn status(answer: Result<Value, CallError>) -> u16 {
    answer.map_or_else(|error| error.status().unwrap(), |_| 200)
}
