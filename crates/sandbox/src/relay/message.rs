//! What the host asks of the relay, and what it answers. Both ends come from one build, so there
//! are no versions.

use super::wire::{Blob, Wire, wire_enum, wire_struct};

/// As a command's program, this stands for `bash`, or for `sh` where there is none.
pub const SHELL: &str = "<shell>";
/// The most file content or output in one message.
pub const CHUNK: usize = 60 << 10;

/// What a stream is for. Unless said otherwise, the answer is `Done` or `Failed`.
#[derive(Clone, Debug, PartialEq)]
pub enum RelayRequest {
    /// Comes first. Answered by `Ready`.
    Init(Init),
    /// The stream then carries stdin one way, and `Stdout`, `Stderr` and one `Exit` the other.
    Exec(Exec),
    End(EndTarget),
    /// The host sends [`Item`]s to create below a root, for a user (unset: the relay's own), then
    /// ends the stream.
    Put(String, Option<String>),
    /// For each path: `Missing`, `Unreadable`, or `Found`, any `Data`, and `Done`.
    Read(Read),
    /// Answered by `Entry` for each entry, a folder before its content, then `Done`.
    Scan(Scan),
    /// Deletes paths below a root.
    Remove(String, Vec<Blob>),
    /// Replaces a folder with an empty one that belongs to a user.
    Renew(String, Option<String>),
    /// Gives a folder and all in it to a user.
    HandOver(String, String),
    /// Listens on an address. Answered by `Listening`, then `Incoming` for each connection.
    Listen(String),
    /// Claims an `Incoming` connection. The stream then carries its bytes.
    Accept(u32),
    /// Connects to the first address that answers. After `Done`, the stream carries the
    /// connection's bytes.
    Dial(Vec<String>),
    /// Answered by `Space`, for the fullest of the file systems that hold these folders.
    Space(Vec<String>),
    /// Answered by `Count`: the bytes of the files below these folders that were written since the
    /// relay started.
    Written(Vec<String>),
    /// Answered by `Count`: the processes that were killed because the whole machine lacked memory.
    MachineKills,
}
wire_enum!(RelayRequest:
    1 Init(a), 2 Exec(a), 3 End(a), 4 Put(a, b), 5 Read(a), 6 Scan(a), 7 Remove(a, b),
    8 Renew(a, b), 9 HandOver(a, b), 10 Listen(a), 11 Accept(a), 12 Dial(a), 13 Space(a),
    14 Written(a), 15 MachineKills
);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Init {
    pub workspace: String,
    pub home: String,
    pub agent: String,
    pub scratch: String,
    /// The agent's user. Unset where the relay cannot change users.
    pub user: Option<String>,
    /// The user's own home, if it has one, stands in for `home`.
    pub own_home: bool,
    /// What `/etc/hosts` must hold.
    pub hosts: Option<String>,
    /// A folder to delete when the relay ends.
    pub temporary: Option<String>,
}
wire_struct!(Init: workspace, home, agent, scratch, user, own_home, hosts, temporary);

#[derive(Clone, Debug, PartialEq)]
pub struct Exec {
    pub group: u8,
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: String,
    pub user: Option<String>,
    pub timeout_ms: Option<u64>,
}
wire_struct!(Exec: group, argv, env, cwd, user, timeout_ms);

/// Which commands to end, each with all that it started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndTarget {
    /// The command that this stream started.
    Job(u32),
    Group(u8),
    All,
}
wire_enum!(EndTarget: 1 Job(a), 2 Group(a), 3 All);

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Folder(Blob),
    /// A path and its mode. Its content follows as `Data`.
    File(Blob, u32),
    Data(Blob),
    /// A path and its target.
    Link(Blob, Blob),
    /// Sets when a file was modified, in microseconds after the first such item.
    Modified(Blob, u64),
}
wire_enum!(Item: 1 Folder(a), 2 File(a, b), 3 Data(a), 4 Link(a, b), 5 Modified(a, b));

#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub root: String,
    /// Each path, and how much of it to send.
    pub paths: Vec<(Blob, u64)>,
    /// Follows links that stay below the root.
    pub follow: bool,
}
wire_struct!(Read: root, paths, follow);

#[derive(Clone, Debug, PartialEq)]
pub struct Scan {
    pub root: String,
    /// Names to pass over.
    pub skip: Vec<String>,
    /// Names to delete.
    pub delete: Vec<String>,
    /// Stays out of folders that are known to hold no change.
    pub prune: bool,
}
wire_struct!(Scan: root, skip, delete, prune);

#[derive(Clone, Debug, PartialEq)]
pub enum RelayReply {
    Done,
    Failed(String),
    Ready(Ready),
    Stdout(Blob),
    Stderr(Blob),
    Exit(Exit),
    Entry(Entry),
    /// Something is there, but could not be opened or listed.
    Unreadable(Blob),
    Missing,
    Found(Stat),
    /// Part of a file, or a link's target.
    Data(Blob),
    Listening(u32),
    Incoming(u32),
    Space(DiskSpace),
    Count(u64),
}
wire_enum!(RelayReply:
    1 Done, 2 Failed(a), 3 Ready(a), 4 Stdout(a), 5 Stderr(a), 6 Exit(a), 7 Entry(a),
    8 Unreadable(a), 9 Missing, 10 Found(a), 11 Data(a), 12 Listening(a), 13 Incoming(a),
    14 Space(a), 15 Count(a)
);

#[derive(Clone, Debug, PartialEq)]
pub struct Ready {
    /// The relay's own variables, which are the image's.
    pub env: Vec<(String, String)>,
    pub home: String,
    /// The name and id of the agent's user.
    pub user: Option<(String, u32)>,
    /// A network interface besides loopback is up.
    pub has_interface: bool,
}
wire_struct!(Ready: env, home, user, has_interface);

#[derive(Clone, Debug, PartialEq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
    OutOfMemory,
    NotStarted(String),
}
wire_enum!(Exit: 1 Code(a), 2 Signal(a), 3 TimedOut, 4 OutOfMemory, 5 NotStarted(a));

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub path: Blob,
    pub stat: Stat,
    /// Its inode changed since the sandbox started.
    pub touched: bool,
    /// It is a folder with no change anywhere below, so its content is not listed.
    pub pruned: bool,
    /// Its mtime, in nanoseconds.
    pub modified: u64,
}
wire_struct!(Entry: path, stat, touched, pruned, modified);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stat {
    pub kind: FileKind,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
}
wire_struct!(Stat: kind, mode, size, inode);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File,
    Folder,
    Link,
    Special,
}
wire_enum!(FileKind: 1 File, 2 Folder, 3 Link, 4 Special);

/// The size of a file system, and what is left of it for ordinary users, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DiskSpace {
    pub total: u64,
    pub free: u64,
}
wire_struct!(DiskSpace: total, free);
