//! Bodies of requests and replies, and how compressed ones are read within a limit.

use std::io::{self, Read, Write};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;

/// The most that is held in memory of one request, or of one reply that cannot be streamed.
pub(super) const MAX_BUFFERED_BYTES: usize = 64 << 20;
/// How long a provider may say nothing. Models can think for minutes before their first byte.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(15 * 60);

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(super) fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(|never| match never {})
        .boxed_unsync()
}

pub(super) fn unchanged(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

/// The gateway's own answer, in a shape that every provider's client can show, and that none
/// retries in vain.
pub(super) fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let error =
        serde_json::json!({ "type": "evalctl_gateway", "message": format!("evalctl: {message}") });
    let body = serde_json::json!({ "type": "error", "error": error });
    let mut response = Response::new(full(format!("{body}\n")));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if status.is_client_error() {
        response
            .headers_mut()
            .insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response
}

/// A buffer that refuses to grow past the limit, however well its input was compressed.
#[derive(Default)]
pub(super) struct BoundedBuffer(Vec<u8>);

impl Write for BoundedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BUFFERED_BYTES {
            return Err(io::Error::other(format!(
                "the body is larger than {} MiB",
                MAX_BUFFERED_BYTES >> 20
            )));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) enum Decoder {
    Identity,
    Gzip(Box<MultiGzDecoder<BoundedBuffer>>),
    Deflate(Box<ZlibDecoder<BoundedBuffer>>),
    /// Decoded only at its end.
    Zstd(BoundedBuffer),
}

impl Decoder {
    /// The decoder for a message, whose headers are changed to describe the decoded body.
    pub fn take(headers: &mut HeaderMap) -> io::Result<Decoder> {
        let codings: Vec<_> = headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect();
        let decoder = match codings.join(&b',').to_ascii_lowercase().trim_ascii() {
            b"" | b"identity" => return Ok(Decoder::Identity),
            b"gzip" | b"x-gzip" => {
                Decoder::Gzip(Box::new(MultiGzDecoder::new(BoundedBuffer::default())))
            }
            b"deflate" => Decoder::Deflate(Box::new(ZlibDecoder::new(BoundedBuffer::default()))),
            b"zstd" => Decoder::Zstd(BoundedBuffer::default()),
            _ => {
                return Err(io::Error::other(
                    "the body's content-encoding is none of gzip, deflate and zstd",
                ));
            }
        };
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
        Ok(decoder)
    }

    /// Takes the next chunk, and returns what can be decoded so far.
    pub fn push(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        let decoded = match self {
            Decoder::Identity => return Ok(chunk),
            Decoder::Gzip(gzip) => {
                gzip.write_all(&chunk)?;
                // Without a flush, the decoder would hold back the end of a streamed event.
                gzip.flush()?;
                gzip.get_mut()
            }
            Decoder::Deflate(zlib) => {
                zlib.write_all(&chunk)?;
                zlib.flush()?;
                zlib.get_mut()
            }
            Decoder::Zstd(encoded) => {
                encoded.write_all(&chunk)?;
                return Ok(Bytes::new());
            }
        };
        Ok(std::mem::take(&mut decoded.0).into())
    }

    /// Returns what could not be decoded before the body's end.
    pub fn finish(&mut self) -> io::Result<Bytes> {
        let mut decoded = BoundedBuffer::default();
        if let Decoder::Zstd(encoded) = self {
            let mut rest = encoded.0.as_slice();
            // A body may hold several frames, and a decoder reads only one.
            while !rest.is_empty() {
                let mut frame = ruzstd::decoding::StreamingDecoder::new(rest.by_ref())
                    .map_err(io::Error::other)?;
                io::copy(&mut frame, &mut decoded)?;
            }
        }
        Ok(decoded.0.into())
    }
}

/// Reads and decodes a whole body.
pub(super) async fn collect(headers: &mut HeaderMap, mut body: Incoming) -> io::Result<Bytes> {
    let mut decoder = Decoder::take(headers)?;
    let mut whole = BoundedBuffer::default();
    while let Some(frame) = tokio::time::timeout(MAX_SILENCE, body.frame()).await? {
        if let Ok(chunk) = frame.map_err(io::Error::other)?.into_data() {
            whole.write_all(&decoder.push(chunk)?)?;
        }
    }
    whole.write_all(&decoder.finish()?)?;
    headers.remove(CONTENT_LENGTH);
    Ok(whole.0.into())
}
