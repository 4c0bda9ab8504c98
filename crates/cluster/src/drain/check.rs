//! `--check`: what would block a drain, found with no change to the cluster.

use std::collections::BTreeSet;

use serde_json::Value;
use unwedge_core::diagnose;
use unwedge_core::drain::{Forecast, Placement, Site};
use unwedge_core::eviction::{self, Refusal};
use unwedge_core::facts::{Budget, Facts, Json, Object, Resource};
use unwedge_core::report::Report;
use unwedge_core::text::plain;

use super::{Audience, Drain};
use crate::api::list::Query;
use crate::error::Result;

impl<A: Audience> Drain<'_, A> {
    /// A report whose findings are what would block the drain.
    pub async fn check(&self) -> Result<Report> {
        let api = &self.cluster.api;
        let mut forecast = Forecast::default();
        let mut report = Report::empty();

        let is_drained = |json: &Value| {
            self.nodes
                .iter()
                .any(|node| json["metadata"]["name"] == *node.name)
        };
        let site = |json: &Value| {
            if is_drained(json) {
                None
            } else {
                Site::from_json(json)
            }
        };
        forecast.sites = api.list(&Query::new(Resource::nodes(), None), site).await?;
        if !self.options.deletes {
            let query = Query::new(Budget::resource(), None);
            forecast.budgets = api
                .list(&query, |json| Some(Budget::from_json(json)))
                .await?;
        }

        for node in self.nodes.iter().map(|node| &node.name) {
            let note_needs = |json: &Value| {
                let uid = json["metadata"]["uid"].string();
                forecast.placements.insert(uid, Placement::from_json(json));
            };
            let (sorting, _) = self.classify(node, note_needs).await?;
            if self.options.surges {
                report.notes.extend(
                    self.foresee_surges(node, &sorting.taken, &mut forecast)
                        .await,
                );
            }

            let deleted = sorting.taken.iter().filter(|pod| pod.deletion.is_some());
            let deleted: BTreeSet<String> = deleted.map(|pod| pod.id.uid.clone()).collect();
            if !deleted.is_empty() {
                let facts = self.observe(node, &deleted, self.options.overdue).await?;
                report.merge(diagnose(&facts).report());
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

    /// Notes the pods that would get an extra replica. Returns why the others that need one would
    /// not.
    async fn foresee_surges(
        &self,
        node: &str,
        pods: &[Object],
        forecast: &mut Forecast,
    ) -> Vec<String> {
        let mut notes = Vec::new();
        for pod in pods {
            let budget = match eviction::refusal(pod, &forecast.budgets) {
                Some(Refusal::Exhausted(budget)) if budget.never_allows() => budget,
                _ => continue,
            };
            if let Err(why) = self.consider_surge(node, pod, budget).await {
                notes.push(plain(&format!("no extra replica for {}: {why}", pod.id)));
            } else {
                forecast.surged.insert(pod.id.uid.clone());
            }
        }
        notes
    }
}
