//! Connections into and out of a sandbox, which all travel over the relay's stream.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::link::{Link, unexpected};
use super::{Sandbox, Stream};
use crate::relay::message::{Reply, Request};

/// A port in the sandbox whose connections come to the host. Dropping it closes the port.
pub struct Listener {
    port: u16,
    connections: mpsc::Receiver<Result<Stream>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Listener {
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

impl Sandbox {
    /// Listens on 127.0.0.1. Port 0 takes a free one, as it must where local sandboxes share the host's ports.
    pub async fn listen(&self, port: u16) -> Result<Listener> {
        self.listen_at((Ipv4Addr::LOCALHOST, port).into()).await
    }

    pub async fn listen_at(&self, address: SocketAddr) -> Result<Listener> {
        let mut control = self.0.link.open(&Request::Listen(address.to_string()))?;
        let port = match control.reply().await? {
            Reply::Listening(port) => port.try_into()?,
            other => {
                return Err(
                    unexpected(other).context(format!("cannot listen on {address} in the sandbox"))
                );
            }
        };
        let (sender, connections) = mpsc::channel(1);
        let link = self.0.link.clone();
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

    /// Connects to a port on the sandbox's loopback. The inner error means that nothing answered there.
    pub async fn dial(&self, port: u16) -> Result<io::Result<Stream>> {
        self.dial_any(&[
            (Ipv4Addr::LOCALHOST, port).into(),
            (Ipv6Addr::LOCALHOST, port).into(),
        ])
        .await
    }

    pub async fn dial_at(&self, address: SocketAddr) -> Result<io::Result<Stream>> {
        self.dial_any(&[address]).await
    }

    async fn dial_any(&self, addresses: &[SocketAddr]) -> Result<io::Result<Stream>> {
        let mut stream = self.0.link.open(&Request::Dial(
            addresses.iter().map(ToString::to_string).collect(),
        ))?;
        match stream.reply().await? {
            Reply::Done => Ok(Ok(stream)),
            Reply::Failed(reason) => Ok(Err(io::Error::new(
                io::ErrorKind::ConnectionRefused,
                reason,
            ))),
            other => Err(unexpected(other)),
        }
    }
}

async fn next_connection(control: &mut Stream, link: &Link) -> Result<Stream> {
    match control.reply().await? {
        Reply::Incoming(number) => link.open(&Request::Accept(number)),
        other => Err(unexpected(other)),
    }
}
