//! Following a collection: one list, then changes.

use std::pin::Pin;
use std::time::Duration;

use futures::stream::LocalBoxStream;
use futures::{AsyncBufReadExt, StreamExt, stream};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use unwedge_core::facts::Json;

use crate::api::list::Query;
use crate::api::{Api, Call, JSON};
use crate::error::Error;

/// The server ends each watch after this many seconds, so a longer silence is a connection that has died.
const LIFETIME_SECONDS: u64 = 90;
/// The pause before listing again, and so the pace of one who may list but not watch.
const PAUSE: Duration = Duration::from_secs(2);

/// News about a collection.
#[derive(Debug)]
pub(crate) enum Change {
    /// All that it holds now. It comes whenever changes may have been missed.
    Reset(Vec<Value>),
    Put(Value),
    Gone(Value),
    /// It could not be listed. That is tried again.
    Trouble(Error),
}

struct Watch<'a> {
    api: &'a Api,
    query: Query,
    /// The version up to which all changes are known.
    version: Option<String>,
    lines: Option<Pin<Box<dyn futures::Stream<Item = std::io::Result<String>> + 'a>>>,
}

impl Api {
    /// Never ends. Without a `version` to go on from, it begins with a list.
    pub(crate) fn watch(&self, query: Query, version: Option<String>) -> LocalBoxStream<'_, Change> {
        let watch = Watch { api: self, query, version, lines: None };
        stream::unfold((watch, true), async |(mut watch, is_first)| Some((watch.next(is_first).await, (watch, false))))
            .boxed_local()
    }
}

impl Watch<'_> {
    async fn next(&mut self, is_first: bool) -> Change {
        let mut is_pause_due = !is_first;
        while let Some(version) = self.version.clone() {
            is_pause_due = true;
            if self.lines.is_none() {
                self.open(&version).await;
            }
            let Some(lines) = &mut self.lines else { break };
            let event: Value = match timeout(Duration::from_secs(LIFETIME_SECONDS + 15), lines.next()).await {
                Ok(Some(Ok(line))) => serde_json::from_str(&line).unwrap_or_default(),
                Ok(None) => {
                    self.lines = None;
                    sleep(PAUSE / 10).await;
                    continue;
                }
                _ => break,
            };
            self.version = event["object"]["metadata"]["resourceVersion"].text();
            match event["type"].as_str() {
                Some("ADDED" | "MODIFIED") => return Change::Put(event["object"].clone()),
                Some("DELETED") => return Change::Gone(event["object"].clone()),
                Some("BOOKMARK") => {}
                _ => break,
            }
        }
        (self.lines, self.version) = (None, None);
        if is_pause_due {
            sleep(PAUSE).await;
        }
        match self.api.list_at(&self.query, |json| Some(json.clone())).await {
            Ok((items, version)) => {
                self.version = Some(version);
                Change::Reset(items)
            }
            Err(error) => Change::Trouble(error),
        }
    }

    async fn open(&mut self, version: &str) {
        let lifetime = LIFETIME_SECONDS.to_string();
        let url = self.query.url(&[
            ("watch", "true"),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &lifetime),
        ]);
        if let Ok(request) = Call::get(url, JSON).request()
            && let Ok(Ok(body)) = timeout(Duration::from_secs(15), self.api.client.request_stream(request)).await
        {
            self.lines = Some(Box::pin(body.lines()));
        }
    }
}
