//! A reply on its way to the caller: decoded, scrubbed and metered chunk by chunk.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};

use super::body::{Body, Decoder, MAX_SILENCE, full, refusal};
use super::call::{Call, Setback};
use super::headers::scrub_headers;
use crate::model::{Fault, ProviderError, Redactor, StreamScrubber};

/// The most that is held back of a reply.
const MAX_HELD_BYTES: usize = 1 << 20;

/// How long the start of a reply is kept from the caller. Providers answer 200 before they know that
/// they can serve a call, and one that fails while it is held can be sent again unseen.
#[derive(Clone, Copy)]
pub(super) enum Hold {
    /// Until the model's first output, but no longer than this.
    UntilOutput(Duration),
    /// Until the reply is whole, but no longer than this.
    UntilEnd(Duration),
}

/// Passes a reply on as it arrives, without any of `redactor`'s values.
pub(super) fn scrubbed(response: Response<Incoming>, redactor: &Redactor) -> Response<Body> {
    match ScrubbedBody::of(response, redactor) {
        Ok((head, reply)) if reply.body.is_end_stream() => Response::from_parts(head, full("")),
        Ok((head, reply)) => Response::from_parts(head, reply.into_body(Vec::new())),
        Err(error) => refusal(StatusCode::BAD_GATEWAY, &error.to_string()),
    }
}

/// The same for the reply to `call`, which meters it. An error that comes during `hold` is returned
/// too.
pub(super) async fn metered(
    response: Response<Incoming>,
    redactor: &Redactor,
    mut call: Call,
    hold: Hold,
) -> (Response<Body>, Option<Setback>) {
    let (mut head, mut reply) = match ScrubbedBody::of(response, redactor) {
        Ok(parts) => parts,
        Err(error) => {
            let problem = error.to_string();
            call.fail(ProviderError::new(Fault::Unavailable, &problem), None);
            return (refusal(StatusCode::BAD_GATEWAY, &problem), None);
        }
    };
    // The client must not see the reply's end before the meter has.
    head.headers.remove(CONTENT_LENGTH);
    reply.call = Some(call);

    let (Hold::UntilOutput(longest) | Hold::UntilEnd(longest)) = hold;
    let mut held = Vec::new();
    let holding = async {
        while reply.is_kept_by(hold) {
            held.extend(reply.next().await);
        }
    };
    let _ = tokio::time::timeout(longest, holding).await;
    let setback = reply.call.as_mut().and_then(Call::release);
    (Response::from_parts(head, reply.into_body(held)), setback)
}

struct ScrubbedBody {
    body: Incoming,
    decoder: Decoder,
    scrubber: StreamScrubber,
    redactor: Redactor,
    call: Option<Call>,
    bytes_read: usize,
    has_ended: bool,
}

/// What one frame from upstream leaves to be passed on.
struct Piece {
    data: Vec<u8>,
    trailers: Option<HeaderMap>,
    is_last: bool,
}

type Frames = Vec<io::Result<Frame<Bytes>>>;

impl ScrubbedBody {
    fn of(response: Response<Incoming>, redactor: &Redactor) -> io::Result<(Parts, ScrubbedBody)> {
        let (mut head, body) = response.into_parts();
        // The extensions may hold the server's own reason phrase.
        head.extensions.clear();
        let decoder = Decoder::take(&mut head.headers)?;
        scrub_headers(&mut head.headers, redactor);
        let reply = ScrubbedBody {
            body,
            decoder,
            scrubber: redactor.scrubber(),
            redactor: redactor.clone(),
            call: None,
            bytes_read: 0,
            has_ended: false,
        };
        Ok((head, reply))
    }

    fn is_kept_by(&self, hold: Hold) -> bool {
        let Some(call) = &self.call else {
            return false;
        };
        let has_come = match hold {
            Hold::UntilOutput(_) => call.has_output(),
            Hold::UntilEnd(_) => call.is_whole(),
        };
        !has_come && call.setback().is_none() && !self.has_ended && self.bytes_read < MAX_HELD_BYTES
    }

    /// The frames that were `held` back, and then the rest as they come.
    fn into_body(self, held: Frames) -> Body {
        let rest = stream::unfold(self.unless_ended(), |reply| async move {
            let mut reply = reply?;
            let frames = reply.next().await;
            Some((stream::iter(frames), reply.unless_ended()))
        });
        let frames = stream::iter(held).chain(rest.flatten());
        let frames = frames.then(|frame| async move {
            if frame.is_err() {
                // Lets what came before the break be written, which an error would discard.
                tokio::task::yield_now().await;
            }
            frame
        });
        StreamBody::new(frames).boxed_unsync()
    }

    /// Dropping an ended reply settles its call, before the client has the last frames.
    fn unless_ended(self) -> Option<ScrubbedBody> {
        (!self.has_ended).then_some(self)
    }

    /// Reads one frame from upstream, and returns the frames to pass on. Nothing is lost if it is
    /// cancelled.
    async fn next(&mut self) -> Frames {
        let piece = match self.read().await {
            Ok(piece) => piece,
            Err(error) => {
                self.has_ended = true;
                if let Some(call) = &mut self.call {
                    call.broke_off(&error);
                }
                return vec![Err(error)];
            }
        };
        self.has_ended = piece.is_last;
        self.bytes_read = self.bytes_read.saturating_add(piece.data.len());
        let mut frames = Vec::new();
        if !piece.data.is_empty() {
            frames.push(Ok(Frame::data(Bytes::from(piece.data))));
        }
        if let Some(trailers) = piece.trailers {
            frames.push(Ok(Frame::trailers(trailers)));
        }
        frames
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
            if is_last {
                call.finish();
            }
        }
        Ok(Piece {
            data,
            trailers,
            is_last,
        })
    }
}
