//! Man pages and shell completions, from the same definitions as `--help`.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::print;

pub fn completions(mut cli: Command, shell: Shell) -> Result<()> {
    // Given standard output, it would panic if the reader left.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "entail", &mut script);
    print::out(String::from_utf8(script)?.trim_end())
}

pub fn pages(cli: Command, folder: &Path) -> Result<()> {
    let written = fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(cli, folder));
    written.with_context(|| folder.display().to_string())
}
