//! Safety rule 4: declaring a silent node to be switched off.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};
use unwedge_core::Cause;
use unwedge_core::contact::Contact;
use unwedge_core::facts::{NodeFacts, NodeRecord, OUT_OF_SERVICE, Reference, Resource};
use unwedge_core::journal::{Entry, State, VERSION};
use unwedge_core::placement::Placement;
use unwedge_core::report::Evidence;
use unwedge_core::safety::{Fenced, Proof, SignOfLife};
use unwedge_core::text::quote;
use unwedge_engine::ports::Operator;

use crate::api::Call;
use crate::api::list::Query;
use crate::error::{Error, Result};
use crate::observe::Cluster;

/// What `--fenced NODE` would do.
#[derive(Debug, Clone)]
pub struct Fencing {
    /// The name of the node to fence.
    pub node: String,
    /// The pods that the taint evicts, or whose deletion it completes.
    pub evicted: Vec<Reference>,
    /// Whether the taint has yet to be set.
    pub is_new: bool,
    /// The error of the visit that found the node silent. `None` if there was no way to try one.
    pub silence: Option<String>,
}

/// A node that has just been found silent.
pub(super) struct Silent {
    pub fenced: Fenced,
    /// Its Node, unless that has been deleted.
    json: Option<Value>,
    /// The error of the visit, if there was a way to try one.
    error: Option<String>,
}

fn taint() -> Value {
    json!({"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"})
}

impl Fencing {
    /// The command that lifts it.
    pub fn undo(&self) -> String {
        format!("kubectl taint node {} {OUT_OF_SERVICE}-", quote(&self.node))
    }
}

impl Cluster {
    /// Tries the user's way to the node anew. `None` if there is no such way.
    async fn try_visit(
        &self,
        name: &str,
        record: Option<&NodeRecord>,
    ) -> Result<Option<(Contact, String)>> {
        let is_elsewhere = self
            .nodes
            .only_node(&self.api)
            .await?
            .is_some_and(|only| only != name);
        if self.nodes.access().is_none() || is_elsewhere {
            return Ok(None);
        }

        self.nodes.leave(&self.api, name).await;
        Ok(Some(
            match self
                .nodes
                .reach(&self.api, name, record, &BTreeSet::new())
                .await
            {
                Ok(_) => (Contact::Alive, String::new()),
                // That includes a refusal, a machine that was not shown to be the node, and an
                // earlier visit of this run.
                Err(error) if self.nodes.has_answered(name) => (Contact::Alive, error.to_string()),
                Err(Error::Link(contact, error)) => (contact, error),
                Err(error) => (Contact::CannotTell, error.to_string()),
            },
        ))
    }

    /// Looks for every sign of life: the node's lease, its conditions, its agent, and the user's
    /// way to it.
    pub(super) async fn check_silence(&self, name: &str) -> Result<Silent> {
        let (json, lease) = self.api.node(name).await;
        let json = json?;
        let record = json.as_ref().map(NodeRecord::from_json);
        let node = NodeFacts {
            record,
            deleted: json.is_none(),
            lease: lease?,
            ..NodeFacts::default()
        };

        let (mut contact, mut error) = self.try_visit(name, node.record.as_ref()).await?.unzip();
        if contact != Some(Contact::Alive) && self.api.has_living_agent(name).await? {
            contact = Some(Contact::Alive);
            error = Some("its agent is alive".to_owned());
        }

        let refuse = |sign: SignOfLife| {
            let advice = if sign == SignOfLife::Inconclusive {
                "only a time-out or \"no route to host\" from the node's own address counts as \
                 silence, and ssh needs -o ConnectTimeout=10 to give one; mend --via, or leave it \
                 out if you know that the machine is off"
            } else {
                "switch the machine off first, or reach it with --via"
            };
            let seen = error
                .iter()
                .filter(|error| !error.is_empty())
                .map(|error| format!(" ({error})"));
            Error::Unsafe(format!(
                "refusing to fence node {name}: {sign}{}; {advice}",
                seen.collect::<String>()
            ))
        };
        let fenced = Fenced::after_visit(name, &node, contact, self.api.now()).map_err(refuse)?;
        Ok(Silent {
            fenced,
            json,
            error,
        })
    }

    /// Checks that the node shows no sign of life, and lists what fencing it costs.
    pub async fn plan_fencing(&self, name: &str) -> Result<Fencing> {
        let Silent { json, error, .. } = self.check_silence(name).await?;
        let evicted = |pod: &Value| {
            let is_deleted = pod["metadata"].get("deletionTimestamp").is_some();
            let stays = Placement::from_json(pod).tolerates(&taint()) && !is_deleted;
            (!stays).then(|| Reference::from_json("Pod", pod))
        };
        let evicted = self.api.list(&Query::pods_on(name), evicted).await?;
        if json.is_none() && evicted.is_empty() {
            return Err(Error::Usage(format!("node {name} not found")));
        }

        let is_new = json.is_some_and(|json| !NodeRecord::from_json(&json).out_of_service);
        Ok(Fencing {
            node: name.to_owned(),
            evicted,
            is_new,
            silence: error,
        })
    }

    /// Sets the out-of-service taint, if the node is still silent.
    ///
    /// # Guarantees
    ///
    /// The silence was checked at most 30 s before the request, and the step is in the journal.
    ///
    /// # Assumptions
    ///
    /// The user knows that the machine is off. If it runs, Kubernetes starts its pods a second time
    /// and detaches their volumes under them. See `gcTerminating` in
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/podgc/gc_controller.go>
    /// and `reconcile` in
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/volume/attachdetach/reconciler/reconciler.go>.
    pub async fn fence(&self, fencing: &Fencing, operator: &impl Operator) -> Result<()> {
        let Silent {
            fenced,
            json,
            error,
        } = self.check_silence(&fencing.node).await?;
        let checked = Timestamp::now();
        let Some(json) = json.filter(|json| !NodeRecord::from_json(json).out_of_service) else {
            return Ok(());
        };

        let undo = fencing.undo();
        let entry = Entry {
            version: VERSION,
            at: self.api.now(),
            state: State::Intended,
            object: fenced.node().clone(),
            node: Some(fencing.node.clone()),
            cause: Cause::NodeUnreachable,
            text: format!(
                "set the out-of-service taint, because the user declared the node off; to lift \
                 it: {undo}"
            ),
            evidence: error
                .into_iter()
                .map(|error| Evidence::new("the visit", error))
                .collect(),
        };
        let record = |entry: Entry| {
            operator
                .record(&[entry])
                .map_err(|error| Error::Journal(error.to_string()))
        };
        record(entry.clone())?;

        let _ = self
            .api
            .post_event(&Resource::nodes(), fenced.node(), "Fenced", &entry.text)
            .await;

        let is_fresh = || Timestamp::now().duration_since(checked) <= Proof::LIFETIME;
        self.api
            .send_while(&tainting(&fenced, &json), is_fresh)
            .await?;
        record(Entry {
            state: State::Done,
            evidence: Vec::new(),
            ..entry
        })
    }
}

/// The patch that sets the taint on a node that looks like `current`.
fn tainting(fenced: &Fenced, current: &Value) -> Call {
    let add = match current["spec"].get("taints") {
        Some(_) => json!({"op": "add", "path": "/spec/taints/-", "value": taint()}),
        None => json!({"op": "add", "path": "/spec/taints", "value": [taint()]}),
    };
    // A kubelet that has come back meanwhile has changed its conditions.
    let unchanged = json!({
        "op": "test",
        "path": "/status/conditions",
        "value": current["status"]["conditions"],
    });
    Call::patch(&Resource::nodes(), fenced.node(), [unchanged, add])
}
