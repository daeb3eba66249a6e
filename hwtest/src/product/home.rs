//! A throw-away archive whose pool is some of the cartridges that the suite was given.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    report::or_skip,
    site::Site,
    tool::{said, succeed},
};

const PASSPHRASE: &str = "passphrase";

pub struct Home {
    entail: PathBuf,
    folder: TempDir,
    pub pool: Vec<String>,
}

/// The first `count` of the barcodes given to `option`.
pub fn some<'a>(barcodes: &'a [String], count: usize, option: &str) -> Result<&'a [String]> {
    or_skip(barcodes.get(..count), &format!("needs {count} cartridges in {option}"))
}

impl Home {
    /// Touches no cartridge.
    pub fn new(site: &Site, code: &str, pool: &[String]) -> Result<Self> {
        let beside = std::env::current_exe()?.with_file_name("entail");
        let entail = site.options.entail.clone().unwrap_or(beside);
        let home = Self { entail, folder: TempDir::new_in(site.work.path())?, pool: pool.to_vec() };
        let kind = if site.options.simulate { "simulated" } else { "sg" };
        let (changer, drives, pool) =
            (site.changer.clone(), site.options.drives.clone(), pool.to_vec());
        let config = toml::toml! {
            [library]
            kind = kind
            changer = changer
            drives = drives
            pool = pool
        };
        let file = home.path("library.toml");
        fs::write(&file, config.to_string())?;
        // Small xorbs spread a few megabytes over every cartridge of a stripe.
        let sizes = ["--stage-size", "64MiB", "--xorb-size", "2MiB"];
        succeed(home.command(&["init", "--code", code, "--library-config"]).arg(file).args(sizes))?;
        // Nothing is written to a real library until the key file is wrapped and has a copy.
        fs::write(home.path(PASSPHRASE), "for a throw-away archive")?;
        home.json(&["key", "protect"])?;
        if !site.options.simulate {
            home.refuses(
                &["archive", "-", "c", "--name", "f", "--exec", "echo"],
                "entail key copy",
            )?;
        }
        home.json(&["key", "copy", "spare/entail.key"])?;
        if site.options.simulate {
            let own = home.path("home/library");
            fs::remove_dir_all(&own)?;
            symlink(site.simulator(), own)?;
        }
        Ok(home)
    }

    /// With the default code, and a pool whose cartridges have been erased.
    pub fn erased(site: &Site, pool: &[String]) -> Result<Self> {
        let home = Self::new(site, "2+1", pool)?;
        for barcode in pool {
            home.json(&["cartridge", "label", barcode, "--erase"])?;
        }
        Ok(home)
    }

    /// Relative paths in commands start here.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(std::path::absolute(&self.entail).unwrap_or_default());
        command.current_dir(&self.folder).args(["--home", "home"]).args(arguments);
        command.env("ENTAIL_PASSPHRASE_FILE", PASSPHRASE).env_remove("ENTAIL_PLANNER");
        command
    }

    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        let output = succeed(self.command(arguments).arg("--json"))?;
        serde_json::from_slice(&output.stdout).with_context(|| format!("output of {arguments:?}"))
    }

    /// The command must fail, and say this.
    pub fn refuses(&self, arguments: &[&str], words: &str) -> Result<()> {
        let output = self.command(arguments).output()?;
        let (status, said) = (output.status, said(&output));
        ensure!(
            status.code() == Some(1) && said.contains(words),
            "{arguments:?}: {status}: {said}"
        );
        Ok(())
    }
}

pub fn items(list: &Value) -> Result<&[Value]> {
    Ok(list.as_array().with_context(|| format!("not a list: {list}"))?)
}

pub fn number(object: &Value, key: &str) -> Result<u64> {
    object[key].as_u64().with_context(|| format!("no {key} in {object}"))
}
