//! Health and Prometheus metrics, which is all that the agent and the controller serve. No label
//! has an open set of values.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use unwedge_core::Cause;
use unwedge_core::report::{Confidence, Finding, Report};

type Label = [(&'static str, &'static str); 1];

const REQUEST: Duration = Duration::from_secs(10);

/// The metrics of one process.
#[derive(Debug, Default)]
pub struct Metrics {
    registry: Arc<Registry>,
    stuck: Family<Label, Gauge>,
    oldest: Gauge,
    leader: Gauge,
    reported: Gauge,
    repairs: Family<Label, Counter>,
}

impl Metrics {
    /// Registers the metrics of a controller, all at zero.
    pub fn of_controller() -> Self {
        let metrics = Self::default();
        let mut registry = Registry::with_prefix("unwedge");
        registry.register(
            "stuck_objects",
            "Objects whose deletion is stuck, by root cause",
            metrics.stuck.clone(),
        );

        registry.register(
            "oldest_stuck_seconds",
            "How long the oldest cause has lasted",
            metrics.oldest.clone(),
        );

        registry.register(
            "leader",
            "Whether this controller is the one that acts",
            metrics.leader.clone(),
        );
        metrics.show(&Report::empty());
        metrics.with_repairs(registry, &["succeeded", "failed", "withheld"])
    }

    /// Registers the metrics of an agent, all at zero.
    pub fn of_agent() -> Self {
        let metrics = Self::default();
        let mut registry = Registry::with_prefix("unwedge_agent");
        registry.register(
            "reported_pods",
            "Late pods and ghosts on this node",
            metrics.reported.clone(),
        );
        metrics.with_repairs(registry, &["succeeded", "failed"])
    }

    fn with_repairs(self, mut registry: Registry, results: &[&'static str]) -> Self {
        registry.register("repairs", "Repairs, by result", self.repairs.clone());
        // A counter that is absent until its first increment hides that from `rate`.
        for result in results {
            self.repairs.get_or_create(&[("result", result)]).inc_by(0);
        }
        Self {
            registry: Arc::new(registry),
            ..self
        }
    }

    /// Sets the gauges from a report. An object whose cause is not settled counts once, as
    /// `unknown`.
    pub(crate) fn show(&self, report: &Report) {
        let shown_as = |finding: &Finding| match finding.confidence {
            Confidence::Possible => Cause::Unknown,
            Confidence::Likely | Confidence::Proven => finding.cause,
        };
        for cause in Cause::ALL {
            let findings = report
                .findings
                .iter()
                .filter(|finding| shown_as(finding) == *cause);
            let subjects: BTreeSet<_> = findings.flat_map(|finding| &finding.subjects).collect();
            let gauge = self.stuck.get_or_create(&[("cause", cause.id())]);
            gauge.set(subjects.len().try_into().unwrap_or(i64::MAX));
        }

        let oldest = report
            .findings
            .iter()
            .filter_map(|finding| finding.since)
            .min();
        let age = report
            .taken
            .zip(oldest)
            .map(|(now, since)| now.duration_since(since));
        self.oldest.set(age.unwrap_or_default().as_secs());
    }

    pub(crate) fn set_leader(&self, is_leader: bool) {
        self.leader.set(is_leader.into());
    }

    pub(crate) fn set_reported(&self, pods: usize) {
        self.reported.set(pods.try_into().unwrap_or(i64::MAX));
    }

    pub(crate) fn count_repair(&self, result: &'static str) {
        self.repairs.get_or_create(&[("result", result)]).inc();
    }

    /// Serves `/healthz` and `/metrics`, for ever.
    pub async fn serve(&self, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(REQUEST / 10).await;
                continue;
            };

            let registry = self.registry.clone();
            let service = hyper::service::service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(respond(
                    &registry,
                    request.uri().path(),
                )))
            });
            tokio::spawn(tokio::time::timeout(
                REQUEST,
                hyper::server::conn::http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), service),
            ));
        }
    }
}

fn respond(registry: &Registry, path: &str) -> Response<Full<Bytes>> {
    let mut text = String::new();
    let (status, kind) = match path {
        "/healthz" => (StatusCode::OK, "text/plain"),
        "/metrics" if prometheus_client::encoding::text::encode(&mut text, registry).is_ok() => (
            StatusCode::OK,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        ),
        _ => (StatusCode::NOT_FOUND, "text/plain"),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;

    response.headers_mut().insert(
        http::header::CONTENT_TYPE,
        http::HeaderValue::from_static(kind),
    );
    response
}
