//! Another way for the host's stream to arrive: through a second process, over a socket that only
//! root can use.
//!
//! A cluster writes all that a pod's first process prints to the node's log. It does not log what
//! is run in a pod later.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use super::sys::{self, PollFd};

const SOCKET: &str = "/opt/evalctl/link";
/// A host comes within seconds. One that has died in the meantime must not leave a pod running.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Files rather than `Stdin` and `Stdout`, whose buffers would hide bytes from `poll`.
pub fn standard_streams() -> io::Result<(File, File)> {
    Ok((
        io::stdin().as_fd().try_clone_to_owned()?.into(),
        io::stdout().as_fd().try_clone_to_owned()?.into(),
    ))
}

/// Takes one connection, and then no other.
pub fn accept() -> io::Result<(File, File)> {
    let listener = UnixListener::bind(SOCKET)?;
    let deadline = Instant::now() + LONGEST_WAIT;
    let mut wanted = [PollFd::readable(&listener)];
    // A signal ends a wait early.
    while !wanted[0].is_ready() {
        let left = deadline.checked_duration_since(Instant::now());
        let left = left.ok_or_else(|| io::Error::other("no host came"))?;
        sys::wait_for(&mut wanted, Some(left))?;
    }
    let (socket, _) = listener.accept()?;
    fs::remove_file(SOCKET)?;
    let socket = File::from(OwnedFd::from(socket));
    Ok((socket.try_clone()?, socket))
}

/// Joins stdin and stdout to the relay, until either side ends.
pub fn run() -> io::Result<()> {
    // The relay may not be listening yet, so this tries for half a minute.
    let mut tries = 0;
    let socket = loop {
        match UnixStream::connect(SOCKET) {
            Err(_) if tries < 3000 => tries += 1,
            connected => break connected?,
        }
        thread::sleep(Duration::from_millis(10));
    };
    let (input, output) = standard_streams()?;
    let to_relay = socket.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = pass_on(input, &to_relay);
        to_relay.shutdown(std::net::Shutdown::Both)
    })?;
    pass_on(socket, output)
}

/// Unlike `io::copy`, which may splice, and then holds a pipe's lock while it waits.
pub fn pass_on(mut source: impl Read, mut sink: impl Write) -> io::Result<()> {
    let mut chunk = vec![0; super::frame::MAX_DATA];
    loop {
        match source.read(&mut chunk) {
            Ok(0) => return Ok(()),
            Ok(count) => sink.write_all(&chunk[..count])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
