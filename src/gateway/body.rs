//! Bodies on their way through: decoded, scrubbed and metered chunk by chunk.

use std::io::{self, Read, Write};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};

use super::call::Call;
use super::upstream::remove_hop_headers;
use crate::model::{Redactor, StreamScrubber};
use crate::record::CallEnd;

/// The most that is held in memory of one request, or of one reply that cannot be streamed.
pub(super) const MAX_BUFFERED_BYTES: usize = 64 << 20;
/// How long a provider may say nothing. Models can think for minutes before their first byte.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(15 * 60);

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(super) fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(super) fn unchanged(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

/// The gateway's own answer, in a shape that every provider's client can show, and that none retries in vain.
pub(super) fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let error = serde_json::json!({ "type": "evalctl_gateway", "message": format!("evalctl: {message}") });
    let mut response = Response::new(full(serde_json::json!({ "type": "error", "error": error }).to_string() + "\n"));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if status.is_client_error() {
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response
}

/// Asks for a reply that can be searched for keys as it is.
pub(super) fn ask_uncompressed(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for name in ["connect-accept-encoding", "grpc-accept-encoding", "sec-websocket-extensions"] {
        headers.remove(name);
    }
}

/// A buffer that refuses to grow past the limit, however well its input was compressed.
#[derive(Default)]
pub(super) struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BUFFERED_BYTES {
            return Err(io::Error::other(format!("the body is larger than {} MiB", MAX_BUFFERED_BYTES >> 20)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) enum Decoder {
    Identity,
    Gzip(Box<MultiGzDecoder<Bounded>>),
    Deflate(Box<ZlibDecoder<Bounded>>),
    /// Decoded only at its end.
    Zstd(Bounded),
}

impl Decoder {
    /// The decoder for a message, whose headers are changed to describe the decoded body.
    pub fn take(headers: &mut HeaderMap) -> io::Result<Decoder> {
        let codings: Vec<_> = headers.get_all(CONTENT_ENCODING).iter().map(HeaderValue::as_bytes).collect();
        let decoder = match String::from_utf8_lossy(&codings.join(&b',')).trim().to_ascii_lowercase().as_str() {
            "" | "identity" => return Ok(Decoder::Identity),
            "gzip" | "x-gzip" => Decoder::Gzip(Box::new(MultiGzDecoder::new(Bounded::default()))),
            "deflate" => Decoder::Deflate(Box::new(ZlibDecoder::new(Bounded::default()))),
            "zstd" => Decoder::Zstd(Bounded::default()),
            _ => return Err(io::Error::other("the body's content-encoding is none of gzip, deflate and zstd")),
        };
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
        Ok(decoder)
    }

    fn push(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        let decoded = match self {
            Decoder::Identity => return Ok(chunk),
            Decoder::Gzip(gzip) => gzip.write_all(&chunk).and_then(|()| gzip.flush()).map(|()| gzip.get_mut())?,
            Decoder::Deflate(zlib) => zlib.write_all(&chunk).and_then(|()| zlib.flush()).map(|()| zlib.get_mut())?,
            Decoder::Zstd(encoded) => return encoded.write_all(&chunk).map(|()| Bytes::new()),
        };
        Ok(std::mem::take(&mut decoded.0).into())
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        let mut decoded = Bounded::default();
        if let Decoder::Zstd(encoded) = self {
            let mut rest = encoded.0.as_slice();
            while !rest.is_empty() {
                let mut frame = ruzstd::decoding::StreamingDecoder::new(rest.by_ref()).map_err(io::Error::other)?;
                io::copy(&mut frame, &mut decoded)?;
            }
        }
        Ok(decoded.0.into())
    }
}

/// Reads and decodes a whole body.
pub(super) async fn collect(headers: &mut HeaderMap, mut body: Incoming) -> io::Result<Bytes> {
    let (mut decoder, mut whole) = (Decoder::take(headers)?, Bounded::default());
    while let Some(frame) = tokio::time::timeout(MAX_SILENCE, body.frame()).await? {
        if let Ok(chunk) = frame.map_err(io::Error::other)?.into_data() {
            whole.write_all(&decoder.push(chunk)?)?;
        }
    }
    whole.write_all(&decoder.finish()?)?;
    headers.remove(CONTENT_LENGTH);
    Ok(whole.0.into())
}

/// Takes out of a reply's headers all that is not for the sandbox.
pub(super) fn scrub_headers(headers: &mut HeaderMap, redactor: &Redactor) {
    remove_hop_headers(headers);
    let is_secret = |bytes: &[u8]| redactor.holds_secret(bytes);
    let leaks = headers.iter().filter(|(name, value)| is_secret(name.as_ref()) || is_secret(value.as_bytes()));
    for name in leaks.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Passes a reply on as it arrives, without any of `redactor`'s values. `call` meters it.
pub(super) fn scrubbed(response: Response<Incoming>, redactor: &Redactor, call: Option<Call>) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    // The extensions may hold the server's own reason phrase.
    head.extensions.clear();
    let decoder = match Decoder::take(&mut head.headers) {
        Ok(decoder) => decoder,
        Err(error) => {
            call.into_iter().for_each(|call| call.end(CallEnd::Failed, Some(&error.to_string())));
            return refusal(StatusCode::BAD_GATEWAY, &error.to_string());
        }
    };
    scrub_headers(&mut head.headers, redactor);
    if call.is_some() {
        // The client must not see the reply's end before the meter has.
        head.headers.remove(CONTENT_LENGTH);
    } else if body.is_end_stream() {
        return Response::from_parts(head, full(""));
    }
    let reply = Reply { body, decoder, scrubber: redactor.scrubber(), redactor: redactor.clone(), call };
    let steps = stream::unfold(Some(reply), |reply| async move { Some(reply?.step().await) });
    Response::from_parts(head, StreamBody::new(steps.flatten()).boxed_unsync())
}

struct Reply {
    body: Incoming,
    decoder: Decoder,
    scrubber: StreamScrubber,
    redactor: Redactor,
    call: Option<Call>,
}

type Frames = stream::Iter<std::vec::IntoIter<io::Result<Frame<Bytes>>>>;

impl Reply {
    /// The frames that the next one from upstream gives, and the reply if it goes on.
    async fn step(mut self) -> (Frames, Option<Reply>) {
        match self.read().await {
            Ok((data, trailers, ended)) => {
                let data = (!data.is_empty()).then(|| Frame::data(Bytes::from(data)));
                let frames: Vec<_> = data.into_iter().chain(trailers.map(Frame::trailers)).map(Ok).collect();
                (stream::iter(frames), (!ended).then_some(self))
            }
            Err(error) => {
                if let Some(call) = self.call {
                    call.broke(&error);
                }
                // Lets what came before the break be written, which an error would discard.
                tokio::task::yield_now().await;
                (stream::iter(vec![Err(error)]), None)
            }
        }
    }

    async fn read(&mut self) -> io::Result<(Vec<u8>, Option<HeaderMap>, bool)> {
        let frame = match self.call {
            Some(_) => tokio::time::timeout(MAX_SILENCE, self.body.frame()).await?,
            None => self.body.frame().await,
        };
        let (decoded, mut trailers, ended) = match frame.transpose().map_err(io::Error::other)?.map(Frame::into_data) {
            Some(Ok(chunk)) => (self.decoder.push(chunk)?, None, false),
            Some(Err(frame)) => (self.decoder.finish()?, frame.into_trailers().ok(), true),
            None => (self.decoder.finish()?, None, true),
        };
        let mut data = self.scrubber.push(&decoded);
        if ended {
            data.extend(self.scrubber.finish());
        }
        trailers.iter_mut().for_each(|trailers| scrub_headers(trailers, &self.redactor));
        // The charge comes before the agent has these bytes, and so before its next request.
        if let Some(call) = &mut self.call {
            call.read(&data);
        }
        if let Some(call) = self.call.take_if(|_| ended) {
            call.finish();
        }
        Ok((data, trailers, ended))
    }
}
