//! What a command printed, in bounded memory.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};

use super::Ending;

/// The result of [`super::Sandbox::exec`].
#[derive(Clone, Debug)]
pub struct Output {
    pub ending: Ending,
    pub stdout: Captured,
    pub stderr: Captured,
    pub duration: Duration,
}

impl Output {
    pub fn success(&self) -> bool {
        self.ending.success()
    }

    /// Stdout, then stderr.
    pub fn text(&self) -> String {
        let (stdout, stderr) = (self.stdout.text(), self.stderr.text());
        let gap = if stdout.is_empty() || stderr.is_empty() || stdout.ends_with('\n') { "" } else { "\n" };
        format!("{stdout}{gap}{stderr}")
    }
}

/// One stream of output. Past its limit, the two ends are kept with a marker between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Captured {
    pub bytes: Vec<u8>,
    /// How many bytes the marker stands for.
    pub omitted: u64,
}

impl Captured {
    /// Reads to the end, or to the first error, and keeps `limit` bytes.
    pub async fn read(mut source: impl AsyncRead + Unpin, limit: usize) -> Self {
        let (head_limit, tail_limit) = (limit - limit / 2, limit / 2);
        let (mut bytes, mut tail, mut omitted) = (Vec::new(), VecDeque::new(), 0);
        let mut chunk = vec![0; 32 << 10];
        while let Ok(count @ 1..) = source.read(&mut chunk).await {
            let (head, rest) = chunk[..count].split_at(count.min(head_limit - bytes.len()));
            bytes.extend_from_slice(head);
            tail.extend(rest);
            let excess = tail.len().saturating_sub(tail_limit);
            tail.drain(..excess);
            omitted += excess as u64;
        }
        if omitted > 0 {
            bytes.extend_from_slice(format!("\n[... {omitted} bytes left out ...]\n").as_bytes());
        }
        bytes.extend_from_slice(tail.make_contiguous());
        Self { bytes, omitted }
    }

    /// With invalid UTF-8 replaced.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn both_ends_are_kept_with_a_marker_between() {
        assert_eq!(Captured::read(&b"0123456789"[..], 10).await.text(), "0123456789");
        assert_eq!(Captured::read(&b"0123456789"[..], 5).await.text(), "012\n[... 5 bytes left out ...]\n89");
    }
}
