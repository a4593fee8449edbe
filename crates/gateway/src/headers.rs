//! Takes out the headers that must not pass through the gateway.

use http::header::{ACCEPT_ENCODING, CONNECTION, TE, UPGRADE};
use http::{HeaderMap, HeaderValue};

use crate::model::Redactor;

/// The headers that concern only one connection.
const HOP_HEADERS: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "transfer-encoding",
    "upgrade",
    "expect",
    "alt-svc",
];

pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Removes the headers that concern only one connection, apart from a WebSocket's and gRPC's.
pub(super) fn remove_hop_headers(headers: &mut HeaderMap) {
    let websocket = is_websocket(headers);
    // `Connection` may name further headers that concern only this connection.
    let mut listed = Vec::new();
    for value in headers.get_all(CONNECTION) {
        if let Ok(names) = value.to_str() {
            listed.extend(names.split(',').map(|name| name.trim().to_owned()));
        }
    }
    for name in listed.iter().map(String::as_str).chain(HOP_HEADERS) {
        headers.remove(name);
    }
    // gRPC needs `TE: trailers` to reach the server.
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
    let mut leaking = Vec::new();
    for (name, value) in headers.iter() {
        if redactor.holds_secret(name.as_ref()) || redactor.holds_secret(value.as_bytes()) {
            leaking.push(name.clone());
        }
    }
    for name in leaking {
        headers.remove(name);
    }
}
