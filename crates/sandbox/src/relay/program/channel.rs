//! The relay's end of one stream: its buffers and its credit.

use std::io::{self, Write};

use super::frame::{CREDIT_STEP, Frame, MAX_DATA, WINDOW};
use super::message::RelayReply;
use super::sys;
use super::wire::Wire;

#[derive(Default)]
pub struct Channel {
    pub id: u32,
    /// The host will neither write nor read. What it wrote before is still in the inbox.
    pub closed: bool,
    pub kill_wanted: bool,
    ended: bool,
    inbox: Vec<u8>,
    /// Bytes taken from the inbox that the host has not been credited with.
    consumed: usize,
    outbox: Vec<u8>,
    credit: usize,
    end_wanted: bool,
}

impl Channel {
    pub fn new(id: u32) -> Self {
        Self {
            id,
            credit: WINDOW,
            ..Self::default()
        }
    }

    pub fn receive(&mut self, frame: Frame<'_>) {
        match frame {
            Frame::Data(_, bytes) => self.inbox.extend_from_slice(bytes),
            Frame::Credit(_, bytes) => self.credit += bytes as usize,
            Frame::End(_) => self.ended = true,
            Frame::Close(_) => {
                self.ended = true;
                self.closed = true;
            }
            Frame::Kill(_) => self.kill_wanted = true,
            Frame::Open(..) | Frame::Ping => {}
        }
    }

    pub fn input(&self) -> &[u8] {
        &self.inbox
    }

    pub fn consume(&mut self, count: usize) {
        self.inbox.drain(..count);
        self.consumed += count;
    }

    pub fn discard_input(&mut self) {
        self.consume(self.inbox.len());
    }

    /// No more input will come, and none is left.
    pub fn is_drained(&self) -> bool {
        self.ended && self.inbox.is_empty()
    }

    /// Passes on what `sink` takes without blocking. False when it is finished with: it broke, or
    /// the input ended.
    pub fn feed(&mut self, sink: &mut impl Write) -> bool {
        while !self.inbox.is_empty() {
            match sink.write(&self.inbox) {
                Ok(count) => self.consume(count),
                Err(error) if sys::is_transient(&error) => return true,
                Err(_) => return false,
            }
        }
        !self.ended
    }

    /// Whether a task should produce more.
    pub fn has_room(&self) -> bool {
        self.outbox.len() < MAX_DATA
    }

    pub fn reply(&mut self, reply: &RelayReply) {
        reply.put_sized(&mut self.outbox);
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.outbox.extend_from_slice(bytes);
    }

    /// Tells the host, after all that has been sent, that no more will come.
    pub fn end(&mut self) {
        self.end_wanted = true;
    }

    /// Adds to `out` as much of the outbox as there is credit for, and the credit that the host is
    /// owed.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        if self.closed {
            self.outbox.clear();
            return;
        }
        let count = self.outbox.len().min(self.credit);
        for chunk in self.outbox[..count].chunks(MAX_DATA) {
            Frame::Data(self.id, chunk).encode(out);
        }
        self.outbox.drain(..count);
        self.credit -= count;
        if self.outbox.is_empty() && std::mem::take(&mut self.end_wanted) {
            Frame::End(self.id).encode(out);
        }
        if self.consumed >= CREDIT_STEP {
            Frame::Credit(self.id, std::mem::take(&mut self.consumed) as u32).encode(out);
        }
    }

    pub fn close_if_flushed(&self, out: &mut Vec<u8>) -> bool {
        if self.outbox.is_empty() && !self.closed {
            Frame::Close(self.id).encode(out);
        }
        self.outbox.is_empty()
    }
}

/// One read that does not block: `None` at the end or on an error, and an empty chunk when nothing
/// is there yet.
pub fn read_chunk(source: &mut impl io::Read) -> Option<Vec<u8>> {
    let mut chunk = [0; super::message::CHUNK];
    match source.read(&mut chunk) {
        Ok(0) => None,
        Ok(count) => Some(chunk[..count].to_vec()),
        Err(error) if sys::is_transient(&error) => Some(Vec::new()),
        Err(_) => None,
    }
}
