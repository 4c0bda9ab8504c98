//! The kubelet's log through the API server, for those who have no way to the node.

use std::time::Duration;

use http::header;
use unwedge_core::facts::{Object, Resource};

use crate::api::{Api, Call, path};
use crate::error::{Error, Result};

const DEADLINE: Duration = Duration::from_secs(8);
const LINES_PER_POD: usize = 200;
const RECENT_LINES: usize = 20;

impl Api {
    /// The end of a kubelet's log, from the journal or else from its usual file.
    pub(crate) async fn kubelet_log(&self, node: &str) -> Result<String> {
        let root = format!("{}/proxy/logs/", path(&Resource::nodes(), None, Some(node)));
        let call = |rest: &str| Call {
            deadline: Some(DEADLINE),
            ..Call::get(format!("{root}{rest}"), "*/*")
        };
        let mut file = call("kubelet.log");
        file.headers.push((header::RANGE, "bytes=-4000000"));

        for call in [call("?query=kubelet&tailLines=10000"), file] {
            match self.send(&call).await {
                // With queries switched off, the answer is a listing of /var/log.
                Ok(body) if body.len() > 1000 && !body.starts_with(b"<") => {
                    return Ok(String::from_utf8_lossy(&body).into_owned());
                }
                // The API server has just answered the other requests.
                Err(Error::Unreachable { cause, .. }) => {
                    return Err(Error::Node(format!("the kubelet on {node}: {cause}")));
                }
                Err(error) if error.code().is_none_or(|code| code == 403) => return Err(error),
                _ => {}
            }
        }

        Err(Error::Node(
            "a kubelet does not serve its log; enableSystemLogQuery turns that on".to_owned(),
        ))
    }
}

/// The latest lines that name the pod by its UID, or by its name where they give no UID.
pub(crate) fn about<'a>(log: &'a str, pod: &Object) -> Vec<&'a str> {
    let name = format!("pod=\"{}\"", pod.id.path());
    let is_about = |line: &&str| {
        line.contains(&pod.id.uid) || (line.contains(&name) && !line.contains("podUID="))
    };
    // What came before the pod was added was said of an earlier one with its name.
    let is_own = |line: &&str| {
        !(line.contains("SyncLoop ADD") && line.contains(&format!("\"{}\"", pod.id.path())))
    };
    let mut lines: Vec<&str> = log
        .lines()
        .rev()
        .take_while(is_own)
        .filter(is_about)
        .take(LINES_PER_POD)
        .collect();

    // A kubelet that has lost its runtime says so every few seconds, and nothing about any pod.
    lines.extend(log.lines().rev().take(RECENT_LINES).find(|line| {
        line.contains("Skipping pod synchronization")
            || line.contains("GenericPLEG: Unable to retrieve pods")
    }));
    lines.reverse();
    lines
}
