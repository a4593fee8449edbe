//! The host's end of the pipe to a relay.
//!
//! The sandbox is not trusted: a frame that is malformed, or that exceeds its stream's credit,
//! breaks the link.

mod stream;

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bytes::{Buf, BytesMut};
pub use stream::Stream;
use stream::StreamState;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::relay::frame::{Frame, MAX_DATA, MAX_OPEN, PING_SECONDS, SILENCE_SECONDS};
use crate::relay::message::{RelayReply, RelayRequest};
use crate::relay::wire::{Wire, invalid};

/// The reason with which streams fail when their sandbox was ended on purpose.
pub const STOPPED: &str = "the sandbox was stopped";

/// The relay's stdout and stdin.
pub struct Pipes {
    pub reader: Pin<Box<dyn AsyncRead + Send>>,
    pub writer: Pin<Box<dyn AsyncWrite + Send>>,
}

#[derive(Clone)]
pub struct Link(Arc<LinkHandles>);

struct LinkHandles {
    state: Mutex<LinkState>,
    /// Credit bounds what can queue here.
    out: mpsc::UnboundedSender<Vec<u8>>,
    broken: CancellationToken,
}

#[derive(Default)]
struct LinkState {
    streams: HashMap<u32, StreamState>,
    last_id: u32,
    unanswered_pings: u32,
    failure: Option<String>,
}

impl Link {
    pub fn new(pipes: Pipes) -> Self {
        let (out, queue) = mpsc::unbounded_channel();
        let link = Self(Arc::new(LinkHandles {
            state: Mutex::default(),
            out,
            broken: CancellationToken::new(),
        }));
        let driver = link.clone();
        tokio::spawn(async move {
            let error = tokio::select! {
                error = driver.receive_all(pipes.reader) => error,
                error = send_all(queue, pipes.writer) => error,
                error = driver.keep_alive() => error,
                () = driver.0.broken.cancelled() => return,
            };
            driver.close(&format!("the sandbox died: {error}"));
        });
        link
    }

    pub fn open(&self, request: &RelayRequest) -> Result<Stream> {
        let request = request.to_bytes();
        ensure!(
            request.len() <= MAX_OPEN,
            "a command and its variables may take at most {} MiB",
            MAX_OPEN >> 20
        );
        let mut state = self.state();
        if let Some(failure) = &state.failure {
            bail!("{failure}");
        }
        state.last_id += 1;
        let id = state.last_id;
        state.streams.insert(id, StreamState::default());
        self.send(Frame::Open(id, &request));
        Ok(Stream::new(self.clone(), id))
    }

    /// For a request whose only answer is `Done`.
    pub async fn call(&self, request: &RelayRequest) -> Result<()> {
        self.open(request)?.done().await
    }

    /// Gives the reason for an end that is about to come from the other side, and takes no more
    /// requests.
    pub fn expect_end(&self, reason: &str) {
        self.state()
            .failure
            .get_or_insert_with(|| reason.to_owned());
    }

    /// Closes the pipes, which makes the relay end, and fails every stream with `reason`.
    pub fn close(&self, reason: &str) {
        self.expect_end(reason);
        for stream in self.state().streams.values_mut() {
            stream.wake();
        }
        self.0.broken.cancel();
    }

    /// Streams fail before `broken` is cancelled, so this looks at `failure`, as they do.
    pub fn is_closed(&self) -> bool {
        self.state().failure.is_some()
    }

    pub async fn closed(&self) -> anyhow::Error {
        self.0.broken.cancelled().await;
        anyhow!(self.state().failure.clone().unwrap_or_default())
    }

    fn state(&self) -> MutexGuard<'_, LinkState> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send(&self, frame: Frame<'_>) {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        // The queue is gone only once the link has broken, which streams learn from
        // `LinkState::failure`.
        let _ = self.0.out.send(bytes);
    }

    async fn receive_all(&self, mut reader: impl AsyncRead + Unpin) -> io::Error {
        let mut pending = BytesMut::new();
        loop {
            pending.reserve(MAX_DATA);
            match reader.read_buf(&mut pending).await {
                Ok(0) => return io::Error::other("its stream ended"),
                Ok(_) => {}
                Err(error) => return error,
            }
            if let Err(error) = self.receive(&mut pending) {
                return io::Error::other(format!("it sent {error}"));
            }
        }
    }

    fn receive(&self, pending: &mut BytesMut) -> io::Result<()> {
        let mut state = self.state();
        state.unanswered_pings = 0;
        while let Some((frame, size)) = Frame::decode(pending)? {
            match frame {
                Frame::Ping => {}
                Frame::Open(..) | Frame::Kill(_) => return Err(invalid("a request")),
                Frame::Data(id, _) | Frame::Credit(id, _) | Frame::End(id) | Frame::Close(id) => {
                    // A stream that the host has dropped may still have frames on their way.
                    if let Some(stream) = state.streams.get_mut(&id) {
                        stream.receive(frame)?;
                    }
                }
            }
            pending.advance(size);
        }
        Ok(())
    }

    /// Counts pings rather than time, so that a host that was suspended does not blame the sandbox.
    async fn keep_alive(&self) -> io::Error {
        loop {
            tokio::time::sleep(Duration::from_secs(PING_SECONDS.into())).await;
            let mut state = self.state();
            state.unanswered_pings += 1;
            if state.unanswered_pings * PING_SECONDS > SILENCE_SECONDS {
                return io::Error::other(format!(
                    "it has not answered for {SILENCE_SECONDS} seconds"
                ));
            }
            self.send(Frame::Ping);
        }
    }
}

async fn send_all(
    mut queue: mpsc::UnboundedReceiver<Vec<u8>>,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Error {
    while let Some(mut bytes) = queue.recv().await {
        // Frames that are already waiting go out in one write.
        while bytes.len() < MAX_DATA
            && let Ok(more) = queue.try_recv()
        {
            bytes.extend_from_slice(&more);
        }
        let written = writer.write_all(&bytes).await;
        let flushed = writer.flush().await;
        if let Err(error) = written.and(flushed) {
            // The reading side may be about to learn why.
            tokio::time::sleep(Duration::from_secs(1)).await;
            return error;
        }
    }
    io::ErrorKind::BrokenPipe.into()
}

/// The error for a reply that is not the awaited one.
pub fn unexpected(reply: RelayReply) -> anyhow::Error {
    match reply {
        RelayReply::Failed(reason) => anyhow!(reason),
        _ => anyhow!("the sandbox gave an answer that does not fit the question"),
    }
}

#[cfg(test)]
mod tests;
