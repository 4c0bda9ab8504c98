//! Reading and changing the kubeconfig the way kubectl does. See `Load` in
//! <https://github.com/kubernetes/client-go/blob/v0.34.3/tools/clientcmd/loader.go>.

use std::env;
use std::error::Error;
use std::fs::{self, File};
use std::io::{ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kube::config::{Kubeconfig, KubeconfigError};
use serde_json::Value;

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

/// One of the `users` of one file.
#[derive(Clone)]
pub(super) struct UserEntry {
    file: PathBuf,
    name: String,
}

impl UserEntry {
    /// The first with this name, which is the one that counts.
    pub fn find(files: &[PathBuf], name: String) -> Option<Self> {
        let has_it = |file: &&PathBuf| {
            Kubeconfig::read_from(file)
                .is_ok_and(|config| config.auth_infos.iter().any(|user| user.name == name))
        };
        let file = files.iter().find(has_it)?.clone();
        Some(Self { file, name })
    }

    /// Changes its `user` under kubectl's lock. It fails if the file cannot be written, also when
    /// there is no change.
    pub async fn edit<T>(&self, change: impl FnOnce(&mut Value) -> T) -> Result<T, String> {
        let failed = |why: &dyn Error| format!("cannot change {}: {why}", self.file.display());
        let _lock = Lock::take(&self.file).await.map_err(|why| failed(&why))?;
        self.edit_locked(change).map_err(|why| failed(&*why))
    }

    fn edit_locked<T>(&self, change: impl FnOnce(&mut Value) -> T) -> Result<T, Box<dyn Error>> {
        let mut file = File::options().read(true).write(true).open(&self.file)?;
        let before: Value = serde_saphyr::from_str(&std::io::read_to_string(&file)?)?;

        let mut document = before.clone();
        let user = document
            .get_mut("users")
            .and_then(Value::as_array_mut)
            .and_then(|users| users.iter_mut().find(|user| user["name"] == self.name))
            .ok_or("its user has gone")?;
        let result = change(&mut user["user"]);
        if document != before {
            overwrite(&mut file, serde_saphyr::to_string(&document)?.into_bytes())?;
        }
        Ok(result)
    }
}

/// In place, as kubectl does, so that the file keeps its links, its owner and its mode. Blank lines
/// reserve the room first, so that it is whole after every step, also on a full disk.
fn overwrite(file: &mut File, mut text: Vec<u8>) -> Result<(), Box<dyn Error>> {
    let old = usize::try_from(file.seek(std::io::SeekFrom::End(0))?)?;
    let new = text.len();
    file.write_all(&vec![b'\n'; new.saturating_sub(old)])?;
    file.sync_data()?;

    text.resize(new.max(old), b'\n');
    file.rewind()?;
    file.write_all(&text)?;
    file.set_len(u64::try_from(new)?)?;
    Ok(file.sync_data()?)
}

/// The file by which kubectl keeps two programs from changing a kubeconfig at once. Nothing is
/// waited for while it is held, because Ctrl-C would leave it behind.
struct Lock(PathBuf);

impl Lock {
    async fn take(file: &Path) -> std::io::Result<Self> {
        let path = file.with_added_extension("lock");
        for _ in 0..50 {
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                result => return result.map(|_| Self(path)),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(std::io::Error::other(format!(
            "{} exists; remove it if no kubectl runs",
            path.display()
        )))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
