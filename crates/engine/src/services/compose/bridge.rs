//! Carries a sandbox's connections to a service: in at the sandbox's relay, out at the
//! go-between's.

use std::net::SocketAddr;

use anyhow::Result;
use evalctl_sandbox::{Sandbox, Stream};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio_util::task::AbortOnDropHandle;

/// Passes each connection to `inside`, in `sandbox`, on to `outside`, until the handle is dropped.
pub(super) async fn open(
    sandbox: &Sandbox,
    inside: SocketAddr,
    go_between: &Sandbox,
    outside: SocketAddr,
) -> Result<AbortOnDropHandle<()>> {
    let mut listener = sandbox.listen_at(inside).await?;
    let go_between = go_between.clone();
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok(client) => open.push(carry(client, &go_between, outside)),
                    Err(_) => return,
                },
                Some(ended) = open.next() => if let Err(error) = ended {
                    log::trace!("a connection to {outside} ended: {error:#}");
                },
            }
        }
    })))
}

async fn carry(mut client: Stream, go_between: &Sandbox, outside: SocketAddr) -> Result<()> {
    let mut service = go_between.dial_at(outside).await??;
    tokio::io::copy_bidirectional(&mut client, &mut service).await?;
    Ok(())
}
