//! `unwedge collect`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result};
use unwedge_cluster::Namespaces;
use unwedge_core::diagnose;
use unwedge_core::text::{count, quote};
use unwedge_files::bundle;

use crate::cli::Collect;
use crate::{Status, console, why};

pub async fn run(collect: &Collect) -> Result<Status> {
    let facts = why::observe(
        &collect.live,
        &collect.scope.scope(Namespaces::Permitted, collect.hazards),
    )
    .await?;
    let dated = || {
        PathBuf::from(
            facts
                .taken
                .strftime("unwedge-%Y%m%dT%H%M%SZ.json")
                .to_string(),
        )
    };
    let path = collect
        .output
        .clone()
        .or_else(|| std::io::stdout().is_terminal().then(dated))
        .filter(|path| path != "-");

    let mut bytes = Vec::new();
    bundle::write(&facts, &mut bytes)?;
    let Some(path) = path else {
        console::print(&String::from_utf8(bytes)?)?;
        return Ok(Status::Clear);
    };

    std::fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    let report = diagnose(&facts).report();
    let findings = count(report.findings.len(), "finding");
    let gaps = count(report.gaps.len(), "gap");
    console::eprint(&format!(
        "Saved, with {findings} and {gaps}. Read it with: unwedge why -f {}\n",
        quote(&path.to_string_lossy())
    ));
    Ok(Status::Clear)
}
