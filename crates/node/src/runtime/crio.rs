//! What is particular to CRI-O.

use std::path::{Path, PathBuf};

use unwedge_protocol::is_transparent_handler;

use crate::host::{Host, Result};
use crate::install::option;
use crate::process::Task;

/// CRI-O's default runtime, if the node cannot see into it.
///
/// CRI-O records an empty handler for a pod that names no runtime class, whichever runtime is the default:
/// <https://github.com/cri-o/cri-o/blob/v1.34.3/server/sandbox_run.go>.
pub(crate) fn opaque_default(host: &Host, tasks: &[Task]) -> Option<String> {
    match default_runtime(host, tasks) {
        Ok(name) => name.filter(|name| !is_transparent_handler(name)),
        Err(error) => Some(format!("CRI-O's default runtime ({error})")),
    }
}

/// The one that a flag or the configuration names. The built-in default is runc or crun.
fn default_runtime(host: &Host, tasks: &[Task]) -> Result<Option<String>> {
    let daemon = tasks.iter().find(|task| task.name == "crio");
    let arguments = daemon.map(|task| task.arguments(host)).transpose()?.unwrap_or_default();
    if let Some(name) = option(&arguments, "--default-runtime") {
        return Ok(Some(name));
    }

    let file = option(&arguments, "--config").unwrap_or_else(|| "/etc/crio/crio.conf".to_owned());
    let folder = option(&arguments, "--config-dir").unwrap_or_else(|| "/etc/crio/crio.conf.d".to_owned());
    let mut files = vec![PathBuf::from(file)];
    files.extend(host.names(&folder)?.iter().map(|name| Path::new(&folder).join(name)));

    let mut name = None;
    for file in files.iter().filter(|file| !host.path(file).is_dir()) {
        let text = host.text(file)?.unwrap_or_default();
        name = text.lines().find_map(setting).map(str::to_owned).or(name);
    }
    Ok(name)
}

fn setting(line: &str) -> Option<&str> {
    let (key, value) = line.split_once('=')?;
    let is_default_runtime = key.trim().rsplit('.').next() == Some("default_runtime") && !key.contains('#');
    value.split(['"', '\'']).nth(1).filter(|_| is_default_runtime)
}

/// The OCI runtime that this conmon was started with, if it looks after one of `ids`.
pub(crate) fn monitored_with<'a>(
    host: &Host,
    conmon: &Task,
    ids: impl IntoIterator<Item = &'a String>,
) -> Option<String> {
    let arguments = conmon.arguments(host).ok()?;
    let id = option(&arguments, "-c")?;
    option(&arguments, "-r").filter(|_| ids.into_iter().any(|other| *other == id))
}
