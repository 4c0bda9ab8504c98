//! The pods that the API binds to a node.

use std::collections::BTreeSet;

use unwedge_core::facts::{Object, Resource};
use unwedge_core::identity::Identified;
use unwedge_protocol::Site;

use crate::api::Api;
use crate::api::list::Query;
use crate::error::Result;

/// The pods that the API binds to a node.
#[derive(Debug, Clone, Default)]
pub(crate) struct NodePods(pub Vec<Object>);

impl NodePods {
    pub async fn read(api: &Api, node: &str) -> Result<Self> {
        api.list(&Query::pods_on(node), |json| {
            Some(Object::from_json(&Resource::pods(), json))
        })
        .await
        .map(Self)
    }

    /// The UIDs under which the node knows them.
    pub fn uids(&self) -> BTreeSet<String> {
        self.0.iter().flat_map(uids_on_node).collect()
    }

    /// What a request tells the node about them.
    pub fn site(&self, kubelet: &Identified) -> Site {
        let live = self.0.iter().filter(|pod| pod.deletion.is_none());
        Site {
            root: kubelet.root.clone(),
            live: live.flat_map(uids_on_node).collect(),
        }
    }
}

/// A static pod has one UID in the API, and another on its node.
fn uids_on_node(object: &Object) -> impl Iterator<Item = String> {
    [object.id.uid.clone()]
        .into_iter()
        .chain(object.pod().and_then(|pod| pod.mirror_of.clone()))
}
