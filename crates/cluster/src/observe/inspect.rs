//! One visit to a node: the stuck pods on it, and its ghosts.

use std::collections::BTreeSet;
use std::time::Duration;

use unwedge_core::agent::NodeReport;
use unwedge_core::facts::{Detail, Message, Neighbour, NodeFacts, Object};
use unwedge_core::ghost;
use unwedge_protocol::view::NodeView;
use unwedge_protocol::{Inspection, PodDirectory, Reading, Request, Site};

use crate::error::Result;
use crate::nodes::{NodePods, READ};
use crate::observe::Cluster;

/// A healthy kubelet has ended a force-deleted pod by then, unless the pod is slow to stop.
const SETTLE: Duration = Duration::from_secs(3);

impl Cluster {
    pub(crate) async fn visit(
        &self,
        name: &str,
        node: &NodeFacts,
        asked: &[Object],
        is_wanted: Option<impl Fn(&Object) -> bool>,
    ) -> Result<NodeReport> {
        let listed = NodePods::read(&self.api, name).await;
        let mut blind = listed.as_ref().err().map(ToString::to_string);
        let mut listed = listed.unwrap_or_else(|_| NodePods(asked.to_vec()));
        let machine = self
            .nodes
            .reach(&self.api, name, node.record.as_ref(), &listed.uids())
            .await?;
        let kubelet = machine.kubelet();
        if !kubelet.serves_this_cluster {
            blind = Some("its kubelet was not shown to serve this cluster".to_owned());
        }
        let mut ghosts = Vec::new();
        if let (Some(is_wanted), None) = (&is_wanted, &blind) {
            let directories: Vec<PodDirectory> = self
                .nodes
                .call(name, &Request::Inventory(listed.site(kubelet)), READ)
                .await?;
            listed = NodePods::read(&self.api, name).await?;
            ghosts = ghost::suspects(name, &directories, &listed.uids());
            // A pod that has just been finished was read as an object a moment ago.
            ghosts.retain(|ghost| {
                is_wanted(ghost) && asked.iter().all(|pod| pod.id.uid != ghost.id.uid)
            });
        }
        let mut asked = asked.to_vec();
        for object in &mut asked {
            object.mark_shared_volumes(&listed.0);
        }
        let site = listed.site(kubelet);
        let mut inspection = self
            .inspect(name, &site, asked.iter().chain(&ghosts))
            .await?;
        let has_leftovers = |view: &NodeView, pod: &Object| {
            view.pods.get(&pod.id.uid).is_some_and(ghost::has_leftovers)
        };
        if ghosts
            .iter()
            .any(|suspect| has_leftovers(&inspection.view, suspect))
        {
            tokio::time::sleep(SETTLE).await;
            inspection = self
                .inspect(name, &site, asked.iter().chain(&ghosts))
                .await?;
        }
        ghosts.retain(|suspect| has_leftovers(&inspection.view, suspect));
        if ghost::may_serve_another_cluster(node, &inspection.view, self.api.now())
            && !ghosts.is_empty()
        {
            ghosts = Vec::new();
            blind = Some(
                "its kubelet runs, but has not reported here since the machine booted".to_owned(),
            );
        }
        let mut lost = Vec::new();
        for mut ghost in ghosts {
            // A kubelet that has been renamed has its pods under another node's name.
            if self
                .api
                .get_same(&ghost.resource, &ghost.id)
                .await?
                .is_none()
            {
                if let Detail::Pod(pod) = &mut ghost.detail {
                    pod.grace_seconds = inspection.view.pods[&ghost.id.uid].grace_seconds;
                }
                lost.push(ghost);
            }
        }
        let ghosts = lost;
        inspection
            .view
            .pods
            .retain(|uid, _| asked.iter().chain(&ghosts).any(|pod| pod.id.uid == *uid));
        if inspection.view.pods.is_empty() && inspection.view.seals == 0 {
            self.nodes.leave(&self.api, name).await;
        }
        Ok(NodeReport {
            ghosts,
            blind: blind.filter(|_| is_wanted.is_some()),
            ..report(name, inspection, &listed)
        })
    }

    /// Looks closely at these pods on a node that has been reached.
    pub(crate) async fn inspect(
        &self,
        node: &str,
        site: &Site,
        pods: impl IntoIterator<Item = &Object>,
    ) -> Result<Inspection> {
        self.nodes
            .call(
                node,
                &Request::Inspect(
                    site.clone(),
                    pods.into_iter().filter_map(Object::target).collect(),
                ),
                READ,
            )
            .await
    }
}

/// A network volume's source may have a password in it.
pub(crate) fn redact_sources(view: &mut NodeView) {
    for pod in view.pods.values_mut() {
        if let Reading::Known(mounts) = &mut pod.mounts {
            mounts
                .iter_mut()
                .for_each(|mount| mount.source = unwedge_core::text::redact(&mount.source));
        }
    }
}

/// An inspection with its secrets removed, and with the other pods that it points to.
fn report(
    node: &str,
    Inspection { mut view, mut log }: Inspection,
    listed: &NodePods,
) -> NodeReport {
    redact_sources(&mut view);
    let hear = |uid: &String| {
        let mut pod = Object::default();
        log.remove(uid).into_iter().flatten().for_each(|line| {
            pod.add_sign(Message::new(
                format!("{} on {node}", line.source),
                &line.text,
                line.at,
            ))
        });
        (uid.clone(), pod.messages)
    };
    let messages = view.pods.keys().map(hear).collect();
    let mounts = view.pods.values().flat_map(|pod| pod.mounts.seen());
    let holding_pods: BTreeSet<&String> = mounts
        .flat_map(|mount| mount.holders.iter().chain(&mount.foreign))
        .filter_map(|holder| holder.pod.as_ref())
        .collect();
    let neighbour = |object: &Object| {
        let host_mounts = object.pod()?.host_mounts.clone();
        (!host_mounts.is_empty() || holding_pods.contains(&object.id.uid)).then(|| Neighbour {
            id: object.id.clone(),
            host_mounts,
        })
    };
    let neighbours = listed
        .0
        .iter()
        .filter(|_| !view.pods.is_empty())
        .filter_map(neighbour)
        .collect();
    NodeReport {
        view,
        ghosts: Vec::new(),
        messages,
        neighbours,
        blind: None,
    }
}
