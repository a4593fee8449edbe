//! Connections into and out of a sandbox, which all travel over the relay's stream.

use std::io;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::link::{Link, Stream, unexpected};
use crate::relay::message::{RelayReply, RelayRequest};

/// A port in the sandbox whose connections come to the host. Dropping it closes the port.
pub struct Listener {
    port: u16,
    connections: mpsc::Receiver<Result<Stream>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Listener {
    pub(super) async fn open(link: &Link, address: SocketAddr) -> Result<Listener> {
        let mut control = link.open(&RelayRequest::Listen(address.to_string()))?;
        let port = match control.reply().await? {
            RelayReply::Listening(port) => port.try_into()?,
            other => {
                return Err(
                    unexpected(other).context(format!("cannot listen on {address} in the sandbox"))
                );
            }
        };
        let (sender, connections) = mpsc::channel(1);
        let link = link.clone();
        // A task reads the announcements, since a cancelled `accept` could stop in the middle of
        // one.
        let accepting = tokio::spawn(async move {
            loop {
                let connection = next_connection(&mut control, &link).await;
                let failed = connection.is_err();
                if sender.send(connection).await.is_err() || failed {
                    return;
                }
            }
        });
        Ok(Listener {
            port,
            connections,
            _accepting: AbortOnDropHandle::new(accepting),
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Fails once the sandbox has gone. Cancelling it loses no connection.
    pub async fn accept(&mut self) -> Result<Stream> {
        self.connections
            .recv()
            .await
            .context("the sandbox has gone")?
    }
}

/// Connects to the first of `addresses` that answers. The inner error means that none did.
pub(super) async fn dial(link: &Link, addresses: &[SocketAddr]) -> Result<io::Result<Stream>> {
    let addresses = addresses.iter().map(ToString::to_string).collect();
    let mut stream = link.open(&RelayRequest::Dial(addresses))?;
    match stream.reply().await? {
        RelayReply::Done => Ok(Ok(stream)),
        RelayReply::Failed(reason) => Ok(Err(io::Error::new(
            io::ErrorKind::ConnectionRefused,
            reason,
        ))),
        other => Err(unexpected(other)),
    }
}

async fn next_connection(control: &mut Stream, link: &Link) -> Result<Stream> {
    match control.reply().await? {
        RelayReply::Incoming(number) => link.open(&RelayRequest::Accept(number)),
        other => Err(unexpected(other)),
    }
}
