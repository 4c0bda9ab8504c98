//! The ways to a root shell on a node.

use std::str::FromStr;

use crate::error::{Error, Result};

/// A way to a root shell on a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Via {
    /// This machine is the node.
    Local,
    /// A command such as `ssh root@{node}`.
    Command(Template),
    /// A privileged pod.
    Pod {
        /// Any image with a shell.
        image: String,
        /// Where the pod is created.
        namespace: String,
    },
}

/// The words of a command, with `{node}` and `{address}` in them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template(Vec<String>);

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = shlex::split(text).ok_or("a quote is not closed")?;
        if words.is_empty() {
            Err("the command is empty".to_owned())
        } else {
            Ok(Self(words))
        }
    }
}

impl Template {
    pub(crate) fn fill(&self, node: &str, address: Option<&str>) -> Result<Vec<String>> {
        // A kubelet chooses its own address, and ssh hands its words to a shell.
        let is_plain = |text: &&str| {
            let is_safe = |c: char| c.is_ascii_alphanumeric() || "-.:_".contains(c);
            text.starts_with(|c| c != '-') && text.chars().all(is_safe)
        };

        let mut words = self.0.clone();
        for (key, value) in [("{node}", Some(node)), ("{address}", address)] {
            for word in words.iter_mut().filter(|word| word.contains(key)) {
                let missing = || Error::Node(format!("the API gives no plain value for {key}"));
                *word = word.replace(key, value.filter(is_plain).ok_or_else(missing)?);
            }
        }
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_split_before_it_is_filled() {
        let template: Template = "ssh -o 'A b' core@{address} {node}".parse().unwrap();
        assert_eq!(
            template.fill("a", Some("fd00::1")).unwrap(),
            ["ssh", "-o", "A b", "core@fd00::1", "a"]
        );
    }

    #[test]
    fn an_address_cannot_become_an_option_or_a_command() {
        let template: Template = "ssh {address}".parse().unwrap();
        for address in [Some("-oProxyCommand=x"), Some("a;reboot"), Some(""), None] {
            assert!(template.fill("a", address).is_err(), "{address:?}");
        }
    }
}
