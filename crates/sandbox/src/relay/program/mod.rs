//! The relay's main loop, which serves the host's streams.
//!
//! It has one thread. So it may fork freely, and it keeps working when an agent has used up the sandbox's processes.

mod bridge;
mod disk;
mod end;
mod exec;
mod init;
mod keeper;
mod net;
mod port;
mod scan;
mod sys;
mod transfer;
mod users;
mod watchdog;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use disk::remove;
use port::Port;
use sys::PollFd;

use super::frame::{self, Frame};
use super::message::{self, Reply, Request, Target};
use super::wire::{self, Wire};

/// Serves the host on stdin and stdout; or, given `await`, through a second process that is given `bridge`.
pub fn main() {
    sys::forbid_tracing();
    let result = match std::env::args().nth(1).as_deref() {
        Some("bridge") => bridge::run(),
        Some("await") => serve(bridge::accept),
        _ => serve(bridge::standard_streams),
    };
    if let Err(error) = result {
        let _ = writeln!(io::stderr(), "relay: {error}");
        std::process::exit(1);
    }
}

/// Serves the host until it goes away, then ends all that was started.
fn serve(connect: fn() -> io::Result<(File, File)>) -> io::Result<()> {
    sys::adopt_orphans();
    sys::set_umask(0o022);
    if sys::is_init() {
        watchdog::arm();
    }
    let (mut relay, (input, output)) = (Relay::default(), connect()?);
    let served = relay.serve(input, output);
    // When PID 1 ends, the kernel ends the rest.
    if !sys::is_init() {
        relay.world.finish();
    }
    served
}

/// What the streams share.
#[derive(Default)]
struct World {
    jobs: end::Jobs,
    started: Option<scan::Started>,
    /// Connections that the host has been told of but has not claimed.
    incoming: HashMap<u32, TcpStream>,
    streams: usize,
    next_connection: u32,
    temporary: Option<PathBuf>,
}

impl World {
    fn finish(&mut self) {
        let mut ending = end::Ending::new(Target::All);
        while let Ok(false) = ending.advance(&mut self.jobs) {
            std::thread::sleep(end::TICK);
        }
        if let Some(folder) = &self.temporary {
            let _ = disk::remove(folder);
        }
    }
}

/// When a task wants its next step, besides when a frame or one of its descriptors calls for it.
enum Next {
    Wait,
    After(Duration),
    Done,
}

/// The work behind one stream. A step never waits for the host or for another process.
trait Task {
    fn step(&mut self, port: &mut Port, world: &mut World) -> io::Result<Next>;

    fn interests(&self, _port: &Port) -> Vec<PollFd> {
        Vec::new()
    }
}

struct Stream {
    port: Port,
    /// Unset once it is done, while its last output waits for credit.
    task: Option<Box<dyn Task>>,
    due: Option<Instant>,
}

#[derive(Default)]
struct Relay {
    world: World,
    streams: HashMap<u32, Stream>,
    out: Vec<u8>,
}

impl Relay {
    fn serve(&mut self, mut input: File, mut output: File) -> io::Result<()> {
        let (mut pending, mut chunk) = (Vec::new(), vec![0; frame::WINDOW]);
        loop {
            if self.wait(&input)? {
                match input.read(&mut chunk) {
                    Ok(0) => return Ok(()),
                    Ok(count) => pending.extend_from_slice(&chunk[..count]),
                    Err(error) if sys::is_transient(&error) => {}
                    Err(error) => return Err(error),
                }
                watchdog::feed();
                let mut used = 0;
                while let Some((frame, size)) = Frame::decode(&pending[used..])? {
                    self.receive(frame)?;
                    used += size;
                }
                pending.drain(..used);
            }
            self.world.jobs.reap();
            self.step_due();
            output.write_all(&self.out)?;
            self.out.clear();
        }
    }

    /// Sleeps until there is work, marks the streams that have some, and tells whether the host has sent anything.
    fn wait(&mut self, input: &File) -> io::Result<bool> {
        let (mut fds, mut owners) = (vec![PollFd::readable(input)], Vec::new());
        for (id, stream) in &self.streams {
            for fd in stream
                .task
                .iter()
                .flat_map(|task| task.interests(&stream.port))
            {
                fds.push(fd);
                owners.push(*id);
            }
        }
        let due = self.streams.values().filter_map(|stream| stream.due).min();
        sys::wait_for(
            &mut fds,
            due.map(|due| due.saturating_duration_since(Instant::now())),
        )?;
        for (_, id) in fds[1..].iter().zip(owners).filter(|(fd, _)| fd.is_ready()) {
            self.wake(id);
        }
        Ok(fds[0].is_ready())
    }

    fn wake(&mut self, id: u32) -> Option<&mut Port> {
        let stream = self.streams.get_mut(&id)?;
        stream.due = Some(Instant::now());
        Some(&mut stream.port)
    }

    fn receive(&mut self, frame: Frame<'_>) -> io::Result<()> {
        match frame {
            Frame::Ping => Frame::Ping.encode(&mut self.out),
            Frame::Open(id, request) => {
                let mut port = Port::new(id);
                let task = open(Request::from_bytes(request)?, &mut port, &mut self.world)
                    .unwrap_or_else(|error| {
                        port.reply(&Reply::Failed(error.to_string()));
                        None
                    });
                self.streams.insert(
                    id,
                    Stream {
                        port,
                        task,
                        due: Some(Instant::now()),
                    },
                );
            }
            Frame::Data(id, _)
            | Frame::Credit(id, _)
            | Frame::End(id)
            | Frame::Close(id)
            | Frame::Kill(id) => {
                if let Some(port) = self.wake(id) {
                    port.receive(frame);
                }
            }
        }
        Ok(())
    }

    fn step_due(&mut self) {
        let Self {
            world,
            streams,
            out,
        } = self;
        world.streams = streams.len();
        let now = Instant::now();
        streams.retain(|_, Stream { port, task, due }| {
            if due.take_if(|due| *due <= now).is_none() {
                return true;
            }
            port.flush(out);
            match task.as_mut().map(|task| task.step(port, world)) {
                Some(Ok(Next::Wait)) | None => {}
                Some(Ok(Next::After(delay))) => *due = Some(Instant::now() + delay),
                Some(Ok(Next::Done)) => *task = None,
                Some(Err(error)) => {
                    port.reply(&Reply::Failed(error.to_string()));
                    *task = None;
                }
            }
            port.flush(out);
            task.is_some() || !port.close_if_flushed(out)
        });
    }
}

/// Answers a request at once, or gives the task that will.
fn open(request: Request, port: &mut Port, world: &mut World) -> io::Result<Option<Box<dyn Task>>> {
    let user = |name: Option<String>| name.as_deref().map(users::find).transpose();
    let answer = |port: &mut Port, reply: Reply| {
        port.reply(&reply);
        Ok(None)
    };
    Ok(Some(match request {
        Request::Init(init) => return answer(port, Reply::Ready(init::run(&init, world)?)),
        Request::Remove(root, paths) => {
            paths
                .iter()
                .try_for_each(|path| disk::remove_below(Path::new(&root), disk::path(path)))?;
            return answer(port, Reply::Done);
        }
        Request::Renew(folder, owner) => {
            disk::renew(Path::new(&folder), user(owner)?.as_ref())?;
            return answer(port, Reply::Done);
        }
        Request::HandOver(folder, owner) => {
            disk::hand_over(Path::new(&folder), &users::find(&owner)?)?;
            return answer(port, Reply::Done);
        }
        Request::Exec(exec) => match exec::Running::start(&exec, port.id, &mut world.jobs) {
            Ok(running) => Box::new(running),
            Err(error) => {
                return answer(
                    port,
                    Reply::Exit(message::Exit::NotStarted(error.to_string())),
                );
            }
        },
        Request::End(target) => Box::new(end::Ending::new(target)),
        Request::Put(root, owner) => Box::new(transfer::Putting::new(root.into(), user(owner)?)?),
        Request::Read(read) => Box::new(transfer::Reading::new(read)),
        Request::Scan(scan) => Box::new(scan::Scanning::new(scan, world.started.as_ref())),
        Request::Listen(address) => Box::new(net::Listening::new(&address, port)?),
        Request::Accept(number) => Box::new(net::Connection::accept(number, world)?),
        Request::Dial(addresses) => Box::new(net::Connection::dial(&addresses, port)?),
    }))
}
