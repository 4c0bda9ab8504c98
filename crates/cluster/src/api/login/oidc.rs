//! `auth-provider: oidc`, as in
//! <https://github.com/kubernetes/client-go/blob/v0.34.3/plugin/pkg/client/auth/oidc/oidc.go>.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Request, Uri, header};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use unwedge_core::facts::Json;

use super::Credential;
use crate::api::connection::from_pem;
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
    home: Option<Home>,
}

/// The entry of a kubeconfig that holds the tokens.
#[derive(Clone)]
struct Home {
    file: PathBuf,
    user: String,
}

impl Provider {
    pub fn new(settings: Settings, files: &[PathBuf]) -> Self {
        Self {
            home: files.iter().find_map(|file| Home::find(file, &settings)),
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
        let _lock = match &self.home {
            Some(home) => Lock::take(&home.file).await?,
            None => None,
        };

        // kubectl may have renewed it meanwhile, and so have spent our refresh token.
        let stored = self.home.as_ref().and_then(Home::read);
        if let Some(stored) = stored.filter(|stored| expiry(stored) > expiry(&settings)) {
            settings = stored;
            self.settings().clone_from(&settings);
            if let Some(credential) = unexpired(&settings) {
                return Ok(credential);
            }
        }

        let answer = refresh(&settings).await?;
        for (name, field) in [(ID_TOKEN, "id_token"), (REFRESH_TOKEN, "refresh_token")] {
            settings.extend(answer[field].text().map(|token| (name.to_owned(), token)));
        }
        self.settings().clone_from(&settings);
        if let Some(Err(error)) = self.home.as_ref().map(|home| home.write(&settings)) {
            tracing::warn!(%error, "cannot save the new OIDC tokens");
        }
        Ok(Credential {
            token: Some(
                answer["id_token"]
                    .text()
                    .ok_or("the provider gave no id_token")?,
            ),
            expires: expiry(&settings),
            ..Credential::default()
        })
    }
}

impl Home {
    fn find(file: &Path, settings: &Settings) -> Option<Self> {
        let document = load(file).ok()?;
        let token = settings.get(REFRESH_TOKEN)?;
        let is_it =
            |user: &&Value| user["user"]["auth-provider"]["config"][REFRESH_TOKEN] == **token;
        let user = document["users"].items().find(is_it)?["name"].text()?;
        Some(Self {
            file: file.to_owned(),
            user,
        })
    }

    fn entry<'a>(&self, document: &'a mut Value) -> Option<&'a mut Value> {
        let users = document.get_mut("users")?.as_array_mut()?;
        let user = users.iter_mut().find(|user| user["name"] == self.user)?;
        user.pointer_mut("/user/auth-provider/config")
    }

    fn read(&self) -> Option<Settings> {
        let mut document = load(&self.file).ok()?;
        serde_json::from_value(self.entry(&mut document)?.take()).ok()
    }

    /// In place, as kubectl does, so that the file keeps its links and its mode.
    fn write(&self, settings: &Settings) -> Result<(), Box<dyn std::error::Error>> {
        let mut document = load(&self.file)?;
        *self.entry(&mut document).ok_or("its user has gone")? = json!(settings);
        Ok(fs::write(&self.file, serde_saphyr::to_string(&document)?)?)
    }
}

fn load(file: &Path) -> Result<Value, Box<dyn std::error::Error>> {
    Ok(serde_saphyr::from_slice(&fs::read(file)?)?)
}

/// The file by which kubectl keeps two programs from changing a kubeconfig at once.
struct Lock(PathBuf);

impl Lock {
    /// `None` in a folder that cannot be written, where kubectl changes nothing either.
    async fn take(file: &Path) -> Result<Option<Self>, String> {
        let path = file.with_added_extension("lock");
        for _ in 0..50 {
            match fs::File::create_new(&path) {
                Ok(_) => return Ok(Some(Self(path))),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(_) => return Ok(None),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(format!(
            "{} exists; remove it if no kubectl runs",
            path.display()
        ))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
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
    let mut config = kube::Config::new(Uri::from_parts(url).map_err(|error| describe(&error))?);
    config.root_cert = authority(settings)?.as_deref().map(from_pem);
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

/// The certificates that the provider is trusted by, if they are not the system's.
fn authority(settings: &Settings) -> Result<Option<Vec<u8>>, String> {
    if let Some(data) = settings.get("idp-certificate-authority-data") {
        let pem = BASE64_STANDARD.decode(data);
        return pem
            .map(Some)
            .map_err(|error| format!("idp-certificate-authority-data: {error}"));
    }
    let read = |file: &String| fs::read(file).map_err(|error| format!("{file}: {error}"));
    settings
        .get("idp-certificate-authority")
        .map(read)
        .transpose()
}
