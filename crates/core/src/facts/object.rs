//! Any object of the API.

use std::collections::BTreeMap;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Json, Pod};
use crate::Cause;
use crate::text::{quote, redact};

/// Which object is meant.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    /// Its kind.
    pub kind: String,
    /// Its namespace, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// Its UID, or the empty string if that is not known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

impl Reference {
    /// The items of a list do not say their kind, so it is given.
    pub fn from_json(kind: &str, json: &Value) -> Self {
        let metadata = &json["metadata"];
        Self {
            kind: kind.to_owned(),
            namespace: metadata["namespace"].text(),
            name: metadata["name"].string(),
            uid: metadata["uid"].string(),
        }
    }

    /// Whether both mean one object. A UID that is not known does not tell them apart.
    pub fn is_same(&self, other: &Self) -> bool {
        let is_same_uid = self.uid == other.uid || self.uid.is_empty() || other.uid.is_empty();
        is_same_uid
            && (&self.kind, &self.namespace, &self.name)
                == (&other.kind, &other.namespace, &other.name)
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        self.namespace.as_ref().map_or_else(
            || self.name.clone(),
            |namespace| format!("{namespace}/{}", self.name),
        )
    }

    /// ` -n NAMESPACE`, or nothing.
    pub fn namespace_flag(&self) -> String {
        self.namespace
            .as_ref()
            .map(|namespace| format!(" -n {}", quote(namespace)))
            .unwrap_or_default()
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind.to_lowercase(), self.path())
    }
}

/// A type of object, as the API's paths name it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resource {
    /// Its group, which is empty for the core group.
    pub group: String,
    /// Its version.
    pub version: String,
    /// Its plural, in lower case.
    pub plural: String,
    /// Its kind.
    pub kind: String,
}

impl Resource {
    /// A type in `group` at version `v1`.
    pub fn v1(group: &str, plural: &str, kind: &str) -> Self {
        Self {
            group: group.to_owned(),
            version: "v1".to_owned(),
            plural: plural.to_owned(),
            kind: kind.to_owned(),
        }
    }

    /// Pods.
    pub fn pods() -> Self {
        Self::v1("", "pods", "Pod")
    }

    /// Namespaces.
    pub fn namespaces() -> Self {
        Self::v1("", "namespaces", "Namespace")
    }

    /// Nodes.
    pub fn nodes() -> Self {
        Self::v1("", "nodes", "Node")
    }

    /// Claims.
    pub fn claims() -> Self {
        Self::v1("", "persistentvolumeclaims", "PersistentVolumeClaim")
    }

    /// Persistent volumes.
    pub fn volumes() -> Self {
        Self::v1("", "persistentvolumes", "PersistentVolume")
    }

    /// Volume attachments.
    pub fn attachments() -> Self {
        Self::v1("storage.k8s.io", "volumeattachments", "VolumeAttachment")
    }

    /// Events.
    pub fn events() -> Self {
        Self::v1("", "events", "Event")
    }

    /// Leases.
    pub fn leases() -> Self {
        Self::v1("coordination.k8s.io", "leases", "Lease")
    }

    /// The value of `apiVersion`.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.clone()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() {
            out.write_str(&self.plural)
        } else {
            write!(out, "{}.{}", self.plural, self.group)
        }
    }
}

/// Why an object is among the facts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interest {
    /// Another object may wait for it, or it for another.
    #[default]
    Related,
    /// It is in the scope that the user gave.
    Selected,
    /// The user named it.
    Named,
}

/// An object that is being deleted, or that one such may wait for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Object {
    /// Which one it is.
    pub id: Reference,
    /// Its type.
    pub resource: Resource,
    /// Why it was read.
    pub interest: Interest,
    /// Its deletion, if that has begun.
    pub deletion: Option<Deletion>,
    /// Its `metadata.finalizers`.
    pub finalizers: Vec<Finalizer>,
    /// Its owners.
    pub owners: Vec<Owner>,
    /// Whether it asks the controller to keep away.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_opted_out: bool,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// What events, conditions, logs and refused requests say about it.
    pub messages: Vec<Message>,
    /// What is particular to its kind.
    pub detail: Detail,
}

/// A deletion that has begun.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    /// The `deletionTimestamp`. For a pod it is the end of the grace period.
    pub deadline: Timestamp,
    /// The `deletionGracePeriodSeconds`. 0 means that the kubelet has finished, or that somebody forced it.
    pub grace_seconds: u64,
}

impl Deletion {
    /// One that a text shows without its time.
    pub const UNDATED: Self = Self {
        deadline: Timestamp::UNIX_EPOCH,
        grace_seconds: 1,
    };
    /// The deadline of one of which a text shows only that it still has time.
    pub const NOT_YET: Timestamp = Timestamp::constant(200_000_000_000, 0);

    /// The deadline, if it is known.
    pub fn dated_deadline(self) -> Option<Timestamp> {
        Some(self.deadline)
            .filter(|deadline| ![Self::UNDATED.deadline, Self::NOT_YET].contains(deadline))
    }

    /// When it was asked for.
    pub fn began(self) -> Timestamp {
        let grace =
            SignedDuration::from_secs(i64::try_from(self.grace_seconds).unwrap_or(i64::MAX));
        self.deadline.checked_sub(grace).unwrap_or(self.deadline)
    }
}

/// One entry of `metadata.finalizers`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finalizer {
    /// Its name.
    pub name: String,
    /// The field manager that added it.
    pub manager: Option<String>,
}

/// One entry of `metadata.ownerReferences`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    /// The owner's `apiVersion`.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Whether it is the controller.
    pub controller: bool,
    /// Whether its foreground deletion waits for this dependent.
    pub blocked: bool,
}

/// What is particular to a kind of object.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// A pod.
    Pod(Box<Pod>),
    /// A namespace.
    Namespace {
        /// Its `spec.finalizers`.
        finalizers: Vec<String>,
        /// How many objects of each type are left in it.
        content: BTreeMap<String, usize>,
        /// Whether every type could be listed.
        content_is_whole: bool,
    },
    /// A `PersistentVolume`.
    Volume {
        /// The claim that it is bound to.
        claim: Option<Reference>,
    },
    /// A `VolumeAttachment`.
    Attachment {
        /// The node.
        node: String,
        /// The `PersistentVolume`.
        volume: String,
        /// The CSI driver.
        driver: String,
    },
    /// A `CustomResourceDefinition`. Its name says which type it defines.
    Definition,
    /// Anything else.
    #[default]
    Other,
}

/// Something that was said about an object, with secrets removed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Who said it.
    pub source: String,
    /// An event's reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What was said.
    pub text: String,
    /// The cause that it is a sign of. It was read from the whole text, of which `text` may be an excerpt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sign: Option<Cause>,
    /// When it was first said.
    pub first: Option<Timestamp>,
    /// When it was last said.
    pub last: Option<Timestamp>,
    /// How often it was said, or 0 if that is not known.
    #[serde(default)]
    pub count: u64,
    /// Whether it was only found beside the object, with no id that links the two.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unlinked: bool,
}

/// The events that matter although they are a sign of no cause.
const TELLING_REASONS: [&str; 6] = [
    "Killing",
    "FailedKillPod",
    "Pulling",
    "Pulled",
    "BackOff",
    "FailedSync",
];

impl Message {
    /// The only way in for foreign text, so that all of it is redacted.
    pub fn new(source: impl Into<String>, text: &str, at: Option<Timestamp>) -> Self {
        Self {
            source: source.into(),
            reason: None,
            text: redact(text),
            sign: Cause::signalled_by(text),
            first: at,
            last: at,
            count: 1,
            unlinked: false,
        }
    }

    /// An event, if it says something about a deletion. Those of probes and hooks hold commands, and never do.
    pub fn from_event(event: &Value) -> Option<Self> {
        let reason = event["reason"].string();
        let text = event["message"].string();
        let first = event["firstTimestamp"]
            .time()
            .or_else(|| event["eventTime"].time());
        let last = event["series"]["lastObservedTime"]
            .time()
            .or_else(|| event["lastTimestamp"].time())
            .or(first);
        let count = event["series"]["count"]
            .as_u64()
            .or_else(|| event["count"].as_u64())
            .unwrap_or(1);
        let message = Self {
            first,
            last,
            count,
            ..Self::new(format!("event {reason}"), &text, None)
        };
        let is_ours = event["reportingComponent"] == "unwedge";
        let is_failed_pull = reason == "Failed" && text.starts_with("Failed to pull image");
        let is_sign = message.sign.is_some()
            && reason != "Unhealthy"
            && !reason.ends_with("Hook")
            && !is_ours;
        (is_sign || is_failed_pull || TELLING_REASONS.contains(&reason.as_str())).then_some(Self {
            reason: Some(reason),
            ..message
        })
    }
}

impl Object {
    /// The name of an object that a text does not name.
    pub const UNNAMED: &str = "(unnamed)";

    /// Whether a command could name it. A log may give no more than an id.
    pub fn has_name(&self) -> bool {
        self.id.name != Self::UNNAMED && self.id.name != self.id.uid && self.id.kind != "Container"
    }

    /// Reads an object of this type.
    pub fn from_json(resource: &Resource, json: &Value) -> Self {
        let metadata = &json["metadata"];
        let spec = &json["spec"];
        let deletion = metadata["deletionTimestamp"]
            .time()
            .map(|deadline| Deletion {
                deadline,
                grace_seconds: metadata["deletionGracePeriodSeconds"].as_u64().unwrap_or(0),
            });
        let owner = |owner: &Value| Owner {
            api_version: owner["apiVersion"].string(),
            kind: owner["kind"].string(),
            name: owner["name"].string(),
            uid: owner["uid"].string(),
            controller: owner["controller"] == true,
            blocked: owner["blockOwnerDeletion"] == true,
        };
        let detail = match (resource.group.as_str(), resource.kind.as_str()) {
            ("", "Pod") => Detail::Pod(Box::new(Pod::from_json(json))),
            ("", "Namespace") => Detail::Namespace {
                finalizers: spec["finalizers"].strings(),
                content: BTreeMap::new(),
                content_is_whole: false,
            },
            ("", "PersistentVolume") => {
                let claim = &spec["claimRef"];
                let reference = |name| Reference {
                    kind: "PersistentVolumeClaim".to_owned(),
                    namespace: claim["namespace"].text(),
                    name,
                    uid: claim["uid"].string(),
                };
                Detail::Volume {
                    claim: claim["name"]
                        .text()
                        .filter(|_| json["status"]["phase"] == "Bound")
                        .map(reference),
                }
            }
            ("storage.k8s.io", "VolumeAttachment") => Detail::Attachment {
                node: spec["nodeName"].string(),
                volume: spec["source"]["persistentVolumeName"].string(),
                driver: spec["attacher"].string(),
            },
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Detail::Definition,
            _ => Detail::Other,
        };
        Self {
            id: Reference::from_json(&resource.kind, json),
            resource: resource.clone(),
            interest: Interest::Related,
            deletion,
            finalizers: metadata["finalizers"]
                .strings()
                .into_iter()
                .map(|name| finalizer(metadata, name))
                .collect(),
            owners: metadata["ownerReferences"].items().map(owner).collect(),
            is_opted_out: metadata["annotations"][crate::restraint::OPT_OUT] == "false",
            labels: metadata["labels"].string_map(),
            messages: status_messages(&detail, &json["status"]),
            detail,
        }
    }

    /// Whether it is of this kind in the core group.
    pub fn is(&self, kind: &str) -> bool {
        self.resource.group.is_empty() && self.id.kind == kind
    }

    /// Its details, if it is a pod.
    pub fn pod(&self) -> Option<&Pod> {
        if let Detail::Pod(pod) = &self.detail {
            Some(pod)
        } else {
            None
        }
    }

    /// The node that it is on, or is.
    pub fn node(&self) -> Option<&str> {
        match &self.detail {
            Detail::Pod(pod) => pod.node.as_deref(),
            Detail::Attachment { node, .. } => Some(node.as_str()).filter(|node| !node.is_empty()),
            _ => self.is("Node").then_some(&self.id.name),
        }
    }

    /// Whether it carries this finalizer.
    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers
            .iter()
            .any(|finalizer| finalizer.name == name)
    }

    /// The owner that controls it.
    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    /// Whether its deadline was at least `margin` before `now`.
    pub fn is_past_deadline(&self, now: Timestamp, margin: SignedDuration) -> bool {
        self.deletion
            .is_some_and(|deletion| now.duration_since(deletion.deadline) >= margin)
    }

    /// `TYPE/NAME`, as one word for kubectl or `unwedge`.
    pub fn word(&self) -> String {
        quote(&format!("{}/{}", self.type_name(), self.id.name)).into_owned()
    }

    /// `TYPE/NAMESPACE/NAME`, as one word for `unwedge`.
    pub(crate) fn full_word(&self) -> String {
        quote(&format!("{}/{}", self.type_name(), self.id.path())).into_owned()
    }

    fn type_name(&self) -> String {
        if self.resource.group.is_empty() {
            self.id.kind.to_lowercase()
        } else {
            self.resource.to_string()
        }
    }

    /// `TYPE/NAME -n NAMESPACE`.
    pub fn arguments(&self) -> String {
        format!("{}{}", self.word(), self.id.namespace_flag())
    }

    /// Keeps a line of a log if it is a sign of some cause. Of a run of lines with one sign, the last is kept.
    pub fn add_sign(&mut self, message: Message) {
        if message.sign.is_none() {
            return;
        }
        match self
            .messages
            .iter_mut()
            .find(|known| known.source == message.source && known.sign == message.sign)
        {
            Some(earlier) => {
                *earlier = Message {
                    first: earlier.first.or(message.first),
                    count: earlier.count + message.count,
                    ..message
                }
            }
            None => self.messages.push(message),
        }
    }
}

fn finalizer(metadata: &Value, name: String) -> Finalizer {
    let key = format!("v:{}", Value::from(name.as_str()));
    let entry = metadata["managedFields"].items().find(|entry| {
        entry["fieldsV1"]["f:metadata"]["f:finalizers"]
            .get(&key)
            .is_some()
    });
    Finalizer {
        manager: entry.and_then(|entry| entry["manager"].text()),
        name,
    }
}

/// Only the conditions that Kubernetes itself writes are read: an operator may put anything in its own.
fn status_messages(detail: &Detail, status: &Value) -> Vec<Message> {
    let condition = |condition: &Value| {
        Message::new(
            format!("condition {}", condition["type"].string()),
            &condition["message"].string(),
            condition["lastTransitionTime"].time(),
        )
    };
    let conditions = status["conditions"]
        .items()
        .filter(|condition| condition["status"] == "True");
    match detail {
        Detail::Namespace { .. } => conditions.map(condition).collect(),
        Detail::Definition => conditions
            .filter(|condition| condition["type"] == "Terminating")
            .map(condition)
            .collect(),
        Detail::Attachment { .. } => {
            let error = &status["detachError"];
            error["message"]
                .text()
                .map(|text| Message::new("status.detachError", &text, error["time"].time()))
                .into_iter()
                .collect()
        }
        _ => Vec::new(),
    }
}
