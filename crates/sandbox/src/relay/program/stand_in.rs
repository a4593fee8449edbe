//! What an agent starts in place of an MCP server. The host is behind the port, and runs the real
//! one.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::thread;

use super::bridge::{pass_on, standard_streams};

/// Joins stdin and stdout to a port on loopback, until the host closes it.
pub fn run(port: &str) -> io::Result<()> {
    let port: u16 = port.parse().map_err(io::Error::other)?;
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    let (input, output) = standard_streams()?;
    let to_host = socket.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = pass_on(input, &to_host);
        // Answers may still be on their way, so only this direction ends.
        to_host.shutdown(Shutdown::Write)
    })?;
    pass_on(socket, output)
}
