//! Completions and manual pages, generated from the command line's definition.

use std::ffi::OsString;
use std::fmt::Write;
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

/// Answers as kubectl expects of a plugin: each candidate on a line, and then a line of Cobra's
/// directives.
pub fn complete(mut words: Vec<OsString>) -> Result<Status> {
    const NO_SPACE: u8 = 2;
    const NO_FILES: u8 = 4;
    let last = words
        .pop()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();

    let definition = cli::definition();
    let has_command = words
        .iter()
        .any(|word| definition.find_subcommand(word).is_some());
    if !has_command && (!words.is_empty() || last.starts_with('-')) {
        words.insert(0, "why".into());
    }

    let line: Vec<OsString> = ["unwedge".into()]
        .into_iter()
        .chain(words)
        .chain([(&last).into()])
        .collect();
    let index = line.len() - 1;
    let folder = std::env::current_dir().ok();
    let candidates =
        clap_complete::engine::complete(&mut cli::definition(), line, index, folder.as_deref());

    // The shell's script puts `--flag=` back itself.
    let flag = last
        .split_inclusive('=')
        .next()
        .filter(|word| word.starts_with('-') && word.ends_with('='))
        .unwrap_or("");
    let mut answer = String::new();
    let mut directives = NO_FILES;
    for candidate in candidates.unwrap_or_default() {
        let word = candidate.get_value().to_string_lossy();
        if word.contains(char::is_control) || (word.starts_with('-') && !last.starts_with('-')) {
            continue;
        }

        directives |= if word.ends_with(std::path::is_separator) {
            NO_SPACE
        } else {
            0
        };

        let help = candidate
            .get_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        let line = format!(
            "{}\t{}",
            word.strip_prefix(flag).unwrap_or(&word),
            help.lines().next().unwrap_or("")
        );
        writeln!(answer, "{}", line.trim_end_matches('\t'))?;
    }

    console::print(&format!("{answer}:{directives}\n"))?;
    Ok(Status::Clear)
}

pub fn manual(folder: &Path) -> Result<Status> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(cli::definition(), folder))
        .with_context(|| format!("cannot write the manual pages to {}", folder.display()))?;
    Ok(Status::Clear)
}
