//! TCP connections inside the sandbox, each carried to the host as a stream.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use super::message::Reply;
use super::port::{Port, read_chunk};
use super::sys::{self, PollFd};
use super::wire::invalid;
use super::{Next, Task, World};

/// Further connections wait, so that an agent can use up neither the relay's descriptors nor the host's memory.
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
    pub fn new(address: &str, port: &mut Port) -> io::Result<Self> {
        let listener = TcpListener::bind(parse(address)?)?;
        listener.set_nonblocking(true)?;
        port.reply(&Reply::Listening(listener.local_addr()?.port().into()));
        Ok(Self {
            listener,
            paused: false,
        })
    }
}

impl Task for Listening {
    fn step(&mut self, port: &mut Port, world: &mut World) -> io::Result<Next> {
        if port.closed {
            return Ok(Next::Done);
        }
        self.paused = false;
        while world.streams + world.incoming.len() < MAX_STREAMS {
            match self.listener.accept() {
                Ok((socket, _)) => {
                    world.next_connection = world.next_connection.wrapping_add(1);
                    world.incoming.insert(world.next_connection, socket);
                    port.reply(&Reply::Incoming(world.next_connection));
                }
                Err(error) if sys::is_transient(&error) => return Ok(Next::Wait),
                Err(_) => break,
            }
        }
        self.paused = true;
        Ok(Next::After(RETRY))
    }

    fn interests(&self, _: &Port) -> Vec<PollFd> {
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

    pub fn accept(number: u32, world: &mut World) -> io::Result<Self> {
        Self::new(
            world
                .incoming
                .remove(&number)
                .ok_or_else(|| invalid("no such connection"))?,
        )
    }

    pub fn dial(addresses: &[String], port: &mut Port) -> io::Result<Self> {
        let mut first_error = None;
        for address in addresses {
            match TcpStream::connect_timeout(&parse(address)?, CONNECT_TIMEOUT).and_then(Self::new)
            {
                Ok(connection) => {
                    port.reply(&Reply::Done);
                    return Ok(connection);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| invalid("no address")))
    }
}

impl Task for Connection {
    fn step(&mut self, port: &mut Port, _: &mut World) -> io::Result<Next> {
        if self.writing && !port.feed(&mut self.socket) {
            self.writing = false;
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        if !self.writing {
            port.discard_input();
        }
        if self.reading && port.has_room() {
            match read_chunk(&mut self.socket) {
                Some(chunk) => port.send(&chunk),
                None => {
                    self.reading = false;
                    port.end();
                }
            }
        }
        Ok(if !self.writing && (port.closed || !self.reading) {
            Next::Done
        } else {
            Next::Wait
        })
    }

    fn interests(&self, port: &Port) -> Vec<PollFd> {
        let read = (self.reading && port.has_room()).then(|| PollFd::readable(&self.socket));
        let write = (!port.input().is_empty()).then(|| PollFd::writable(&self.socket));
        read.into_iter().chain(write).collect()
    }
}
