//! Leader election, in which a leader that cannot renew stops before another can start.
//!
//! It works as client-go's does:
//! <https://github.com/kubernetes/client-go/blob/v0.34.3/tools/leaderelection/leaderelection.go>.
//! No clock is compared with another. A leader counts from before it sent its last renewal, and a
//! candidate from after it saw that renewal, for longer. Every write carries the version that was
//! read, so a late one cannot win.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use unwedge_core::facts::{Json, Resource};

use crate::api::{Api, Call, path};
use crate::error::{Error, Result};

const NAME: &str = "unwedge";
/// How long a candidate waits after the last renewal that it saw.
const DURATION_SECONDS: u64 = 15;
/// How long a leader goes on after its last renewal.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// One attempt that hangs must leave time for another.
const ATTEMPT: Duration = Duration::from_secs(3);

/// One process's part in the election.
pub(super) struct Election<'a> {
    api: &'a Api,
    identity: &'a str,
    /// The lease's spec as it was last seen, and since when it has been so.
    observed: Option<(Value, Instant)>,
    /// Until when this process may act.
    leads_until: Instant,
}

impl<'a> Election<'a> {
    pub fn new(api: &'a Api, identity: &'a str) -> Self {
        Self {
            api,
            identity,
            observed: None,
            leads_until: Instant::now(),
        }
    }

    /// Waits until this process leads. Fails if it is not permitted to.
    pub async fn win(&mut self) -> Result<()> {
        let mut is_first = true;
        loop {
            match self.attempt().await {
                Ok(true) => return Ok(()),
                // A server that is starting refuses everybody for a moment.
                Err(error) if is_first && error.is_lack_of_permission() => return Err(error),
                Ok(false) | Err(_) => sleep(RETRY).await,
            }
            is_first = false;
        }
    }

    /// Renews the lease, and returns as soon as this process may no longer act.
    pub async fn hold(&mut self) {
        loop {
            let deadline = self.leads_until;
            let renewal = async {
                sleep(RETRY).await;
                self.attempt().await
            };
            if matches!(timeout_at(deadline, renewal).await, Err(_) | Ok(Ok(false)))
                || Instant::now() >= self.leads_until
            {
                return;
            }
        }
    }

    /// Takes or renews the lease, unless another holds it. Returns whether this process now does.
    async fn attempt(&mut self) -> Result<bool> {
        let began = Instant::now();
        let late = |_| self.api.unreachable("no answer about the lease".to_owned());
        let is_ours = timeout(
            ATTEMPT,
            Self::claim(self.api, self.identity, &mut self.observed),
        )
        .await
        .map_err(late)??;
        if is_ours {
            self.leads_until = began + RENEW_DEADLINE;
        }
        Ok(is_ours && Instant::now() < self.leads_until)
    }

    async fn claim(
        api: &Api,
        identity: &str,
        observed: &mut Option<(Value, Instant)>,
    ) -> Result<bool> {
        let namespace = Some(api.default_namespace());
        let current = api.get(&Resource::leases(), namespace, NAME).await?;
        let mut lease = current
            .clone()
            .unwrap_or_else(|| json!({"metadata": {"name": NAME}, "spec": {}}));
        let spec = &mut lease["spec"];

        if observed.as_ref().is_none_or(|(earlier, _)| earlier != spec) {
            *observed = Some((spec.clone(), Instant::now()));
        }
        let duration = Duration::from_secs(
            spec["leaseDurationSeconds"]
                .as_u64()
                .unwrap_or(DURATION_SECONDS),
        );
        let has_run_out = observed
            .as_ref()
            .is_some_and(|(_, since)| since.elapsed() >= duration);
        let holder = spec["holderIdentity"].text();
        if holder.as_ref().is_some_and(|holder| holder != identity) && !has_run_out {
            return Ok(false);
        }

        let now = json!(format!("{:.6}", api.now()));
        if holder.as_deref() != Some(identity) {
            spec["acquireTime"] = now.clone();
            spec["leaseTransitions"] = json!(
                spec["leaseTransitions"]
                    .as_u64()
                    .map_or(0, |count| count + 1)
            );
        }
        spec["holderIdentity"] = json!(identity);
        spec["leaseDurationSeconds"] = json!(DURATION_SECONDS);
        spec["renewTime"] = now;

        let call = match current {
            Some(_) => Call::with_body(
                Method::PUT,
                path(&Resource::leases(), namespace, Some(NAME)),
                &lease,
            ),
            None => Call::with_body(
                Method::POST,
                path(&Resource::leases(), namespace, None),
                &lease,
            ),
        };
        api.send(&call).await.map(|_| true)
    }
}

/// Fails unless the API says at this moment that `identity` holds the lease.
pub(super) async fn confirm(api: &Api, identity: &str) -> Result<()> {
    let lease = api
        .get(&Resource::leases(), Some(api.default_namespace()), NAME)
        .await?
        .unwrap_or_default();
    if lease["spec"]["holderIdentity"] == *identity {
        Ok(())
    } else {
        Err(Error::Unsafe(
            "another controller holds the lease".to_owned(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::{Arc, Mutex};

    use super::*;

    /// A way to one shared lease. Once it is broken, it gives `failure`.
    fn link(lease: &Arc<Mutex<Value>>, is_broken: &Arc<AtomicBool>, failure: Option<u16>) -> Api {
        let lease = Arc::clone(lease);
        let is_broken = Arc::clone(is_broken);
        Api::standing_in(move |method, body| {
            let mut lease = lease.lock().unwrap();
            if is_broken.load(Ordering::Relaxed) {
                return failure.map(|status| (status, json!({})));
            } else if method != Method::GET {
                *lease = body;
            }
            Some((if lease.is_null() { 404 } else { 200 }, lease.clone()))
        })
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_cannot_renew_stops_before_another_starts() {
        for failure in [None, Some(429), Some(500)] {
            let lease = Arc::default();
            let is_broken = Arc::default();
            let apis = [
                link(&lease, &is_broken, failure),
                link(&lease, &Arc::default(), None),
            ];
            let mut leader = Election::new(&apis[0], "first");
            let mut candidate = Election::new(&apis[1], "second");
            leader.win().await.unwrap();

            let (stopped, started, broke) = tokio::join!(
                async {
                    leader.hold().await;
                    Instant::now()
                },
                async {
                    candidate.win().await.unwrap();
                    Instant::now()
                },
                async {
                    sleep(Duration::from_secs(61)).await;
                    is_broken.store(true, Ordering::Relaxed);
                    Instant::now()
                },
            );
            assert!(
                broke < stopped && stopped + Duration::from_secs(5) <= started,
                "{failure:?}"
            );

            assert!(
                confirm(&apis[1], "first").await.is_err()
                    && confirm(&apis[1], "second").await.is_ok()
            );
        }
    }
}
