//! `entail planner` and `entail catalogue`.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::json;

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// On any address but loopback it speaks HTTPS
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7100")]
    listen: SocketAddr,
    /// Speak HTTPS on loopback too
    #[arg(long)]
    tls: bool,
}

pub fn serve(context: &Context, Args { listen, tls }: Args) -> Result<()> {
    context.catch_signals()?;
    Ok(context.home()?.serve(listen, tls, &context.cancel, &|line| context.say(line))?)
}

#[derive(clap::Subcommand)]
pub enum CatalogueVerb {
    /// Copy the catalogue to an empty PostgreSQL database, and use that from now on
    Move {
        /// postgres://USER@HOST/DATABASE, or - to read it from standard input
        url: String,
    },
}

pub fn catalogue(context: &Context, CatalogueVerb::Move { url }: CatalogueVerb) -> Result<()> {
    let url = if url == "-" { std::io::read_to_string(std::io::stdin())? } else { url };
    let name = context.home()?.move_catalogue(url.trim(), &context.call().caller)?;
    context.emit(&json!({ "catalogue": name }), || format!("The catalogue is now in {name}."))
}
