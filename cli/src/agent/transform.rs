//! `entail register-transform`, which takes files where its verb takes a citation and text.

use std::path::PathBuf;

use anyhow::Result;
use entail_api::verbs::{Program, RegisterTransform};
use entail_codec::order::Approval;

use crate::context::Context;

/// Store a program that derivations can name, and print its id
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A root file system as a tar, an OCI layout, or the image of another transform as 'entail transforms' gives it
    #[arg(long, value_name = "FILE|CITATION")]
    image: PathBuf,
    /// A script to run on it, of up to 1 MiB
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// The board's signatures, for one that de-identifies
    #[arg(long, value_name = "KEY:SIGNATURE")]
    approval: Vec<Approval>,
    #[command(flatten)]
    program: Program,
}

pub fn request(
    context: &Context,
    Args { image, script, approval, program }: Args,
) -> Result<RegisterTransform> {
    // No interpreter's name ends in a carriage return.
    let tidy = |text: &str| anyhow::Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
    let script = script.map(|path| entail_sheet::load(&path, tidy)).transpose()?;
    let image = match image.to_str().filter(|text| text.starts_with("gfs:")) {
        Some(citation) => citation.parse()?,
        None => {
            context
                .provide_home()
                .and_then(|()| {
                    context.as_client(|client| entail_locus::store_image(client, &image))
                })?
                .0
        }
    };
    Ok(RegisterTransform { image, script, approval, program })
}
