//! `auth-provider: oidc`, as in
//! <https://github.com/kubernetes/client-go/blob/v0.34.3/plugin/pkg/client/auth/oidc/oidc.go>.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Request, Uri, header};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use kube::config::KubeConfigOptions;
use serde_json::{Value, json};
use unwedge_core::facts::Json;

use super::Credential;
use crate::api::kubeconfig::UserEntry;
use crate::error::describe;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token is replaced this long before it expires.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// What one request to the identity provider gets.
const DEADLINE: Duration = Duration::from_secs(30);

type Settings = HashMap<String, String>;

/// One user's identity provider and tokens.
#[derive(Clone)]
pub(super) struct Provider {
    settings: Arc<Mutex<Settings>>,
    entry: Option<UserEntry>,
}

impl Provider {
    pub fn new(settings: Settings, entry: Option<UserEntry>) -> Self {
        Self {
            entry,
            settings: Arc::new(Mutex::new(settings)),
        }
    }

    fn settings(&self) -> std::sync::MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn id_token(&self, was_refused: bool) -> Result<Credential, String> {
        let known = unexpired(&self.settings());
        if let Some(credential) = known.filter(|_| !was_refused) {
            return Ok(credential);
        }

        // A task of its own, so that a request which is given up loses no token that was issued.
        let provider = self.clone();
        let renewal = tokio::spawn(async move { provider.renew().await });
        let result = renewal.await.map_err(|error| error.to_string()).flatten();
        result.map_err(|why| format!("cannot renew the OIDC token: {why}"))
    }

    async fn renew(&self) -> Result<Credential, String> {
        let mut settings = self.settings().clone();

        // kubectl may have renewed it meanwhile, and so have spent our refresh token. This also
        // shows that the next one can be saved.
        let stored = self.exchange_with_file(&Settings::new()).await?;
        if expiry(&stored) > expiry(&settings) {
            settings = stored;
            self.settings().clone_from(&settings);
            if let Some(credential) = unexpired(&settings) {
                return Ok(credential);
            }
        }

        let answer = refresh(&settings).await?;
        let tokens: Settings = [(ID_TOKEN, "id_token"), (REFRESH_TOKEN, "refresh_token")]
            .into_iter()
            .filter_map(|(name, field)| Some((name.to_owned(), answer[field].text()?)))
            .collect();
        self.settings().extend(tokens.clone());
        self.exchange_with_file(&tokens).await?;

        let token = tokens
            .get(ID_TOKEN)
            .ok_or("the provider gave no id_token")?;
        Ok(Credential {
            token: Some(token.clone()),
            expires: expiry(&tokens),
            ..Credential::default()
        })
    }

    /// Saves `tokens`, and returns the settings that the kubeconfig has then. It does neither if
    /// the user has since logged in elsewhere under the same name.
    async fn exchange_with_file(&self, tokens: &Settings) -> Result<Settings, String> {
        let Some(entry) = &self.entry else {
            return Ok(Settings::new());
        };
        let own = self.settings().clone();
        let exchange = |user: &mut Value| {
            let config = user.pointer_mut("/auth-provider/config")?;
            let mut stored: Settings = serde_json::from_value(config.clone()).ok()?;
            let is_same = |name: &str| stored.get(name) == own.get(name);
            if !is_same("idp-issuer-url") || !is_same("client-id") {
                return None;
            }
            stored.extend(tokens.clone());
            *config = json!(stored);
            Some(stored)
        };
        Ok(entry.edit(exchange).await?.unwrap_or_default())
    }
}

/// When the id token should be replaced.
fn expiry(settings: &Settings) -> Option<Timestamp> {
    let claims = settings.get(ID_TOKEN)?.split('.').nth(1)?;
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    let expires = Timestamp::from_second(claims["exp"].as_i64()?).ok()?;
    expires.checked_sub(MARGIN).ok()
}

fn unexpired(settings: &Settings) -> Option<Credential> {
    let expires = expiry(settings).filter(|expires| *expires > Timestamp::now())?;
    Some(Credential {
        token: settings.get(ID_TOKEN).cloned(),
        expires: Some(expires),
        ..Credential::default()
    })
}

/// Spends the refresh token, and returns the provider's answer.
async fn refresh(settings: &Settings) -> Result<Value, String> {
    let setting = |name: &str| {
        settings
            .get(name)
            .ok_or_else(|| format!("the kubeconfig has no {name}; log in again"))
    };
    let token = setting(REFRESH_TOKEN)?;
    let client = setting("client-id")?;
    let secret = setting("client-secret").map_or("", String::as_str);
    let issuer = setting("idp-issuer-url")?.trim_end_matches('/');

    let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
    let endpoint = ask(settings, discovery, String::new()).await?["token_endpoint"].string();
    let post = || {
        Request::post(&endpoint).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
    };
    let form = |extra: &[(&str, &str)]| {
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("grant_type", "refresh_token"), ("refresh_token", token)])
            .extend_pairs(extra.iter().filter(|(_, value)| !value.is_empty()))
            .finish()
    };

    // Providers take the client's secret in a header or in the form, and do not say which.
    let escape = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let basic = BASE64_STANDARD.encode(format!("{}:{}", escape(client), escape(secret)));
    let with_header = post().header(header::AUTHORIZATION, format!("Basic {basic}"));
    if let Ok(answer) = ask(settings, with_header, form(&[])).await {
        return Ok(answer);
    }
    ask(
        settings,
        post(),
        form(&[("client_id", client), ("client_secret", secret)]),
    )
    .await
}

async fn ask(
    settings: &Settings,
    request: http::request::Builder,
    body: String,
) -> Result<Value, String> {
    let mut request = request
        .body(body.into_bytes().into())
        .map_err(|error| describe(&error))?;

    // kube's client takes a server, and then paths below it.
    let mut url = request.uri().clone().into_parts();
    let path = url
        .path_and_query
        .replace(http::uri::PathAndQuery::from_static("/"));
    *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
    let server = Uri::from_parts(url).map_err(|error| describe(&error))?;
    let mut config = config_for(&server, settings).await?;
    config.default_retry = false;

    let exchange = async {
        let response = kube::Client::try_from(config)?.send(request).await?;
        Ok::<_, kube::Error>((
            response.status(),
            response.into_body().collect().await?.to_bytes(),
        ))
    };
    let (status, body) = tokio::time::timeout(DEADLINE, exchange)
        .await
        .map_err(|_| "the provider does not answer")?
        .map_err(|error| describe(&error))?;

    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if status.is_success() {
        Ok(answer)
    } else {
        Err(format!(
            "the provider answers {status} {}; log in again",
            answer["error"].string()
        ))
    }
}

/// A client's settings for one of the provider's servers. They come by way of a kubeconfig,
/// because only then does kube heed `HTTPS_PROXY`.
async fn config_for(server: &Uri, settings: &Settings) -> Result<kube::Config, String> {
    let kubeconfig = json!({
        "current-context": "provider",
        "contexts": [{"name": "provider", "context": {"cluster": "provider"}}],
        "clusters": [{"name": "provider", "cluster": {
            "server": server.to_string(),
            "certificate-authority": settings.get("idp-certificate-authority"),
            "certificate-authority-data": settings.get("idp-certificate-authority-data"),
        }}],
    });
    let kubeconfig = serde_json::from_value(kubeconfig).map_err(|error| describe(&error))?;
    kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .map_err(|error| describe(&error))
}
