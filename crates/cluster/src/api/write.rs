//! Every change that a repair makes in the API. Safety rule 6: each is tied to a UID.

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use unwedge_core::facts::{Json, Reference, Resource, Webhook};
use unwedge_core::safety::{Inert, Proof};

use crate::api::{Api, Call, path, path_of};
use crate::error::{Error, Result};

impl Api {
    /// Safety rule 2: the only way to delete a stuck pod with no grace.
    pub(crate) async fn release(&self, proof: Proof) -> Result<()> {
        let pod =
            proof.pod(Timestamp::now()).ok_or_else(|| Error::Unsafe("the proof is no longer fresh".to_owned()))?;
        self.delete(&Resource::pods(), pod, Some(0)).await
    }

    /// Succeeds if the object is gone, or another has taken its name.
    pub(crate) async fn delete(&self, resource: &Resource, id: &Reference, grace_seconds: Option<u64>) -> Result<()> {
        let options = json!({"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": id.uid}});
        match self.send(&Call::with_body(Method::DELETE, path_of(resource, id), &options)).await {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Applies a JSON patch to this very object.
    pub(crate) async fn patch(
        &self,
        resource: &Resource,
        id: &Reference,
        operations: impl IntoIterator<Item = Value>,
    ) -> Result<Value> {
        let patch =
            [json!({"op": "test", "path": "/metadata/uid", "value": id.uid})].into_iter().chain(operations).collect();
        self.json(&Call::with_body(Method::PATCH, path_of(resource, id), &patch)).await
    }

    /// `current` is the object as it was just read and saved.
    pub(crate) async fn remove_finalizer(&self, inert: &Inert<'_>, current: &Value, name: &str) -> Result<()> {
        let Some(at) = current["metadata"]["finalizers"].items().position(|it| it == name) else { return Ok(()) };
        let (object, path) = (inert.object(), format!("/metadata/finalizers/{at}"));
        let operations = [json!({"op": "test", "path": path, "value": name}), json!({"op": "remove", "path": path})];
        self.patch(&object.resource, &object.id, operations).await.map(drop)
    }

    /// Takes one webhook out of its configuration, and deletes the configuration if that was the last.
    pub(crate) async fn remove_webhook(&self, webhook: &Webhook, current: &Value) -> Result<()> {
        let (resource, webhooks) = (webhook.resource(), current["webhooks"].items());
        match webhooks.clone().position(|it| it["name"] == *webhook.name) {
            None => Ok(()),
            Some(_) if webhooks.len() == 1 => self.delete(&resource, &webhook.configuration, None).await,
            Some(at) => {
                let check = json!({"op": "test", "path": format!("/webhooks/{at}/name"), "value": webhook.name});
                self.patch(
                    &resource,
                    &webhook.configuration,
                    [check, json!({"op": "remove", "path": format!("/webhooks/{at}")})],
                )
                .await
                .map(drop)
            }
        }
    }

    /// Tells `kubectl describe`. A terminating namespace takes no events, and the user may lack the right, so this may fail.
    pub(crate) async fn post_event(
        &self,
        resource: &Resource,
        id: &Reference,
        reason: &str,
        message: &str,
    ) -> Result<()> {
        self.post_named_event(None, resource, id, reason, message).await
    }

    pub(crate) async fn post_named_event(
        &self,
        name: Option<&str>,
        resource: &Resource,
        id: &Reference,
        reason: &str,
        message: &str,
    ) -> Result<()> {
        let (now, namespace) = (format!("{:.0}", self.now()), id.namespace.as_deref().unwrap_or("default"));
        let event = json!({
            "metadata": name.map_or_else(|| json!({"generateName": "unwedge-"}), |name| json!({"name": name})),
            "involvedObject": {"apiVersion": resource.api_version(), "kind": id.kind, "namespace": id.namespace, "name": id.name, "uid": id.uid},
            "type": "Warning", "reason": reason, "message": &message[..message.floor_char_boundary(1000)],
            "source": {"component": "unwedge"}, "reportingComponent": "unwedge",
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        let call = Call::with_body(Method::POST, path(&Resource::events(), Some(namespace), None), &event);
        self.send(&Call { deadline: Some(std::time::Duration::from_secs(5)), ..call }).await.map(drop)
    }
}
