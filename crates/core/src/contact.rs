//! Safety rule 4: what a failed visit says about a machine.

use std::fmt;

/// How the attempt to reach a machine ended, when it gave no shell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Contact {
    /// Something on it answered, if only to refuse.
    Alive,
    /// The network says that nothing is there.
    Silent,
    /// The failure may lie anywhere on the way.
    #[default]
    CannotTell,
}

/// Only a machine that runs can say these, in the words of OpenSSH, sudo and the C library.
const ANSWERS: [&str; 12] = [
    "connection refused",
    "connection reset",
    "permission denied",
    "authentication",
    "password",
    "host key",
    "unable to negotiate",
    "banner exchange",
    "received disconnect",
    "host identification",
    "permanently added",
    "sudo:",
];

/// The C library's words for a connection that nothing answered, and Go's. "Network is unreachable"
/// is not among them: that is about this machine.
const SILENCES: [&str; 5] = [
    "no route to host",
    "connection timed out",
    "operation timed out",
    "host is down",
    "i/o timeout",
];

/// The words before the host that a connection was made to.
const DESTINATIONS: [&str; 2] = ["connect to host ", "dial tcp "];

/// OpenSSH's words for a jump host that did not get through to the machine behind it.
const LAST_HOP: &str = "open failed: connect failed:";

impl Contact {
    /// Judges a command that has failed. `has_output` is whether it wrote anything to standard
    /// output, `errors` is its standard error, and `names` are the node's name and address.
    pub fn judge(has_output: bool, errors: &str, names: &[&str]) -> Self {
        let errors = errors.to_lowercase();
        let is_silence = |line: &&str| SILENCES.iter().any(|words| line.contains(words));
        // A jump host or an API server that does not answer says nothing about the node behind it.
        let is_about_node = |line: &str| match destination(line) {
            Some(host) => names.iter().any(|name| is_same(host, name)),
            None => line.contains(LAST_HOP),
        };
        let mut silences = errors.lines().filter(is_silence).peekable();

        if has_output || ANSWERS.iter().any(|words| errors.contains(words)) {
            Self::Alive
        } else if silences.peek().is_some() && silences.all(is_about_node) {
            Self::Silent
        } else {
            Self::CannotTell
        }
    }
}

fn destination(line: &str) -> Option<&str> {
    let (words, rest) = DESTINATIONS
        .iter()
        .find_map(|words| Some((words, line.split_once(words)?.1)))?;
    let host = rest.split(' ').next()?;
    // Go appends the port.
    let host = if words.starts_with("dial") {
        host.trim_end_matches(':').rsplit_once(':')?.0
    } else {
        host
    };
    Some(host.trim_matches(['[', ']']))
}

/// Whether both name one machine, with or without its domain.
fn is_same(host: &str, name: &str) -> bool {
    let name = name.to_lowercase();
    let extends = |long: &str, short: &str| {
        long.strip_prefix(short)
            .is_some_and(|rest| rest.starts_with('.'))
    };
    host == name || extends(host, &name) || extends(&name, host)
}

impl fmt::Display for Contact {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Alive => "alive",
            Self::Silent => "silent",
            Self::CannotTell => "cannot tell",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_all(expected: Contact, errors: &[&str]) {
        for errors in errors {
            assert_eq!(
                Contact::judge(false, errors, &["node-a", "10.0.0.7"]),
                expected,
                "{errors}"
            );
        }
    }

    #[test]
    fn any_answer_is_a_sign_of_life() {
        assert_eq!(
            Contact::judge(
                true,
                "ssh: connect to host node-a port 22: No route to host",
                &["node-a"]
            ),
            Contact::Alive
        );

        assert_all(
            Contact::Alive,
            &[
                "Received disconnect from 10.0.0.7 port 22:2: Too many authentication failures",
                "ssh: connect to host node-a port 22: Connection refused",
                "Unable to negotiate with 10.0.0.7 port 22: no matching host key type found",
                "Connection timed out during banner exchange",
                "root@node-a's password:",
                "sudo: a terminal is required",
            ],
        );
    }

    #[test]
    fn only_the_nodes_own_silence_is_silence() {
        assert_all(
            Contact::Silent,
            &[
                "ssh: connect to host node-a port 22: No route to host",
                "ssh: connect to host node-a.example.com port 22: Connection timed out\r\n",
                "channel 0: open failed: connect failed: No route to host\nstdio forwarding failed",
                "dial tcp 10.0.0.7:22: i/o timeout",
            ],
        );

        assert_all(
            Contact::CannotTell,
            &[
                "",
                "ssh: Could not resolve hostname node-a: Name or service not known",
                "ssh: connect to host node-a port 22: Network is unreachable",
                "ssh: connect to host bastion port 22: Connection timed out",
                "ssh: connect to host node-ab port 22: No route to host",
                "Unable to connect to the server: dial tcp 10.0.0.1:6443: i/o timeout",
                "dial tcp: lookup proxy.example.com: i/o timeout",
                "read tcp 10.0.0.2:4711->10.0.0.7:22: i/o timeout",
                "nc: connect to proxy port 1080 (tcp) failed: Connection timed out",
                "Connection closed by 10.0.0.7 port 22",
            ],
        );
    }
}
