//! Finding a cluster the way kubectl does.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use kube::Config;
use kube::config::{KubeConfigOptions, KubeconfigError};
use x509_parser::pem::Pem;

use super::kubeconfig::{self, UserEntry};
use crate::error::{Error, Result, describe};

/// kubectl's flags that choose a cluster and a user.
#[derive(Clone, Default)]
pub struct Connection {
    /// `--kubeconfig`.
    pub kubeconfig: Option<PathBuf>,
    /// `--context`.
    pub context: Option<String>,
    /// `--cluster`.
    pub cluster: Option<String>,
    /// `--user`.
    pub user: Option<String>,
    /// `--as`.
    pub impersonate: Option<String>,
    /// `--as-group`.
    pub impersonate_groups: Vec<String>,
    /// `--as-uid`.
    pub impersonate_uid: Option<String>,
    /// `--server`.
    pub server: Option<String>,
    /// `--token`.
    pub token: Option<String>,
    /// `--certificate-authority`.
    pub authority: Option<PathBuf>,
    /// `--client-certificate` and `--client-key`.
    pub identity: Option<(String, String)>,
    /// `--tls-server-name`.
    pub tls_server_name: Option<String>,
    /// `--insecure-skip-tls-verify`.
    pub is_insecure: bool,
    /// `--request-timeout`.
    pub deadline: Option<Duration>,
}

impl Connection {
    pub(crate) async fn config(&self) -> Result<Config> {
        let server = self.server.as_deref().map(|url| {
            let url = if url.contains("://") {
                url.to_owned()
            } else {
                format!("https://{url}")
            };
            url.parse::<http::Uri>()
                .map_err(|error| Error::Usage(format!("--server: {error}")))
        });
        let mut config = match (self.load().await, server.transpose()?) {
            (Ok(mut config), server) => {
                config.cluster_url = server.unwrap_or(config.cluster_url);
                config
            }
            (Err(_), Some(server)) if self.kubeconfig.is_none() && self.context.is_none() => {
                Config::new(server)
            }
            (Err(error), _) => return Err(Error::Config(describe(&error))),
        };

        if self.token.is_some() || self.identity.is_some() {
            config.auth_info = kube::config::AuthInfo::default();
            config.auth_info.token = self.token.clone().map(Into::into);
            (
                config.auth_info.client_certificate,
                config.auth_info.client_key,
            ) = self.identity.clone().unzip();
        }

        if is_open_to_listeners(&config.cluster_url) {
            config.auth_info = kube::config::AuthInfo::default();
        }

        if self.impersonate.is_some() {
            config.auth_info.impersonate.clone_from(&self.impersonate);
            config
                .auth_info
                .impersonate_uid
                .clone_from(&self.impersonate_uid);
            config.auth_info.impersonate_groups = Some(self.impersonate_groups.clone());
        }

        if let Some(file) = &self.authority {
            let pem = std::fs::read(file).map_err(|error| {
                Error::Usage(format!(
                    "--certificate-authority {}: {error}",
                    file.display()
                ))
            })?;
            config.root_cert = Some(crate::api::connection::from_pem(&pem));
            config.root_cert_file = None;
        }

        config.tls_server_name = self.tls_server_name.clone().or(config.tls_server_name);
        config.accept_invalid_certs |= self.is_insecure;
        Ok(config)
    }

    /// The context that chooses the server, unless a flag does.
    pub(crate) fn context_name(&self) -> Option<String> {
        if self.server.is_some() || self.cluster.is_some() {
            return None;
        }
        let current = || kubeconfig::read(&self.files()).ok()?.current_context;
        self.context.clone().or_else(current)
    }

    /// Where its kubeconfig has the user's credentials.
    pub(super) fn user_entry(&self) -> Option<UserEntry> {
        let files = self.files();
        let of_context = || {
            let merged = kubeconfig::read(&files).ok()?;
            let name = self.context.clone().or(merged.current_context)?;
            let mut contexts = merged.contexts.into_iter();
            contexts.find(|context| context.name == name)?.context?.user
        };
        UserEntry::find(&files, self.user.clone().or_else(of_context)?)
    }

    fn files(&self) -> Vec<PathBuf> {
        kubeconfig::files(self.kubeconfig.as_deref())
    }

    async fn load(&self) -> Result<Config, KubeconfigError> {
        let is_explicit = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some();
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
        };
        match kubeconfig::read(&self.files()) {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
            Err(error) if is_explicit => Err(error),
            Err(error) => Config::incluster().map_err(|_| error),
        }
    }
}

/// Whether a credential would cross a network in clear. kubectl sends none without TLS.
fn is_open_to_listeners(server: &http::Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    server.scheme_str() != Some("https") && !is_local
}

/// The certificates in a PEM file, as DER.
pub(crate) fn from_pem(pem: &[u8]) -> Vec<Vec<u8>> {
    Pem::iter_from_buffer(pem)
        .map_while(Result::ok)
        .filter(|block| block.label == "CERTIFICATE")
        .map(|block| block.contents)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_credential_crosses_a_network_in_clear() {
        for (server, is_sent) in [
            ("https://api.invalid", true),
            ("http://api.invalid", false),
            ("http://[::1]:8001", true),
        ] {
            let connection = Connection {
                server: Some(server.to_owned()),
                token: Some("secret".to_owned()),
                ..Connection::default()
            };
            let config = connection.config().await.unwrap();
            assert_eq!(config.auth_info.token.is_some(), is_sent, "{server}");
        }
    }
}
