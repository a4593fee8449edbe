//! A reply on its way to the caller: decoded, scrubbed and metered chunk by chunk.

use std::io;

use bytes::Bytes;
use evalctl_record::CallEnd;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};

use super::body::{Body, Decoder, MAX_SILENCE, full, refusal};
use super::call::Call;
use super::headers::scrub_headers;
use crate::model::{Redactor, StreamScrubber};

/// Passes a reply on as it arrives, without any of `redactor`'s values. `call` meters it.
pub(super) fn scrubbed(
    response: Response<Incoming>,
    redactor: &Redactor,
    call: Option<Call>,
) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    // The extensions may hold the server's own reason phrase.
    head.extensions.clear();
    let decoder = match Decoder::take(&mut head.headers) {
        Ok(decoder) => decoder,
        Err(error) => {
            if let Some(call) = call {
                call.end(CallEnd::Failed, &error.to_string());
            }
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
    let reply = ScrubbedBody {
        body,
        decoder,
        scrubber: redactor.scrubber(),
        redactor: redactor.clone(),
        call,
    };
    let steps = stream::unfold(
        Some(reply),
        |reply| async move { Some(reply?.step().await) },
    );
    Response::from_parts(head, StreamBody::new(steps.flatten()).boxed_unsync())
}

struct ScrubbedBody {
    body: Incoming,
    decoder: Decoder,
    scrubber: StreamScrubber,
    redactor: Redactor,
    call: Option<Call>,
}

/// What one frame from upstream leaves to be passed on.
struct Piece {
    data: Vec<u8>,
    trailers: Option<HeaderMap>,
    is_last: bool,
}

type Frames = stream::Iter<std::vec::IntoIter<io::Result<Frame<Bytes>>>>;

impl ScrubbedBody {
    /// Reads one frame from upstream. Returns the frames to pass on, and `self` unless the body has
    /// ended.
    async fn step(mut self) -> (Frames, Option<ScrubbedBody>) {
        match self.read().await {
            Ok(Piece {
                data,
                trailers,
                is_last,
            }) => {
                let mut frames = Vec::new();
                if !data.is_empty() {
                    frames.push(Ok(Frame::data(Bytes::from(data))));
                }
                if let Some(trailers) = trailers {
                    frames.push(Ok(Frame::trailers(trailers)));
                }
                let rest = if is_last { None } else { Some(self) };
                (stream::iter(frames), rest)
            }
            Err(error) => {
                if let Some(call) = self.call {
                    call.broke_off(&error);
                }
                // Lets what came before the break be written, which an error would discard.
                tokio::task::yield_now().await;
                (stream::iter(vec![Err(error)]), None)
            }
        }
    }

    async fn read(&mut self) -> io::Result<Piece> {
        // Only a model call has a limit on silence. Any other stream may be idle for as long as it
        // likes.
        let frame = match self.call {
            Some(_) => tokio::time::timeout(MAX_SILENCE, self.body.frame()).await?,
            None => self.body.frame().await,
        };
        let frame = frame.transpose().map_err(io::Error::other)?;
        // A frame that holds no data holds the trailers, which end a body.
        let (decoded, mut trailers, is_last) = match frame.map(Frame::into_data) {
            Some(Ok(chunk)) => (self.decoder.push(chunk)?, None, false),
            Some(Err(frame)) => (self.decoder.finish()?, frame.into_trailers().ok(), true),
            None => (self.decoder.finish()?, None, true),
        };
        let mut data = self.scrubber.push(&decoded);
        if is_last {
            data.extend(self.scrubber.finish());
        }
        if let Some(trailers) = &mut trailers {
            scrub_headers(trailers, &self.redactor);
        }
        // The charge comes before the agent has these bytes, and so before its next request.
        if let Some(call) = &mut self.call {
            call.read(&data);
        }
        if is_last && let Some(call) = self.call.take() {
            call.finish();
        }
        Ok(Piece {
            data,
            trailers,
            is_last,
        })
    }
}
