//! `unwedge drain`. Like kubectl's, it exits with 0 or 1.

mod flags;
mod view;

use anyhow::Result;
pub use flags::Drain as Flags;
use serde::Serialize;
use unwedge_cluster::drain::{Drain, NodeOutcome};
use unwedge_cluster::{Cluster, Error};
use unwedge_core::journal::Entry;
use unwedge_core::report::Report;
use unwedge_core::text::plain;
use unwedge_files::journal::Journal;
use view::View;

use crate::cli::Format;
use crate::console::{self, Console};
use crate::{Status, live, render};

/// The JSON of `drain`: the report on what is left, and how each node ended.
#[derive(Serialize)]
struct Outcome<'a> {
    #[serde(flatten)]
    report: &'a Report,
    nodes: &'a [NodeOutcome],
    steps: &'a [Entry],
}

pub async fn run(flags: &Flags) -> Status {
    let result = async {
        let options = flags.options()?;
        let cluster = flags
            .live
            .connect(flags.repair.restart_command.as_deref())
            .await??;
        let result = Box::pin(drain(flags, &options, &cluster)).await;
        live::leave(&cluster).await;
        result
    };
    match result.await {
        Ok(true) => return Status::Clear,
        Ok(false) => {}
        Err(error) => match error.downcast_ref() {
            Some(Error::Refused {
                code: 404, message, ..
            }) => {
                console::eprint(&format!("Error from server (NotFound): {message}\n"));
            }
            _ => console::error(&format!("{error:#}")),
        },
    }
    Status::Stuck
}

/// Returns whether all went well.
async fn drain(
    flags: &Flags,
    options: &unwedge_cluster::drain::Options,
    cluster: &Cluster,
) -> Result<bool> {
    let suffix = flags.live.suffix();
    let view = View::new(
        Console::new(Journal::new(flags.repair.journal.clone()), true, true),
        suffix.clone(),
        flags.output,
    );
    let drain = Drain::new(
        cluster,
        &view,
        options,
        &flags.nodes,
        flags.selector.as_deref(),
    )
    .await?;
    let drain = drain.with_brake(flags.brake.brake());
    view.console.name_cluster(cluster.api.name());
    if flags.check {
        let report = live::interruptible(async { Ok(drain.check().await?) }).await?;
        let text = render::report(&report, flags.output, &suffix)?;
        console::print(&text.replacen(render::ALL_CLEAR, "Nothing would block the drain.", 1))?;
        return Ok(report.findings.is_empty() && !report.is_partial);
    }
    let interruption = live::interruptible(async {
        drain.run().await;
        Ok(())
    });
    let interruption = interruption.await;
    view.close();
    let (nodes, problems) = drain.conclude().await;
    let mut report = Report::empty();
    nodes
        .iter()
        .filter_map(|node| node.report.clone())
        .for_each(|part| report.merge(part));

    let pending: Vec<&NodeOutcome> = nodes.iter().filter(|node| !node.drained).collect();
    let heading =
        (!pending.is_empty()).then(|| "There are pending nodes to be drained:".to_owned());
    let names = pending.iter().map(|node| format!(" {}", node.name));
    let errors = pending
        .iter()
        .flat_map(|node| node.errors.clone())
        .chain(problems.iter().map(|problem| format!("error: {problem}")));
    heading
        .into_iter()
        .chain(names)
        .chain(errors)
        .for_each(|line| console::eprint(&(plain(&line) + "\n")));
    match flags.output {
        Format::Json => console::print(&render::json(&Outcome {
            report: &report,
            nodes: &nodes,
            steps: &view.console.entries.borrow(),
        })?)?,
        Format::Markdown | Format::Html => {
            console::print(&render::report(&report, flags.output, &suffix)?)?
        }
        Format::Text if report.findings.is_empty() => {}
        Format::Text => console::eprint(&format!(
            "\n{}",
            render::report(&report, Format::Text, &suffix)?
        )),
    }
    interruption.map(|()| pending.is_empty() && problems.is_empty())
}
