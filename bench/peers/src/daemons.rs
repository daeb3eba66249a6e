//! A planner, a node and a locus of the scratch folder's home, as processes of their own.

use std::{
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use anyhow::{Result, ensure};
use entail_net::{Client, Role};
use entail_wave::Cancel;
use serde_json::Value;

use crate::kit::Bench;

pub struct Daemons {
    processes: Vec<Child>,
    pub url: String,
}

/// The `entail` that was built beside this program.
pub fn entail(bench: &Bench, arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("entail"));
    command.args(arguments).env("ENTAIL_HOME", bench.path("home")).current_dir(bench.path(""));
    Ok(command)
}

impl Drop for Daemons {
    fn drop(&mut self) {
        for process in &mut self.processes {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}

impl Daemons {
    pub fn start(bench: &Bench) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let mut own = Self { processes: Vec::new(), url: format!("http://{address}") };
        own.spawn(bench, &["planner", "--listen", &address])?;
        own.until(bench, "entail ls")?;
        for daemon in ["node", "locus"] {
            own.spawn(bench, &[daemon, "--planner", &own.url.clone()])?;
        }
        own.until(bench, "entail attest | grep 'nodes_up: 1'").map(|()| own)
    }

    fn spawn(&mut self, bench: &Bench, arguments: &[&str]) -> Result<()> {
        self.processes.push(entail(bench, arguments)?.stderr(Stdio::null()).spawn()?);
        Ok(())
    }

    fn until(&self, bench: &Bench, script: &str) -> Result<()> {
        let started = std::time::Instant::now();
        while let Err(error) = bench.sh(&self.through(script)) {
            ensure!(started.elapsed().as_secs() < 20, "the services did not start: {error}");
            std::thread::sleep(Cancel::POLL);
        }
        Ok(())
    }

    /// The same script, with its commands sent to the planner.
    fn through(&self, script: &str) -> String {
        format!("export ENTAIL_PLANNER={}; {script}", self.url)
    }

    /// It calls verbs over a connection that it keeps.
    pub fn caller(&self, token: &str) -> Result<impl Fn(&str, &Value) -> Result<Value> + use<>> {
        let client = Client::new(&self.url, &Role::Planner.dns_name(), None, None)?;
        let bearer = token.trim().split('.').next().unwrap_or_default();
        let client = client.with_header("authorization", format!("Bearer {bearer}"));
        Ok(move |verb: &str, request: &Value| {
            let (path, body) = (format!("/v1/{verb}"), request.to_string());
            let mut reply = Vec::new();
            std::io::copy(
                &mut client.call("POST", &path, Some(("application/json", body.as_bytes())))?,
                &mut reply,
            )?;
            Ok(serde_json::from_slice(&reply)?)
        })
    }
}
