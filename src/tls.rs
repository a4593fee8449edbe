//! The one choice of cryptography for every TLS connection.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The process's provider, installed on first use.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly with only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    // This fails only when one is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}
