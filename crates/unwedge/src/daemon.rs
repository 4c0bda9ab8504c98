//! `unwedge agent` and `unwedge controller`: the parts that stay in a cluster.

use std::io::{self, Write};
use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use jiff::SignedDuration;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use unwedge_cluster::agent::Agent;
use unwedge_cluster::controller::{Controller, Settings};
use unwedge_cluster::{Metrics, Operator};
use unwedge_core::facts::Reference;
use unwedge_core::journal::Entry;
use unwedge_core::plan::Treatment;
use unwedge_core::remedy::{Allow, OptIn};
use unwedge_core::restraint::Caps;

use crate::cli::{BrakeFlags, LiveFlags, allow_help, duration, word};
use crate::{Status, console, live};

#[derive(Debug, Args)]
pub struct AgentFlags {
    /// The node that this machine is
    #[arg(long, env = "NODE_NAME", value_parser = word)]
    node: String,
    #[arg(long, value_name = "NAME[=TARGET]", value_delimiter = ',', help = allow_help("Take these steps if a request asks for them", OptIn::is_for_agent))]
    allow: Vec<Allow>,
    /// Restart daemons with this shell command instead of systemd; {service} is the daemon's name
    #[arg(long, value_name = "COMMAND")]
    restart_command: Option<String>,
    /// Where to serve /healthz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9838")]
    listen: SocketAddr,
    #[command(flatten)]
    live: LiveFlags,
}

#[derive(Debug, Args)]
pub struct ControllerFlags {
    #[command(flatten)]
    behaviour: Behaviour,
    /// Where to serve /healthz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9839")]
    listen: SocketAddr,
    #[command(flatten)]
    live: LiveFlags,
}

/// The flags that `manifests` passes on to the controller.
#[derive(Debug, Args)]
pub struct Behaviour {
    /// Whether to only post Events, or also to repair
    #[arg(long, default_value = "observe")]
    pub mode: Mode,
    /// Permit these opt-in remedies, as for `fix`
    #[arg(long, value_name = "NAME[=TARGET]", value_delimiter = ',')]
    pub allow: Vec<Allow>,
    /// How long past its deadline a deletion must be to count as stuck
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub overdue: SignedDuration,
    /// Repair at most this many pods of one node in an hour
    #[arg(long, value_name = "N", default_value_t = 110)]
    pub max_per_node: usize,
    /// Repair at most this many pods in an hour
    #[arg(long, value_name = "N", default_value_t = 300)]
    pub max_per_cluster: usize,
    /// Repair nothing while more nodes than this are not ready
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub max_failed_nodes: usize,
    #[command(flatten)]
    pub brake: BrakeFlags,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    Observe,
    Repair,
}

/// The journal of a process in a pod is its standard output.
struct Log;

impl Log {
    fn write(value: &impl serde::Serialize) -> io::Result<()> {
        writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
    }
}

impl Operator for Log {
    async fn approve(&self, _: &[Treatment]) -> bool {
        true
    }

    fn record(&self, entries: &[Entry]) -> io::Result<()> {
        entries.iter().try_for_each(Self::write)
    }

    fn save(&self, _: &Reference, object: &Value) -> io::Result<String> {
        Self::write(&json!({"saved": unwedge_files::journal::restorable(object).0}))?;
        Ok(
            "to restore it, give the field `saved` of the line above to: kubectl apply -f -"
                .to_owned(),
        )
    }

    fn warn(&self, text: &str) {
        console::error(text);
    }
}

/// Runs `work` beside the server of metrics, until it fails or the process is told to end.
async fn reside(
    metrics: &Metrics,
    listen: SocketAddr,
    work: impl Future<Output = Result<()>>,
) -> Result<Status> {
    let listener = TcpListener::bind(listen)
        .await
        .with_context(|| format!("cannot listen on {listen}; give another --listen"))?;
    tokio::select! {
        Ok(()) = live::interruption() => {}
        () = metrics.serve(listener) => {}
        result = work => result?,
    }
    Ok(Status::Clear)
}

pub async fn agent(mut flags: AgentFlags) -> Result<Status> {
    if flags.live.via.is_some() {
        bail!("an agent works on its own machine, and takes no --via");
    }
    flags.live.local = true;
    let (cluster, metrics) = (
        flags
            .live
            .connect(flags.restart_command.as_deref())
            .await??,
        Metrics::of_agent(),
    );
    let agent = Agent::new(&cluster, &Log, &metrics, flags.node, flags.allow);
    let work = async {
        Box::pin(agent.run()).await;
        Ok(())
    };
    reside(&metrics, flags.listen, work).await
}

pub async fn controller(flags: ControllerFlags) -> Result<Status> {
    if flags.live.via.is_some() || flags.live.local {
        bail!("a controller reaches the nodes through their agents, and takes no --via or --local");
    }
    let Behaviour {
        mode,
        allow,
        overdue,
        max_per_node,
        max_per_cluster,
        max_failed_nodes,
        brake,
    } = flags.behaviour;
    let caps = Caps {
        per_node: max_per_node,
        per_cluster: max_per_cluster,
        failed_nodes: max_failed_nodes,
    };
    let (cluster, metrics) = (flags.live.connect(None).await??, Metrics::of_controller());
    let controller = Controller::new(
        &cluster,
        &Log,
        &metrics,
        Settings {
            repairs: mode == Mode::Repair,
            allowed: allow,
            overdue,
            caps,
        },
    )
    .with_brake(brake.brake());
    reside(&metrics, flags.listen, async {
        Ok(Box::pin(controller.run()).await?)
    })
    .await
}
