//! Finalizing a namespace.

use http::Method;
use serde_json::{Value, json};
use unwedge_core::facts::{Json, Object, Resource};
use unwedge_core::remedy::Step;
use unwedge_core::text::few;
use unwedge_core::tokens::Permit;

use crate::api::discovery::Catalogue;
use crate::api::write::misplaced;
use crate::api::{Call, path_of};
use crate::error::{Error, Result};
use crate::observe::Cluster;

impl Cluster {
    /// Removes one of a namespace's own finalizers, after a fresh look has shown every type to be
    /// empty in it.
    pub(crate) async fn finalize_namespace(
        &self,
        permit: Permit<'_>,
        current: &Value,
    ) -> Result<()> {
        let Step::FinalizeNamespace(name) = permit.step() else {
            return Err(misplaced(permit));
        };

        let namespace = Object::from_json(&Resource::namespaces(), current);
        let catalogue = Catalogue::read(&self.api).await?;
        let content = self
            .content(&catalogue, &[namespace.id.name.clone()].into())
            .await;
        let unread: Vec<String> = catalogue
            .stale
            .iter()
            .cloned()
            .chain(
                content
                    .failed
                    .iter()
                    .map(|(resource, _)| resource.to_string()),
            )
            .collect();

        if !unread.is_empty() {
            return Err(Error::Unsafe(format!(
                "it may not be empty: {} could not be listed",
                few(unread)
            )));
        } else if !content.found.is_empty() {
            return Err(Error::Unsafe(format!(
                "it still holds {}",
                few(content
                    .found
                    .iter()
                    .map(|(kind, stub)| format!("{kind}/{}", stub.name)))
            )));
        }

        // The UID and the version in `current` are the update's preconditions.
        let kept: Vec<String> = current["spec"]["finalizers"]
            .strings()
            .into_iter()
            .filter(|other| other != name)
            .collect();
        let mut current = current.clone();
        current["spec"] = json!({"finalizers": kept});

        self.api
            .send(&Call::with_body(
                Method::PUT,
                format!("{}/finalize", path_of(&namespace.resource, &namespace.id)),
                &current,
            ))
            .await
            .map(drop)
    }
}
