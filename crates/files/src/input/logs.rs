//! Logs. One pass for literal phrases rejects most lines, and only the rest are taken apart.

use std::sync::LazyLock;

use unwedge_core::Cause;

use super::mention::{self, Key, Mention};
use super::notebook::{Entry, Mark, Note, Sign};
use super::phrases::{Hit, Phrases};
use super::record::{self, Record};
use super::stamp::Stamp;
use super::{capture, re};

/// A message that is no error, but says how far something has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cue {
    Deleted,
    /// Somebody has waited for the pod in vain.
    Overdue,
    Gone,
    Evicted,
    Succeeded,
    Unmounted,
    Detached,
    /// It only ties ids together.
    Link,
    Pull,
    Drain,
    Restart,
}

const CUES: [(&str, Cue); 41] = [
    ("SyncLoop DELETE", Cue::Deleted),
    ("SyncLoop (DELETE", Cue::Deleted),
    ("marked for graceful deletion", Cue::Deleted),
    ("Delaying pod deletion", Cue::Deleted),
    ("is terminated, but", Cue::Deleted),
    ("when waiting for pod", Cue::Overdue),
    ("podsWithDeletionTimestamp=", Cue::Overdue),
    ("success waiting for node volumes", Cue::Detached),
    ("NodeVolumesDetached", Cue::Detached),
    ("SyncLoop REMOVE", Cue::Gone),
    ("SyncLoop (REMOVE", Cue::Gone),
    ("terminated and removed from etcd", Cue::Gone),
    ("Cleaned up orphaned pod volumes", Cue::Gone),
    ("Namespace has been deleted", Cue::Gone),
    ("from server (NotFound)", Cue::Gone),
    (" evicted", Cue::Gone),
    ("Evicted pod", Cue::Evicted),
    ("returns successfully", Cue::Succeeded),
    ("Stopped container", Cue::Succeeded),
    ("Stopped pod sandbox", Cue::Succeeded),
    ("Removed container", Cue::Succeeded),
    ("Removed pod sandbox", Cue::Succeeded),
    ("TearDown succeeded", Cue::Unmounted),
    ("event for pod", Cue::Link),
    ("Killing container with", Cue::Link),
    ("returns sandbox id", Cue::Link),
    ("returns container id", Cue::Link),
    ("Created container", Cue::Link),
    ("Ran pod sandbox", Cue::Link),
    ("PullImage", Cue::Pull),
    ("Pulling image", Cue::Pull),
    ("ulled image", Cue::Pull),
    ("Failed to pull image", Cue::Pull),
    (" cordoned", Cue::Drain),
    (" drained", Cue::Drain),
    ("to drain node", Cue::Drain),
    ("initiating drain", Cue::Drain),
    ("raining node", Cue::Drain),
    ("tainted node", Cue::Drain),
    ("Started kubelet", Cue::Restart),
    ("containerd successfully booted", Cue::Restart),
];

/// A line of a log that has none of these is not looked at.
pub fn key_phrases() -> impl Iterator<Item = &'static str> {
    CUES.iter()
        .map(|(phrase, _)| *phrase)
        .chain(Cause::key_phrases())
}

static PHRASES: LazyLock<Phrases> = LazyLock::new(|| Phrases::new(key_phrases()));
static LIST: LazyLock<Vec<&str>> = LazyLock::new(|| key_phrases().collect());

fn signalled_by(text: &str) -> Option<Cause> {
    let present: Vec<&str> = PHRASES
        .find(text.as_bytes())
        .iter()
        .map(|hit| LIST[hit.phrase])
        .collect();
    Cause::signalled_with(text, &present)
}

/// What one piece of a text has to say.
#[derive(Debug, Default)]
pub(super) struct Scan {
    /// In the order of the text, with lines counted from the start of the piece.
    pub entries: Vec<Entry>,
    pub lines: u64,
    /// The time of its last line.
    pub end: Option<Stamp>,
    pub is_a_log: bool,
}

pub(super) fn scan(bytes: &[u8]) -> Scan {
    let mut scan = Scan::default();
    let mut from = 0;
    let mut counted = 0;
    let newlines = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count() as u64;
    let hits = PHRASES.find(bytes);
    let mut hits = hits.iter().peekable();
    while let Some(&first) = hits.next() {
        if first.start < from {
            continue;
        }
        let mut line = record::line_at(bytes, first.start);
        let mut cue = None;
        let mut may_be_sign = false;
        for Hit { phrase, .. } in [&first].into_iter().chain(std::iter::from_fn(|| {
            hits.next_if(|hit| hit.start < line.end)
        })) {
            cue = cue.or(CUES.get(*phrase).map(|(_, cue)| *cue));
            may_be_sign |= *phrase >= CUES.len();
        }
        if may_be_sign {
            line = record::extent(bytes, line);
            line.start = line.start.max(from.min(first.start));
        }
        scan.lines = scan.lines + newlines(&bytes[counted..line.start]);
        counted = line.start;
        // A link holds whenever and wherever it was written.
        let read = if cue == Some(Cue::Link) && !may_be_sign {
            Record::without_header
        } else {
            Record::read
        };
        let record = read(&bytes[line.clone()], first.start.saturating_sub(line.start));
        let mut note = |note| {
            scan.entries.push(Entry {
                offset: line.start,
                line: scan.lines + 1,
                at: record.at,
                note,
            })
        };
        let text = record.unescaped();
        if let Some(cause) = may_be_sign.then(|| signalled_by(&text)).flatten() {
            // A drain joins the errors of all its pods in one line.
            let parts = if cause.refuses_evictions() {
                clauses(&text, "when evicting")
            } else {
                Vec::new()
            };
            let parts: Vec<_> = parts
                .into_iter()
                .filter_map(|part| Some((part, signalled_by(part)?)))
                .collect();
            for (part, cause) in if parts.is_empty() {
                vec![(&*text, cause)]
            } else {
                parts
            } {
                signs(&record, part, cause, &mut note);
            }
        } else if let Some(cue) = cue {
            match &if cue == Cue::Overdue {
                clauses(&text, "when waiting for")
            } else {
                Vec::new()
            }[..]
            {
                [] => marks(&record, &text, cue, &mut note),
                parts => parts
                    .iter()
                    .for_each(|part| marks(&record, part, cue, &mut note)),
            }
        }
        from = line.end;
    }
    scan.lines += newlines(&bytes[counted..]);
    scan.end = bytes
        .rsplit(|byte| *byte == b'\n')
        .take(5)
        .find_map(|line| Record::read(line, 0).at);
    let programs = re!(
        r#"\d \S+ (?:kubelet|kubenswrapper|hyperkube|containerd|crio|dockerd|k3s|rke2|kernel)\S*: |\d \S+\.go:\d+\] |" level=\w+ msg=|"(?:_SYSTEMD_UNIT|caller|controller)" ?: ?""#
    );
    scan.is_a_log = programs.is_match(&String::from_utf8_lossy(
        &bytes[..bytes.len().min(16 << 10)],
    ));
    scan
}

/// The parts of `text` that each start with `lead`.
fn clauses<'a>(text: &'a str, lead: &str) -> Vec<&'a str> {
    let bounds: Vec<usize> = text
        .match_indices(lead)
        .map(|(at, _)| at)
        .chain([text.len()])
        .collect();
    bounds
        .windows(2)
        .map(|pair| &text[pair[0]..pair[1]])
        .collect()
}

fn links(mention: &Mention, note: &mut impl FnMut(Note)) {
    if let (Some(uid), [name]) = (&mention.uid, &mention.names[..]) {
        note(Note::Link(uid.clone(), name.clone()));
    }
    if let Some(pod) = mention.uid.as_ref().or(mention.names.first()) {
        mention
            .containers
            .iter()
            .for_each(|container| note(Note::Link(container.clone(), pod.clone())));
    }
}

/// Its log and its conditions are about nothing but namespaces that are being deleted.
fn is_namespace_controllers(text: &str) -> bool {
    re!(r"namespace_controller\.go|Discovery failed for some groups|in the namespace has finalizers|Failed to delete all resource types")
        .is_match(text)
}

fn volume(text: &str) -> Option<Key> {
    mention::value!(text, "for volume ").map(|volume| Key::named("Volume", "", volume))
}

fn signs(record: &Record<'_>, text: &str, cause: Cause, note: &mut impl FnMut(Note)) {
    let mention = Mention::of(text);
    links(&mention, note);
    let whole = if cause.is_on_node() && cause != Cause::NodeUnreachable {
        "".into()
    } else {
        record.unescaped()
    };
    let node = if cause.is_on_node() && cause != Cause::NodeUnreachable {
        record.host.as_deref()
    } else {
        mention::node(&whole)
    };
    let mut subjects: Vec<Key> = mention.subject().cloned().into_iter().collect();
    match cause {
        Cause::DrainPrecheckRefused => {
            let lists = re!(r"to (?:override|ignore)\): ((?:[-a-z0-9./]+(?:, )?)+)")
                .captures_iter(text)
                .map(|found| found[1].to_owned())
                .collect::<Vec<_>>();
            let pods = lists
                .iter()
                .flat_map(|list| list.split(", "))
                .filter(|pod| !["", "cannot", "continuing", "pods"].contains(pod));
            subjects = if lists.is_empty() {
                subjects
            } else {
                pods.map(Key::pod_at).collect()
            };
        }
        Cause::WebhookBlocking | Cause::ApiserviceUnavailable | Cause::FinalizerPending => {
            let unnamed = is_namespace_controllers(text).then_some("");
            if let Some(namespace) = mention::namespace(text).or(unnamed) {
                subjects = vec![Key::named("Namespace", "", namespace)];
            }
        }
        Cause::PdbBlocking if text.contains("podsFailedEviction=") => {
            subjects = mention::listed(text, "podsFailedEviction=");
        }
        Cause::VolumeDetachStuck if text.contains("still attached") => {
            subjects = capture(re!(r"persistentvolume[ /](<name>)"), text)
                .map(|name| Key::named("PersistentVolume", "", name))
                .into_iter()
                .collect();
        }
        Cause::VolumeDetachStuck if text.contains("failed to detach: ") => {
            let attachment = capture(re!(r#""(csi-[0-9a-f]{64})""#), text).unwrap_or_default();
            subjects = vec![Key::named("VolumeAttachment", "", attachment)];
        }
        Cause::VolumeDetachStuck => {
            subjects = node
                .map(|node| Key::named("Node", "", node))
                .into_iter()
                .collect()
        }
        Cause::ProcessUnkillable => subjects.extend(
            capture(re!(r"task \S+:(\d+) blocked"), text)
                .and_then(|pid| Some(Key::Process(String::new(), pid.parse().ok()?))),
        ),
        _ if cause.refuses_evictions() && mention.names.is_empty() => {
            let claim = capture(
                re!(r#"(?:nodeclaim|NodeClaim)="?(<name>)|nodeclaim/(<name>)"#),
                text,
            )
            .map(|name| Key::named("NodeClaim", "", name));
            subjects = claim
                .or(node.map(|node| Key::named("Node", "", node)))
                .into_iter()
                .collect();
        }
        _ => {}
    }
    let acts = re!(
        r"(?i)kill|stop|remov|delet|destroy|tear ?down|unmount|unmap|unprepare|terminat|detach|signal init|TaskExit|\bmounted volumes="
    );
    // A start that fails cleans up after itself.
    let starts =
        re!(r"CreatePodSand[Bb]ox|RunPodSandbox|reate pod sandbox|failed to set up sandbox");
    let is_deleting = match cause {
        Cause::WebhookBlocking => {
            // A delete is the one request in which a webhook may change nothing.
            is_namespace_controllers(text)
                || re!("(?i)delet|finaliz|evict|attempted to modify").is_match(text)
        }
        Cause::ApiserviceUnavailable | Cause::FinalizerPending => {
            matches!(
                subjects[..],
                [Key::Name {
                    kind: "Namespace",
                    ..
                }]
            )
        }
        Cause::NodeUnreachable | Cause::KubeletDown | Cause::ProcessUnkillable => {
            cause == Cause::ProcessUnkillable && !mention.containers.is_empty()
        }
        Cause::VolumeUnmountFailed | Cause::CgroupBusy | Cause::VolumeDetachStuck => true,
        _ => cause.refuses_evictions() || (acts.is_match(text) && !starts.is_match(text)),
    };
    if subjects.is_empty() {
        subjects.push(Key::Nobody);
    }
    let part = if cause == Cause::VolumeUnmountFailed || cause == Cause::MountLeaked {
        volume(text)
    } else {
        None
    }
    .or(mention.containers.first().cloned());
    // These say that something waits, and only hint at why.
    let is_hint = [
        "have not been cleaned up",
        "waiting to be evicted",
        " hour",
        "/eviction",
    ]
    .iter()
    .any(|words| text.contains(words))
        && !text.contains("budget");
    let is_hint = is_hint
        && matches!(cause, Cause::PdbBlocking | Cause::VolumeUnmountFailed)
        && !text.contains("TearDown");
    for subject in subjects {
        let sign = Sign {
            subject,
            cause,
            node: node.map(str::to_owned),
            part: part.clone(),
            is_deleting,
            is_logged: record.is_logged,
            is_hint,
        };
        note(Note::Sign(sign, record.text.clone().into_owned()));
    }
}

fn marks(record: &Record<'_>, text: &str, cue: Cue, note: &mut impl FnMut(Note)) {
    let host = || record.host.as_deref().map(str::to_owned);
    match cue {
        Cue::Drain => {
            let Some(node) = mention::node(text) else {
                return;
            };
            let is_done = re!(r"(?:^|[^e] )drained").is_match(text) && !text.contains("not ");
            return note(Note::Drain {
                node: node.to_owned(),
                is_done,
            });
        }
        Cue::Restart => {
            return note(Note::Mark(
                Key::named("Node", "", &host().unwrap_or_default()),
                if text.contains("kubelet") {
                    Mark::KubeletStarted
                } else {
                    Mark::RuntimeStarted
                },
            ));
        }
        Cue::Detached => {
            return note(Note::Mark(
                Key::named("Node", "", mention::node(text).unwrap_or_default()),
                Mark::Stopped,
            ));
        }
        Cue::Succeeded if text.contains("returns successfully") => {
            let mark = text
                .contains("Remove")
                .then_some(Mark::Gone)
                .or_else(|| text.contains("Stop").then_some(Mark::Stopped));
            return mention::containers(text)
                .zip(mark)
                .for_each(|(container, mark)| note(Note::Mark(container, mark)));
        }
        Cue::Link if text.contains("returns container id") => {
            let mut ids = mention::containers(text);
            return ids
                .next()
                .zip(ids.next())
                .into_iter()
                .for_each(|(sandbox, container)| note(Note::Link(container, sandbox)));
        }
        _ => {}
    }
    let mention = Mention::of(text);
    links(&mention, note);
    let pods = || {
        mention
            .names
            .iter()
            .chain(mention.uid.iter().filter(|_| mention.names.is_empty()))
            .cloned()
    };
    match cue {
        Cue::Overdue => {
            let node = mention::node(&record.unescaped()).map(str::to_owned);
            let listed = mention::listed(text, "podsWithDeletionTimestamp=");
            for pod in if listed.is_empty() {
                pods().collect()
            } else {
                listed
            } {
                note(Note::Deleted {
                    pod,
                    node: node.clone(),
                    is_overdue: true,
                });
            }
        }
        Cue::Deleted => {
            pods().for_each(|pod| {
                note(Note::Deleted {
                    pod,
                    node: host(),
                    is_overdue: false,
                })
            });
        }
        Cue::Gone
            if text.contains(" evicted") && !re!(r#"pod[/ ]"?<name>"? evicted"#).is_match(text) => {
        }
        Cue::Gone => {
            let namespace = text
                .contains("amespace")
                .then(|| mention::namespace(text))
                .flatten()
                .map(|name| Key::named("Namespace", "", name));
            pods()
                .chain(namespace)
                .for_each(|key| note(Note::Mark(key, Mark::Gone)));
        }
        Cue::Evicted => pods().for_each(|pod| note(Note::Mark(pod, Mark::Evicted))),
        Cue::Succeeded => {
            let mark = if text.contains("Remove") {
                Mark::Gone
            } else {
                Mark::Stopped
            };
            mention
                .containers
                .iter()
                .take(1)
                .for_each(|container| note(Note::Mark(container.clone(), mark.clone())));
        }
        Cue::Unmounted => {
            // The kubelet names the volume by its unique name here, and by its name in the pod elsewhere.
            let named = mention::value!(text, "OuterVolumeSpecName: ")
                .map(|volume| Key::named("Volume", "", volume));
            mention
                .uid
                .zip(named.or_else(|| volume(text)))
                .into_iter()
                .for_each(|(uid, volume)| note(Note::Mark(uid, Mark::Unmounted(Box::new(volume)))));
        }
        Cue::Link if text.contains("gracePeriod=") => {
            let seconds =
                mention::value!(text, "gracePeriod=").and_then(|seconds| seconds.parse().ok());
            pods()
                .zip(seconds)
                .for_each(|(pod, seconds)| note(Note::Grace(pod, seconds)));
        }
        Cue::Pull => {
            let Some(image) = capture(
                re!(r#"(?:[Ii]mage:? "?|image=")([a-z0-9][^\s"]*[:/][^\s"]*)|image "([^\s"]+)""#),
                text,
            ) else {
                return;
            };
            let is_open = !re!("returns image|ulled image|[Ff]ailed").is_match(text);
            let pod = mention.names.first().cloned().unwrap_or(Key::Nobody);
            note(Note::Pull {
                pod,
                image: image.split('@').next().unwrap_or(image).to_owned(),
                node: host(),
                is_open,
            });
        }
        _ => {}
    }
}
