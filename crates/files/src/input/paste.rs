//! A text that fits in memory, and may be anything: several kinds of output among prose, or one
//! large document.

use std::ops::Range;

use unwedge_core::facts::{Deletion, Detail, Object, Pod, Reference, Resource};

use super::mention::Key;
use super::notebook::{Note, Notebook, Place, Shown};
use super::stamp::Header;
use super::{capture, describe, host, logs, objects, re, tables, text};

/// People paste excerpts. A log of more lines than this is the whole of some period.
const EXCERPT_LINES: usize = 1000;
/// Of a larger text, only documents and logs are read.
const LARGEST_PASTE: usize = 8 << 20;

/// The kinds that have a part in a chain, each with kubectl's names for it. The first name is the
/// plural.
const KINDS: [(&str, &str, &[&str]); 9] = [
    ("Pod", "", &["pods", "pod", "po"]),
    (
        "Namespace",
        "",
        &["namespaces", "namespace", "ns", "project", "projects"],
    ),
    ("Node", "", &["nodes", "node", "no"]),
    (
        "PersistentVolumeClaim",
        "",
        &["persistentvolumeclaims", "persistentvolumeclaim", "pvc"],
    ),
    (
        "PersistentVolume",
        "",
        &["persistentvolumes", "persistentvolume", "pv"],
    ),
    (
        "VolumeAttachment",
        "storage.k8s.io",
        &["volumeattachments", "volumeattachment"],
    ),
    (
        "CustomResourceDefinition",
        "apiextensions.k8s.io",
        &["customresourcedefinitions", "crd"],
    ),
    ("NodeClaim", "karpenter.sh", &["nodeclaims", "nodeclaim"]),
    ("Container", "", &["containers"]),
];

/// Whether a text that starts like this is JSON or YAML, as opposed to lines of JSON.
pub(super) fn starts_as_document(bytes: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(200)]);
    let documents = re!(concat!(
        r"^\s*(?:---\s+)?(?:apiVersion:|items:|kind:|- (?:apiVersion|metadata):",
        r#"|(?:\[\s*)?\{\s*"(?:apiVersion|kind|items|metadata|unwedge_bundle|facts)")"#,
    ));
    documents.is_match(&start)
}

pub(super) fn resource(kind: &str, api_version: Option<&str>) -> Resource {
    let known = KINDS.iter().find(|(name, ..)| *name == kind);
    let group = api_version
        .map(|version| version.rsplit_once('/').map_or("", |(group, _)| group))
        .or(known.map(|(_, group, _)| *group));
    let lower = kind.to_lowercase();
    let plural = lower
        .strip_suffix('y')
        .filter(|stem| !stem.ends_with(['a', 'e']))
        .map_or_else(
            || format!("{lower}{}", if lower.ends_with('s') { "es" } else { "s" }),
            |stem| format!("{stem}ies"),
        );
    Resource::v1(group.unwrap_or_default(), &plural, kind)
}

/// An object of which little more than the name is known. A pod is taken to be on some node.
pub(super) fn sketch(kind: &str, namespace: &str, name: &str, is_deleted: bool) -> Object {
    let resource = resource(kind, None);
    let mut object = Object::from_json(&resource, &serde_json::Value::Null);
    object.id = Reference {
        kind: kind.to_owned(),
        namespace: Some(namespace.to_owned()).filter(|namespace| !namespace.is_empty()),
        name: name.to_owned(),
        uid: String::new(),
    };
    object.deletion = is_deleted.then_some(Deletion::UNDATED);

    if kind == "Pod" || kind == "Container" {
        object.detail = Detail::Pod(Box::new(Pod {
            is_on_some_node: true,
            ..Pod::default()
        }));
    }
    object
}

pub(super) fn key_of(object: &Object) -> Key {
    let kind = KINDS
        .iter()
        .map(|(kind, ..)| *kind)
        .find(|kind| *kind == object.id.kind)
        .unwrap_or("");
    Key::named(
        kind,
        object.id.namespace.as_deref().unwrap_or_default(),
        &object.id.name,
    )
}

/// One text, and what has been made of it so far.
pub(super) struct Paste<'a> {
    pub notebook: &'a mut Notebook,
    /// With its line breaks put back, and each document that has been parsed blanked out.
    pub text: String,
    /// Where the lines of the original end.
    line_ends: Vec<usize>,
    /// The commands in it, each with where it starts.
    commands: Vec<(usize, String)>,
    /// The stretches whose messages are about one object.
    pub contexts: Vec<(Range<usize>, Key)>,
}

pub(super) fn read(notebook: &mut Notebook, name: &str, text: &str) {
    let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    notebook.begin(name, line_ends.len() > EXCERPT_LINES);
    let mut paste = Paste {
        notebook,
        text: text.to_owned(),
        line_ends,
        commands: Vec::new(),
        contexts: Vec::new(),
    };
    if host::read_member(&mut paste, name) {
        return;
    }

    // Most of a bundle is logs and whole documents, in which the other readers would search in
    // vain.
    if paste.line_ends.len() > EXCERPT_LINES
        && text.lines().all(|line| Header::of(line).at.is_some())
    {
        return paste.read_messages();
    }

    objects::read(&mut paste);
    if paste.text.trim_start_matches('\n').is_empty() {
        paste.text.clear();
    } else if text.len() <= LARGEST_PASTE {
        paste.text = text::unflatten(&paste.text);
        paste.read_commands();
        super::loose::read(&mut paste);
        describe::read(&mut paste);
        tables::read(&mut paste);
        host::read(&mut paste, name);
    }
    paste.read_messages();
}

impl Paste<'_> {
    pub fn place(&self, offset: usize) -> Place {
        self.notebook.place(
            self.line_ends.partition_point(|end| *end < offset) as u64 + 1,
            offset,
            None,
        )
    }

    pub fn note(&mut self, offset: usize, note: Note) {
        self.notebook.note(self.place(offset), note);
    }

    pub fn show(&mut self, offset: usize, object: Object, is_row: bool) {
        let key = key_of(&object);
        if object.pod().is_some() {
            let owner = if object.id.uid.is_empty() {
                key.clone()
            } else {
                Key::uid(&object.id.uid)
            };
            for id in object
                .pod()
                .into_iter()
                .flat_map(|pod| &pod.containers)
                .filter_map(|container| container.id.as_ref())
            {
                self.note(offset, Note::Link(Key::container(id), owner.clone()));
            }
            if owner != key {
                self.note(offset, Note::Link(owner, key));
            }
        }

        self.notebook.is_recognised = true;
        self.notebook.shown.push(Shown {
            object,
            place: self.place(offset),
            is_row,
        });
    }

    /// The command whose output is at `offset`.
    pub fn command(&self, offset: usize) -> &str {
        self.commands[..self.commands.partition_point(|(start, _)| *start <= offset)]
            .last()
            .map_or("", |(_, command)| command)
    }

    /// The namespace that this command was given.
    pub fn namespace(&self, offset: usize) -> &str {
        capture(
            re!(r"\s(?:-n ?|--namespace[= ])(<name>)"),
            self.command(offset),
        )
        .unwrap_or_default()
    }

    /// Where the output that is at `offset` has to end.
    pub fn next_command(&self, offset: usize) -> usize {
        self.commands
            .get(self.commands.partition_point(|(start, _)| *start <= offset))
            .map_or(self.text.len(), |(start, _)| *start)
    }

    fn read_commands(&mut self) {
        // The words of a command are in lower case, and its output soon has one that is not.
        let commands = re!(concat!(
            r"(?m)(?:^|[#$%>`❯] ?)(?:sudo |microk8s[ .]",
            r"|k3s )?((?:kubectl|oc|k|oadm|crictl|docker|ctr",
            r#"|journalctl)(?: +(?:-A\b|[-a-z0-9|'"][^\s]*)){1,14})"#,
        ));
        self.commands = commands
            .captures_iter(&self.text)
            .filter_map(|found| found.get(1))
            .map(|group| (group.start(), group.as_str().to_owned()))
            .collect();

        for (start, command) in &self.commands {
            let words = re!(r"\s(?:-n ?|--namespace[= ])\S+|\s--\S+|\|.*").replace_all(command, "");
            let Some(found) =
                re!(r" (?:delete|patch|edit|replace) +([a-z.]+)[/ ]+(<name>)").captures(&words)
            else {
                continue;
            };

            let kind = KINDS
                .iter()
                .find(|(.., names)| names.contains(&&found[1]))
                .map_or("", |(kind, ..)| *kind);
            let namespace = if ["Namespace", "Node", "PersistentVolume"].contains(&kind) {
                ""
            } else {
                self.namespace(*start)
            };
            self.contexts.push((
                *start..self.next_command(*start),
                Key::named(kind, namespace, &found[2]),
            ));
        }
    }

    fn read_messages(self) {
        // What somebody searched for was not said by any program.
        let mut bytes = self.text.clone().into_bytes();
        for search in re!(r#"\b(?:[ez]?grep|rg)(?: +-\w+(?: \d+)?)* +(?:"[^"\n]*"|'[^'\n]*')"#)
            .find_iter(&self.text)
        {
            bytes[search.range()].fill(b' ');
        }

        let mut scan = logs::scan(&bytes);
        let mut contexts = self.contexts.clone();
        contexts.sort_by_key(|(range, _)| range.start);
        for entry in &mut scan.entries {
            entry.line = self.place(entry.offset).line;
            // A record starts at the start of its line, which may be before the output that it
            // belongs to.
            let end = self.text[entry.offset..]
                .find('\n')
                .map_or(self.text.len(), |length| entry.offset + length);
            let context = contexts[..contexts.partition_point(|(range, _)| range.start < end)]
                .last()
                .filter(|(range, _)| entry.offset < range.end);
            let name = |subject: &mut Key| match (&mut *subject, context) {
                (
                    Key::Name { kind, name, .. },
                    Some((
                        _,
                        owner @ Key::Name {
                            kind: its_kind,
                            name: its_name,
                            ..
                        },
                    )),
                ) if name == its_name || (name.is_empty() && kind == its_kind) => {
                    *subject = owner.clone();
                }

                (
                    Key::Name {
                        kind: "Pod",
                        namespace,
                        ..
                    },
                    _,
                ) if namespace.is_empty() && !self.command(entry.offset).contains("drain") => {
                    *namespace = self.namespace(entry.offset).into();
                }
                (Key::Name { .. }, _) | (_, None) => {}
                (_, Some((_, owner))) => *subject = owner.clone(),
            };
            match &mut entry.note {
                Note::Sign(sign, _) if !sign.is_logged => name(&mut sign.subject),
                Note::Pull { pod, .. } if entry.at.is_none() => name(pod),
                _ => {}
            }
        }
        self.notebook.absorb(scan);
    }
}
