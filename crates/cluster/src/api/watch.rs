//! Following a collection: one list, then changes.

use std::pin::Pin;
use std::time::Duration;

use futures::stream::LocalBoxStream;
use futures::{AsyncBufReadExt, Stream, StreamExt, future, stream};
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use unwedge_core::facts::{Json, Resource};

use crate::api::list::Query;
use crate::api::{Api, Call, JSON};
use crate::error::{Error, describe};

/// The server ends each watch after this many seconds, so a longer silence is a connection that has
/// died.
const LIFETIME_SECONDS: u32 = 90;
/// The pause before listing again, and so the pace of one who may list but not watch.
const PAUSE: Duration = Duration::from_secs(2);

/// News about a collection.
#[derive(Debug)]
pub(crate) enum Change {
    /// All that it holds now. It comes whenever changes may have been missed.
    Reset(Vec<Value>),
    Put(Value),
    Gone(Value),
    /// It could not be read. That is tried again.
    Trouble(Error),
}

struct Watch<'a> {
    api: &'a Api,
    query: Query,
    /// The version up to which all changes are known.
    version: Option<String>,
    lines: Option<Pin<Box<dyn Stream<Item = std::io::Result<String>> + 'a>>>,
}

/// A type as kube describes it.
pub(crate) fn api_resource(resource: &Resource) -> ApiResource {
    let Resource {
        group,
        version,
        plural,
        kind,
    } = resource.clone();
    ApiResource {
        group,
        version,
        api_version: resource.api_version(),
        kind,
        plural,
    }
}

impl Api {
    /// Follows a collection in all namespaces for ever, for a daemon. After a failure it backs off
    /// with jitter, so that thousands of agents do not meet a recovering API server at once.
    pub(crate) fn follow(&self, query: Query) -> LocalBoxStream<'_, Change> {
        let api = kube::Api::<DynamicObject>::all_with(
            self.client.clone(),
            &api_resource(&query.resource),
        );
        let config = watcher::Config {
            label_selector: query.labels,
            field_selector: query.fields,
            ..watcher::Config::default()
        };

        let json = |object: DynamicObject| serde_json::to_value(object).unwrap_or_default();
        let mut listed = Vec::new();
        let change = move |event: watcher::Result<Event<DynamicObject>>| {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => listed.push(json(object)),
                Ok(Event::InitDone) => return Some(Change::Reset(std::mem::take(&mut listed))),
                Ok(Event::Apply(object)) => return Some(Change::Put(json(object))),
                Ok(Event::Delete(object)) => return Some(Change::Gone(json(object))),
                Err(error) => return Some(Change::Trouble(Error::Watch(describe(&error)))),
            }
            None
        };
        let events = watcher(api, config.timeout(LIFETIME_SECONDS)).default_backoff();
        events.map(change).filter_map(future::ready).boxed_local()
    }

    /// Follows a collection for a drain, which needs two things that [`Self::follow`] cannot do. It
    /// goes on from the `version` of a list that was made already, and it falls back to lists for a
    /// user who may not watch.
    pub(crate) fn watch(
        &self,
        query: Query,
        version: Option<String>,
    ) -> LocalBoxStream<'_, Change> {
        let watch = Watch {
            api: self,
            query,
            version,
            lines: None,
        };
        stream::unfold((watch, true), async |(mut watch, is_first)| {
            Some((watch.next(is_first).await, (watch, false)))
        })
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
            let event: Value = match timeout(
                Duration::from_secs(u64::from(LIFETIME_SECONDS) + 15),
                lines.next(),
            )
            .await
            {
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

        self.lines = None;
        self.version = None;
        if is_pause_due {
            sleep(PAUSE).await;
        }

        match self
            .api
            .list_at(&self.query, |json| Some(json.clone()))
            .await
        {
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
            && let Ok(Ok(body)) = timeout(
                Duration::from_secs(15),
                self.api.client.request_stream(request),
            )
            .await
        {
            self.lines = Some(Box::pin(body.lines()));
        }
    }
}
