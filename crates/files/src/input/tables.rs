//! The tables of `kubectl get`, `crictl`, `ctr` and `docker ps`. A row is known by its shape, so it
//! needs neither its heading nor its line break.

use regex::Captures;
use unwedge_core::Cause;
use unwedge_core::facts::{Detail, Finalizer, Message, NodeRecord};
use unwedge_core::finalizers::CLAIM_PROTECTION;

use super::mention::Key;
use super::notebook::{Note, Sign};
use super::paste::{Paste, sketch};
use super::re;

/// What a node's row says when its kubelet is either silent or unwell.
pub(super) const NOT_READY: &str = "NotReady";

pub(super) fn read(paste: &mut Paste<'_>) {
    let text = paste.text.clone();
    let known = re!(concat!(
        r"\bNAME\s+(?:READY|STATUS|MIN AVAILABLE|SERVICE|ATTACHER|CAPACITY)\s",
        r"|LAST ?SEEN\s|\bCONTAINER(?: ID)?\s+IMAGE\s|POD ID\s+CREATED|No resources found",
    ));
    paste.notebook.is_recognised |= known.is_match(&text);

    let headings: Vec<(usize, bool)> = re!(r"\b(NAMESPACE\s+)?(?:NAME\s+[A-Z]{4}|LAST SEEN)")
        .captures_iter(&text)
        .map(|found| (start(&found), found.get(1).is_some()))
        .collect();
    let table = Table {
        text: &text,
        headings,
    };
    table.pods(paste);
    table.nodes(paste);
    table.namespaces(paste);
    table.storage(paste);
    table.events(paste);
    runtimes(paste, &text);
}

fn start(found: &Captures<'_>) -> usize {
    found
        .get(0)
        .map_or(0, |whole| whole.end() - whole.as_str().trim_start().len())
}

struct Table<'a> {
    text: &'a str,
    /// Where each heading is, and whether it has a column of namespaces.
    headings: Vec<(usize, bool)>,
}

impl Table<'_> {
    /// The namespace of the row whose next column starts at `at`.
    fn namespace(&self, paste: &Paste<'_>, at: usize) -> String {
        let before = self.text[self.text.floor_char_boundary(at.saturating_sub(400))..at]
            .trim_end_matches([' ', '\t']);
        let (rest, word) = before
            .rsplit_once(char::is_whitespace)
            .unwrap_or(("", before));
        let heading = self.headings[..self.headings.partition_point(|(start, _)| *start < at)]
            .last()
            .filter(|(start, _)| paste.next_command(*start) > at);
        let is_line_start = before[rest.len()..].starts_with('\n')
            || rest.trim_end_matches(' ').ends_with('\n')
            || rest.trim().is_empty();
        let has_column = heading.map_or_else(
            || is_line_start || re!(r" -A\b|--all-namespaces").is_match(paste.command(at)),
            |(_, has)| *has,
        );
        if has_column && re!("^<name>$").is_match(word) {
            word
        } else {
            paste.namespace(at)
        }
        .to_owned()
    }

    fn pods(&self, paste: &mut Paste<'_>) {
        let rows = re!(concat!(
            r"(?:\bpods?/|\bpo/|\b)(<name>)\s+(\d+)/\d+\s+([A-Z][-\w:/]+)\b",
            r"(?:\s+\d+(?: \(\S+ ago\))?\s+(?:\d+[smhdy]\w*",
            r"|<invalid>)(?:\s+(?:<none>|\d+\.\d+\.\d+\.\d+",
            r"|[0-9a-f]+:[0-9a-f:]+)\s+(<name>))?)?",
        ));
        for row in rows.captures_iter(self.text) {
            let at = start(&row);
            let status = &row[3];
            let is_pod = row
                .get(0)
                .is_some_and(|whole| whole.end() > row.get(3).map_or(0, |group| group.end()))
                || status == "Terminating";
            if !is_pod {
                continue;
            }

            // Before Kubernetes 1.27 these are what a deleted pod on a lost node shows.
            let is_lost = status == "Unknown" || status == "NodeLost";
            let mut object = sketch(
                "Pod",
                &self.namespace(paste, at),
                &row[1],
                status == "Terminating" || is_lost,
            );
            if let Detail::Pod(pod) = &mut object.detail {
                pod.node = row.get(4).map(|node| node.as_str().to_owned());
                pod.ready = &row[2] != "0";
                if ["ContainerCreating", "ErrImagePull", "ImagePullBackOff"].contains(&status) {
                    pod.containers.push(unwedge_core::facts::Container {
                        state: unwedge_core::facts::State::Waiting(status.to_owned()),
                        ..Default::default()
                    });
                }
            }

            let source = paste.notebook.source(&paste.place(at));
            let causes: &[Cause] = if is_lost {
                &[Cause::NodeUnreachable, Cause::KubeletDown]
            } else {
                &[]
            };
            for &cause in causes {
                object.messages.push(Message {
                    sign: Some(cause),
                    unlinked: true,
                    ..Message::new(&source, &format!("its status displays as {status}"), None)
                });
            }
            paste.show(at, object, true);
        }
    }

    fn nodes(&self, paste: &mut Paste<'_>) {
        let rows = re!(concat!(
            r"(?:\bnode/|\b)(<name>)\s+(Ready|NotReady",
            r"|Unknown)(,SchedulingDisabled)?\s+(?:(?:<none>|[a-z][-a-z,]*)\s+)?\d+[smhdy]\w*",
            r"(?:\s+v\d|\s*\n|\s*$)",
        ));
        for row in rows.captures_iter(self.text) {
            let ready = if &row[2] == "Ready" {
                "True"
            } else {
                NOT_READY
            }
            .to_owned();
            let message = format!(
                "{} shows it as {}",
                paste.notebook.source(&paste.place(start(&row))),
                &row[2]
            );
            let known = &mut paste
                .notebook
                .facts
                .nodes
                .entry(row[1].to_owned())
                .or_default()
                .record;
            // A fuller view of the same state says more.
            if known
                .as_ref()
                .is_none_or(|known| (known.ready == "True") != (ready == "True"))
            {
                *known = Some(NodeRecord {
                    ready,
                    ready_message: message,
                    draining: row.get(3).is_some(),
                    ..NodeRecord::default()
                });
            }
            paste.notebook.is_recognised = true;
        }
    }

    fn namespaces(&self, paste: &mut Paste<'_>) {
        let namespaces =
            re!(r"(?m)(?:^|\s|namespace/)(<name>)\s+(Active|Terminating)\s+(?:\d+[smhdy]\w*)\b");
        let projects = re!(r"(?m)^(<name>) [^\n/]* (Active|Terminating) *$");
        let projects = projects.captures_iter(if self.text.contains("DISPLAY NAME") {
            self.text
        } else {
            ""
        });
        for row in namespaces.captures_iter(self.text).chain(projects) {
            paste.show(
                start(&row),
                sketch("Namespace", "", &row[1], &row[2] == "Terminating"),
                true,
            );
        }
    }

    fn storage(&self, paste: &mut Paste<'_>) {
        let rows = re!(concat!(
            r"(?:\bpersistentvolumeclaim/|\b)(<name>)\s+(Bound",
            r"|Terminating)\s+<name>\s+\d+[KMGT]i?\s",
        ));
        for row in rows.captures_iter(self.text) {
            let mut claim = sketch(
                "PersistentVolumeClaim",
                &self.namespace(paste, start(&row)),
                &row[1],
                &row[2] == "Terminating",
            );
            claim.finalizers.push(Finalizer {
                name: CLAIM_PROTECTION.to_owned(),
                manager: None,
            });
            paste.show(start(&row), claim, true);
        }

        for row in
            re!(r"\b(<name>)\s+\d+[KMGT]i?\s+R[A-Z,]+\s+(?:Delete|Retain|Recycle)\s+Terminating\b")
                .captures_iter(self.text)
        {
            paste.show(
                start(&row),
                sketch("PersistentVolume", "", &row[1], true),
                true,
            );
        }
    }

    /// An event's row names its object before its message, and its namespace before that.
    fn events(&self, paste: &mut Paste<'_>) {
        let rows = re!(concat!(
            r"\b(\d+[smhd]\w*(?: \(x\d+ over \w+\))?|<unknown>)\s+(?:Normal",
            r"|Warning)\s+\w+\s+(?i:pod)/(<name>)",
            r"|\s(<name>)(?:\.[0-9a-f]{16})?\s+Pod\s+(?:spec\.\S+\s+)?(?:Normal|Warning)\s",
        ));
        for row in rows.captures_iter(self.text) {
            let Some(name) = row.get(2).or(row.get(3)) else {
                continue;
            };
            // An old row has its count before the name. A message may end in "Pod" too, as "Need to
            // kill Pod" does.
            if row.get(3).is_some()
                && !self.text[..name.start()]
                    .trim_end()
                    .ends_with(|c: char| c.is_ascii_digit())
            {
                continue;
            }

            let namespace = if row.get(1).is_some() {
                self.namespace(paste, start(&row))
            } else {
                paste.namespace(name.start()).to_owned()
            };
            let name_only = name
                .as_str()
                .rsplit_once('.')
                .filter(|(_, hash)| hash.len() == 16)
                .map_or(name.as_str(), |(name, _)| name);
            let end = row.get(0).map_or(0, |whole| whole.end());
            paste
                .contexts
                .push((name.start()..end, Key::pod(&namespace, name_only)));
            paste.notebook.is_recognised = true;
        }
    }
}

/// The runtimes' own lists tie ids to pods, and show a container that is paused.
fn runtimes(paste: &mut Paste<'_>, text: &str) {
    let containers = re!(concat!(
        r"\b([0-9a-f]{13,64})\s+\S+\s+(?:\w+ ){1,4}ago\s+(?:Running|Exited|Created",
        r"|Unknown)\s+\S+\s+\d+\s+([0-9a-f]{13,64})",
        r"(?:[ \t]+([a-z][-a-z0-9.]*[-.][-a-z0-9.]*|[g-z][a-z0-9]*))?",
    ));
    for row in containers.captures_iter(text) {
        paste.note(
            start(&row),
            Note::Link(Key::container(&row[1]), Key::container(&row[2])),
        );
        if let Some(pod) = row.get(3).filter(|pod| pod.as_str() != "unknown") {
            paste.note(
                start(&row),
                Note::Link(Key::container(&row[2]), Key::pod("", pod.as_str())),
            );
        }
    }

    for row in re!(
        r"\b([0-9a-f]{13,64})\s+(?:\w+ ){1,4}ago\s+(?:Ready|NotReady)\s+(<name>)\s+(<name>)\s+\d+"
    )
    .captures_iter(text)
    {
        paste.note(
            start(&row),
            Note::Link(Key::container(&row[1]), Key::pod(&row[3], &row[2])),
        );
    }

    for row in
        re!(r#"\b([0-9a-f]{12})\s+\S+\s+"[^\n]{0,200}?\sk8s_[^_\s]+_(<name>)_(<name>)_(<uid>)"#)
            .captures_iter(text)
    {
        paste.note(
            start(&row),
            Note::Link(Key::container(&row[1]), Key::uid(&row[4])),
        );
        paste.note(
            start(&row),
            Note::Link(Key::uid(&row[4]), Key::pod(&row[3], &row[2])),
        );
    }

    let rows = re!(concat!(
        r"\b([0-9a-f]{12,64})\s+(?:\d+\s+(?:PAUSED|PAUSING|paused)\b",
        r#"|\S+\s+"[^\n]{0,120}?\(Paused\))"#,
    ));
    for row in rows.captures_iter(text) {
        paste.note(
            start(&row),
            Note::Sign(
                Sign::seen(Key::container(&row[1]), Cause::CgroupFrozen),
                format!("the runtime lists container {} as paused", &row[1][..12]),
            ),
        );
    }
}
