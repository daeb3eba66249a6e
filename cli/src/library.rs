//! `entail library` and `entail doctor`.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, bail};
use entail_api::verbs::{Export, Import};
use entail_device::{Bus, Check, Identity, SgBus, decode};
use entail_home::{
    Home,
    config::{Config, Library, LibraryKind},
    node::{self, NodeHome},
};
use entail_node::Survey;

use crate::{
    context::{Context, complete_if},
    print,
};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Find this machine's changers and drives, and print a configuration for 'entail init'
    Scan {
        /// Scan the home's simulated library instead
        #[arg(long)]
        simulated: bool,
    },
    /// List the slots, mail slots and drives, and what is in them
    Inventory {
        /// Have the robot read every barcode again first
        #[arg(long)]
        rescan: bool,
    },
    Import(Import),
    Export(Export),
    /// Print a captured SCSI reply, raw or in hexadecimal, for a bug report
    Decode {
        kind: Reply,
        file: PathBuf,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Reply {
    Inquiry,
    ElementStatus,
    LogPage,
}

pub fn run(context: &Context, verb: Verb) -> Result<()> {
    let session = || context.session(&context.home()?);
    match verb {
        Verb::Scan { simulated } => scan(context, simulated),
        Verb::Inventory { rescan } => {
            let elements = decode::ElementStatus(match node::running(&context.home_path()?)? {
                Some(node) => node.elements(rescan)?,
                None => session()?.node()?.elements(rescan)?,
            });
            context.emit(&elements, || elements.to_string().trim_end().to_owned())
        }
        Verb::Import(verb) => crate::verbs::show_cartridges(context, &context.ask(&verb)?),
        Verb::Export(verb) => crate::verbs::show_cartridges(context, &context.ask(&verb)?),
        Verb::Decode { kind, file } => {
            fn show(context: &Context, reply: impl serde::Serialize + ToString) -> Result<()> {
                context.emit(&reply, || reply.to_string().trim_end().to_owned())
            }
            let bytes = decode::capture(&entail_sheet::read(&file)?);
            match kind {
                Reply::Inquiry => show(context, decode::inquiry(&bytes)?),
                Reply::ElementStatus => show(context, decode::element_status(&bytes)?),
                Reply::LogPage => show(context, decode::log_page(&bytes)?),
            }
        }
    }
}

fn scan(context: &Context, simulated: bool) -> Result<()> {
    let (kind, bus): (_, Arc<dyn Bus>) = match simulated {
        true => (LibraryKind::Simulated, crate::sim::library(context)?.bus()),
        false => (LibraryKind::Sg, Arc::new(SgBus)),
    };
    let survey = entail_node::survey(&bus)?;
    survey.problems.iter().for_each(print::log);
    if survey.libraries.is_empty() && survey.lone_drives.is_empty() {
        bail!(
            "no tape drive or changer answers; check the cables, and run 'modprobe sg' and 'entail doctor'"
        );
    }
    context.emit(&survey, || configurations(&survey, kind))
}

/// A home has one library, so all but the first are commented out.
fn configurations(survey: &Survey, kind: LibraryKind) -> String {
    let comment = |role: &str, device: &Identity| {
        let Identity { vendor, product, serial, path, .. } = device;
        format!("# {role} {}\n", format!("{serial}: {vendor} {product} at {path}").escape_debug())
    };
    let table =
        |changer: Option<&Identity>, drives: &[Identity], pool: Vec<String>, advice: &str| {
            let devices = changer
                .map(|changer| comment("Changer", changer))
                .into_iter()
                .chain(drives.iter().map(|drive| comment("Drive", drive)));
            let (changer, serials) = (
                changer.map(|changer| changer.serial.clone()),
                drives.iter().map(|drive| drive.serial.clone()),
            );
            format!(
                "{}{advice}{}",
                devices.collect::<String>(),
                Library { kind, changer, drives: serials.collect(), pool }.to_toml()
            )
        };
    let libraries = survey.libraries.iter().map(|library| {
        let mut advice = "# Take out of the pool any barcode that is not Entail's to use. Patterns such as \"A1*\" work too.\n".to_owned();
        if library.by_trial {
            advice += "# The changer does not name all its drives, so Entail will pair them by trying a cartridge in each.\n";
        }
        table(Some(&library.changer), &library.drives, library.barcodes.clone(), &advice)
    });
    let advice = "# With no changer, list in the pool the barcodes that you will put in by hand.\n";
    let lone = survey
        .lone_drives
        .iter()
        .map(|drive| table(None, std::slice::from_ref(drive), Vec::new(), advice));
    let mut tables = libraries.chain(lone);
    let first = tables.next().unwrap_or_default();
    let others = tables.map(|table| {
        table.lines().fold("\n# Also attached:\n".to_owned(), |text, line| {
            format!("{text}# {}\n", line.trim_start_matches("# "))
        })
    });
    (first + &others.collect::<String>()).trim_end().to_owned()
}

/// With no home yet, it checks the real devices, and a stage in the temporary folder.
pub fn doctor(context: &Context) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let home = if Home::exists(&context.home_path()?) {
        NodeHome::open(&context.home_path()?)?
    } else {
        NodeHome { path: scratch.path().into(), config: Config::default(), simulator: None }
    };
    if home.simulator.is_some() {
        print::log("The library is simulated: its cartridges are files in the home.");
    }
    let checks = home.doctor(&context.planners)?;
    let line = |check: &Check| match check.ok {
        true => format!("ok    {}: {}", check.name, check.found),
        false => format!("MEND  {}: {}\n      {}", check.name, check.found, check.mend),
    };
    context.emit(&checks, || checks.iter().map(line).collect::<Vec<_>>().join("\n"))?;
    complete_if(checks.iter().all(|check| check.ok))
}
