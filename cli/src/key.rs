//! `entail key`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use entail_api::failed;
use entail_codec::{
    order::{Approval, Hash, SignedOrder},
    sign::PublicKey,
};
use entail_home::Home;
use entail_keys::{Approver, Keyring, Passphrase, Share, Unlock, write_private};
use serde_json::{Value, json};

use crate::{
    context::{Context, complete_if},
    print,
};

#[derive(clap::Args)]
pub struct Args {
    /// Work on this key file, and not the home's
    #[arg(long, global = true, value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show how the file is kept. Status 1 if a copy is missing, damaged or behind
    Status,
    /// Wrap the file under a passphrase, or change its passphrase
    Protect(NewPassphrase),
    /// Keep a copy at another location, which every order will reach
    Copy {
        /// A file or a folder, on another disk or machine
        path: PathBuf,
        /// It is on a medium that is put away, and still counts as a copy then
        #[arg(long)]
        removable: bool,
    },
    /// Stop tracking a copy. The file stays, and no order reaches it any more
    Forget { path: PathBuf },
    /// Bring every copy that can be reached up to date
    Sync,
    /// Make shares, of which a threshold open the file without its passphrase
    Split(Dealing),
    /// Make new shares, and stop the old ones from working
    Reshare {
        #[command(flatten)]
        dealing: Dealing,
        /// Old shares, to open the file with in place of the passphrase
        #[arg(value_name = "SHARE")]
        old: Vec<PathBuf>,
    },
    /// Open the file with shares, and set a new passphrase
    Recover {
        #[arg(value_name = "SHARE", required = true)]
        shares: Vec<PathBuf>,
        #[command(flatten)]
        new: NewPassphrase,
    },
    /// Write the keys with no wrapping, for reader/read_tapes.py. No order reaches that file
    Export { file: PathBuf },
    /// Say whose signature an order needs
    #[command(subcommand)]
    Approver(ApproverVerb),
    /// As an approver, sign the id that 'entail redact' or 'entail key approver' showed
    Approve {
        id: Hash,
        /// What 'entail key approver new' wrote
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
    /// Print an order, for the holder of a copy to apply
    Order {
        /// As 'entail redactions' lists it
        id: Hash,
    },
    /// Check an order's signatures, and destroy its keys in this file and its copies
    Apply {
        /// What 'entail key order' printed, or - for standard input
        order: PathBuf,
    },
}

#[derive(clap::Subcommand)]
enum ApproverVerb {
    /// Make an approver's secret key, and print its public key
    New { file: PathBuf },
    /// Enrol a public key. After the first, an enrolled approver must agree
    Add(Enrolment),
    /// Remove a public key. An enrolled approver must agree
    Remove(Enrolment),
}

#[derive(clap::Args)]
struct Enrolment {
    key: PublicKey,
    /// What 'entail key approve' printed
    #[arg(long, value_name = "KEY:SIGNATURE")]
    approval: Vec<Approval>,
}

#[derive(clap::Args)]
struct NewPassphrase {
    /// [default: ask. For a file's first passphrase, ENTAIL_PASSPHRASE_FILE or the credential]
    #[arg(long, value_name = "FILE")]
    new_passphrase_file: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Dealing {
    /// How many shares it takes
    #[arg(long, short, value_name = "T", value_parser = clap::value_parser!(u8).range(2..))]
    threshold: u8,
    /// How many to make
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u8).range(2..))]
    shares: u8,
    /// Where to write share-1.txt and the others
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

/// What was done, for programs and for people.
type Done = (Value, String);

impl NewPassphrase {
    fn set(&self, ring: &Keyring) -> Result<Done> {
        // A wrong passphrase or share is reported before anyone types a new one twice.
        ring.tree()?;
        ring.protect(&match &self.new_passphrase_file {
            Some(file) => Passphrase::load(file)?,
            None if ring.summary()?.wrapped => Passphrase::typed_twice()?,
            None => Passphrase::first()?,
        })?;
        let text = format!("{} is wrapped under the new passphrase.", ring.path().display());
        Ok((json!({ "wrapped": true }), text))
    }
}

impl Dealing {
    fn deal(&self, ring: &Keyring) -> Result<Done> {
        let Self { threshold, shares, out } = self;
        let files = Vec::from_iter((1..=*shares).map(|at| out.join(format!("share-{at}.txt"))));
        ring.split(*threshold, *shares, &mut |shares| {
            if let Some(taken) = files.iter().find(|file| file.exists()) {
                return Err(failed(format!("{} exists; give another --out", taken.display())));
            }
            let mut pairs = files.iter().zip(shares);
            pairs.try_for_each(|(file, share)| write_private(file, share.text().as_bytes()))
        })?;
        let text = format!(
            "Wrote {shares} shares in {}; any {threshold} open the key file. Give each to its holder, \
             and delete them here.",
            out.display()
        );
        let files = Vec::from_iter(files.iter().map(|file| file.to_string_lossy()));
        Ok((json!({ "threshold": threshold, "shares": files }), text))
    }
}

fn status(context: &Context, ring: &Keyring) -> Result<()> {
    let (summary, copies, custody) = (ring.summary()?, ring.copies(), ring.check_custody());
    let shares = summary.split.map(|split| (split.threshold, split.count));
    let value = json!({
        "archive": summary.archive,
        "wrapped": summary.wrapped,
        "shares": shares.map(|(threshold, count)| json!({ "threshold": threshold, "count": count })),
        "approvers": summary.approvers,
        "copies": copies,
        "fit_for_real_library": custody.is_ok(),
    });
    context.emit(&value, || {
        let wrapping = if summary.wrapped { "wrapped" } else { "not wrapped" };
        let mut lines = vec![format!("The key file of archive {} is {wrapping}.", summary.archive)];
        lines.extend(shares.map(|(some, all)| format!("Any {some} of {all} shares open it.")));
        lines.extend(summary.approvers.iter().map(|key| format!("Approver: {key}")));
        let rows = (copies.iter())
            .map(|copy| [copy.path.clone(), copy.problem.clone().unwrap_or("current".into())]);
        lines.push(print::table(["LOCATION", "STATE"], rows));
        lines.extend(custody.err().map(|error| format!("Note: {error}.")));
        lines.join("\n")
    })?;
    complete_if(copies.iter().all(|copy| copy.problem.is_none()))
}

fn enrol(ring: &Keyring, Enrolment { key, approval }: &Enrolment, enrol: bool) -> Result<Done> {
    ring.set_approver(*key, enrol, approval)?;
    let text = format!("{key} is {} an approver.", if enrol { "now" } else { "no longer" });
    Ok((json!({ "approvers": ring.summary()?.approvers }), text))
}

fn apply(ring: &Keyring, file: &Path) -> Result<Done> {
    let order: SignedOrder = entail_sheet::load(file, |text| {
        Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
    })?;
    ring.destroy(&order)?;
    let (id, pending) = (order.id(), ring.pending(&order)?);
    let mut text = format!("The keys of order {id} are gone from {}.", ring.path().display());
    text.extend(pending.iter().map(|path| format!("\nNot yet from {path}.")));
    Ok((json!({ "order": id, "pending": pending }), text))
}

impl Verb {
    /// Its name in the home's log, if it changes or gives out keys.
    fn action(&self) -> Option<&'static str> {
        Some(match self {
            Self::Protect(_) => "key_protect",
            Self::Copy { .. } => "key_copy",
            Self::Forget { .. } => "key_forget",
            Self::Split(_) => "key_split",
            Self::Reshare { .. } => "key_reshare",
            Self::Recover { .. } => "key_recover",
            Self::Export { .. } => "key_export",
            Self::Approver(ApproverVerb::Add(_)) => "key_approver_add",
            Self::Approver(ApproverVerb::Remove(_)) => "key_approver_remove",
            Self::Apply { .. } => "key_apply",
            _ => return None,
        })
    }
}

pub fn run(context: &Context, Args { key_file, verb }: Args) -> Result<()> {
    let opened_by = |shares: &[PathBuf]| -> Result<Keyring> {
        let path =
            key_file.clone().map_or_else(|| context.home_path().map(Home::key_file_in), Ok)?;
        let unlock =
            if shares.is_empty() { Unlock::Ask } else { Unlock::Shares(Share::load(shares)?) };
        Ok(Keyring::opened_by(&path, unlock))
    };
    let ring = || opened_by(&[]);
    let (value, text) = match &verb {
        Verb::Status => return status(context, &ring()?),
        Verb::Sync => {
            let ring = ring()?;
            return ring.sync().map_err(Into::into).and_then(|()| status(context, &ring));
        }
        Verb::Protect(new) => new.set(&ring()?)?,
        Verb::Recover { shares, new } => new.set(&opened_by(shares)?)?,
        Verb::Copy { path, removable } => {
            let path = ring()?.add_copy(path, *removable)?;
            (json!({ "path": path }), format!("Copied to {path}, and read back."))
        }
        Verb::Forget { path } => {
            ring()?.forget(path)?;
            let text = format!("No order will reach {} now, so destroy it.", path.display());
            (json!({ "forgotten": path.to_string_lossy() }), text)
        }
        Verb::Split(dealing) => {
            let ring = ring()?;
            ensure!(
                ring.summary()?.split.is_none(),
                "there are shares already; 'entail key reshare' replaces them"
            );
            dealing.deal(&ring)?
        }
        Verb::Reshare { dealing, old } => dealing.deal(&opened_by(old)?)?,
        Verb::Export { file } => {
            ring()?.export_plain(file)?;
            let text =
                format!("Wrote {}. No order reaches it, so delete it after use.", file.display());
            (json!({ "path": file.to_string_lossy() }), text)
        }
        Verb::Approver(ApproverVerb::New { file }) => {
            let key = Approver::create(file)?.public_key();
            (json!({ "key": key }), key.to_string())
        }
        Verb::Approver(ApproverVerb::Add(who)) => enrol(&ring()?, who, true)?,
        Verb::Approver(ApproverVerb::Remove(who)) => enrol(&ring()?, who, false)?,
        Verb::Approve { id, key } => {
            let approval = Approver::load(key)?.approve(*id).to_string();
            (json!({ "approval": approval }), approval)
        }
        Verb::Order { id } => {
            let order = context.ask(&entail_remote::admin::ExportOrder { id: *id })?.0;
            (order.clone(), serde_json::to_string_pretty(&order)?)
        }
        Verb::Apply { order } => apply(&ring()?, order)?,
    };
    // Custody must work where the catalogue is lost, so the log cannot be a condition of it.
    if let Some(action) = verb.action().filter(|_| key_file.is_none()) {
        let logged = context.log_action(action);
        logged.unwrap_or_else(|error| tracing::warn!("it is not in the log: {error}"));
    }
    context.emit(&value, || text)
}
