//! What can go wrong, in words that name the cause and the way out.

use unwedge_core::contact::Contact;

/// The result of reading or changing a cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be read or done.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no usable kubeconfig.
    #[error(
        "no cluster to talk to: {0}; give --kubeconfig or set KUBECONFIG, or read a saved bundle \
         with `why -f`"
    )]
    Config(String),
    /// The request did not get through.
    #[error(
        "cannot reach the API server at {server}: {cause}; check the context, the network and the \
         credentials"
    )]
    Unreachable {
        /// The server's URL, without credentials.
        server: String,
        /// The innermost error.
        cause: String,
    },
    /// The API server said no.
    #[error("{message}{}", match code {
        401 => "; log in again, or check the kubeconfig's credentials",
        403 if message.contains(" cannot ") => {
            "; ask for that permission, or use another --context"
        }
        _ => "",
    })]
    Refused {
        /// The HTTP status.
        code: u16,
        /// Its own words.
        message: String,
        /// The reasons in `details.causes`.
        causes: Vec<String>,
    },
    /// A watch has broken, and will be opened again.
    #[error("{0}")]
    Watch(String),
    /// The answer made no sense.
    #[error("the API server's answer was not understood: {0}")]
    Garbled(String),
    /// The user asked for something that does not exist.
    #[error("{0}")]
    Usage(String),
    /// A node is known not to answer.
    #[error("{0}")]
    Silence(String),
    /// The way to a node gave no shell, or broke. That may or may not say something about the
    /// machine.
    #[error("{1}")]
    Link(Contact, String),
    /// A node failed a request, or the way to it cannot be used.
    #[error("{0}")]
    Node(String),
    /// A machine was not shown to be the node.
    #[error("{0}")]
    WrongMachine(unwedge_core::identity::Mismatch),
    /// A safety rule forbids the step.
    #[error("{0}")]
    Unsafe(String),
    /// Safety rule 2: what justified a request is too old to send it on.
    #[error("its proof went stale while the API server was busy")]
    Stale,
    /// Safety rule 8: a step that cannot be recorded is not taken.
    #[error(
        "cannot write the journal, so the step was not taken: {0}; choose another folder with \
         --journal"
    )]
    Journal(String),
}

impl Error {
    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self {
            Some(*code)
        } else {
            None
        }
    }

    /// Whether the user may not do this. A webhook's refusal has the same status, and other words.
    pub fn is_lack_of_permission(&self) -> bool {
        match self {
            Self::Refused {
                code: 401 | 403,
                message,
                ..
            } => !message.contains("webhook"),
            _ => false,
        }
    }

    /// Whether trying again in a moment may well succeed.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Silence(_) | Self::Link(..) | Self::Stale => true,
            Self::Refused {
                code: 429, causes, ..
            } => causes.is_empty(),
            // A failing webhook has this status too.
            Self::Refused {
                code: 500, message, ..
            } => message.contains("etcd"),
            Self::Refused { code, .. } => (502..=504).contains(code),
            _ => false,
        }
    }

    /// Whether there is no API server to be had, as opposed to one that refuses.
    pub fn is_no_server(&self) -> bool {
        matches!(self, Self::Config(_) | Self::Unreachable { .. })
    }
}
