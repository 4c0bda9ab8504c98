//! The pods that the API binds to a node.

use std::collections::BTreeSet;

use unwedge_core::facts::{Detail, Object, Resource};
use unwedge_core::identity::Identified;
use unwedge_protocol::Site;

use crate::api::Api;
use crate::api::list::Query;
use crate::error::Result;

/// The pods that the API binds to a node.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tenants(pub Vec<Object>);

impl Tenants {
    pub async fn read(api: &Api, node: &str) -> Result<Self> {
        api.list(&Query::pods_on(node), |json| Some(Object::from_json(&Resource::pods(), json))).await.map(Self)
    }

    /// The UIDs under which the node knows them.
    pub fn uids(&self, keep: impl Fn(&Object) -> bool) -> BTreeSet<String> {
        let uids = |object: &Object| [Some(object.id.uid.clone()), object.pod().and_then(|pod| pod.mirror_of.clone())];
        self.0.iter().filter(|object| keep(object)).flat_map(uids).flatten().collect()
    }

    pub fn site(&self, kubelet: &Identified) -> Site {
        Site { root: kubelet.root.clone(), live: self.uids(|object| object.deletion.is_none()) }
    }

    /// Notes which of a pod's volumes a live pod on the same node may be about to use.
    pub fn mark_shared(&self, object: &mut Object) {
        let Detail::Pod(pod) = &mut object.detail else { return };
        let is_live_neighbour = |other: &&Object| other.deletion.is_none() && other.id.namespace == object.id.namespace;
        let others: Vec<&String> = self
            .0
            .iter()
            .filter(is_live_neighbour)
            .filter_map(Object::pod)
            .filter(|it| !it.is_terminal())
            .flat_map(|it| &it.claims)
            .collect();
        pod.volumes.iter_mut().for_each(|volume| volume.shared = others.contains(&&volume.claim));
    }
}
