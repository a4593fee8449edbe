//! Frames, which carry many streams over one pipe.
//!
//! A frame is a kind (1 byte), a stream (4), a length (4) and a payload. Only the host opens
//! streams. Each side may have [`WINDOW`] bytes of a stream unread at the other, so a slow reader
//! holds up nobody else.

use std::io;

use super::wire::invalid;

pub const HEADER: usize = 9;
/// The largest payload of any frame but `Open`.
pub const MAX_DATA: usize = 64 << 10;
/// The largest request. It holds a command line and its variables, or a batch of paths.
pub const MAX_OPEN: usize = 8 << 20;
pub const WINDOW: usize = 256 << 10;
/// Credit is handed back in portions of at least this size.
pub const CREDIT_STEP: usize = WINDOW / 4;
/// The host pings this often, and either side gives up on the other after [`SILENCE_SECONDS`].
pub const PING_SECONDS: u32 = 15;
pub const SILENCE_SECONDS: u32 = 600;

// The first byte of each kind of frame.
const OPEN: u8 = 1;
const DATA: u8 = 2;
const CREDIT: u8 = 3;
const END: u8 = 4;
const CLOSE: u8 = 5;
const PING: u8 = 6;
const KILL: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// Starts a stream with an encoded request.
    Open(u32, &'a [u8]),
    Data(u32, &'a [u8]),
    /// The sender has read this many more bytes.
    Credit(u32, u32),
    /// The sender will write no more, but still reads.
    End(u32),
    /// The sender will neither write nor read.
    Close(u32),
    /// The relay answers each with one of its own.
    Ping,
    /// From the host: SIGKILL for this stream's command, and for nothing that it started.
    Kill(u32),
}

impl<'a> Frame<'a> {
    pub fn encode(self, out: &mut Vec<u8>) {
        let credit;
        let (kind, stream, payload): (u8, u32, &[u8]) = match self {
            Self::Open(stream, request) => (OPEN, stream, request),
            Self::Data(stream, bytes) => (DATA, stream, bytes),
            Self::Credit(stream, bytes) => {
                credit = bytes.to_le_bytes();
                (CREDIT, stream, &credit)
            }
            Self::End(stream) => (END, stream, &[]),
            Self::Close(stream) => (CLOSE, stream, &[]),
            Self::Ping => (PING, 0, &[]),
            Self::Kill(stream) => (KILL, stream, &[]),
        };
        out.push(kind);
        out.extend_from_slice(&stream.to_le_bytes());
        out.extend_from_slice(&(payload.len() as u32).to_le_bytes());
        out.extend_from_slice(payload);
    }

    /// The first frame in `bytes` and its size, or `None` while it is incomplete. A bad header
    /// fails at once.
    pub fn decode(bytes: &'a [u8]) -> io::Result<Option<(Self, usize)>> {
        let Some((&[kind, s0, s1, s2, s3, l0, l1, l2, l3], rest)) =
            bytes.split_first_chunk::<HEADER>()
        else {
            return Ok(None);
        };
        let stream = u32::from_le_bytes([s0, s1, s2, s3]);
        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        let valid = match kind {
            OPEN => length <= MAX_OPEN,
            DATA => (1..=MAX_DATA).contains(&length),
            CREDIT => length == 4,
            END | CLOSE | KILL => length == 0,
            PING => length == 0 && stream == 0,
            _ => false,
        };
        if !valid {
            return Err(invalid(format!(
                "a frame of kind {kind} and length {length}"
            )));
        }
        let Some(payload) = rest.get(..length) else {
            return Ok(None);
        };
        let frame = match (kind, payload) {
            (OPEN, _) => Self::Open(stream, payload),
            (DATA, _) => Self::Data(stream, payload),
            (CREDIT, &[a, b, c, d]) => Self::Credit(stream, u32::from_le_bytes([a, b, c, d])),
            (END, _) => Self::End(stream),
            (CLOSE, _) => Self::Close(stream),
            (KILL, _) => Self::Kill(stream),
            _ => Self::Ping,
        };
        Ok(Some((frame, HEADER + length)))
    }
}
