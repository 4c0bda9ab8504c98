//! `unwedge manifests`: the Helm chart, filled in without Helm.
//!
//! The chart keeps to a value in braces and to `if` on lines of its own, which is all that this understands.

use anyhow::{Result, ensure};
use clap::Args;

use crate::daemon::{Behaviour, Mode};
use crate::{Status, console};

const TEMPLATES: [&str; 6] = [
    include_str!("../chart/crds/resources.yaml"),
    include_str!("../chart/templates/policy.yaml"),
    include_str!("../chart/templates/agent.yaml"),
    include_str!("../chart/templates/controller.yaml"),
    include_str!("../chart/templates/openshift.yaml"),
    include_str!("../chart/templates/alerts.yaml"),
];

const NAMESPACE: &str = "\
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  labels: {pod-security.kubernetes.io/enforce: privileged}
";

#[derive(Debug, Args)]
pub struct Manifests {
    /// The image that you have built from the Containerfile
    #[arg(long)]
    image: String,
    /// The namespace to create and install into
    #[arg(short, long, default_value = "unwedge")]
    namespace: String,
    /// Add a security context constraint for the agent
    #[arg(long)]
    openshift: bool,
    /// Add alert rules for the Prometheus operator, with links to the page of causes at this address
    #[arg(long, value_name = "URL")]
    runbook: Option<String>,
    #[command(flatten)]
    behaviour: Behaviour,
}

pub fn run(flags: &Manifests) -> Result<Status> {
    let is_label = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    ensure!(
        !flags.namespace.is_empty() && flags.namespace.chars().all(is_label),
        "-n: a namespace has small letters, digits and dashes"
    );
    let Behaviour {
        mode,
        allow,
        overdue,
        max_per_node,
        max_per_cluster,
        max_failed_nodes,
        brake,
    } = &flags.behaviour;
    let values = [
        (".Release.Namespace", flags.namespace.clone()),
        (".Values.image", flags.image.clone()),
        (
            ".Values.mode",
            if *mode == Mode::Repair {
                "repair"
            } else {
                "observe"
            }
            .to_owned(),
        ),
        (
            ".Values.allow",
            allow
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(","),
        ),
        (".Values.overdue", format!("{}s", overdue.as_secs())),
        (".Values.maxPerNode", max_per_node.to_string()),
        (".Values.maxPerCluster", max_per_cluster.to_string()),
        (".Values.maxFailedNodes", max_failed_nodes.to_string()),
        (
            ".Values.maxFailedPercent",
            brake.max_failed_percent.to_string(),
        ),
        (
            ".Values.openshift",
            if flags.openshift { "true" } else { "" }.to_owned(),
        ),
        (".Values.runbook", flags.runbook.clone().unwrap_or_default()),
    ];
    let documents = [NAMESPACE]
        .into_iter()
        .chain(TEMPLATES)
        .map(|template| fill(template, &values))
        .filter(|text| !text.trim().is_empty());
    console::print(&documents.collect::<Vec<_>>().join("---\n"))?;
    Ok(Status::Clear)
}

fn fill(template: &str, values: &[(&str, String)]) -> String {
    let value = |key: &str| {
        values
            .iter()
            .find(|(name, _)| *name == key)
            .map_or("", |(_, value)| value)
    };
    let (mut out, mut conditions) = (String::new(), Vec::new());
    for line in template.split_inclusive('\n') {
        let (head, rest) = line.split_once("{{").unwrap_or((line, ""));
        let (action, tail) = rest.split_once("}}").unwrap_or_default();
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        let mut write = |text: &str| {
            out.extend(
                [head, text, tail]
                    .into_iter()
                    .filter(|_| conditions.iter().all(|holds| *holds)),
            )
        };
        match action.split_whitespace().collect::<Vec<_>>()[..] {
            ["-", "if", key] => conditions.push(!value(key).is_empty()),
            ["-", "if", "eq", key, word] => conditions.push(quote(value(key)) == word),
            ["-", "end"] => conditions.truncate(conditions.len().saturating_sub(1)),
            ["print", key, suffix, "|", "quote"] => {
                write(&quote(&format!(
                    "{}{}",
                    value(key),
                    serde_json::from_str::<String>(suffix).unwrap_or_default()
                )));
            }
            [.., key, "|", "quote"] => write(&quote(value(key))),
            [key] => write(value(key)),
            _ => write(""),
        }
    }
    out
}
