//! The one choice of cryptography for every TLS connection.

use std::sync::{Arc, LazyLock};

use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;

/// The process's provider, installed on first use.
pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let provider = ring();
        // Libraries that make their own connections take the installed one. This fails only if
        // there is one already.
        let _ = provider.clone().install_default();
        Arc::new(provider)
    });
    PROVIDER.clone()
}

/// Clients send their first key for X25519. Preferring another group would cost each handshake a
/// second round.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds quickly with only a C compiler"
)]
fn ring() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    provider
        .kx_groups
        .sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}
