//! Takes out the headers that must not pass through the gateway.

use http::header::{ACCEPT_ENCODING, CONNECTION, TE, UPGRADE};
use http::{HeaderMap, HeaderValue};

use crate::model::Redactor;

pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Removes the headers that concern only one connection, apart from a WebSocket's and gRPC's.
pub(super) fn remove_hop_headers(headers: &mut HeaderMap) {
    let websocket = is_websocket(headers);
    let listed = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let listed: Vec<String> = listed
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_owned())
        .collect();
    let fixed = [
        "connection",
        "keep-alive",
        "proxy-connection",
        "proxy-authorization",
        "transfer-encoding",
        "upgrade",
    ];
    for name in listed
        .iter()
        .map(String::as_str)
        .chain(fixed)
        .chain(["expect", "alt-svc"])
    {
        headers.remove(name);
    }
    if headers.get(TE).is_some_and(|value| value != "trailers") {
        headers.remove(TE);
    }
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Asks for a reply that can be searched for keys as it is.
pub(super) fn ask_uncompressed(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for name in [
        "connect-accept-encoding",
        "grpc-accept-encoding",
        "sec-websocket-extensions",
    ] {
        headers.remove(name);
    }
}

/// Takes out of a reply's headers all that is not for the sandbox.
pub(super) fn scrub_headers(headers: &mut HeaderMap, redactor: &Redactor) {
    remove_hop_headers(headers);
    let is_secret = |bytes: &[u8]| redactor.holds_secret(bytes);
    let leaks = headers
        .iter()
        .filter(|(name, value)| is_secret(name.as_ref()) || is_secret(value.as_bytes()));
    for name in leaks.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        headers.remove(name);
    }
}
