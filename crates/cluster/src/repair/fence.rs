//! Safety rule 4: declaring a silent node to be switched off.

use serde_json::json;
use unwedge_core::Cause;
use unwedge_core::drain::Placement;
use unwedge_core::facts::{NodeFacts, NodeRecord, OUT_OF_SERVICE, Reference, Resource};
use unwedge_core::journal::{Entry, State, VERSION};
use unwedge_core::safety::Fenced;
use unwedge_core::text::quote;

use crate::api::list::Query;
use crate::error::{Error, Result};
use crate::observe::Cluster;
use crate::repair::Operator;

/// What `--fenced NODE` would do.
#[derive(Debug, Clone)]
pub struct Fencing {
    /// The node.
    pub node: String,
    /// The pods that the taint evicts, or whose deletion it completes.
    pub evicted: Vec<Reference>,
    /// Whether the taint has yet to be set.
    pub is_new: bool,
}

fn taint() -> serde_json::Value {
    json!({"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"})
}

impl Fencing {
    /// The command that lifts it.
    pub fn undo(&self) -> String {
        format!("kubectl taint node {} {OUT_OF_SERVICE}-", quote(&self.node))
    }
}

impl Cluster {
    async fn check_silence(&self, name: &str) -> Result<(Fenced, Option<serde_json::Value>)> {
        let (json, lease) = self.api.node(name).await;
        let json = json?;
        let node = NodeFacts {
            record: json.as_ref().map(NodeRecord::from_json),
            deleted: json.is_none(),
            lease: lease?,
            ..NodeFacts::default()
        };
        // What an earlier visit found may no longer hold.
        self.nodes.leave(&self.api, name).await;
        let answers = match self.nodes.only_node(&self.api).await? {
            Some(only) => only == name,
            // Any answer counts, even a refusal or one from a machine that was not shown to be the node.
            None => !matches!(
                self.nodes.reach(&self.api, name, node.record.as_ref(), &[].into()).await,
                Err(Error::Silence(_))
            ),
        };
        let answers = answers || self.api.has_living_agent(name).await?;
        let fenced = Fenced::check(name, &node, answers, self.api.now());
        Ok((
            fenced.map_err(|sign| {
                Error::Unsafe(format!(
                    "refusing to fence node {name}: {sign}; switch the machine off first, or reach it with --via"
                ))
            })?,
            json,
        ))
    }

    /// Checks that the node shows no sign of life, and lists what fencing it costs.
    pub async fn plan_fencing(&self, name: &str) -> Result<Fencing> {
        let (_, json) = self.check_silence(name).await?;
        let evicted = |pod: &serde_json::Value| {
            let stays =
                Placement::from_json(pod).tolerates(&taint()) && pod["metadata"].get("deletionTimestamp").is_none();
            (!stays).then(|| Reference::from_json("Pod", pod))
        };
        let evicted = self.api.list(&Query::pods_on(name), evicted).await?;
        if json.is_none() && evicted.is_empty() {
            return Err(Error::Usage(format!("node {name} not found")));
        }
        Ok(Fencing {
            node: name.to_owned(),
            evicted,
            is_new: json.is_some_and(|json| !NodeRecord::from_json(&json).out_of_service),
        })
    }

    /// Sets the taint, if the node is still silent.
    pub async fn fence(&self, fencing: &Fencing, operator: &impl Operator) -> Result<()> {
        let (fenced, json) = self.check_silence(&fencing.node).await?;
        let Some(json) = json.filter(|json| !NodeRecord::from_json(json).out_of_service) else { return Ok(()) };
        let text = format!(
            "set the out-of-service taint, because the user declared the node off; to lift it: {}",
            fencing.undo()
        );
        let (object, node) = (fenced.node().clone(), Some(fencing.node.clone()));
        let entry = Entry {
            version: VERSION,
            at: self.api.now(),
            state: State::Intended,
            object,
            node,
            cause: Cause::NodeUnreachable,
            text,
            evidence: Vec::new(),
        };
        operator.record(std::slice::from_ref(&entry)).map_err(|error| Error::Journal(error.to_string()))?;
        let _ = self.api.post_event(&Resource::nodes(), fenced.node(), "Fenced", &entry.text).await;

        let taint = taint();
        let add = match json["spec"].get("taints") {
            Some(_) => json!({"op": "add", "path": "/spec/taints/-", "value": taint}),
            None => json!({"op": "add", "path": "/spec/taints", "value": [taint]}),
        };
        // A kubelet that has come back meanwhile has changed its conditions.
        let unchanged = json!({"op": "test", "path": "/status/conditions", "value": json["status"]["conditions"]});
        self.api.patch(&Resource::nodes(), fenced.node(), [unchanged, add]).await?;
        operator.record(&[Entry { state: State::Done, ..entry }]).map_err(|error| Error::Journal(error.to_string()))
    }
}
