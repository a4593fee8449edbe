//! The one choice of cryptography for every TLS connection.

use std::sync::Arc;

use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;

/// The process's provider, installed on first use.
pub fn provider() -> Arc<CryptoProvider> {
    // This fails only when one is installed already.
    let _ = ring().install_default();
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring()))
}

/// Clients send their first key for X25519. Preferring another group would cost each handshake a second round.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly with only a C compiler")]
fn ring() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}
