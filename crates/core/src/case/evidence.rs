//! Putting what was read into words, for a verdict to cite.

use unwedge_protocol::view::Holder;

use super::Case;
use crate::Cause;
use crate::facts::Message;
use crate::report::Evidence;
use crate::text::{count, few};

impl Case<'_> {
    /// Something that the node showed about this pod.
    pub fn pod_evidence(&self, text: impl AsRef<str>) -> Evidence {
        Evidence::new(
            format!("node {}", self.node_name()),
            format!("{}: {}", self.object.id.path(), text.as_ref()),
        )
    }

    /// Something that the node showed about itself.
    pub fn node_evidence(&self, text: impl Into<String>) -> Evidence {
        Evidence::new(format!("node {}", self.node_name()), text)
    }

    /// Something that the API says about this object.
    pub fn api_evidence(&self, text: impl Into<String>) -> Evidence {
        Evidence::new(self.object.id.to_string(), text)
    }

    /// A message about this object, with how often and when it was said.
    pub fn message_evidence(&self, message: &Message) -> Evidence {
        let link = if message.unlinked { "near" } else { "for" };
        let evidence = Evidence::new(
            format!("{} {link} {}", message.source, self.object.id.path()),
            &message.text,
        );
        Evidence {
            count: Some(message.count).filter(|count| *count > 0),
            first: message.first,
            last: message.last,
            ..evidence
        }
    }

    /// The evidence of the latest sign of `cause`, if there is one.
    pub fn sign_evidence(&self, cause: Cause) -> Option<Evidence> {
        self.latest_sign(cause)
            .map(|message| self.message_evidence(message))
    }

    /// What the node showed of the pod's processes.
    pub fn process_evidence(&self) -> Option<Evidence> {
        let view = self.pod_view()?;
        let text = match view.processes.get() {
            Err(why) => format!("its processes could not be read: {why}"),
            Ok(_) if self.is_stopped() => "no process is left".to_owned(),
            Ok(_) => {
                let names = self.processes().map(|process| &process.name);
                let all = count(
                    self.processes()
                        .count()
                        .saturating_add(view.unlisted_processes),
                    "process",
                );
                match view.unlisted_processes {
                    0 => format!("{all} left: {}", few(names)),
                    _ => format!("{all} left, such as {}", few(names.take(3))),
                }
            }
        };
        Some(self.pod_evidence(text))
    }

    /// A process, with the pod that it belongs to.
    pub fn describe_holder(&self, holder: &Holder) -> String {
        let neighbour = self
            .node()
            .into_iter()
            .flat_map(|node| &node.neighbours)
            .find(|neighbour| Some(&neighbour.id.uid) == holder.pod.as_ref());
        neighbour.map_or_else(
            || holder.to_string(),
            |neighbour| format!("{holder} of {}", neighbour.id),
        )
    }
}
