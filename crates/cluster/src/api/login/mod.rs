//! A client that stays logged in.
//!
//! kube's own would run a plugin three times with no deadline, never renew a certificate from it,
//! and keep a rotated refresh token to itself, which logs the user out of kubectl.

mod exec;
mod oidc;
mod old_certificate;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kube::client::Body;
use kube::config::AuthInfo;
use kube::{Client, Config};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tower::BoxError;

use super::kubeconfig::UserEntry;
use crate::error::{Error, Result, describe};

/// What a plugin or an identity provider gets, unless `--request-timeout` says. A person may have
/// to log in.
const DEADLINE: Duration = Duration::from_secs(180);
/// A new credential that is refused is not replaced for this long, since the next would be too.
const REFUSAL_STANDS: Duration = Duration::from_secs(10);

/// What a source has issued.
#[derive(Default)]
struct Credential {
    token: Option<String>,
    /// A certificate and its key, as a kubeconfig holds them.
    identity: Option<(String, String)>,
    expires: Option<Timestamp>,
}

enum Source {
    Plugin(Box<kube::config::ExecConfig>),
    Oidc(oidc::Provider),
}

/// A client with one credential.
#[derive(Clone)]
struct Session {
    client: Client,
    began: Instant,
    expires: Option<Timestamp>,
    has_worked: bool,
    was_refused: bool,
}

struct Login {
    config: Config,
    source: Source,
    deadline: Duration,
    session: Mutex<Option<Session>>,
}

/// A client for `config`, whose credentials came from `entry`.
pub(super) async fn client(
    mut config: Config,
    entry: Option<UserEntry>,
    deadline: Option<Duration>,
) -> Result<Client> {
    let Some(source) = Source::take(&mut config.auth_info, entry) else {
        return build(config);
    };
    let namespace = config.default_namespace.clone();
    let login = Arc::new(Login {
        config,
        source,
        deadline: deadline.unwrap_or(DEADLINE),
        session: Mutex::default(),
    });

    // Now, so that a failure is the kubeconfig's and not taken for an outage.
    login.session().await?;
    let service = tower::service_fn(move |request| Arc::clone(&login).send(request));
    Ok(Client::new(service, namespace))
}

fn build(config: Config) -> Result<Client> {
    old_certificate::admit(&config.auth_info);
    Client::try_from(config).map_err(|error| Error::Config(describe(&error)))
}

impl Source {
    /// Takes out of `user` what has to be renewed.
    fn take(user: &mut AuthInfo, entry: Option<UserEntry>) -> Option<Self> {
        if let Some(provider) = user
            .auth_provider
            .take_if(|provider| provider.name == "oidc")
        {
            return Some(Self::Oidc(oidc::Provider::new(provider.config, entry)));
        }

        // As in client-go, a credential that is written down wins over a plugin.
        let plugin = user.exec.take()?;
        user.token.take_if(|token| token.expose_secret().is_empty());
        let written = [
            &user.token_file,
            &user.username,
            &user.client_certificate,
            &user.client_certificate_data,
        ];
        let has_other = user.token.is_some() || written.iter().any(|field| field.is_some());
        (!has_other).then(|| Self::Plugin(Box::new(plugin)))
    }

    async fn issue(&self, was_refused: bool) -> Result<Credential, String> {
        match self {
            Self::Plugin(plugin) => exec::run(plugin).await,
            Self::Oidc(provider) => provider.id_token(was_refused).await,
        }
    }
}

impl Login {
    /// The current session, or a new one if that has ended.
    async fn session(&self) -> Result<Session> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.has_ended()) {
            return Ok(session.clone());
        }

        let was_refused = current.as_ref().is_some_and(|session| session.was_refused);
        let late = |_| format!("no credentials within {}s", self.deadline.as_secs());
        let credential = tokio::time::timeout(self.deadline, self.source.issue(was_refused))
            .await
            .map_err(late)
            .flatten()
            .map_err(|why| Error::Config(unwedge_core::text::redact(&why)))?;

        let mut config = self.config.clone();
        config.auth_info.token = credential.token.map(Into::into);
        if let Some((certificate, key)) = credential.identity {
            config.auth_info.client_certificate_data = Some(certificate);
            config.auth_info.client_key_data = Some(key.into());
        }
        let session = Session {
            client: build(config)?,
            began: Instant::now(),
            expires: credential.expires,
            has_worked: false,
            was_refused: false,
        };
        Ok(current.insert(session).clone())
    }

    /// Sends a request, and once more if its credential turns out to have ended. A request that
    /// was not let in has had no effect.
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let attempt = async || -> Result<(Response<Body>, bool), BoxError> {
            let session = self.session().await?;
            let request = Request::from_parts(head.clone(), body.clone().into());
            let response = session.client.send(request).await?;
            let is_refused = response.status() == StatusCode::UNAUTHORIZED;
            let may_renew = self.note(&session, is_refused).await;
            Ok((response, is_refused && may_renew))
        };

        match attempt().await? {
            (_, true) => Ok(attempt().await?.0),
            (response, false) => Ok(response),
        }
    }

    /// Notes how the server took a session's credential. Returns whether the next request would
    /// have another.
    async fn note(&self, used: &Session, is_refused: bool) -> bool {
        let mut current = self.session.lock().await;
        let Some(session) = current
            .as_mut()
            .filter(|session| session.began == used.began)
        else {
            return true;
        };
        session.has_worked |= !is_refused;
        session.was_refused |= is_refused;
        session.has_ended()
    }
}

impl Session {
    fn has_ended(&self) -> bool {
        let has_expired = self
            .expires
            .is_some_and(|expires| expires <= Timestamp::now());
        let is_tried = self.has_worked || self.began.elapsed() > REFUSAL_STANDS;
        has_expired || (self.was_refused && is_tried)
    }
}
