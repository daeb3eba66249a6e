//! `entail status`, `scrub`, `repair` and `rescue`.

use std::path::PathBuf;

use anyhow::Result;
use entail_codec::block::BlockSize;
use entail_home::{Home, RescueOptions};
use entail_planner::{ScrubOptions, ScrubResult};
use entail_wave::Barcode;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    context::{Context, barcode, complete_if},
    print::{self, count},
};

fn names(barcodes: &[Barcode]) -> String {
    barcodes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

pub fn status(context: &Context) -> Result<()> {
    let home = context.home()?;
    let cartridges = home.cartridges()?;
    let at_hand = || cartridges.iter().filter(|cartridge| cartridge.place.is_at_hand());
    let safety =
        home.store.safety(&at_hand().map(|cartridge| cartridge.barcode.clone()).collect())?;
    let blanks = at_hand().filter(|cartridge| cartridge.state == "blank").count() as u64;
    let mut value = json!(safety);
    value["blank_cartridges"] = json!(blanks);
    context.emit(&value, || {
        let (stripes, fragments) = (count(safety.stripes_short, "stripe"), count(safety.fragments_to_repair, "fragment"));
        let mut lines = vec![match safety.worst_margin {
            None => "Every stripe has its full margin.".to_owned(),
            Some(..0) => format!("DATA MAY BE LOST: some of {stripes} lack more members than their parity covers; run 'entail repair'."),
            Some(margin) => format!("{fragments} of {stripes} must be rebuilt, and the weakest can lose {margin} more; run 'entail repair'."),
        }];
        for (title, barcodes) in [("Missing", &safety.missing), ("Vaulted", &safety.vaulted)] {
            lines.extend((!barcodes.is_empty()).then(|| format!("{title}: {}.", names(barcodes))));
        }
        let oldest = safety.oldest_check.as_ref();
        lines.extend(oldest.map(|(barcode, time)| format!("Longest unchecked: {barcode}, since {}.", print::time(*time))));
        lines.push(format!("{} left.", count(blanks, "blank cartridge")));
        lines.join("\n")
    })?;
    complete_if(safety.worst_margin.is_none())
}

#[derive(clap::Args)]
pub struct ScrubArgs {
    /// [default: all that are not vaulted or lost]
    #[arg(value_parser = barcode)]
    barcodes: Vec<Barcode>,
    /// Only what this drive wrote
    #[arg(long, value_name = "SERIAL")]
    drive: Option<String>,
    /// Only cartridges that have gone this long unchecked, such as 180d
    #[arg(long, value_name = "TIME", value_parser = crate::job::length_of_time)]
    older_than: Option<SignedDuration>,
    /// At most this many cartridges
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub fn scrub(context: &Context, args: ScrubArgs) -> Result<()> {
    let unchecked_since =
        args.older_than.map(|age| Timestamp::now().checked_sub(age)).transpose()?;
    let options = ScrubOptions {
        cartridges: args.barcodes,
        drive: args.drive,
        unchecked_since,
        most_cartridges: args.limit,
    };
    let line = |result: &ScrubResult| {
        let ScrubResult { barcode, sound, fragments, .. } = result;
        let problem =
            result.problem.as_ref().map(|problem| format!("; {problem}")).unwrap_or_default();
        format!(
            "{barcode}: {sound} of {} sound, {}{problem}",
            count(*fragments, "fragment"),
            print::size(result.bytes)
        )
    };
    let results = context
        .session(&context.home()?)?
        .planner
        .scrub(&options, |result| print::log(line(result)))?;
    let damaged: Vec<_> = results
        .iter()
        .filter(|result| result.sound < result.fragments)
        .map(|result| result.barcode.clone())
        .collect();
    context.emit(&results, || match damaged.is_empty() {
        true => {
            format!("Scrubbed {}, and found no damage.", count(results.len() as u64, "cartridge"))
        }
        false => format!("Not all of {} could be read; run 'entail repair'.", names(&damaged)),
    })?;
    complete_if(damaged.is_empty())
}

pub fn repair(context: &Context) -> Result<()> {
    let repaired = context.session(&context.home()?)?.planner.repair()?;
    repaired.reasons.iter().for_each(print::log);
    context.emit(&repaired, || {
        let beyond = (repaired.beyond_repair > 0)
            .then(|| format!(" {} could not be.", repaired.beyond_repair));
        format!(
            "Rebuilt {}, {}, verified on tape.{}",
            count(repaired.fragments, "fragment"),
            print::size(repaired.bytes),
            beyond.unwrap_or_default()
        )
    })?;
    complete_if(repaired.beyond_repair == 0)
}

#[derive(clap::Args)]
pub struct RescueArgs {
    /// Take the key file, the settings and any simulated cartridges from what is left of a home
    #[arg(long, value_name = "OLD_HOME")]
    from: Option<PathBuf>,
    /// [default: keys/entail.key in the old home, or in this one]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// A file with what 'entail library scan' prints
    #[arg(long, value_name = "FILE")]
    library_config: Option<PathBuf>,
    /// The archive's block size, if it is not the default
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = crate::init::block_size)]
    block_size: BlockSize,
    /// Take versions even if some of their files are lost
    #[arg(long)]
    partial: bool,
}

pub fn rescue(context: &Context, args: RescueArgs) -> Result<()> {
    let RescueArgs { from, key_file, library_config, block_size, partial } = args;
    let library = library_config.as_deref().map(crate::init::library_config).transpose()?;
    context.catch_signals()?;
    let options = RescueOptions { from, key_file, library, block_size, partial };
    let rescued = Home::rescue(&context.home_path()?, &options, &context.cancel)?;
    rescued.problems.iter().for_each(print::log);
    context.emit(&rescued, || {
        let (versions, cartridges) = (
            count(rescued.versions.len() as u64, "version"),
            count(rescued.cartridges, "cartridge"),
        );
        format!(
            "Rescued {versions} from {cartridges}. 'entail status' says if anything needs repair."
        )
    })?;
    complete_if(rescued.problems.is_empty())
}
