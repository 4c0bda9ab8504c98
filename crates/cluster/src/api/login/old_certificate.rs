//! Client certificates of X.509 version 1, which `openssl x509 -req` long made by default.
//!
//! The API server accepts them. rustls cannot parse one, and tries only to compare it with the
//! key. It skips that for a key which does not show its public half: see `keys_match` in
//! <https://github.com/rustls/rustls/blob/v/0.23.49/rustls/src/crypto/signer.rs>.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::AuthInfo;
use rustls::crypto::{CryptoProvider, KeyProvider, ring};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use x509_parser::x509::X509Version;

use crate::api::connection::from_pem;

/// Makes rustls accept the user's certificate, if it is such a one. That holds for the whole
/// process, and has to come before its first TLS client.
pub(super) fn admit(user: &AuthInfo) {
    if version(user) == Some(X509Version::V1) {
        #[allow(deprecated, reason = "it is the provider that kube uses")]
        let provider = CryptoProvider {
            key_provider: &UncheckedKeys,
            ..ring::default_provider()
        };
        // If another is installed, building the client says what is wrong.
        let _ = provider.install_default();
    }
}

fn version(user: &AuthInfo) -> Option<X509Version> {
    let pem = match &user.client_certificate_data {
        Some(data) => BASE64_STANDARD.decode(data).ok()?,
        None => std::fs::read(user.client_certificate.as_ref()?).ok()?,
    };
    let chain = from_pem(&pem);
    let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
    Some(certificate.version())
}

#[derive(Debug)]
struct UncheckedKeys;

impl KeyProvider for UncheckedKeys {
    fn load_private_key(
        &self,
        key: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(UncheckedKey(ring::sign::any_supported_type(
            &key,
        )?)))
    }
}

/// It leaves out `public_key`.
#[derive(Debug)]
struct UncheckedKey(Arc<dyn SigningKey>);

impl SigningKey for UncheckedKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
