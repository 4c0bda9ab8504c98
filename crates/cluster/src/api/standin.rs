//! An API server in memory, for the tests that need to choose its answers and the time.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http::{Method, Request, Response};
use kube::client::Body;
use serde_json::Value;

use super::{Api, DEFAULT_DEADLINE};

impl Api {
    /// One whose every request goes to `answer`, with its body. That gives a status and a body, or
    /// `None` to hang.
    pub(crate) fn standing_in(
        answer: impl FnMut(&Method, Value) -> Option<(u16, Value)> + Send + 'static,
    ) -> Self {
        let answer = Arc::new(Mutex::new(answer));
        let service = tower::service_fn(move |request: Request<Body>| {
            let answer = Arc::clone(&answer);
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await.unwrap())
                    .unwrap_or_default();
                let reply = answer.lock().unwrap()(&head.method, body);
                let Some((status, body)) = reply else {
                    return std::future::pending().await;
                };
                let response = Response::builder()
                    .status(status)
                    .header("retry-after", "3");
                Ok::<_, Infallible>(
                    response
                        .body(Body::from(body.to_string().into_bytes()))
                        .unwrap(),
                )
            }
        });
        Self {
            client: kube::Client::new(service, "default"),
            roots: Vec::new(),
            server: "the stand-in".to_owned(),
            context: None,
            namespace: "default".to_owned(),
            deadline: DEFAULT_DEADLINE,
            clock: Arc::default(),
        }
    }
}
