//! `--check`: what would block a drain, found with no change to the cluster.

use serde_json::Value;
use unwedge_core::diagnose;
use unwedge_core::drain::{Forecast, Placement, Site};
use unwedge_core::eviction::{self, Refusal};
use unwedge_core::facts::{Budget, Facts, Json, Resource};
use unwedge_core::report::Report;

use super::{Audience, Drain};
use crate::api::list::Query;
use crate::error::Result;

impl<A: Audience> Drain<'_, A> {
    /// A report whose findings are what would block the drain.
    pub async fn check(&self) -> Result<Report> {
        let api = &self.cluster.api;
        let mut forecast = Forecast::default();
        let mut report = Report::empty();
        let site = |json: &Value| {
            Site::from_json(json).filter(|_| {
                self.nodes
                    .iter()
                    .all(|node| json["metadata"]["name"] != *node.name)
            })
        };
        forecast.sites = api.list(&Query::new(Resource::nodes(), None), site).await?;
        if !self.options.deletes {
            forecast.budgets = api
                .list(&Query::new(Budget::resource(), None), |json| {
                    Some(Budget::from_json(json))
                })
                .await?;
        }
        for node in self.nodes.iter().map(|node| &node.name) {
            let (sorting, _) = self
                .classify(node, |json| {
                    drop(
                        forecast
                            .placements
                            .insert(json["metadata"]["uid"].string(), Placement::from_json(json)),
                    );
                })
                .await?;
            for pod in sorting.taken.iter().filter(|_| self.options.surges) {
                if let Some(Refusal::Exhausted(budget)) = eviction::refusal(pod, &forecast.budgets)
                    && budget.never_allows()
                {
                    match self.consider_surge(node, pod, budget).await {
                        Ok(_) => drop(forecast.surged.insert(pod.id.uid.clone())),
                        Err(why) => report.notes.push(unwedge_core::text::plain(&format!(
                            "no extra replica for {}: {why}",
                            pod.id
                        ))),
                    }
                }
            }
            let deleted: std::collections::BTreeSet<_> = sorting
                .taken
                .iter()
                .filter(|pod| pod.deletion.is_some())
                .map(|pod| pod.id.uid.clone())
                .collect();
            if !deleted.is_empty() {
                report.merge(
                    diagnose(&self.observe(node, &deleted, self.options.overdue).await?).report(),
                );
            }
            forecast.nodes.insert(node.clone(), sorting);
        }
        let nothing = Facts {
            taken: api.now(),
            ..Facts::default()
        };
        let mut diagnosis = diagnose(&nothing);
        forecast.add_to(&mut diagnosis);
        report.merge(diagnosis.report());
        Ok(report)
    }
}
