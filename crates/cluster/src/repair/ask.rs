//! The requests that change a node or prove something of it: through the node program, or else through the agent.

use jiff::Timestamp;
use unwedge_core::agent::RepairStep;
use unwedge_core::facts::NodeRecord;
use unwedge_protocol::view::NodeView;
use unwedge_protocol::{Daemon, Inspection, Order, Outcome, PodTarget, Request, Site};

use crate::error::{Error, Result};
use crate::nodes::{READ, Tenants};
use crate::observe::Cluster;
use crate::repair::act::repair_deadline;

impl Cluster {
    fn uses_agents(&self) -> bool {
        self.nodes.access().is_none()
    }

    /// Shows that the node answers. An agent finds its own kubelet and pods.
    pub(crate) async fn reach(&self, node: &str, record: Option<&NodeRecord>, tenants: &Tenants) -> Result<Site> {
        if self.uses_agents() {
            return self.api.ping_agent(node).await.map(|()| Site::default());
        }
        Ok(tenants.site(&self.nodes.reach(&self.api, node, record, &tenants.uids(|_| true)).await?))
    }

    /// `pod_uid` is the stuck pod that justifies it.
    pub(crate) async fn restart(&self, node: &str, site: Site, daemon: Daemon, pod_uid: &str) -> Result<String> {
        let deadline = repair_deadline(&[]);
        if let Some(access) = self.nodes.access() {
            return self
                .nodes
                .call(node, &Request::Restart(site, daemon, access.restart_command.clone()), deadline)
                .await;
        }
        let mut spec = self.api.repair_spec(node, pod_uid, &[]);
        spec.steps.push(if daemon == Daemon::Kubelet {
            RepairStep::RestartKubelet
        } else {
            RepairStep::RestartRuntime
        });
        let outcome =
            self.api.ask_agent(vec![spec], deadline).await?.pop().map(|status| status.outcome).unwrap_or_default();
        outcome.error.map_or(Ok(outcome.done.join("; ")), |why| Err(Error::Node(why)))
    }

    pub(crate) async fn repair(&self, node: &str, site: &Site, orders: Vec<Order>) -> Result<Vec<Outcome>> {
        let deadline = repair_deadline(&orders);
        if !self.uses_agents() {
            return self.nodes.call(node, &Request::Repair(site.clone(), orders), deadline).await;
        }
        let specs = orders.iter().map(|order| self.api.repair_spec(node, &order.pod.uid, &order.actions)).collect();
        Ok(self.api.ask_agent(specs, deadline).await?.into_iter().map(|status| status.outcome).collect())
    }

    /// A view of each pod, in order, none of which is older than the time that comes with them.
    pub(crate) async fn views(
        &self,
        node: &str,
        site: &Site,
        pods: Vec<PodTarget>,
    ) -> Result<(Timestamp, Vec<Result<NodeView>>)> {
        let (asked, count) = (Timestamp::now(), pods.len());
        if !self.uses_agents() {
            let inspection: Inspection = self.nodes.call(node, &Request::Inspect(site.clone(), pods), READ).await?;
            return Ok((asked, vec![Ok(inspection.view); count]));
        }
        let answers = self
            .api
            .ask_agent(pods.iter().map(|pod| self.api.repair_spec(node, &pod.uid, &[])).collect(), READ)
            .await?;
        Ok((
            asked,
            answers
                .into_iter()
                .map(|it| it.view.ok_or_else(|| Error::Node(it.outcome.error.unwrap_or_default())))
                .collect(),
        ))
    }
}
