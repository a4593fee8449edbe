//! The gateway's certificate authority. Its key never leaves memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::lock::lock;
use super::token::token;

/// A secret with wildcard hosts lets the sandbox ask for any number of names.
const MAX_CACHED_HOSTS: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    servers: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Result<Authority> {
        let mut params = params(&token("ca"), Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Authority {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            servers: Mutex::default(),
        })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// The TLS settings of a server for `host`, a name or an address.
    pub fn server(&self, host: &str) -> Result<Arc<ServerConfig>> {
        let mut servers = lock(&self.servers);
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        let mut params = params("evalctl gateway", vec![host.to_owned()])?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later refuse a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let mut server = ServerConfig::builder_with_provider(evalctl_base::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        if servers.len() >= MAX_CACHED_HOSTS {
            servers.clear();
        }
        let server = Arc::new(server);
        servers.insert(host.to_owned(), server.clone());
        Ok(server)
    }
}

/// Valid from a week ago, since the clock of an engine's virtual machine may lag.
fn params(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let now = jiff::Timestamp::now().as_second();
    let day = |days: i64| {
        date_time_ymd(1970, 1, 1) + Duration::from_secs((now + days * 86_400).unsigned_abs())
    };
    let mut params = CertificateParams::new(hosts)?;
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = day(-7);
    params.not_after = day(35);
    Ok(params)
}
