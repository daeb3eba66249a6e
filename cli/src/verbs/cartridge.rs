//! `entail cartridge`.

use anyhow::Result;
use entail_api::verbs::{
    CartridgeInfo, CartridgeList, CartridgeMark, Cartridges, Contents, Mark, Relabel,
};
use entail_wave::Barcode;
use serde_json::json;

use crate::{
    context::Context,
    print::{self, count},
};

#[derive(clap::Subcommand)]
pub enum Verb {
    List(Cartridges),
    /// Say what one holds, and which drives wrote it
    #[command(visible_alias = "show")]
    Contents {
        barcode: Barcode,
        /// Also load it, and read its label and its memory chip
        #[arg(long)]
        load: bool,
    },
    Label(Relabel),
    /// Stop writing to one until it is thawed
    Freeze(Marked),
    /// Let one be written again
    Thaw(Marked),
    /// Never write to one again, and read it only where parity cannot stand in
    Retire(Marked),
    /// Say that one is gone for good, so that a repair rebuilds what it held
    Lost {
        barcode: Barcode,
    },
    /// Say that one that is not in the library is in a vault, and counts toward the margin
    Vaulted {
        barcode: Barcode,
    },
    /// Take either back
    Found {
        barcode: Barcode,
    },
}

#[derive(clap::Args)]
pub struct Marked {
    barcode: Barcode,
    /// Why, for the listing
    #[arg(long, value_name = "TEXT", default_value = "")]
    note: String,
}

fn table(cartridges: &[CartridgeInfo]) -> String {
    let row = |c: &CartridgeInfo| {
        [
            c.barcode.to_string(),
            c.state.clone(),
            c.place.to_string(),
            c.library.clone(),
            print::size(c.used_bytes),
            print::text(&c.note),
        ]
    };
    print::table(
        ["BARCODE", "STATE", "PLACE", "LIBRARY", "USED", "NOTE"],
        cartridges.iter().map(row),
    )
}

pub fn show(context: &Context, cartridges: &CartridgeList) -> Result<()> {
    context.emit(cartridges, || table(&cartridges.0))
}

pub fn run(context: &Context, verb: Verb) -> Result<()> {
    let bare = |barcode| Marked { barcode, note: String::new() };
    let (mark, Marked { barcode, note }) = match verb {
        Verb::List(verb) => return show(context, &context.ask(&verb)?),
        Verb::Label(verb) => return show(context, &context.ask(&verb)?),
        Verb::Contents { barcode, load } => return contents(context, barcode, load),
        Verb::Lost { barcode } => (CartridgeMark::Lost, bare(barcode)),
        Verb::Vaulted { barcode } => (CartridgeMark::Vaulted, bare(barcode)),
        Verb::Found { barcode } => (CartridgeMark::Found, bare(barcode)),
        Verb::Freeze(marked) => (CartridgeMark::Freeze, marked),
        Verb::Thaw(marked) => (CartridgeMark::Thaw, marked),
        Verb::Retire(marked) => (CartridgeMark::Retire, marked),
    };
    show(context, &context.ask(&Mark { barcode, mark, note })?)
}

fn contents(context: &Context, barcode: Barcode, load: bool) -> Result<()> {
    let found = context.ask(&Contents { barcode: barcode.clone() })?;
    let loaded = if load {
        Some(context.session(&context.home()?)?.node()?.examine(&barcode)?)
    } else {
        None
    };
    let mut value = json!(found);
    value["loaded"] = json!(loaded);
    context.emit(&value, || {
        let mut text = table(std::slice::from_ref(&found.cartridge));
        let (data, parity) =
            (found.data_fragments, count(found.parity_fragments, "parity fragment"));
        text +=
            &format!("\n\n{data} data and {parity}, with {} live.", print::size(found.live_bytes));
        text.extend(found.collections.iter().map(|(name, &stripes)| {
            format!("\n{name} has {} with a member here.", count(stripes, "stripe"))
        }));
        for written in &found.written {
            text += &format!(
                "\nDrive {} wrote {} here; {} found damaged.",
                written.drive,
                count(written.fragments, "fragment"),
                written.damaged
            );
        }
        text + &loaded
            .map(|facts| format!("\n\n{}", toml::to_string(&facts).unwrap_or_default()))
            .unwrap_or_default()
    })
}
