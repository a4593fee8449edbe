//! TCP connections inside the sandbox, each carried to the host as a stream.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use super::channel::{Channel, read_chunk};
use super::message::RelayReply;
use super::sys::{self, PollFd};
use super::wire::invalid;
use super::{NextStep, RelayState, StreamTask};

/// Further connections wait, so that an agent can use up neither the relay's descriptors nor the
/// host's memory.
const MAX_STREAMS: usize = 512;
const RETRY: Duration = Duration::from_millis(50);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

fn parse(address: &str) -> io::Result<SocketAddr> {
    address
        .parse()
        .map_err(|_| invalid(format!("`{address}` is no address")))
}

pub struct Listening {
    listener: TcpListener,
    paused: bool,
}

impl Listening {
    pub fn new(address: &str, channel: &mut Channel) -> io::Result<Self> {
        let listener = TcpListener::bind(parse(address)?)?;
        listener.set_nonblocking(true)?;
        channel.reply(&RelayReply::Listening(listener.local_addr()?.port().into()));
        Ok(Self {
            listener,
            paused: false,
        })
    }
}

impl StreamTask for Listening {
    fn step(&mut self, channel: &mut Channel, state: &mut RelayState) -> io::Result<NextStep> {
        if channel.closed {
            return Ok(NextStep::Done);
        }
        self.paused = false;
        while state.streams + state.incoming.len() < MAX_STREAMS {
            match self.listener.accept() {
                Ok((socket, _)) => {
                    state.next_connection = state.next_connection.wrapping_add(1);
                    state.incoming.insert(state.next_connection, socket);
                    channel.reply(&RelayReply::Incoming(state.next_connection));
                }
                Err(error) if sys::is_transient(&error) => return Ok(NextStep::Wait),
                Err(_) => break,
            }
        }
        self.paused = true;
        Ok(NextStep::After(RETRY))
    }

    fn interests(&self, _: &Channel) -> Vec<PollFd> {
        if self.paused {
            Vec::new()
        } else {
            vec![PollFd::readable(&self.listener)]
        }
    }
}

pub struct Connection {
    socket: TcpStream,
    reading: bool,
    writing: bool,
}

impl Connection {
    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // This fails only for a peer that has already gone, which the first read shows too.
        let _ = socket.set_nodelay(true);
        Ok(Self {
            socket,
            reading: true,
            writing: true,
        })
    }

    pub fn accept(number: u32, state: &mut RelayState) -> io::Result<Self> {
        Self::new(
            state
                .incoming
                .remove(&number)
                .ok_or_else(|| invalid("no such connection"))?,
        )
    }

    pub fn dial(addresses: &[String], channel: &mut Channel) -> io::Result<Self> {
        let mut first_error = None;
        for address in addresses {
            match TcpStream::connect_timeout(&parse(address)?, CONNECT_TIMEOUT).and_then(Self::new)
            {
                Ok(connection) => {
                    channel.reply(&RelayReply::Done);
                    return Ok(connection);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| invalid("no address")))
    }
}

impl StreamTask for Connection {
    fn step(&mut self, channel: &mut Channel, _: &mut RelayState) -> io::Result<NextStep> {
        if self.writing && !channel.feed(&mut self.socket) {
            self.writing = false;
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        if !self.writing {
            channel.discard_input();
        }
        if self.reading && channel.has_room() {
            match read_chunk(&mut self.socket) {
                Some(chunk) => channel.send(&chunk),
                None => {
                    self.reading = false;
                    channel.end();
                }
            }
        }
        let is_done = !self.writing && (channel.closed || !self.reading);
        Ok(if is_done {
            NextStep::Done
        } else {
            NextStep::Wait
        })
    }

    fn interests(&self, channel: &Channel) -> Vec<PollFd> {
        let mut fds = Vec::new();
        if self.reading && channel.has_room() {
            fds.push(PollFd::readable(&self.socket));
        }
        if !channel.input().is_empty() {
            fds.push(PollFd::writable(&self.socket));
        }
        fds
    }
}
