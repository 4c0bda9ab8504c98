//! What the input shows of each object, as opposed to the errors about it.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use unwedge_core::Cause;
use unwedge_core::facts::{Deletion, Detail, Facts, Message, Object};
use unwedge_core::finalizers::CLAIM_PROTECTION;
use unwedge_protocol::DEFAULT_GRACE_SECONDS;

use crate::input::mention::Key;
use crate::input::notebook::{Mark, Shown, Sighting};
use crate::input::paste::key_of;

use super::{Assembly, set_node};

impl Assembly<'_> {
    /// Of several views of one object, the last says whether it is being deleted, and the fullest says the rest.
    pub(super) fn merge_views(&mut self) {
        for new in &self.notes.shown {
            let key = key_of(&new.object);
            let id = &new.object.id;
            let is_same = |old: &Object| {
                old.id.kind == id.kind
                    && (old.id.uid.is_empty() || id.uid.is_empty() || old.id.uid == id.uid)
            };
            let Some(at) = self
                .by_uid
                .get(&id.uid)
                .copied()
                .or_else(|| self.find(&key))
                .filter(|at| is_same(&self.objects[*at].object))
            else {
                self.push(new.clone());
                continue;
            };
            let old = self.objects[at].clone();
            let is_live_row = new.is_row
                && new.object.deletion.is_none()
                && new.object.pod().is_none_or(|pod| pod.ready)
                && new.place.is_after(&old.place);
            let deletion = [new.object.deletion, old.object.deletion]
                .into_iter()
                .flatten()
                .max_by_key(|deletion| deletion.dated_deadline().is_some());
            let is_ended = is_live_row
                || (!new.is_row && new.object.deletion.is_none() && new.place.is_after(&old.place));
            let (mut kept, other) =
                if (old.is_row, old.object.id.uid.is_empty()) < (new.is_row, id.uid.is_empty()) {
                    (old, new.clone())
                } else {
                    (new.clone(), old)
                };
            let is_late = new
                .object
                .deletion
                .is_some_and(|deletion| deletion.deadline != Deletion::NOT_YET)
                || deletion.is_none();
            kept.object.deletion = if is_late {
                deletion
            } else {
                new.object.deletion.or(deletion)
            }
            .filter(|_| !is_ended);
            kept.object.id.namespace = kept.object.id.namespace.or(other
                .object
                .id
                .namespace
                .clone());
            set_node(
                &mut kept.object,
                other.object.pod().and_then(|pod| pod.node.as_ref()),
            );
            if let (Detail::Pod(pod), Some(earlier)) = (&mut kept.object.detail, other.object.pod())
                && pod.containers.is_empty()
            {
                pod.containers.clone_from(&earlier.containers);
            }
            let more: Vec<Message> = other
                .object
                .messages
                .into_iter()
                .filter(|candidate| {
                    kept.object
                        .messages
                        .iter()
                        .all(|known| (known.sign, &known.text) != (candidate.sign, &candidate.text))
                })
                .collect();
            kept.object.messages.extend(more);
            self.by_uid
                .extend((!id.uid.is_empty()).then(|| (id.uid.clone(), at)));
            self.objects[at] = Shown {
                place: new.place,
                ..kept
            };
        }
        for shown in &mut self.objects {
            if self
                .notes
                .is_marked(&key_of(&shown.object), &Mark::Gone, &shown.place)
                && shown.object.id.uid.is_empty()
            {
                shown.object.deletion = None;
            }
        }
    }

    /// Marks an object as being deleted, unless a full view of it says otherwise.
    pub(super) fn mark_deleted(&mut self, at: usize, deletion: Deletion) {
        let Shown { object, is_row, .. } = &mut self.objects[at];
        if *is_row {
            object.deletion.get_or_insert(deletion);
        }
    }

    pub(super) fn add_deletions(&mut self, overdue: SignedDuration, facts: &mut Facts) {
        let mut early = 0;
        for (pod, deletion) in self.notes.deletions.iter().collect::<BTreeMap<_, _>>() {
            let Sighting { first, last, .. } = &deletion.seen;
            let grace = deletion
                .grace_seconds
                .map_or(DEFAULT_GRACE_SECONDS, u64::from);
            let node = Key::named("Node", "", deletion.node.as_deref().unwrap_or_default());
            let allowed = SignedDuration::from_secs(grace.cast_signed());
            let lasted = self.notes.files[last.file]
                .end
                .zip(first.at)
                .map(|(end, began)| end.since(began));
            // A kubelet that starts says again what is still being deleted.
            if self.notes.is_marked(&node, &Mark::KubeletStarted, last)
                || self.is_absent_from_bundle(pod)
            {
                continue;
            }
            if !deletion.is_overdue && lasted.is_some_and(|lasted| lasted < allowed + overdue) {
                early +=
                    usize::from(
                        !self.notes.signs.keys().any(|sign| {
                            self.notes.aliases(&sign.subject).any(|alias| alias == pod)
                        }),
                    );
                continue;
            }
            let at = self.find_or_add(pod, *last);
            let began = self.time(first).filter(|_| !deletion.is_overdue);
            let dated = began
                .and_then(|began| began.checked_add(allowed).ok())
                .map(|deadline| Deletion {
                    deadline,
                    grace_seconds: grace.max(1),
                });
            self.mark_deleted(at, dated.unwrap_or(Deletion::UNDATED));
            set_node(&mut self.objects[at].object, deletion.node.as_ref());
        }
        if early > 0 {
            facts.gap(format!(
                "the log ends before {} had time to finish",
                unwedge_core::text::count(early, "deletion")
            ));
        }
    }

    /// Whether a dated bundle has the pods of this one's namespace, and not this one.
    fn is_absent_from_bundle(&self, key: &Key) -> bool {
        let Some(Key::Name {
            kind: "Pod",
            namespace,
            ..
        }) = self
            .notes
            .aliases(key)
            .last()
            .filter(|_| self.notes.captured.is_some())
        else {
            return false;
        };
        self.find(key).is_none()
            && self.objects.iter().any(|shown| {
                !shown.is_row
                    && shown.object.pod().is_some()
                    && shown.object.id.namespace.as_deref() == Some(namespace)
            })
    }

    pub(super) fn add_the_rest(&mut self, facts: &mut Facts) {
        let notes = self.notes;
        for event in &notes.events {
            let key = if event.id.uid.is_empty() || !self.by_uid.contains_key(&event.id.uid) {
                key_of(event)
            } else {
                Key::uid(&event.id.uid)
            };
            let is_kill = event
                .messages
                .iter()
                .any(|message| message.reason.as_deref() == Some("FailedKillPod"))
                && !self.is_absent_from_bundle(&key)
                && notes.captured.is_none();
            let at = if is_kill {
                Some(self.find_or_add(&key, notes.place(0, 0, None)))
            } else {
                self.find(&key)
            };
            if let Some(at) = at.filter(|at| {
                [&event.id.uid, &self.objects[*at].object.id.uid]
                    .iter()
                    .any(|uid| uid.is_empty())
                    || self.objects[*at].object.id.uid == event.id.uid
            }) {
                self.objects[at]
                    .object
                    .messages
                    .extend(event.messages.iter().cloned());
                if is_kill {
                    self.mark_deleted(at, Deletion::UNDATED);
                }
            }
        }
        for (pod, claim, place) in &notes.users {
            let at = self.find_or_add(pod, *place);
            if let Detail::Pod(pod) = &mut self.objects[at].object.detail {
                pod.claims.push(claim.clone());
            }
        }
        for (pod, node) in &notes.directories {
            self.find(pod)
                .into_iter()
                .for_each(|at| set_node(&mut self.objects[at].object, Some(node)));
        }
        for ((image, pod), (place, _)) in &notes.pulls {
            let message = Message::new(
                notes.source(place),
                &format!("Pulling image \"{image}\""),
                self.time(place),
            );
            self.find(pod).into_iter().for_each(|at| {
                self.objects[at].object.messages.push(Message {
                    reason: Some("Pulling".to_owned()),
                    ..message.clone()
                });
            });
        }
        for Shown {
            object,
            place,
            is_row,
        } in &mut self.objects
        {
            if object.is("PersistentVolume")
                && object
                    .finalizers
                    .iter()
                    .any(|finalizer| finalizer.name.starts_with("external-attacher/"))
            {
                let message = Message::new(
                    notes.source(place),
                    "the attacher keeps the volume until no attachment is left",
                    None,
                );
                object.add_sign(Message {
                    sign: Some(Cause::VolumeDetachStuck),
                    ..message
                });
            }
            if object.has_finalizer(CLAIM_PROTECTION) && (*is_row || notes.captured.is_none()) {
                object.add_sign(Message {
                    sign: Some(Cause::PvcInUse),
                    ..Message::new(
                        notes.source(place),
                        "the claim is protected until no pod names it",
                        None,
                    )
                });
            }
        }
        // A log has a node's short name, and the API its full one.
        for Shown { object, .. } in &mut self.objects {
            let full = facts
                .nodes
                .keys()
                .find(|full| {
                    object
                        .node()
                        .is_some_and(|node| full.starts_with(&format!("{node}.")))
                })
                .cloned();
            if let (Some(full), Detail::Pod(pod)) = (full, &mut object.detail) {
                pod.node = Some(full);
            }
        }
    }
}
