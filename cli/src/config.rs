//! `entail config`.

use std::path::PathBuf;

use anyhow::Result;
use entail_home::config::Config;
use serde_json::json;

use crate::{context::Context, print};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Check the settings, and name any mistyped key and its line. It opens no drive or database
    Check {
        /// [default: entail.toml in the home]
        file: Option<PathBuf>,
    },
    /// Print the default settings, with what each means
    Example,
}

pub fn run(context: &Context, verb: Verb) -> Result<()> {
    match verb {
        Verb::Check { file } => {
            match file {
                Some(file) => entail_sheet::load(&file, |text| Ok(Config::from_toml(text)?))?,
                None => Config::load(&context.home_path()?)?,
            };
            context.emit(&json!({ "sound": true }), || "The settings are sound.".to_owned())
        }
        Verb::Example => print::out(Config::default().to_toml().trim_end()),
    }
}
