//! One stream to the relay, as bytes or as messages.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use anyhow::{Result, ensure};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::{Link, LinkState, unexpected};
use crate::relay::frame::{CREDIT_STEP, Frame, MAX_DATA, WINDOW};
use crate::relay::message::RelayReply;
use crate::relay::wire::{MAX_MESSAGE, Wire, invalid};

/// What the link knows of a stream.
#[derive(Default)]
pub(super) struct StreamState {
    inbox: BytesMut,
    /// Bytes that were read, and that the relay has not been credited with.
    consumed: usize,
    /// Bytes that were written, and that the relay has not given credit for.
    in_flight: usize,
    ended: bool,
    closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl StreamState {
    pub(super) fn receive(&mut self, frame: Frame<'_>) -> io::Result<()> {
        match frame {
            Frame::Data(_, bytes)
                if self.ended || self.inbox.len() + self.consumed + bytes.len() > WINDOW =>
            {
                return Err(invalid("more than it had credit for"));
            }
            Frame::Data(_, bytes) => self.inbox.extend_from_slice(bytes),
            Frame::Credit(_, bytes) => {
                let left = self.in_flight.checked_sub(bytes as usize);
                self.in_flight =
                    left.ok_or_else(|| invalid("credit for bytes that it never got"))?;
            }
            Frame::End(_) => self.ended = true,
            Frame::Close(_) => {
                self.ended = true;
                self.closed = true;
            }
            Frame::Open(..) | Frame::Kill(_) | Frame::Ping => {}
        }
        self.wake();
        Ok(())
    }

    pub(super) fn wake(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}

/// A connection to or from a sandbox. Dropping it closes it, after all that was written has been
/// delivered.
pub struct Stream {
    link: Link,
    id: u32,
}

impl Stream {
    pub(super) fn new(link: Link, id: u32) -> Self {
        Self { link, id }
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    pub(crate) async fn reply(&mut self) -> Result<RelayReply> {
        Self::read_reply(self).await
    }

    /// Like `reply`, for one half of a stream.
    pub(crate) async fn read_reply(reader: &mut (impl AsyncRead + Unpin)) -> Result<RelayReply> {
        let length = reader.read_u32_le().await? as usize;
        ensure!(
            length <= MAX_MESSAGE,
            "the sandbox sent a message of {length} bytes"
        );
        let mut body = vec![0; length];
        reader.read_exact(&mut body).await?;
        Ok(RelayReply::from_bytes(&body)?)
    }

    pub(crate) async fn done(&mut self) -> Result<()> {
        match self.reply().await? {
            RelayReply::Done => Ok(()),
            other => Err(unexpected(other)),
        }
    }

    /// Runs `work` on the stream's state, with the error to give if the link has broken.
    fn with_state<T>(&self, work: impl FnOnce(&mut StreamState, Option<io::Error>) -> T) -> T {
        let LinkState {
            streams, failure, ..
        } = &mut *self.link.state();
        let failure = failure
            .as_deref()
            .map(|reason| io::Error::new(io::ErrorKind::ConnectionAborted, reason));
        work(streams.entry(self.id).or_default(), failure)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with_state(|state, failure| {
            if state.inbox.is_empty() && !state.ended {
                state.reader = Some(cx.waker().clone());
                // A failure shows only once all that came before it has been read.
                return match failure {
                    Some(error) => Poll::Ready(Err(error)),
                    None => Poll::Pending,
                };
            }
            let count = state.inbox.len().min(buffer.remaining());
            buffer.put_slice(&state.inbox[..count]);
            state.inbox.advance(count);
            state.consumed += count;
            if state.consumed >= CREDIT_STEP {
                self.link.send(Frame::Credit(
                    self.id,
                    std::mem::take(&mut state.consumed) as u32,
                ));
            }
            Poll::Ready(Ok(()))
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with_state(|state, failure| {
            if let Some(error) = failure {
                return Poll::Ready(Err(error));
            }
            if state.closed {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            if state.in_flight == WINDOW {
                state.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            let count = bytes.len().min(MAX_DATA).min(WINDOW - state.in_flight);
            if count > 0 {
                state.in_flight += count;
                self.link.send(Frame::Data(self.id, &bytes[..count]));
            }
            Poll::Ready(Ok(count))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.link.send(Frame::End(self.id));
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let removed = self.link.state().streams.remove(&self.id);
        if removed.is_some_and(|state| !state.closed) {
            self.link.send(Frame::Close(self.id));
        }
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream({})", self.id)
    }
}
