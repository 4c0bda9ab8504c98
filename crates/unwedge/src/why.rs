//! `unwedge why`.

use std::io::Read;

use anyhow::{Context, Result};
use unwedge_cluster::{Namespaces, Scope, Standalone};
use unwedge_core::diagnose;
use unwedge_core::facts::Facts;
use unwedge_core::report::Report;
use unwedge_files::bundle;

use crate::cli::{LiveFlags, Why};
use crate::{Status, console, live, render};

pub async fn run(why: &Why) -> Result<Status> {
    let facts = if why.files.is_empty() {
        observe(&why.live, &why.scope.scope(Namespaces::Permitted, why.hazards)).await?
    } else {
        read(why)?
    };
    let report = diagnose(&facts).report();
    console::print(&render::report(&report, why.output, &why.live.suffix(), facts.is_partial)?)?;
    Ok(status(&report, &facts))
}

/// Finding nothing in a part of the cluster says nothing about the rest.
pub fn status(report: &Report, facts: &Facts) -> Status {
    match report.findings[..] {
        [] if facts.is_partial => Status::Failed,
        [] => Status::Clear,
        _ => Status::Stuck,
    }
}

pub async fn observe(flags: &LiveFlags, scope: &Scope) -> Result<Facts> {
    match flags.connect(None).await? {
        Ok(cluster) => live::guarded(&cluster, async { Ok(cluster.observe(scope).await?) }).await,
        Err(error) if flags.local && error.is_no_server() => {
            Ok(Standalone::open(&flags.programs()?, scope, &error).await?.facts)
        }
        Err(error) => Err(error.into()),
    }
}

fn read(why: &Why) -> Result<Facts> {
    let path = &why.files[0];
    let mut bytes = Vec::new();
    if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut it| it.read_to_end(&mut bytes))
    }
    .with_context(|| format!("cannot read {}", path.display()))?;
    let mut facts = bundle::read(&bytes).with_context(|| format!("cannot read {}", path.display()))?;
    facts.overdue = why.scope.overdue.unwrap_or(facts.overdue);
    Ok(facts)
}
