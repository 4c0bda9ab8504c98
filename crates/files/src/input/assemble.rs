//! From notes to facts: one object for each thing that the input names, with all that was said about it.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use unwedge_core::Cause;
use unwedge_core::facts::{Deletion, Detail, Facts, Interest, Message, Object};
use unwedge_core::finalizers::CLAIM_PROTECTION;
use unwedge_protocol::DEFAULT_GRACE_SECONDS;

use super::mention::Key;
use super::notebook::{Mark, Notebook, Place, Shown, Sighting, Sign};
use super::paste::{key_of, sketch};
use super::record::Record;
use super::stamp::Stamp;
use super::tables::NOT_READY;

/// Every retry comes sooner than this, so an error that a whole log has not repeated for so long has ended.
const SILENCE: SignedDuration = SignedDuration::from_mins(30);

struct Assembly<'a> {
    notes: &'a Notebook,
    objects: Vec<Shown>,
    by_name: HashMap<(String, String), Vec<usize>>,
    by_uid: HashMap<String, usize>,
    /// The subjects that are known only by an id.
    nameless: HashMap<Key, usize>,
    /// What gives a year to the times that have none.
    anchor: Option<Stamp>,
    now: Timestamp,
}

pub(super) fn facts(mut notes: Notebook, now: Timestamp, overdue: SignedDuration) -> Facts {
    notes.tidy();
    let mut facts = std::mem::take(&mut notes.facts);
    let captured = notes.captured.or(notes.heartbeat.filter(|_| notes.named_time.is_some())).or(notes.named_time);
    let deadlines = notes.shown.iter().filter_map(|it| it.object.deletion?.dated_deadline());
    let logged = notes
        .signs
        .values()
        .filter_map(|seen| seen.last.at?.timestamp())
        .chain(notes.files.iter().filter_map(|file| file.end?.timestamp()));
    // The kubelet gives the full date of its next attempt.
    let retry = || {
        notes
            .signs
            .values()
            .find_map(|seen| Stamp::dated(seen.text.split_once("permitted until ")?.1))
            .map(|(at, _)| at)
    };
    let anchor = captured.or(deadlines.chain(logged).max()).map(Stamp::of).or_else(retry);
    let mut assembly = Assembly {
        notes: &notes,
        objects: Vec::new(),
        by_name: HashMap::new(),
        by_uid: HashMap::new(),
        nameless: HashMap::new(),
        anchor,
        now,
    };
    assembly.merge_views();
    assembly.add_deletions(overdue, &mut facts);
    let loose = assembly.add_signs(captured);
    assembly.add_the_rest(&mut facts);
    assembly.attach(loose, &mut facts);
    assembly.add_copies();

    facts.objects =
        assembly.objects.into_iter().map(|it| Object { interest: Interest::Selected, ..it.object }).collect();
    settle_nodes(&mut facts);
    (facts.overdue, facts.is_partial, facts.is_from_files) = (overdue, notes.is_damaged, true);
    set_clock(&mut facts, captured, notes.heartbeat);
    notes.gaps.iter().for_each(|gap| facts.gap(gap));
    if anchor.is_none()
        && facts.objects.iter().flat_map(|object| &object.messages).any(|message| message.last.is_some())
    {
        facts.gap("the logs give no year, so the latest possible one is assumed");
    }
    facts
}

/// With no time of capture, every deletion is overdue, unless a heartbeat shows the cluster's clock inside its grace.
fn set_clock(facts: &mut Facts, captured: Option<Timestamp>, heartbeat: Option<Timestamp>) {
    facts.is_undated = captured.is_none();
    facts.taken = captured.unwrap_or(Deletion::NOT_YET - SignedDuration::from_hours(1));
    for deletion in
        facts.objects.iter_mut().filter_map(|object| object.deletion.as_mut()).filter(|_| captured.is_none())
    {
        if heartbeat.is_some_and(|now| (deletion.began()..deletion.deadline).contains(&now)) {
            deletion.deadline = Deletion::NOT_YET;
        }
    }
}

/// A table says `NotReady` both of a silent kubelet and of one whose runtime fails. Only the second can log errors.
fn settle_nodes(facts: &mut Facts) {
    for (name, node) in &mut facts.nodes {
        let is_error = |message: &Message| {
            message.sign.is_some_and(|cause| {
                cause.is_on_node() && ![Cause::NodeUnreachable, Cause::KubeletDown].contains(&cause)
            })
        };
        let has_errors = facts
            .objects
            .iter()
            .filter(|object| object.node() == Some(name))
            .flat_map(|object| &object.messages)
            .any(is_error);
        if let Some(record) = node.record.as_mut().filter(|record| record.ready == NOT_READY) {
            if has_errors { "False" } else { "Unknown" }.clone_into(&mut record.ready);
        }
    }
}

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

fn set_node(object: &mut Object, node: Option<&String>) {
    if let Detail::Pod(pod) = &mut object.detail {
        pod.node = pod.node.take().or_else(|| node.cloned());
    }
}

impl Assembly<'_> {
    fn time(&self, place: &Place) -> Option<Timestamp> {
        let at = place.at?;
        self.anchor.map_or_else(|| at.before(self.now), |anchor| at.near(anchor)).timestamp()
    }

    fn message(&self, cause: Cause, seen: &Sighting, unlinked: bool) -> Message {
        let record = Record::read(seen.text.as_bytes(), 0);
        let message = Message::new(self.notes.source(&seen.last), record.excerpt(), self.time(&seen.last));
        Message { sign: Some(cause), first: self.time(&seen.first), count: seen.count, unlinked, ..message }
    }

    fn push(&mut self, shown: Shown) -> usize {
        let (at, id) = (self.objects.len(), &shown.object.id);
        if let Key::Name { kind, name, .. } = key_of(&shown.object) {
            self.by_name.entry((kind.to_owned(), name)).or_default().push(at);
        }
        self.by_uid.extend((!id.uid.is_empty()).then(|| (id.uid.clone(), at)));
        self.objects.push(shown);
        at
    }

    /// The object that a key leads to. One with the same name and another UID is a successor, and not it.
    fn find(&self, key: &Key) -> Option<usize> {
        let mut uid = None;
        for alias in self.notes.aliases(key) {
            let found = match alias {
                Key::Uid(own) => self.by_uid.get(uid.insert(own).as_str()).copied(),
                Key::Name { kind, namespace, name } => {
                    let fits = |at: &&usize| {
                        let id = &self.objects[**at].object.id;
                        id.namespace.as_ref().is_none_or(|it| namespace.is_empty() || it == namespace)
                            && (id.uid.is_empty() || uid.is_none_or(|uid| *uid == id.uid))
                    };
                    let fitting =
                        self.by_name.get(&((*kind).to_owned(), name.clone())).into_iter().flatten().filter(fits);
                    fitting.min_by_key(|at| self.objects[**at].object.deletion.is_none()).copied()
                }
                _ => None,
            };
            if let Some(at) = found.or_else(|| self.nameless.get(alias).copied()) {
                return Some(at);
            }
        }
        None
    }

    fn has_name(&self, key: &Key) -> bool {
        matches!(self.notes.aliases(key).last(), Some(Key::Name { .. }))
    }

    /// The same, made from the best name that the key has if the input does not show it.
    fn find_or_add(&mut self, key: &Key, place: Place) -> usize {
        let uid =
            self.notes.aliases(key).find_map(|alias| if let Key::Uid(uid) = alias { Some(uid.clone()) } else { None });
        let best = self.notes.aliases(key).last().unwrap_or(key).clone();
        let at = self.find(key).unwrap_or_else(|| {
            let object = match &best {
                Key::Name { kind, namespace, name } => sketch(
                    if kind.is_empty() { "Object" } else { kind },
                    namespace,
                    if name.is_empty() { Object::UNNAMED } else { name },
                    false,
                ),
                Key::Uid(uid) => sketch("Pod", "", uid, false),
                Key::Container(id) => sketch("Container", "", id, false),
                Key::Process(..) | Key::Nobody => sketch("Pod", "", Object::UNNAMED, false),
            };
            let at = self.push(Shown { object, place, is_row: true });
            self.nameless
                .extend((!matches!(&best, Key::Name { name, .. } if !name.is_empty())).then(|| (best.clone(), at)));
            at
        });
        let id = &mut self.objects[at].object.id;
        if let (Key::Name { namespace, .. }, None) = (&best, &id.namespace) {
            id.namespace = Some(namespace.clone()).filter(|it| !it.is_empty());
        }
        if let Some(uid) = uid.filter(|_| id.uid.is_empty()) {
            id.uid.clone_from(&uid);
            self.by_uid.insert(uid, at);
        }
        at
    }

    /// Of several views of one object, the last says whether it is being deleted, and the fullest says the rest.
    fn merge_views(&mut self) {
        for new in &self.notes.shown {
            let (key, id) = (key_of(&new.object), &new.object.id);
            let is_same = |old: &Object| {
                old.id.kind == id.kind && (old.id.uid.is_empty() || id.uid.is_empty() || old.id.uid == id.uid)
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
                .max_by_key(|it| it.dated_deadline().is_some());
            let is_ended =
                is_live_row || (!new.is_row && new.object.deletion.is_none() && new.place.is_after(&old.place));
            let (mut kept, other) = if (old.is_row, old.object.id.uid.is_empty()) < (new.is_row, id.uid.is_empty()) {
                (old, new.clone())
            } else {
                (new.clone(), old)
            };
            let is_late = new.object.deletion.is_some_and(|it| it.deadline != Deletion::NOT_YET) || deletion.is_none();
            kept.object.deletion =
                if is_late { deletion } else { new.object.deletion.or(deletion) }.filter(|_| !is_ended);
            kept.object.id.namespace = kept.object.id.namespace.or(other.object.id.namespace.clone());
            set_node(&mut kept.object, other.object.pod().and_then(|pod| pod.node.as_ref()));
            if let (Detail::Pod(pod), Some(earlier)) = (&mut kept.object.detail, other.object.pod())
                && pod.containers.is_empty()
            {
                pod.containers.clone_from(&earlier.containers);
            }
            let more: Vec<Message> = other
                .object
                .messages
                .into_iter()
                .filter(|it| kept.object.messages.iter().all(|known| (known.sign, &known.text) != (it.sign, &it.text)))
                .collect();
            kept.object.messages.extend(more);
            self.by_uid.extend((!id.uid.is_empty()).then(|| (id.uid.clone(), at)));
            self.objects[at] = Shown { place: new.place, ..kept };
        }
        for shown in &mut self.objects {
            if self.notes.is_marked(&key_of(&shown.object), &Mark::Gone, &shown.place) && shown.object.id.uid.is_empty()
            {
                shown.object.deletion = None;
            }
        }
    }

    /// Marks an object as being deleted, unless a full view of it says otherwise.
    fn mark_deleted(&mut self, at: usize, deletion: Deletion) {
        let Shown { object, is_row, .. } = &mut self.objects[at];
        if *is_row {
            object.deletion.get_or_insert(deletion);
        }
    }

    fn add_deletions(&mut self, overdue: SignedDuration, facts: &mut Facts) {
        let mut early = 0;
        for (pod, deletion) in self.notes.deletions.iter().collect::<BTreeMap<_, _>>() {
            let (Sighting { first, last, .. }, grace) =
                (&deletion.seen, deletion.grace_seconds.map_or(DEFAULT_GRACE_SECONDS, u64::from));
            let node = Key::named("Node", "", deletion.node.as_deref().unwrap_or_default());
            let allowed = SignedDuration::from_secs(grace.cast_signed());
            let lasted = self.notes.files[last.file].end.zip(first.at).map(|(end, began)| end.since(began));
            // A kubelet that starts says again what is still being deleted.
            if self.notes.is_marked(&node, &Mark::KubeletStarted, last) || self.is_absent_from_bundle(pod) {
                continue;
            }
            if !deletion.is_overdue && lasted.is_some_and(|lasted| lasted < allowed + overdue) {
                early += usize::from(
                    !self.notes.signs.keys().any(|sign| self.notes.aliases(&sign.subject).any(|alias| alias == pod)),
                );
                continue;
            }
            let (at, began) = (self.find_or_add(pod, *last), self.time(first).filter(|_| !deletion.is_overdue));
            let dated = began
                .and_then(|began| began.checked_add(allowed).ok())
                .map(|deadline| Deletion { deadline, grace_seconds: grace.max(1) });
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
        let Some(Key::Name { kind: "Pod", namespace, .. }) =
            self.notes.aliases(key).last().filter(|_| self.notes.captured.is_some())
        else {
            return false;
        };
        self.find(key).is_none()
            && self
                .objects
                .iter()
                .any(|it| !it.is_row && it.object.pod().is_some() && it.object.id.namespace.as_ref() == Some(namespace))
    }

    /// Gives each error to the object that it names. Returns those that name none of the stuck ones.
    fn add_signs(&mut self, captured: Option<Timestamp>) -> Vec<(Sign, Sighting)> {
        let (notes, mut loose) = (self.notes, Vec::new());
        let mut heard: BTreeMap<(usize, Cause, bool), Sighting> = BTreeMap::new();
        let mut signs: Vec<_> = notes.signs.iter().collect();
        // Those that show a deletion come first, so that the others find it.
        signs.sort_by_key(|(sign, _)| !sign.is_deleting);
        for (sign, seen) in signs {
            let file = &notes.files[seen.last.file];
            let end = file.end.filter(|_| file.is_whole).or(captured.map(Stamp::of).filter(|_| file.is_whole));
            if end.zip(seen.last.at).is_some_and(|(end, last)| end.since(last) > SILENCE)
                && sign.cause != Cause::ProcessUnkillable
            {
                continue;
            }
            let is_named = self.has_name(&sign.subject);
            let at = match self.find(&sign.subject) {
                None if !is_named || !sign.is_deleting => {
                    loose.extend(
                        (!is_named || !sign.cause.is_on_node() || sign.cause.is_node_wide())
                            .then(|| (sign.clone(), seen.clone())),
                    );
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
        let drains = self.notes.files[seen.last.file].drains.iter().filter(|_| sign.cause.refuses_evictions());
        let drained = drains
            .clone()
            .rfind(|(place, ..)| (place.line, place.offset) <= (seen.last.line, seen.last.offset))
            .or(drains.clone().next());
        set_node(&mut self.objects[at].object, sign.node.as_ref().or(drained.map(|(_, node, _)| node)));
        if sign.is_deleting && !sign.cause.refuses_evictions() {
            self.mark_deleted(at, Deletion::UNDATED);
        }
        at
    }

    fn add_the_rest(&mut self, facts: &mut Facts) {
        let notes = self.notes;
        for event in &notes.events {
            let key = if event.id.uid.is_empty() || !self.by_uid.contains_key(&event.id.uid) {
                key_of(event)
            } else {
                Key::uid(&event.id.uid)
            };
            let is_kill = event.messages.iter().any(|it| it.reason.as_deref() == Some("FailedKillPod"))
                && !self.is_absent_from_bundle(&key)
                && notes.captured.is_none();
            let at = if is_kill { Some(self.find_or_add(&key, notes.place(0, 0, None))) } else { self.find(&key) };
            if let Some(at) = at.filter(|at| {
                [&event.id.uid, &self.objects[*at].object.id.uid].iter().any(|uid| uid.is_empty())
                    || self.objects[*at].object.id.uid == event.id.uid
            }) {
                self.objects[at].object.messages.extend(event.messages.iter().cloned());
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
        for (pod, node) in &notes.residents {
            self.find(pod).into_iter().for_each(|at| set_node(&mut self.objects[at].object, Some(node)));
        }
        for ((image, pod), (place, _)) in &notes.pulls {
            let message = Message::new(notes.source(place), &format!("Pulling image \"{image}\""), self.time(place));
            self.find(pod).into_iter().for_each(|at| {
                self.objects[at]
                    .object
                    .messages
                    .push(Message { reason: Some("Pulling".to_owned()), ..message.clone() });
            });
        }
        for Shown { object, place, is_row } in &mut self.objects {
            if object.is("PersistentVolume")
                && object.finalizers.iter().any(|it| it.name.starts_with("external-attacher/"))
            {
                let message = Message::new(
                    notes.source(place),
                    "the attacher keeps the volume until no attachment is left",
                    None,
                );
                object.hear(Message { sign: Some(Cause::VolumeDetachStuck), ..message });
            }
            if object.has_finalizer(CLAIM_PROTECTION) && (*is_row || notes.captured.is_none()) {
                object.hear(Message {
                    sign: Some(Cause::PvcInUse),
                    ..Message::new(notes.source(place), "the claim is protected until no pod names it", None)
                });
            }
        }
        // A log has a node's short name, and the API its full one.
        for Shown { object, .. } in &mut self.objects {
            let full = facts
                .nodes
                .keys()
                .find(|full| object.node().is_some_and(|node| full.starts_with(&format!("{node}."))))
                .cloned();
            if let (Some(full), Detail::Pod(pod)) = (full, &mut object.detail) {
                pod.node = Some(full);
            }
        }
    }

    /// Evidence that no id links to a stuck object goes to those that have none of their own.
    fn attach(&mut self, mut loose: Vec<(Sign, Sighting)>, facts: &mut Facts) {
        let notes = self.notes;
        for ((image, _), (place, node)) in notes.pulls.iter().filter(|((_, pod), _)| *pod == Key::Nobody) {
            let sign = Sign { node: node.clone(), ..Sign::seen(Key::Nobody, Cause::ImagePullBlocking) };
            loose.push((sign, Sighting::new(*place, format!("the pull of {image} has begun, and not ended"))));
        }
        for (name, record) in facts.nodes.iter().filter_map(|(name, node)| {
            Some((name, node.record.as_ref().filter(|it| [NOT_READY, "Unknown"].contains(&it.ready.as_str()))?))
        }) {
            let message = Message {
                sign: Some(Cause::NodeUnreachable),
                unlinked: true,
                ..Message::new(format!("node {name}"), &record.ready_message, None)
            };
            self.objects
                .iter_mut()
                .filter(|it| it.object.pod().is_some_and(|pod| pod.node.is_none()))
                .for_each(|it| it.object.messages.push(message.clone()));
        }
        let is_explained = |object: &Object| {
            object.messages.iter().any(|it| {
                !it.unlinked && it.sign.is_some_and(|cause| cause.is_on_node() && cause != Cause::RuntimeUnresponsive)
            })
        };
        let mut open: Vec<usize> = (0..self.objects.len())
            .filter(|at| self.objects[*at].object.deletion.is_some() && !is_explained(&self.objects[*at].object))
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
            takers.iter().for_each(|at| hear(*at, sign.cause != Cause::ApiserviceUnavailable));
            if own.is_some() || (takers.is_empty() && sign.is_deleting) {
                let at = self.own(&sign, &seen);
                hear(at, sign.is_hint);
                open.extend((sign.cause == Cause::RuntimeUnresponsive && own.is_none()).then_some(at));
            } else if takers.is_empty() && sign.cause != Cause::ImagePullBlocking {
                unused.entry(sign.cause).or_insert_with(|| notes.source(&seen.last));
            }
        }
        for ((at, cause, unlinked), seen) in heard {
            let message = self.message(cause, &seen, unlinked);
            self.objects[at].object.messages.push(message);
        }
        if self.objects.iter().all(|it| it.object.deletion.is_none()) {
            for (cause, source) in unused {
                facts.gap(format!("{source} has a sign of {cause}, but the input shows no deletion that waits; add the output of `kubectl get pods,namespaces -A -o yaml`"));
            }
        }
    }

    /// Names the holders of the mounts that are known to be busy.
    fn add_copies(&mut self) {
        for (subject, seen) in &self.notes.copies {
            if let Some(at) = self.find(subject).filter(|at| {
                self.objects[*at].object.messages.iter().any(|it| it.sign == Some(Cause::MountLeaked) && !it.unlinked)
            }) {
                let message = self.message(Cause::MountLeaked, seen, false);
                self.objects[at].object.messages.push(message);
            }
        }
    }

    fn may_concern(&self, sign: &Sign, seen: &Sighting, object: &Object) -> bool {
        let has = |pick: fn(&Key) -> bool| self.notes.aliases(&sign.subject).any(pick);
        let is_another_pods =
            has(|key| matches!(key, Key::Uid(_))) && !object.id.uid.is_empty() && !sign.cause.is_node_wide();
        let began =
            object.deletion.filter(|it| it.dated_deadline().is_some() && it.grace_seconds > 0).map(Deletion::began);
        let is_earlier = self.time(&seen.last).zip(began).is_some_and(|(last, began)| last < began)
            && sign.cause != Cause::ImagePullBlocking;
        let is_its_kind = match sign.cause {
            Cause::ApiserviceUnavailable => object.is("Namespace"),
            cause if cause.is_on_node() => {
                object.pod().is_some() && may_be_same_node(sign.node.as_deref(), object.node())
            }
            cause => !cause.refuses_evictions(),
        };
        is_its_kind && !is_another_pods && !is_earlier
    }
}
