//! Checking a kubelet's client certificate against the cluster's CA.

use unwedge_core::facts::{Json, Resource};
use unwedge_core::identity::Certificate;
use x509_parser::certificate::X509Certificate;
use x509_parser::prelude::FromDer;

use crate::api::Api;
use crate::api::connection::from_pem;

/// The CAs of the server and of its clients, which differ on k3s and OpenShift.
pub(crate) async fn authorities(api: &Api) -> Vec<Vec<u8>> {
    let published = api
        .get(
            &Resource::v1("", "configmaps", "ConfigMap"),
            Some("kube-system"),
            "extension-apiserver-authentication",
        )
        .await;
    let clients = published
        .ok()
        .flatten()
        .map(|json| json["data"]["client-ca-file"].string())
        .unwrap_or_default();
    [api.roots.clone(), from_pem(clients.as_bytes())].concat()
}

/// Expiry is ignored: a certificate that has run out is a common reason for a silent node, and
/// still says whose it was.
pub(crate) fn read(pem: &str, authorities: &[Vec<u8>]) -> Option<Certificate> {
    let der = from_pem(pem.as_bytes()).into_iter().next()?;
    let (_, certificate) = X509Certificate::from_der(&der).ok()?;
    let node = certificate
        .subject()
        .iter_common_name()
        .next()?
        .as_str()
        .ok()?
        .strip_prefix("system:node:")?
        .to_owned();
    let has_signed = |der: &Vec<u8>| {
        X509Certificate::from_der(der)
            .is_ok_and(|(_, ca)| certificate.verify_signature(Some(ca.public_key())).is_ok())
    };
    Some(Certificate {
        node,
        is_trusted: authorities.iter().any(has_signed),
    })
}
