//! The ways to a root shell on a node.

use std::path::Path;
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

/// What to give in place of `oc debug node` and `kubectl debug node`.
pub(super) const IN_PLACE_OF_DEBUG: &str = "give --via pod, which starts such a pod itself, holds no other pod's mounts, and removes it afterwards";

impl Template {
    /// Whether it is the `debug` command of kubectl or oc.
    pub(super) fn is_debug_command(&self) -> bool {
        self.own_words().any(|word| word == "debug")
            && self
                .program()
                .is_some_and(|name| name == "kubectl" || name == "oc")
    }

    /// Fails for a debug command that would leave a pod behind, and never hear the node program.
    pub(super) fn check_passes_input(&self) -> Result<()> {
        let has = |flags: &[&str]| {
            self.own_words()
                .any(|word| flags.contains(&word.trim_end_matches("=true")))
        };
        let passes_input = if self.program() == Some("oc") {
            has(&["-T", "--no-tty"])
        } else {
            has(&["-i", "-iq", "-qi", "--stdin"]) && !has(&["-t", "--tty"])
        };
        if self.is_debug_command() && !passes_input {
            return Err(Error::Node(format!(
                "this debug command does not pass its input on as it is; {IN_PLACE_OF_DEBUG}"
            )));
        }
        Ok(())
    }

    fn program(&self) -> Option<&str> {
        Path::new(self.0.first()?).file_stem()?.to_str()
    }

    /// The words before `--`.
    fn own_words(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .map(String::as_str)
            .take_while(|word| *word != "--")
    }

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
    fn a_debug_command_has_to_pass_its_input_on() {
        for (command, is_usable) in [
            ("oc debug node/{node} -- chroot /host", false),
            ("oc debug -T node/{node} -- chroot /host", true),
            (
                "/bin/kubectl debug node/{node} -it --image=a -- chroot /host",
                false,
            ),
            ("kubectl debug node/{node} --image=a -- env -i", false),
            (
                "kubectl debug node/{node} -i --image=a -- chroot /host",
                true,
            ),
            ("ssh debug", true),
        ] {
            let template: Template = command.parse().unwrap();
            assert_eq!(
                template.check_passes_input().is_ok(),
                is_usable,
                "{command}"
            );
        }
    }

    #[test]
    fn an_address_cannot_become_an_option_or_a_command() {
        let template: Template = "ssh {address}".parse().unwrap();
        for address in [Some("-oProxyCommand=x"), Some("a;reboot"), Some(""), None] {
            assert!(template.fill("a", address).is_err(), "{address:?}");
        }
    }
}
