//! `entail cartridge`.

use anyhow::Result;
use entail_home::{CartridgeInfo, Home};
use entail_planner::{Away, CartridgeState};
use entail_wave::Barcode;
use serde_json::json;

use crate::{
    context::{Context, barcode},
    print,
};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the pool's cartridges
    List,
    /// Show what the catalogue knows of one
    Show {
        #[arg(value_parser = barcode)]
        barcode: Barcode,
        /// Also load it, and read its label and its memory chip
        #[arg(long)]
        load: bool,
    },
    /// Label blank cartridges now. An archive otherwise does it as it needs them
    Label {
        #[arg(required = true, value_parser = barcode)]
        barcodes: Vec<Barcode>,
        /// Destroy whatever they hold. One with fragments of this archive is still refused
        #[arg(long)]
        erase: bool,
    },
    /// Stop writing to one until it is thawed
    Freeze(Marked),
    /// Let one be written again
    Thaw(Marked),
    /// Never write to one again, and read it only where parity cannot stand in
    Retire(Marked),
    /// Say that one is gone for good, so that a repair rebuilds what it held
    Lost {
        #[arg(value_parser = barcode)]
        barcode: Barcode,
    },
    /// Take that back
    Found {
        #[arg(value_parser = barcode)]
        barcode: Barcode,
    },
}

#[derive(clap::Args)]
pub struct Marked {
    #[arg(value_parser = barcode)]
    barcode: Barcode,
    /// Why, for the listing
    #[arg(long, value_name = "TEXT", default_value = "")]
    note: String,
}

fn table(cartridges: &[CartridgeInfo]) -> String {
    let row = |c: &CartridgeInfo| {
        let note = entail_codec::entry::Escaped(c.note.as_bytes()).to_string();
        [
            c.barcode.to_string(),
            c.state.clone(),
            c.place.to_string(),
            print::size(c.used_bytes),
            note,
        ]
    };
    print::table(["BARCODE", "STATE", "PLACE", "USED", "NOTE"], cartridges.iter().map(row))
}

fn list(context: &Context, home: &Home, only: &[Barcode]) -> Result<()> {
    let mut cartridges = home.cartridges()?;
    cartridges.retain(|cartridge| only.is_empty() || only.contains(&cartridge.barcode));
    context.emit(&cartridges, || table(&cartridges))
}

pub fn run(context: &Context, verb: Verb) -> Result<()> {
    let home = &context.home()?;
    let (state, Marked { barcode, note }) = match verb {
        Verb::List => return list(context, home, &[]),
        Verb::Show { barcode, load } => return show(context, home, &barcode, load),
        Verb::Label { barcodes, erase } => {
            let session = context.session(home)?;
            barcodes.iter().try_for_each(|barcode| session.label(barcode, erase))?;
            drop(session);
            return list(context, home, &barcodes);
        }
        Verb::Lost { barcode } => return set_away(context, home, barcode, Some(Away::Lost)),
        Verb::Found { barcode } => return set_away(context, home, barcode, None),
        Verb::Freeze(marked) => (CartridgeState::Frozen, marked),
        Verb::Thaw(marked) => (CartridgeState::Open, marked),
        Verb::Retire(marked) => (CartridgeState::Retired, marked),
    };
    home.session(&context.cancel)?.set_state(&barcode, state, &note)?;
    list(context, home, &[barcode])
}

fn set_away(context: &Context, home: &Home, barcode: Barcode, away: Option<Away>) -> Result<()> {
    home.session(&context.cancel)?.set_away(&barcode, away)?;
    list(context, home, &[barcode])
}

fn show(context: &Context, home: &Home, barcode: &Barcode, load: bool) -> Result<()> {
    let (info, fragments) = (home.cartridge(barcode)?, home.store.fragments_on(barcode)?);
    let loaded = if load { Some(context.session(home)?.node()?.examine(barcode)?) } else { None };
    let mut value = json!(info);
    let written = fragments.iter().map(
        |(drive, count, damaged)| json!({ "drive": drive, "fragments": count, "damaged": damaged }),
    );
    (value["written"], value["loaded"]) = (written.collect(), json!(loaded));
    context.emit(&value, || {
        let mut text = table(&[info]);
        for (drive, count, damaged) in fragments {
            text += &format!(
                "\nDrive {drive} wrote {} here; {damaged} found damaged.",
                print::count(count as u64, "fragment")
            );
        }
        text + &loaded
            .map(|facts| format!("\n\n{}", toml::to_string(&facts).unwrap_or_default()))
            .unwrap_or_default()
    })
}
