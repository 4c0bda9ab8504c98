//! The rules that tie a pod's place to where other pods are: affinity, anti-affinity and spread.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Misfit, Placement, Site};
use crate::facts::{Json, Reference, Selector};

/// A `PodAffinityTerm`.
#[derive(Debug, Clone)]
pub(super) struct Term {
    /// The label whose value makes nodes one domain.
    topology: String,
    /// With none, no pod matches.
    selector: Option<Selector>,
    namespaces: Vec<String>,
    /// Whether a selector adds more namespaces. Their labels are not known here.
    has_more_namespaces: bool,
}

impl Term {
    pub fn from_json(json: &Value, owner: &Reference) -> Self {
        let mut namespaces = json["namespaces"].strings();
        let has_more_namespaces = json["namespaceSelector"].is_object();
        if namespaces.is_empty() && !has_more_namespaces {
            namespaces.extend(owner.namespace.clone());
        }
        let selector = json.get("labelSelector").map(Selector::from_json);
        Self {
            topology: json["topologyKey"].string(),
            selector,
            namespaces,
            has_more_namespaces,
        }
    }

    fn surely_matches(&self, pod: &Placement) -> bool {
        self.selects(pod)
            && pod
                .id
                .namespace
                .as_ref()
                .is_some_and(|name| self.namespaces.contains(name))
    }

    fn may_match(&self, pod: &Placement) -> bool {
        self.surely_matches(pod) || (self.has_more_namespaces && self.selects(pod))
    }

    fn selects(&self, pod: &Placement) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&pod.labels))
    }

    fn domain<'a>(&'a self, site: &'a Site) -> Option<Domain<'a>> {
        Some((&self.topology, site.labels.get(&self.topology)?))
    }
}

/// A `TopologySpreadConstraint` that the scheduler will not break.
#[derive(Debug, Clone)]
pub(super) struct Spread {
    topology: String,
    selector: Option<Selector>,
    /// The labels that the counted pods also have to share with this one.
    same_labels: BTreeMap<String, String>,
    max_skew: u64,
    min_domains: u64,
    honours_affinity: bool,
    honours_taints: bool,
}

impl Spread {
    pub fn from_json(json: &Value, labels: &BTreeMap<String, String>) -> Option<Self> {
        let own = |key: String| Some((key.clone(), labels.get(&key)?.clone()));
        (json["whenUnsatisfiable"] == "DoNotSchedule").then(|| Self {
            topology: json["topologyKey"].string(),
            selector: json.get("labelSelector").map(Selector::from_json),
            same_labels: json["matchLabelKeys"]
                .strings()
                .into_iter()
                .filter_map(own)
                .collect(),
            max_skew: json["maxSkew"].as_u64().unwrap_or(1),
            min_domains: json["minDomains"].as_u64().unwrap_or(1),
            honours_affinity: json["nodeAffinityPolicy"] != "Ignore",
            honours_taints: json["nodeTaintsPolicy"] == "Honor",
        })
    }

    fn counts(&self, pod: &Placement) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&pod.labels))
            && self
                .same_labels
                .iter()
                .all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    /// The values of its label under which `pod` may go. A failed node's domain counts too, with
    /// the pods that it has lost, so it can leave the others none.
    fn open_domains<'a>(
        &self,
        pod: &Placement,
        others: &[(&Placement, &'a Site)],
        sites: impl Iterator<Item = &'a Site>,
    ) -> BTreeSet<&'a String> {
        let domain = |site: &'a Site| {
            let is_eligible = (!self.honours_affinity || pod.selects(site))
                && (!self.honours_taints || pod.repelling_taint(site).is_none())
                && pod
                    .spreads
                    .iter()
                    .all(|spread| site.labels.contains_key(&spread.topology));
            if is_eligible {
                site.labels.get(&self.topology)
            } else {
                None
            }
        };
        let mut counts: BTreeMap<&String, u64> =
            sites.filter_map(domain).map(|value| (value, 0)).collect();
        for (other, site) in others {
            let is_counted =
                !other.is_deleted && other.id.namespace == pod.id.namespace && self.counts(other);
            if is_counted && let Some(value) = domain(site) {
                *counts.entry(value).or_default() += 1;
            }
        }

        let has_enough_domains = counts.len() as u64 >= self.min_domains;
        let least = if has_enough_domains {
            counts.values().copied().min().unwrap_or(0)
        } else {
            0
        };
        let added = u64::from(self.counts(pod));
        counts
            .into_iter()
            .filter(|(_, count)| count + added <= least + self.max_skew)
            .map(|(value, _)| value)
            .collect()
    }
}

/// A label and its value.
type Domain<'a> = (&'a String, &'a String);

/// Where the other pods let one pod go.
pub(super) struct Rules<'a> {
    pod: &'a Placement,
    forbidden: BTreeSet<Domain<'a>>,
    /// The domains with a pod that it wants to be near. `None` if it may be the first of its kind.
    attractive: Option<BTreeSet<Domain<'a>>>,
    /// The values that each of its spreads leaves open.
    balanced: Vec<BTreeSet<&'a String>>,
}

impl<'a> Rules<'a> {
    pub fn new(
        pod: &'a Placement,
        others: &[(&'a Placement, &'a Site)],
        sites: &'a BTreeMap<String, Site>,
    ) -> Self {
        let is_attractive = |other: &Placement| {
            pod.attracted_to
                .iter()
                .all(|term| term.surely_matches(other))
        };
        let mut forbidden = BTreeSet::new();
        let mut attractive = BTreeSet::new();
        for (other, site) in others {
            let ours = pod.repelled_by.iter().filter(|term| term.may_match(other));
            let theirs = other.repelled_by.iter().filter(|term| term.may_match(pod));
            forbidden.extend(ours.chain(theirs).filter_map(|term| term.domain(site)));
            if is_attractive(other) {
                attractive.extend(pod.attracted_to.iter().filter_map(|term| term.domain(site)));
            }
        }

        let is_first = attractive.is_empty() && is_attractive(pod);
        Self {
            pod,
            forbidden,
            attractive: (!is_first).then_some(attractive),
            balanced: pod
                .spreads
                .iter()
                .map(|spread| spread.open_domains(pod, others, sites.values()))
                .collect(),
        }
    }

    pub fn allow(&self, site: &Site) -> Result<(), Misfit> {
        let is_near = |term: &Term| {
            let is_attractive = |domain| {
                self.attractive
                    .as_ref()
                    .is_none_or(|domains| domains.contains(&domain))
            };
            term.domain(site).is_some_and(is_attractive)
        };
        if site
            .labels
            .iter()
            .any(|domain| self.forbidden.contains(&domain))
            || !self.pod.attracted_to.iter().all(is_near)
        {
            return Err(Misfit::Neighbours);
        }

        let is_balanced = |(spread, open): (&Spread, &BTreeSet<&String>)| {
            site.labels
                .get(&spread.topology)
                .is_some_and(|value| open.contains(value))
        };
        if self.pod.spreads.iter().zip(&self.balanced).all(is_balanced) {
            Ok(())
        } else {
            Err(Misfit::Spread)
        }
    }
}
