//! Starts a command under a supervisor: a fork of the relay that adopts whatever the command leaves
//! behind.
//!
//! However a process detaches itself, it stays a descendant of its supervisor, and the supervisor
//! lives until the last has gone.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::fchown;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::message::{Exec, Exit, SHELL};
use super::sys;
use super::users::{self, User};
use super::wire::{Wire, invalid};

/// The relay's ends of the pipes. None blocks.
pub struct Pipes {
    pub stdin: PipeWriter,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
    /// Carries the command's process id (0 if it did not start), and later an [`Exit`].
    pub status: PipeReader,
}

/// Returns the supervisor's process id.
pub fn start(exec: &Exec) -> io::Result<(i32, Pipes)> {
    let user = exec.user.as_deref().map(users::find).transpose()?;
    let (its_stdin, stdin) = io::pipe()?;
    let (stdout, its_stdout) = io::pipe()?;
    let (stderr, its_stderr) = io::pipe()?;
    let (status, its_status) = io::pipe()?;
    if let Some(user) = &user {
        // Unless it owns its pipes, the command cannot open `/dev/stdout`.
        fchown(&its_stdin, Some(user.uid), None)?;
        fchown(&its_stdout, Some(user.uid), None)?;
        fchown(&its_stderr, Some(user.uid), None)?;
    }
    sys::set_nonblocking(&stdin)?;
    for pipe in [&stdout, &stderr, &status] {
        sys::set_nonblocking(pipe)?;
    }
    let kept = [
        its_stdin.as_raw_fd(),
        its_stdout.as_raw_fd(),
        its_stderr.as_raw_fd(),
        its_status.as_raw_fd(),
    ];
    let mut command = command(exec, user)?;
    command
        .stdin(its_stdin)
        .stdout(its_stdout)
        .stderr(its_stderr);
    let pid = sys::fork().map_err(|error| {
        io::Error::other(format!("the sandbox has no process to spare: {error}"))
    })?;
    if pid == 0 {
        supervise(command, its_status, &kept);
    }
    Ok((
        pid,
        Pipes {
            stdin,
            stdout,
            stderr,
            status,
        },
    ))
}

fn command(exec: &Exec, user: Option<User>) -> io::Result<Command> {
    let (program, arguments) = exec
        .argv
        .split_first()
        .ok_or_else(|| invalid("the command is empty"))?;
    if !Path::new(&exec.cwd).is_dir() {
        return Err(io::Error::other(format!("there is no folder {}", exec.cwd)));
    }
    let shell = || {
        ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"]
            .into_iter()
            .find(|path| Path::new(path).exists())
    };
    let mut command = Command::new(if program == SHELL {
        shell().unwrap_or("/bin/sh")
    } else {
        program
    });
    command
        .args(arguments)
        .env_clear()
        .envs(exec.env.iter().cloned())
        .current_dir(&exec.cwd)
        .process_group(0);
    let contained = sys::is_init();
    let prepare = move || {
        if contained {
            // When memory runs out, the kernel must pick any other process before the relay.
            let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        }
        match &user {
            Some(user) => sys::become_user(user.uid, user.gid, &user.groups),
            None => Ok(()),
        }
    };
    // SAFETY: the supervisor has one thread, so its child may do anything before `exec`.
    unsafe { command.pre_exec(prepare) };
    Ok(command)
}

/// The supervisor's whole life: it starts the command, reports on it, and outlives all that it
/// started.
fn supervise(mut command: Command, mut status: PipeWriter, kept: &[i32]) -> ! {
    sys::new_session();
    sys::adopt_orphans();
    let spawned = sys::close_all_but(kept)
        .and_then(|()| command.spawn())
        .map(|child| child.id() as i32);
    let program: String = command
        .get_program()
        .to_string_lossy()
        .chars()
        .take(200)
        .collect();
    // This closes the supervisor's copies of the pipes, so that they end when the command's do.
    drop(command);
    let _ = status.write_all(&spawned.as_ref().unwrap_or(&0).to_bytes());
    let exit = match &spawned {
        Ok(pid) => wait_for(*pid),
        Err(error) => Exit::NotStarted(format!("{program}: {error}")),
    };
    let _ = status.write_all(&exit.to_bytes());
    drop(status);
    while sys::reap(true).is_some() {}
    // Only Linux lets a process adopt orphans. Elsewhere the supervisor stays for as long as the
    // command's group does.
    while !cfg!(target_os = "linux") && spawned.as_ref().is_ok_and(|pid| sys::send_signal(-pid, 0))
    {
        std::thread::sleep(Duration::from_millis(20));
    }
    sys::exit_now(0)
}

fn wait_for(command: i32) -> Exit {
    while let Some((pid, status)) = sys::reap(true) {
        if pid == command {
            return match status.code() {
                Some(code) => Exit::Code(code),
                None => Exit::Signal(status.signal().unwrap_or(sys::SIGKILL)),
            };
        }
    }
    Exit::Signal(sys::SIGKILL)
}
