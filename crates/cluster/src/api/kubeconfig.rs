//! Reading the kubeconfig the way kubectl does. See `Load` in
//! <https://github.com/kubernetes/client-go/blob/v0.34.3/tools/clientcmd/loader.go>.

use std::env;
use std::path::{Path, PathBuf};

use kube::config::{Kubeconfig, KubeconfigError};

/// The files to read, those that win first. `explicit` is `--kubeconfig`.
pub(super) fn files(explicit: Option<&Path>) -> Vec<PathBuf> {
    if let Some(file) = explicit {
        return vec![file.to_owned()];
    }

    let variable = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut listed: Vec<PathBuf> = env::split_paths(&variable).collect();
    listed.retain(|file| !file.as_os_str().is_empty());
    if listed.is_empty() {
        return Vec::from_iter(env::home_dir().map(|home| home.join(".kube").join("config")));
    }

    // If none exists, the error names the first.
    if listed.iter().any(|file| file.exists()) {
        listed.retain(|file| file.exists());
    }
    listed
}

pub(super) fn read(files: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    let (first, rest) = files.split_first().ok_or(KubeconfigError::FindPath)?;
    rest.iter()
        .try_fold(Kubeconfig::read_from(first)?, |merged, file| {
            merged.merge(Kubeconfig::read_from(file)?)
        })
}
