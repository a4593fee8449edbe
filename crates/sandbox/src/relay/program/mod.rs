//! The relay's main loop, which serves the host's streams.
//!
//! It has one thread. So it may fork freely, and it keeps working when an agent has used up the
//! sandbox's processes.

mod bridge;
mod channel;
mod disk;
mod end;
mod exec;
mod init;
mod memory;
mod net;
mod scan;
mod stand_in;
mod supervisor;
mod sys;
mod transfer;
mod users;
mod watchdog;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use channel::Channel;
pub use disk::remove;
use sys::PollFd;

use super::frame::{self, Frame};
use super::message::{self, EndTarget, RelayReply, RelayRequest};
use super::wire::{self, Wire};

/// Serves the host on stdin and stdout; or, given `await`, through a second process that is given
/// `bridge`. Given `connect`, it stands in for an MCP server.
pub fn main() {
    sys::forbid_tracing();
    let result = match std::env::args().nth(1).as_deref() {
        Some("bridge") => bridge::run(),
        Some("connect") => stand_in::run(&std::env::args().nth(2).unwrap_or_default()),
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
    let mut relay = Relay::default();
    relay.state.started_at = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
    let (input, output) = connect()?;
    let served = relay.serve(input, output);
    // When PID 1 ends, the kernel ends the rest.
    if !sys::is_init() {
        relay.state.finish();
    }
    served
}

/// What the streams share.
#[derive(Default)]
struct RelayState {
    jobs: end::Jobs,
    started: Option<scan::Started>,
    /// In seconds since 1970, as a file's ctime is.
    started_at: u64,
    /// Connections that the host has been told of but has not claimed.
    incoming: HashMap<u32, TcpStream>,
    streams: usize,
    next_connection: u32,
    temporary: Option<PathBuf>,
}

impl RelayState {
    fn finish(&mut self) {
        let mut termination = end::Termination::new(EndTarget::All);
        while let Ok(false) = termination.advance(&mut self.jobs) {
            std::thread::sleep(end::TICK);
        }
        if let Some(folder) = &self.temporary {
            let _ = disk::remove(folder);
        }
    }
}

/// When a task wants its next step, besides when a frame or one of its descriptors calls for it.
enum NextStep {
    Wait,
    After(Duration),
    Done,
}

/// The work behind one stream. A step never waits for the host or for another process.
trait StreamTask {
    fn step(&mut self, channel: &mut Channel, state: &mut RelayState) -> io::Result<NextStep>;

    fn interests(&self, _channel: &Channel) -> Vec<PollFd> {
        Vec::new()
    }
}

struct Stream {
    channel: Channel,
    /// Unset once it is done, while its last output waits for credit.
    task: Option<Box<dyn StreamTask>>,
    due: Option<Instant>,
}

#[derive(Default)]
struct Relay {
    state: RelayState,
    streams: HashMap<u32, Stream>,
    out: Vec<u8>,
}

impl Relay {
    fn serve(&mut self, mut input: File, mut output: File) -> io::Result<()> {
        let mut pending = Vec::new();
        let mut chunk = vec![0; frame::WINDOW];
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
            self.state.jobs.reap();
            self.step_due();
            output.write_all(&self.out)?;
            self.out.clear();
        }
    }

    /// Sleeps until there is work, marks the streams that have some, and tells whether the host has
    /// sent anything.
    fn wait(&mut self, input: &File) -> io::Result<bool> {
        let mut fds = vec![PollFd::readable(input)];
        let mut owners = Vec::new();
        for (id, stream) in &self.streams {
            let Some(task) = &stream.task else { continue };
            for fd in task.interests(&stream.channel) {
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

    fn wake(&mut self, id: u32) -> Option<&mut Channel> {
        let stream = self.streams.get_mut(&id)?;
        stream.due = Some(Instant::now());
        Some(&mut stream.channel)
    }

    fn receive(&mut self, frame: Frame<'_>) -> io::Result<()> {
        match frame {
            Frame::Ping => Frame::Ping.encode(&mut self.out),
            Frame::Open(id, request) => {
                let mut channel = Channel::new(id);
                let task = open(
                    RelayRequest::from_bytes(request)?,
                    &mut channel,
                    &mut self.state,
                )
                .unwrap_or_else(|error| {
                    channel.reply(&RelayReply::Failed(error.to_string()));
                    None
                });
                self.streams.insert(
                    id,
                    Stream {
                        channel,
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
                if let Some(channel) = self.wake(id) {
                    channel.receive(frame);
                }
            }
        }
        Ok(())
    }

    fn step_due(&mut self) {
        let Self {
            state,
            streams,
            out,
        } = self;
        state.streams = streams.len();
        let now = Instant::now();
        streams.retain(|_, Stream { channel, task, due }| {
            if due.take_if(|due| *due <= now).is_none() {
                return true;
            }
            // New credit may make room, which the step needs to see.
            channel.flush(out);
            match task.as_mut().map(|task| task.step(channel, state)) {
                Some(Ok(NextStep::Wait)) | None => {}
                Some(Ok(NextStep::After(delay))) => *due = Some(Instant::now() + delay),
                Some(Ok(NextStep::Done)) => *task = None,
                Some(Err(error)) => {
                    channel.reply(&RelayReply::Failed(error.to_string()));
                    *task = None;
                }
            }
            channel.flush(out);
            task.is_some() || !channel.close_if_flushed(out)
        });
    }
}

/// Answers a request at once, or gives the task that will.
fn open(
    request: RelayRequest,
    channel: &mut Channel,
    state: &mut RelayState,
) -> io::Result<Option<Box<dyn StreamTask>>> {
    let user = |name: Option<String>| name.as_deref().map(users::find).transpose();
    let answer = |channel: &mut Channel, reply: RelayReply| {
        channel.reply(&reply);
        Ok(None)
    };
    Ok(Some(match request {
        RelayRequest::Init(init) => {
            return answer(channel, RelayReply::Ready(init::run(&init, state)?));
        }
        RelayRequest::Remove(root, paths) => {
            for path in &paths {
                disk::remove_below(Path::new(&root), disk::path(path))?;
            }
            return answer(channel, RelayReply::Done);
        }
        RelayRequest::Renew(folder, owner) => {
            disk::renew(Path::new(&folder), user(owner)?.as_ref())?;
            return answer(channel, RelayReply::Done);
        }
        RelayRequest::HandOver(folder, owner) => {
            disk::hand_over(Path::new(&folder), &users::find(&owner)?)?;
            return answer(channel, RelayReply::Done);
        }
        RelayRequest::Space(folders) => {
            let disks = folders
                .iter()
                .filter_map(|folder| sys::disk_space(folder).ok());
            let fullest = disks
                .filter(|disk| disk.total > 0)
                .min_by_key(|disk| disk.free);
            let fullest = fullest.ok_or_else(|| io::Error::other("no file system has a size"))?;
            return answer(channel, RelayReply::Space(fullest));
        }
        RelayRequest::Written(folders) => {
            let bytes = disk::bytes_written(&folders, state.started_at);
            return answer(channel, RelayReply::Count(bytes));
        }
        RelayRequest::MachineKills => {
            return answer(channel, RelayReply::Count(memory::kills().for_machine));
        }
        RelayRequest::Exec(exec) => {
            match exec::RunningCommand::start(&exec, channel.id, &mut state.jobs) {
                Ok(running) => Box::new(running),
                Err(error) => {
                    return answer(
                        channel,
                        RelayReply::Exit(message::Exit::NotStarted(error.to_string())),
                    );
                }
            }
        }
        RelayRequest::End(target) => Box::new(end::Termination::new(target)),
        RelayRequest::Put(root, owner) => {
            Box::new(transfer::Putting::new(root.into(), user(owner)?)?)
        }
        RelayRequest::Read(read) => Box::new(transfer::Reading::new(read)),
        RelayRequest::Scan(scan) => Box::new(scan::Scanning::new(scan, state.started.as_ref())),
        RelayRequest::Listen(address) => Box::new(net::Listening::new(&address, channel)?),
        RelayRequest::Accept(number) => Box::new(net::Connection::accept(number, state)?),
        RelayRequest::Dial(addresses) => Box::new(net::Connection::dial(&addresses, channel)?),
    }))
}
