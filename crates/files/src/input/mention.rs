//! Who a message is about. Each pattern follows a format string of the kubelet, a runtime or a drainer.

use super::{capture, re};

/// What ties notes to one another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Key {
    /// A pod's UID.
    Uid(String),
    /// An object. Its namespace is empty if it has none, or the text does not say.
    Name { kind: &'static str, namespace: String, name: String },
    /// The start of a container's or a sandbox's id, as short as any tool prints it.
    Container(String),
    /// A process in one sosreport or paste.
    Process(String, u32),
    /// The message names nobody.
    Nobody,
}

impl Key {
    pub fn pod(namespace: &str, name: &str) -> Self {
        Self::named("Pod", namespace, name)
    }

    pub fn named(kind: &'static str, namespace: &str, name: &str) -> Self {
        Self::Name { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// From `namespace/name`, or a name alone.
    pub fn pod_at(path: &str) -> Self {
        let (namespace, name) = path.split_once('/').unwrap_or(("", path));
        Self::pod(namespace, name)
    }

    /// A cgroup of the systemd driver has underscores in it.
    pub fn uid(uid: &str) -> Self {
        Self::Uid(uid.replace('_', "-"))
    }

    pub fn container(id: &str) -> Self {
        Self::Container(id.chars().take(12).collect())
    }
}

/// The ids in one message.
#[derive(Debug, Clone, Default)]
pub(super) struct Mention {
    pub names: Vec<Key>,
    pub uid: Option<Key>,
    pub containers: Vec<Key>,
}

fn is_name(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || "-./".contains(c)
}

/// The name or id that follows `key`.
pub(super) fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let rest = text[memchr::memmem::find(text.as_bytes(), key.as_bytes())? + key.len()..].trim_start_matches('"');
    rest.split(|c| !is_name(c)).next().filter(|word| !word.is_empty())
}

impl Mention {
    /// `text` has its escapes removed. The kubelet's structured fields come first, because most lines have them.
    pub fn of(text: &str) -> Self {
        let mut mention = Self::default();
        let listed = || text.split_once(" pods=[")?.1.split(']').next();
        if let Some(list) = listed() {
            mention.names.extend(list.split(|c| !is_name(c)).filter(|word| word.contains('/')).map(Key::pod_at));
        } else if let Some(path) = value(text, " pod=").filter(|path| path.contains('/')) {
            mention.names.push(Key::pod_at(path));
        }
        mention.uid = value(text, "podUID=").filter(|uid| uid.len() >= 32).map(Key::uid);
        if mention.names.is_empty() {
            mention.read_older_forms(text);
        }
        if mention.uid.is_none() && listed().is_none() {
            let uid = re!(r#"(?:pods/|pod|UID:? "?|Uid:|podName:|[Pp]od "?|Sandbox" for "|"ID":"|\bID:|" \(")(<uid>)"#);
            mention.uid = uid.find(text).map(|found| Key::uid(&text[found.end() - 36..found.end()]));
        }
        let ids = re!("[0-9a-f]{64}").find_iter(text).filter(|id| !text[..id.start()].ends_with("sha256:"));
        mention.containers.extend(ids.map(|id| Key::container(id.as_str())).take(4));
        if mention.containers.is_empty() && (text.contains("ontainer") || text.contains("andbox")) {
            mention.containers.extend(
                capture(re!(r#"(?:ontainer|andbox)(?:ID=| |: )"?([0-9a-f]{12,63})\b"#), text).map(Key::container),
            );
        }
        mention
    }

    fn read_older_forms(&mut self, text: &str) {
        if text.contains(')') && text.contains('_') {
            for found in re!(r"(<name>)_(<name>)\((<uid>|[0-9a-f]{32})\)").captures_iter(text) {
                self.names.push(Key::pod(&found[2], &found[1]));
                self.uid = (self.names.len() == 1).then(|| Key::uid(&found[3]));
            }
        }
        let forms = re!(concat!(
            r#"pods/"(?<n1>[^"]+)" -n "(?<s1>[^"]+)"|pod "(?<n2><name>)" (?:in|from terminating) namespace "(?<s2>[^"]+)""#,
            r"|Name:(?<n3><name>),Uid:(?<u3>[-0-9a-f]+),Namespace:(?<s3><name>)|k8s_[^_ ]+_(?<n4><name>)_(?<s4><name>)_(?<u4><uid>)",
            r#"|(?:[0-9a-f]{64}|infra container): (?<s5><name>)/(?<n5><name>)/|pod "(?<n6><name>)_(?<s6><name>)" network"#,
            r#"|(?:\b[Pp]ods?:? "?|\b[Pp]od="?|kind="Pod" object="|\bobject=")(?<s7><name>)/(?<n7><name>)"#,
            r#"|(?:\b[Pp]ods? "|\bpod/|\bpo/| pod=")(?<n8><name>)"#,
        ));
        if !self.names.is_empty() || !forms.is_match(text) {
            return;
        }
        let Some(found) = forms.captures(text) else { return };
        let field = |letter: char| {
            forms
                .capture_names()
                .flatten()
                .filter(|name| name.starts_with(letter))
                .find_map(|name| found.name(name))
                .map(|it| it.as_str())
        };
        let namespace = field('s').or_else(|| capture(re!(r#"(?:in namespace "?|\bnamespace=")(<name>)"#), text));
        match field('n') {
            Some(uid) if unwedge_protocol::is_api_uid(uid) => self.uid = Some(Key::uid(uid)),
            name => self.names.extend(name.map(|name| Key::pod(namespace.unwrap_or_default(), name))),
        }
        self.uid = self.uid.take().or_else(|| field('u').map(Key::uid));
    }

    /// The most exact name for the pod that the message is about.
    pub fn subject(&self) -> Option<&Key> {
        self.uid.as_ref().or(self.names.first()).or(self.containers.first())
    }
}

/// The node that a drainer's message names.
pub(super) fn node(text: &str) -> Option<&str> {
    let pattern = re!(
        r#"\b[Nn]ode(?:Name)?="?(<name>)|\b[Nn]ode "(<name>)"|\bnode/(<name>)|\bnode (<name>): |[Dd]rain(?:ing)? node:? ([a-z]+[-.0-9][-a-z0-9.]*[a-z0-9])"#
    );
    capture(pattern, text)
}

/// The namespace whose own deletion a message is about.
pub(super) fn namespace(text: &str) -> Option<&str> {
    let pattern = re!(concat!(
        r#"deletion of namespace (<name>)|remain in namespace: (<name>)|Namespace has been deleted"? (?:namespace=")?(<name>)"#,
        r#"|namespaced?_(?:controller|resources_deleter)\.go.* namespace="(<name>)"|\bnamespaces? "(<name>)" (?:not found|is being)"#,
    ));
    capture(pattern, text)
}
