//! Giving each error to the object that it is about, or may be.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use unwedge_core::Cause;
use unwedge_core::facts::{Deletion, Facts, Message, Object};

use crate::input::mention::Key;
use crate::input::notebook::{Sighting, Sign};
use crate::input::stamp::Stamp;
use crate::input::tables::NOT_READY;

use super::{Assembly, set_node};

/// Every retry comes sooner than this, so an error that a whole log has not repeated for so long has ended.
const SILENCE: SignedDuration = SignedDuration::from_mins(30);

/// syslog has the short name of a host, and a node's name may be an address.
fn may_be_same_node(one: Option<&str>, other: Option<&str>) -> bool {
    let label = |name: &'_ str| name.split('.').next().unwrap_or_default().to_lowercase();
    let is_address = |name: &str| name.parse::<std::net::IpAddr>().is_ok();
    one.zip(other).is_none_or(|(one, other)| {
        if is_address(one) && is_address(other) {
            one == other
        } else {
            is_address(one) || is_address(other) || label(one) == label(other)
        }
    })
}

impl Assembly<'_> {
    /// Gives each error to the object that it names. Returns those that name none of the stuck ones.
    pub(super) fn add_signs(&mut self, captured: Option<Timestamp>) -> Vec<(Sign, Sighting)> {
        let notes = self.notes;
        let mut loose = Vec::new();
        let mut heard: BTreeMap<(usize, Cause, bool), Sighting> = BTreeMap::new();
        let mut signs: Vec<_> = notes.signs.iter().collect();
        // Those that show a deletion come first, so that the others find it.
        signs.sort_by_key(|(sign, _)| !sign.is_deleting);
        for (sign, seen) in signs {
            let file = &notes.files[seen.last.file];
            let end = file
                .end
                .filter(|_| file.is_whole)
                .or(captured.map(Stamp::of).filter(|_| file.is_whole));
            if end
                .zip(seen.last.at)
                .is_some_and(|(end, last)| end.since(last) > SILENCE)
                && sign.cause != Cause::ProcessUnkillable
            {
                continue;
            }
            let is_named = self.has_name(&sign.subject);
            let at = match self.find(&sign.subject) {
                None if !is_named || !sign.is_deleting => {
                    loose.push((sign.clone(), seen.clone()));
                    continue;
                }
                _ => self.own(sign, seen),
            };
            heard
                .entry((at, sign.cause, sign.is_hint))
                .and_modify(|known| known.add(seen.clone()))
                .or_insert_with(|| seen.clone());
            // A full disk or a dead runtime that one pod meets is every pod's on that node.
            if sign.cause.is_node_wide() && self.objects[at].object.deletion.is_none() {
                loose.push((
                    Sign {
                        node: self.objects[at].object.node().map(str::to_owned),
                        is_deleting: false,
                        ..sign.clone()
                    },
                    seen.clone(),
                ));
            }
        }
        for ((at, cause, is_hint), seen) in heard {
            let message = self.message(cause, &seen, is_hint);
            self.objects[at].object.messages.push(message);
        }
        loose
    }

    /// The object of an error, updated with what the error shows of it.
    fn own(&mut self, sign: &Sign, seen: &Sighting) -> usize {
        let at = self.find_or_add(&sign.subject, seen.last);
        let drains = self.notes.files[seen.last.file]
            .drains
            .iter()
            .filter(|_| sign.cause.refuses_evictions());
        let drained = drains
            .clone()
            .rfind(|(place, ..)| (place.line, place.offset) <= (seen.last.line, seen.last.offset))
            .or(drains.clone().next());
        set_node(
            &mut self.objects[at].object,
            sign.node.as_ref().or(drained.map(|(_, node, _)| node)),
        );
        if sign.is_deleting && !sign.cause.refuses_evictions() {
            self.mark_deleted(at, Deletion::UNDATED);
        }
        at
    }

    /// Evidence that no id links to a stuck object goes to those that have none of their own.
    pub(super) fn attach(&mut self, mut loose: Vec<(Sign, Sighting)>, facts: &mut Facts) {
        let notes = self.notes;
        for ((image, _), (place, node)) in notes
            .pulls
            .iter()
            .filter(|((_, pod), _)| *pod == Key::Nobody)
        {
            let sign = Sign {
                node: node.clone(),
                ..Sign::seen(Key::Nobody, Cause::ImagePullBlocking)
            };
            loose.push((
                sign,
                Sighting::new(
                    *place,
                    format!("the pull of {image} has begun, and not ended"),
                ),
            ));
        }
        for (name, record) in facts.nodes.iter().filter_map(|(name, node)| {
            Some((
                name,
                node.record
                    .as_ref()
                    .filter(|record| [NOT_READY, "Unknown"].contains(&record.ready.as_str()))?,
            ))
        }) {
            let message = Message {
                sign: Some(Cause::NodeUnreachable),
                unlinked: true,
                ..Message::new(format!("node {name}"), &record.ready_message, None)
            };
            self.objects
                .iter_mut()
                .filter(|shown| shown.object.pod().is_some_and(|pod| pod.node.is_none()))
                .for_each(|shown| shown.object.messages.push(message.clone()));
        }
        let is_explained = |object: &Object| {
            object.messages.iter().any(|message| {
                !message.unlinked
                    && message.sign.is_some_and(|cause| {
                        cause.is_on_node() && cause != Cause::RuntimeUnresponsive
                    })
            })
        };
        let mut open: Vec<usize> = (0..self.objects.len())
            .filter(|at| {
                self.objects[*at].object.deletion.is_some()
                    && !is_explained(&self.objects[*at].object)
            })
            .collect();
        let mut unused: BTreeMap<Cause, String> = BTreeMap::new();
        let mut heard: BTreeMap<(usize, Cause, bool), Sighting> = BTreeMap::new();
        loose.sort_by_key(|(sign, _)| !sign.is_deleting);
        let shown = self.objects.len();
        for (sign, seen) in loose {
            let own = self.find(&sign.subject).filter(|at| *at >= shown);
            let takers: Vec<usize> = open
                .iter()
                .copied()
                .filter(|at| {
                    own.is_none()
                        && (*at < shown || !sign.is_deleting)
                        && self.may_concern(&sign, &seen, &self.objects[*at].object)
                })
                .collect();
            let mut hear = |at, unlinked| {
                heard
                    .entry((at, sign.cause, unlinked))
                    .and_modify(|known| known.add(seen.clone()))
                    .or_insert_with(|| seen.clone());
            };
            // A dead API holds every namespace, so it needs no link to any.
            takers
                .iter()
                .for_each(|at| hear(*at, sign.cause != Cause::ApiserviceUnavailable));
            if own.is_some() || (takers.is_empty() && sign.is_deleting) {
                let at = self.own(&sign, &seen);
                hear(at, sign.is_hint);
                open.extend(
                    (sign.cause == Cause::RuntimeUnresponsive && own.is_none()).then_some(at),
                );
            } else if takers.is_empty() && sign.cause != Cause::ImagePullBlocking {
                unused
                    .entry(sign.cause)
                    .or_insert_with(|| notes.source(&seen.last));
            }
        }
        for ((at, cause, unlinked), seen) in heard {
            let message = self.message(cause, &seen, unlinked);
            self.objects[at].object.messages.push(message);
        }
        if self
            .objects
            .iter()
            .all(|shown| shown.object.deletion.is_none())
        {
            for (cause, source) in unused {
                facts.gap(format!("{source} has a sign of {cause}, but the input shows no deletion that waits; add the output of `kubectl get pods,namespaces -A -o yaml`"));
            }
        }
    }

    /// Names the holders of the mounts that are known to be busy.
    pub(super) fn add_copies(&mut self) {
        for (subject, seen) in &self.notes.copies {
            if let Some(at) =
                self.find(subject).filter(|at| {
                    self.objects[*at].object.messages.iter().any(|message| {
                        message.sign == Some(Cause::MountLeaked) && !message.unlinked
                    })
                })
            {
                let message = self.message(Cause::MountLeaked, seen, false);
                self.objects[at].object.messages.push(message);
            }
        }
    }

    fn may_concern(&self, sign: &Sign, seen: &Sighting, object: &Object) -> bool {
        let has = |pick: fn(&Key) -> bool| self.notes.aliases(&sign.subject).any(pick);
        let is_another_pods = !sign.cause.is_node_wide()
            && ((has(|key| matches!(key, Key::Uid(_))) && !object.id.uid.is_empty())
                || (sign.cause.is_on_node() && self.has_name(&sign.subject)));
        let began = object
            .deletion
            .filter(|deletion| deletion.dated_deadline().is_some() && deletion.grace_seconds > 0)
            .map(Deletion::began);
        let is_earlier = self
            .time(&seen.last)
            .zip(began)
            .is_some_and(|(last, began)| last < began)
            && sign.cause != Cause::ImagePullBlocking;
        let is_its_kind = match sign.cause {
            Cause::ApiserviceUnavailable => object.is("Namespace"),
            _ if matches!(&sign.subject, Key::Name { kind: "Namespace", name, .. } if name.is_empty()) => {
                object.is("Namespace")
            }
            cause if cause.is_on_node() => {
                object.pod().is_some() && may_be_same_node(sign.node.as_deref(), object.node())
            }
            cause => !cause.refuses_evictions(),
        };
        is_its_kind && !is_another_pods && !is_earlier
    }
}
