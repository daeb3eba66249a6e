//! `entail node`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use entail_home::{Home, config::Config, node::NodeHome};

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// For an enrolled machine's first start: what 'entail library scan' printed
    #[arg(long, value_name = "FILE", conflicts_with = "simulated")]
    library_config: Option<PathBuf>,
    /// For an enrolled machine's first start: make a simulated library
    #[arg(long)]
    simulated: bool,
    /// Break another host's reservation of a drive. That host's writes would fail, so be sure that it is dead
    #[arg(long, value_name = "SERIAL")]
    take: Vec<String>,
}

pub fn run(context: &Context, Args { library_config, simulated, take }: Args) -> Result<()> {
    let path = context.home_path()?;
    let library = library_config.as_deref().map(crate::init::library_config).transpose()?;
    let library = library.or(simulated.then(|| Config::default().library));
    if let Some(library) = library.clone().filter(|_| !Home::exists(&path)) {
        NodeHome::create(&path, library)?;
    }
    let home = NodeHome::open(&path)?;
    ensure!(
        library.is_none_or(|library| library.to_toml() == home.config.library.to_toml()),
        "this home has another library already; to change it, edit entail.toml"
    );
    context.catch_signals()?;
    if home.simulator.is_some() {
        context.say("The library is simulated: its cartridges are files in the home.");
    }
    Ok(home.serve(&context.planners, take, &context.cancel)?)
}
