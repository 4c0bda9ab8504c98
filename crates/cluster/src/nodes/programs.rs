//! The node programs at hand, and the script that starts one on a node.

use std::borrow::Cow;
use std::path::Path;

use crate::error::{Error, Result};

/// The node programs that can be sent.
#[derive(Debug, Clone, Default)]
pub struct Programs(Vec<Cow<'static, [u8]>>);

impl Programs {
    /// The ones that were built in.
    pub fn embedded(programs: &[&'static [u8]]) -> Self {
        Self(programs.iter().copied().map(Cow::Borrowed).collect())
    }

    /// The one that `--node-binary` names.
    pub fn from_file(path: &Path) -> Result<Self> {
        let failed = |why: &dyn std::fmt::Display| {
            Error::Usage(format!("--node-binary {}: {why}", path.display()))
        };
        let program = std::fs::read(path).map_err(|error| failed(&error))?;
        architecture(&program)
            .ok_or_else(|| failed(&"not a Linux program for a known processor"))?;
        Ok(Self(vec![program.into()]))
    }

    pub(super) fn suited_to(&self, machine: &str) -> Result<&[u8]> {
        let have: Vec<&str> = self
            .0
            .iter()
            .filter_map(|program| architecture(program))
            .collect();
        let have = if have.is_empty() {
            "none is built in".to_owned()
        } else {
            format!("the one at hand is for {}", have.join(" and "))
        };
        let program = self
            .0
            .iter()
            .find(|program| architecture(program) == Some(machine))
            .map(AsRef::as_ref);
        program.ok_or_else(|| {
            Error::Node(format!(
                "it needs a node program for {machine}, and {have}; build unwedge-node for it and \
                 give --node-binary"
            ))
        })
    }
}

/// An ELF file's processor, as `uname -m` names it.
fn architecture(program: &[u8]) -> Option<&'static str> {
    match program.strip_prefix(b"\x7fELF")?.get(14..16)? {
        [62, 0] => Some("x86_64"),
        [183, 0] => Some("aarch64"),
        [40, 0] => Some("armv7l"),
        [21, 0] => Some("ppc64le"),
        [243, 0] => Some("riscv64"),
        [0, 22] => Some("s390x"),
        _ => None,
    }
}

/// Saves what follows on standard input in the first folder that has room and allows programs, and
/// runs it from there with its name already removed. It is one line, so that the shell has read all
/// of it before the program comes.
pub(super) fn loader(size: usize) -> String {
    let steps = [
        "umask 077",
        "for d in /run /tmp /var/tmp /dev/shm /var/lib /dev \"$HOME\"",
        "do f=\"$d/.unwedge-node.$$\"",
        "if (set -C && echo >\"$f\") 2>/dev/null",
        &format!(
            "then (chmod 700 \"$f\" && \"$f\" && head -c {size} /dev/zero >\"$f\") </dev/null \
             2>/dev/null && break"
        ),
        "rm -f \"$f\"",
        "fi",
        "f=",
        "done",
        "[ -n \"$f\" ] || { echo 'no folder on it has room for a program and allows it to run' \
         >&2; exit 2; }",
        "trap 'rm -f \"$f\"' EXIT HUP INT TERM PIPE",
        "echo unwedge-ready",
        &format!("head -c {size} >\"$f\""),
        &format!("[ $(wc -c <\"$f\") -eq {size} ] || exit 2"),
        "exec 3<\"$f\"",
        "rm -f \"$f\"",
        "exec /proc/self/fd/3\n",
    ];
    steps.join("; ")
}
