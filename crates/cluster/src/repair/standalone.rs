//! `--local` with no API server. Nothing says that a pod is deleted, so the user does; it is stopped, never released.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use unwedge_core::facts::{Deletion, Detail, Facts, Interest, Message, NodeFacts, Object, Visit};
use unwedge_core::journal::State;
use unwedge_core::plan::Treatment;
use unwedge_core::remedy::{Remedy, Step};
use unwedge_core::safety::Doomed;
use unwedge_core::text::few;
use unwedge_core::{diagnose, ghost};
use unwedge_protocol::{Action, Inspection, Machine, Order, Outcome, Request, Resident, Site, Which};

use crate::api::discovery::Kind;
use crate::error::{Error, Result};
use crate::nodes::READ;
use crate::nodes::session::{Programs, Session};
use crate::observe::scope::Scope;
use crate::repair::Operator;

/// The node knows the pod's grace period and the caller does not, so this is generous.
const STOP: Duration = Duration::from_secs(3600);

const ACTIONS: [Action; 2] = [Action::Stop, Action::Unmount(Which::All)];

/// One pod of this machine.
pub struct Standalone {
    session: Session,
    site: Site,
    /// What the machine showed, with the pod taken to be deleted.
    pub facts: Facts,
}

impl Standalone {
    /// Finds the one pod that `scope` names.
    pub async fn open(programs: &Programs, scope: &Scope, why: &Error) -> Result<Self> {
        let is_pod = |word: &str| Kind::pods().is_called(word);
        let name = match &scope.words[..] {
            [word] if !is_pod(word) => {
                word.split_once('/').map_or(Some(word.as_str()), |(kind, name)| is_pod(kind).then_some(name))
            }
            [kind, name] if is_pod(kind) => Some(name.as_str()),
            _ => None,
        };
        let name = name.ok_or_else(|| {
            Error::Usage(format!("{why}. Without it, --local works on one pod that you name: pod/NAME -n NAMESPACE"))
        })?;
        let mut session = Session::spawn(&[])?.start(programs).await?;
        let machine: Machine = session.call(&Request::Identify, READ).await?;
        let mut found = Vec::new();
        for kubelet in &machine.kubelets {
            let site = Site { root: kubelet.root.clone(), live: BTreeSet::new() };
            let residents: Vec<Resident> = session.call(&Request::Inventory(site.clone()), READ).await?;
            let is_named = |pod: &Object| {
                pod.id.name == name && scope.namespace().is_none_or(|it| pod.id.namespace.as_deref() == Some(it))
            };
            found.extend(
                ghost::suspects(&machine.hostname, &residents, &BTreeSet::new())
                    .into_iter()
                    .filter(is_named)
                    .map(|pod| (site.clone(), pod)),
            );
        }
        if found.len() > 1 {
            let pods = few(found.iter().map(|(_, pod)| format!("{} ({})", pod.id.path(), pod.id.uid)));
            return Err(Error::Usage(format!(
                "several pods here have that name, and only the API could tell which is deleted: {pods}"
            )));
        }
        let (site, mut object) = found
            .pop()
            .ok_or_else(|| Error::Usage(format!("this machine has no pod {name}, or it is a static one")))?;
        let mut inspection: Inspection =
            session.call(&Request::Inspect(site.clone(), object.target().into_iter().collect()), READ).await?;

        let taken = Timestamp::now();
        (object.interest, object.deletion) = (Interest::Named, Some(Deletion { deadline: taken, grace_seconds: 0 }));
        if let Detail::Pod(pod) = &mut object.detail {
            pod.ghost = false;
        }
        for line in inspection.log.remove(&object.id.uid).unwrap_or_default() {
            object.hear(Message::new(line.source, &line.text, line.at));
        }
        let node = NodeFacts { visit: Visit::Seen(Box::new(inspection.view)), ..NodeFacts::default() };
        let mut facts =
            Facts { taken, objects: vec![object], nodes: [(machine.hostname, node)].into(), ..Facts::default() };
        facts.gap(format!("the pod is taken to be deleted on your word alone, because the API was not read: {why}"));
        Ok(Self { session, site, facts })
    }

    /// All that can be done without the API.
    pub fn treatment(&self) -> Result<Treatment> {
        let diagnosis = diagnose(&self.facts);
        let (object, verdict) =
            diagnosis.verdicts().next().ok_or_else(|| Error::Node("the pod could not be read".to_owned()))?;
        let doomed = Doomed::check(object, self.facts.taken).map_err(|spared| Error::Unsafe(spared.to_string()))?;
        let purpose = "stop the pod for good and unmount its volumes; its object stays".to_owned();
        let remedy = Remedy {
            name: "stop",
            purpose,
            manual: None,
            consents: Vec::new(),
            steps: ACTIONS.map(Step::OnNode).into(),
        };
        Ok(Treatment { object: object.clone(), verdict: verdict.clone(), remedy, doomed: Some(doomed) })
    }

    /// Carries that out, if the operator agrees. Returns whether it was done.
    pub async fn stop(mut self, operator: &impl Operator) -> Result<bool> {
        let treatment = self.treatment()?;
        if !operator.approve(std::slice::from_ref(&treatment)).await {
            return Ok(false);
        }
        let orders = treatment
            .doomed
            .iter()
            .map(|doomed| Order { pod: doomed.target().clone(), actions: ACTIONS.into() })
            .collect();
        let record = |state, text| {
            operator
                .record(&[treatment.entry(state, text, Timestamp::now())])
                .map_err(|error| Error::Journal(error.to_string()))
        };
        record(State::Intended, treatment.remedy.purpose.clone())?;
        for outcome in self.session.call::<Vec<Outcome>>(&Request::Repair(self.site, orders), STOP).await? {
            outcome.done.into_iter().try_for_each(|text| record(State::Done, text))?;
            if let Some(why) = outcome.error {
                record(State::Failed, why.clone())?;
                return Err(Error::Node(why));
            }
        }
        Ok(true)
    }
}
