//! Reading what holds a repair back, and keeping the ledger of repairs that the caps are counted from.

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;
use unwedge_core::agent::{RepairSpec, RepairStep};
use unwedge_core::facts::{Facts, Interest, Json, NodeRecord, Object, Reference, Resource};
use unwedge_core::plan::Treatment;
use unwedge_core::restraint::{Tally, disturbances, holding_pods};

use super::{Controller, LEASE};
use crate::api::list::Query;
use crate::error::{Error, Result};
use crate::nodes::agents::UNATTENDED;
use crate::observe::Reader;
use crate::observe::scope::Scope;
use crate::repair::{Operator, Repair};

/// The period of the caps.
const WINDOW: SignedDuration = SignedDuration::from_hours(1);

impl<O: Operator> Controller<'_, O> {
    /// How the nodes are, as long as this controller still leads. One that was cut off learns only late that it does not.
    async fn standing(&self) -> Result<Tally> {
        let api = &self.cluster.api;
        let lease = api.get(&Resource::leases(), Some(api.default_namespace()), LEASE).await?.unwrap_or_default();
        if lease["spec"]["holderIdentity"] != *self.identity {
            return Err(Error::Unsafe("another controller holds the lease".to_owned()));
        }
        let is_failed = |json: &Value| (NodeRecord::from_json(json).ready != "True").then_some(());
        Ok(Tally {
            failed_nodes: api.list(&Query::new(Resource::nodes(), None), is_failed).await?.len(),
            ..Tally::default()
        })
    }

    /// The facts for the next round of a repair, if nothing has come up that holds it back.
    pub(super) async fn reconsider(&self, objects: &[(Resource, Reference)], node: Option<&str>) -> Result<Facts> {
        let (facts, standing) = (self.observe(objects, node).await?, self.standing().await?);
        for object in facts.objects.iter().filter(|object| objects.iter().any(|(_, id)| *id == object.id)) {
            standing
                .clone()
                .admit(object, &facts, self.settings.caps)
                .map_err(|why| Error::Unsafe(format!("{}: {why}", object.id)))?;
        }
        Ok(facts)
    }

    /// Counts the last hour's repairs from their objects, and removes the older ones.
    pub(super) async fn tally(&self) -> Result<Tally> {
        let (api, resource) = (&self.cluster.api, RepairSpec::resource());
        let mut tally = self.standing().await?;
        let read = |json: &Value| {
            let is_old = api.now().duration_since(json["metadata"]["creationTimestamp"].time()?) > WINDOW;
            Some((
                Reference::from_json("Repair", json),
                is_old,
                json["metadata"]["labels"][UNATTENDED] == "true",
                RepairSpec::deserialize(&json["spec"]).ok()?,
            ))
        };
        for (id, is_old, is_ours, spec) in api.list(&Query::new(resource.clone(), None), read).await? {
            if is_old {
                api.delete(&resource, &id, None).await?;
            } else if is_ours {
                tally.repaired.entry(spec.node.clone()).or_default().insert(spec.pod_uid.clone());
                tally.disturbed.extend(Some(spec).filter(|spec| !spec.steps.is_empty()));
            }
        }
        Ok(tally)
    }

    /// Writes a line of the ledger: a `Repair` that no agent sees.
    pub(super) async fn enter(&self, object: &Object, steps: Vec<RepairStep>) -> Result<()> {
        let api = &self.cluster.api;
        let spec = RepairSpec { steps, ..api.repair_spec(object.node().unwrap_or_default(), &object.id.uid, &[]) };
        api.create_repair(&spec, (UNATTENDED, "true")).await.map(drop)
    }

    /// Takes out of the next round what may not disturb others, and enters what may.
    pub(super) async fn ration(&self, repair: &mut Repair<'_, O>, facts: &Facts) -> Result<()> {
        loop {
            let mut treatments = repair.plan(facts);
            treatments.retain(|treatment| !disturbances(treatment).is_empty());
            if treatments.is_empty() {
                return Ok(());
            }
            let holders = self.read_holders(&treatments, facts).await;
            let _turn = self.ledger.lock().await;
            let tally = self.tally().await?;
            let withheld = treatments.iter().filter_map(|it| Some((it, tally.ration(it, facts, &holders).err()?)));
            let withheld: Vec<_> = withheld.collect();
            if withheld.is_empty() {
                for treatment in &treatments {
                    self.enter(&treatment.object, disturbances(treatment)).await?;
                }
                return Ok(());
            }
            for (treatment, restraint) in withheld {
                let what = format!("The remedy {} is withheld", treatment.remedy.name);
                self.announce_restraint(&treatment.object, &what, restraint).await;
                repair.pass_over(treatment);
            }
        }
    }

    async fn read_holders(&self, treatments: &[Treatment], facts: &Facts) -> Facts {
        let scope = Scope::everything(self.settings.overdue);
        let mut reader = Reader::new(self.cluster, &scope);
        let pods = treatments.iter().flat_map(|treatment| holding_pods(treatment, facts)).flatten();
        reader.fetch(&pods.map(|id| (Resource::pods(), id.into())).collect::<Vec<_>>(), Interest::Related).await;
        reader.read_namespaces(|_| true).await;
        reader.facts
    }
}
