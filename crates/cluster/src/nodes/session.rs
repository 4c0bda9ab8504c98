//! Sending the node program to a shell on a node, and talking to it.

use std::borrow::Cow;
use std::path::Path;
use std::process::Stdio;
use std::str::FromStr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use unwedge_core::text::redact;
use unwedge_protocol::{Hello, PROTOCOL, Request, Response};

use crate::error::{Error, Result};

/// How long a shell gets to answer for the first time.
const CONNECT: Duration = Duration::from_secs(20);
/// How long the program gets to arrive and start.
const UPLOAD: Duration = Duration::from_secs(90);
/// No answer of an honest node comes near this.
const LONGEST_LINE: u64 = 256 << 20;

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
        if words.is_empty() { Err("the command is empty".to_owned()) } else { Ok(Self(words)) }
    }
}

impl Template {
    pub(crate) fn fill(&self, node: &str, address: Option<&str>) -> Result<Vec<String>> {
        // A kubelet chooses its own address, and ssh hands its words to a shell.
        let is_plain = |text: &&str| {
            text.starts_with(|c: char| c != '-')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.:_".contains(c))
        };
        let fill = |word: &String| {
            [("{node}", Some(node)), ("{address}", address)].into_iter().try_fold(word.clone(), |word, (key, value)| {
                match value.filter(is_plain) {
                    _ if !word.contains(key) => Ok(word),
                    Some(value) => Ok(word.replace(key, value)),
                    None => Err(Error::Node(format!("the API gives no plain value for {key}"))),
                }
            })
        };
        self.0.iter().map(fill).collect()
    }
}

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
        let failed = |why: &dyn std::fmt::Display| Error::Usage(format!("--node-binary {}: {why}", path.display()));
        let program = std::fs::read(path).map_err(|error| failed(&error))?;
        architecture(&program).ok_or_else(|| failed(&"not a Linux program for a known processor"))?;
        Ok(Self(vec![program.into()]))
    }

    fn suited_to(&self, machine: &str) -> Result<&[u8]> {
        let have: Vec<&str> = self.0.iter().filter_map(|program| architecture(program)).collect();
        let have = if have.is_empty() {
            "none is built in".to_owned()
        } else {
            format!("the one at hand is for {}", have.join(" and "))
        };
        let program = self.0.iter().find(|program| architecture(program) == Some(machine)).map(AsRef::as_ref);
        program.ok_or_else(|| {
            Error::Node(format!(
                "it needs a node program for {machine}, and {have}; build unwedge-node for it and give --node-binary"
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

/// Saves what follows on standard input in the first folder that has room and allows programs, and runs it from there
/// with its name already removed. It is one line, so that the shell has read all of it before the program comes.
fn loader(size: usize) -> String {
    let steps = [
        "umask 077",
        "for d in /run /tmp /var/tmp /dev/shm /var/lib /dev \"$HOME\"",
        "do f=\"$d/.unwedge-node.$$\"",
        "if (set -C && echo >\"$f\") 2>/dev/null",
        &format!(
            "then (chmod 700 \"$f\" && \"$f\" && head -c {size} /dev/zero >\"$f\") </dev/null 2>/dev/null && break"
        ),
        "rm -f \"$f\"",
        "fi",
        "f=",
        "done",
        "[ -n \"$f\" ] || { echo 'no folder on it has room for a program and allows it to run' >&2; exit 2; }",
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

/// A machine that turns a login down is running.
fn before_any_answer(error: Error) -> Error {
    let text = error.to_string();
    if ["Permission denied", "Host key", "sudo:"].iter().any(|words| text.contains(words)) {
        error
    } else {
        Error::Silence(text)
    }
}

/// The node program, running on one machine. It ends when this is dropped.
pub(crate) struct Session {
    input: Box<dyn AsyncWrite + Unpin + Send>,
    output: BufReader<Box<dyn AsyncRead + Unpin + Send>>,
    complaints: Option<JoinHandle<String>>,
    /// What the errors call the way to the node.
    way: String,
    child: Option<Child>,
    /// After a call that failed or was abandoned, the next line may be its late answer.
    is_broken: bool,
}

impl Session {
    /// Runs `words` with `sh` appended.
    pub fn spawn(words: &[String]) -> Result<Self> {
        let words: Vec<&str> = words.iter().map(String::as_str).chain(["sh"]).collect();
        let way = format!("`{}`", redact(&words.join(" ")));
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let failed = |why: &dyn std::fmt::Display| Error::Node(format!("cannot run {way}: {why}; check --via"));
        let mut child = command.spawn().map_err(|error| failed(&error))?;
        let (Some(input), Some(output), Some(errors)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(failed(&"it has no pipes"));
        };
        Ok(Self { child: Some(child), ..Self::over(way, input, output, errors) })
    }

    pub fn over(
        way: String,
        input: impl AsyncWrite + Unpin + Send + 'static,
        output: impl AsyncRead + Unpin + Send + 'static,
        mut errors: impl AsyncRead + Unpin + Send + 'static,
    ) -> Self {
        let complaints = tokio::spawn(async move {
            let mut text = Vec::new();
            let _ = (&mut errors).take(16 << 10).read_to_end(&mut text).await;
            let _ = tokio::io::copy(&mut errors, &mut tokio::io::sink()).await;
            redact(&String::from_utf8_lossy(&text))
        });
        Self {
            input: Box::new(input),
            output: BufReader::new(Box::new(output)),
            complaints: Some(complaints),
            way,
            child: None,
            is_broken: false,
        }
    }

    /// Sends the program and starts it.
    pub async fn start(mut self, programs: &Programs) -> Result<Self> {
        let machine = self
            .exchange(b"echo; echo unwedge-machine $(uname -s) $(uname -m)\n", "unwedge-machine ", CONNECT)
            .await
            .map_err(before_any_answer)?;
        let Some(machine) = machine.strip_prefix("unwedge-machine Linux ") else {
            return Err(Error::Node(format!("{} does not lead to a Linux machine", self.way)));
        };
        let program = programs.suited_to(machine.trim())?;
        self.exchange(loader(program.len()).as_bytes(), "unwedge-ready", CONNECT).await?;
        let hello = self
            .exchange(program, "", UPLOAD)
            .await
            .map_err(|error| Error::Node(format!("the node program did not start: {error}")))?;
        match serde_json::from_str::<Hello>(&hello) {
            Ok(hello) if hello.unwedge_node_protocol == PROTOCOL => Ok(self),
            Ok(Hello { unwedge_node_protocol: theirs, version }) => Err(Error::Node(format!(
                "the node program {version} speaks protocol {theirs}, and this release speaks {PROTOCOL}; give --node-binary one of the same release"
            ))),
            Err(_) => Err(Error::Node("the program that was sent is not unwedge-node; check --node-binary".to_owned())),
        }
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    pub async fn call<T: DeserializeOwned>(&mut self, request: &Request, deadline: Duration) -> Result<T> {
        let garbled = |error: serde_json::Error| Error::Node(format!("the node program was not understood: {error}"));
        let mut line = serde_json::to_vec(request).map_err(garbled)?;
        line.push(b'\n');
        let answer = self.exchange(&line, "{", deadline).await?;
        serde_json::from_str::<Response<T>>(&answer).map_err(garbled)?.map_err(|why| Error::Node(redact(&why)))
    }

    /// Sends `bytes`, and returns the first line that starts with `marker`. Others are a login's greetings.
    async fn exchange(&mut self, bytes: &[u8], marker: &str, deadline: Duration) -> Result<String> {
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(Error::Node(format!("the connection through {} was lost", self.way)));
        }
        let talk = async {
            self.input.write_all(bytes).await.ok()?;
            self.input.flush().await.ok()?;
            loop {
                let mut line = Vec::new();
                (&mut self.output)
                    .take(LONGEST_LINE)
                    .read_until(b'\n', &mut line)
                    .await
                    .ok()
                    .filter(|length| *length > 0)?;
                if line.starts_with(marker.as_bytes()) {
                    return Some(String::from_utf8_lossy(&line).into_owned());
                }
            }
        };
        match tokio::time::timeout(deadline, talk).await {
            Ok(Some(line)) => {
                self.is_broken = false;
                Ok(line)
            }
            Ok(None) => Err(Error::Node(self.last_words().await)),
            Err(_) => Err(Error::Node(format!("no answer through {} within {}s", self.way, deadline.as_secs()))),
        }
    }

    async fn last_words(&mut self) -> String {
        let patience = Duration::from_secs(2);
        let (mut status, mut said) = (String::new(), String::new());
        if let Some(child) = &mut self.child
            && let Ok(Ok(ended)) = tokio::time::timeout(patience, child.wait()).await
        {
            status = format!(" with {ended}");
        }
        if let Some(complaints) = self.complaints.take()
            && let Ok(Ok(text)) = tokio::time::timeout(patience, complaints).await
            && !text.is_empty()
        {
            said = format!(": {text}");
        }
        format!("{} ended{status}{said}; check that --via gives a root shell on the node", self.way)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_split_before_it_is_filled() {
        let template: Template = "ssh -o 'A b' core@{address} {node}".parse().unwrap();
        assert_eq!(template.fill("a", Some("fd00::1")).unwrap(), ["ssh", "-o", "A b", "core@fd00::1", "a"]);
    }

    #[test]
    fn an_address_cannot_become_an_option_or_a_command() {
        let template: Template = "ssh {address}".parse().unwrap();
        for address in [Some("-oProxyCommand=x"), Some("a;reboot"), Some(""), None] {
            assert!(template.fill("a", address).is_err(), "{address:?}");
        }
    }
}
