//! What the user asked about.

use std::fmt;

use jiff::SignedDuration;
use unwedge_core::facts::{Object, Reference, Resource};

use crate::api::discovery::Kind;
use crate::error::{Error, Result};
use crate::observe::Cluster;

/// kubectl's ways of choosing objects, and `--node`.
#[derive(Debug, Clone)]
pub struct Scope {
    /// `TYPE/NAME...`, `TYPE/NAMESPACE/NAME...`, `TYPE NAME...`, `TYPE[,TYPE]`, or the names of
    /// pods.
    pub words: Vec<String>,
    /// Where to look.
    pub namespaces: Namespaces,
    /// A label selector.
    pub labels: Option<String>,
    /// Only what is on this node.
    pub node: Option<String>,
    /// How long past its deadline an object must be to count as stuck.
    pub overdue: SignedDuration,
    /// Whether to look for hazards too.
    pub hazards: bool,
}

/// Which namespaces to look in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Namespaces {
    /// This one.
    One(String),
    /// All of them.
    All,
    /// All of them if that is permitted, or else the context's. A name is looked for in the
    /// context's.
    Permitted,
}

/// The words of a scope, looked up.
#[derive(Debug, Clone)]
pub(crate) enum Selection {
    Named(Vec<Named>),
    Kinds(Vec<Kind>),
    Everything,
}

/// An object that the user has named.
#[derive(Debug, Clone)]
pub(crate) struct Named {
    pub kind: Kind,
    /// Its namespace, once that is known.
    pub namespace: Option<String>,
    pub name: String,
}

impl Named {
    fn new(kind: Kind, name: &str) -> Self {
        Self {
            kind,
            namespace: None,
            name: name.to_owned(),
        }
    }

    pub fn is_pod(&self) -> bool {
        self.kind.resource == Resource::pods()
    }

    pub fn means(&self, pod: &Object) -> bool {
        self.is_pod() && self.namespace == pod.id.namespace && self.name == pod.id.name
    }
}

impl fmt::Display for Named {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind,
            namespace,
            name,
        } = self.clone();
        Reference {
            kind: kind.resource.kind,
            namespace,
            name,
            uid: String::new(),
        }
        .fmt(out)
    }
}

impl Scope {
    pub(crate) fn everything(overdue: SignedDuration) -> Self {
        Self {
            words: Vec::new(),
            namespaces: Namespaces::All,
            labels: None,
            node: None,
            overdue,
            hazards: false,
        }
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        if let Namespaces::One(namespace) = &self.namespaces {
            Some(namespace)
        } else {
            None
        }
    }
}

impl Selection {
    pub fn takes_pods(&self) -> bool {
        match self {
            Self::Named(_) => false,
            Self::Kinds(kinds) => kinds
                .iter()
                .any(|kind| kind.resource == Kind::pods().resource),
            Self::Everything => true,
        }
    }
}

impl Cluster {
    pub(crate) async fn select(&self, words: &[String]) -> Result<Selection> {
        let Some((first, names)) = words.split_first() else {
            return Ok(Selection::Everything);
        };
        if words.iter().any(|word| word.contains('/')) {
            let mut named = Vec::new();
            for word in words {
                named.push(self.named(word).await?);
            }
            return Ok(Selection::Named(named));
        }

        let mut kinds = Vec::new();
        for word in first.split(',') {
            match self.kind(word).await? {
                Some(kind) => kinds.push(kind),
                None if first.contains(',') => return Err(unknown_type(word)),
                None => {
                    let pods = words.iter().map(|name| Named::new(Kind::pods(), name));
                    return Ok(Selection::Named(pods.collect()));
                }
            }
        }
        if names.is_empty() {
            return Ok(Selection::Kinds(kinds));
        }

        let mut named = Vec::new();
        for kind in kinds {
            named.extend(names.iter().map(|name| Named::new(kind.clone(), name)));
        }
        Ok(Selection::Named(named))
    }

    /// Looks up `TYPE/NAME` or `TYPE/NAMESPACE/NAME`.
    async fn named(&self, word: &str) -> Result<Named> {
        let refuse = |why: &str| Error::Usage(format!("{word:?} {why}"));
        let is_name = |part: &str| !["", ".", ".."].contains(&part);
        let (kind, namespace, name) = match word.split('/').collect::<Vec<_>>()[..] {
            [kind, name] if is_name(name) => (kind, None, name),
            [kind, namespace, name] if is_name(namespace) && is_name(name) => {
                (kind, Some(namespace.to_owned()), name)
            }
            _ => return Err(refuse("is not of the form TYPE/NAME")),
        };

        let kind = self.kind(kind).await?.ok_or_else(|| unknown_type(kind))?;
        if namespace.is_some() && !kind.is_namespaced {
            return Err(refuse("names a namespace, and that type has none"));
        }
        Ok(Named {
            namespace,
            ..Named::new(kind, name)
        })
    }

    async fn kind(&self, word: &str) -> Result<Option<Kind>> {
        let pods = Kind::pods();
        Ok(if pods.is_called(word) {
            Some(pods)
        } else {
            self.catalogue().await?.find(word).cloned()
        })
    }
}

fn unknown_type(word: &str) -> Error {
    Error::Usage(format!(
        "the cluster has no type called {word:?} that can be deleted"
    ))
}
