//! Completions and manual pages, generated from the command line's definition.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

use crate::{Status, cli, console};

pub fn completion(shell: Shell) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli::definition(), "unwedge", &mut script);
    console::print(&String::from_utf8(script)?)?;
    Ok(Status::Clear)
}

pub fn manual(folder: &Path) -> Result<Status> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(cli::definition(), folder))
        .with_context(|| format!("cannot write the manual pages to {}", folder.display()))?;
    Ok(Status::Clear)
}
