//! What a command printed, in bounded memory.

use std::collections::VecDeque;
use std::time::Duration;

use evalctl_base::text::{cut_marker, decode};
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
        let stdout = self.stdout.text();
        let stderr = self.stderr.text();
        let gap = if stdout.is_empty() || stderr.is_empty() || stdout.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        format!("{stdout}{gap}{stderr}")
    }
}

/// One stream of output. Past its limit, only its two ends are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Captured {
    /// All of the stream, or its head and then its tail.
    pub bytes: Vec<u8>,
    /// How many bytes are missing between the head and the tail.
    pub omitted: u64,
    head_length: usize,
}

impl Captured {
    /// Reads to the end, or to the first error, and keeps at most `limit` bytes.
    pub async fn read(mut source: impl AsyncRead + Unpin, limit: usize) -> Self {
        // The head ends and the tail starts at an even offset, since UTF-16 is read in pairs of
        // bytes.
        let head_limit = limit / 4 * 2;
        let tail_limit = limit - head_limit;
        let mut bytes = Vec::new();
        let mut tail = VecDeque::new();
        let mut omitted = 0;
        let mut chunk = vec![0; 32 << 10];
        while let Ok(count @ 1..) = source.read(&mut chunk).await {
            let (head, rest) = chunk[..count].split_at(count.min(head_limit - bytes.len()));
            bytes.extend_from_slice(head);
            tail.extend(rest);
            let excess = tail.len().saturating_sub(tail_limit);
            tail.drain(..excess);
            omitted += excess as u64;
        }
        if omitted % 2 == 1 && tail.pop_front().is_some() {
            omitted += 1;
        }
        let head_length = bytes.len();
        bytes.extend_from_slice(tail.make_contiguous());
        Self {
            bytes,
            omitted,
            head_length,
        }
    }

    /// The output as text, with a marker where it was cut.
    pub fn text(&self) -> String {
        if self.omitted == 0 {
            return decode(&self.bytes).into_owned();
        }
        // Only the head says what the encoding is, so the tail is decoded behind it. Zeros are
        // whole characters in every encoding, and keep two halves of different characters from
        // joining across the cut.
        let (head, tail) = self.bytes.split_at(self.head_length);
        let joined = [head, &[0, 0], tail].concat();
        let joined = decode(&joined);
        let head = decode(head);
        let tail = joined
            .strip_prefix(&*head)
            .unwrap_or(&joined)
            .trim_start_matches('\0');
        format!("{head}{}{tail}", cut_marker(self.omitted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn both_ends_are_kept_with_a_marker_between() {
        assert_eq!(
            Captured::read(&b"0123456789"[..], 10).await.text(),
            "0123456789"
        );
        assert_eq!(
            Captured::read(&b"0123456789"[..], 6).await.text(),
            "01\n[... 4 bytes left out ...]\n6789"
        );
    }

    #[tokio::test]
    async fn the_tail_of_utf_16_is_read_wherever_the_cut_falls() {
        let text = format!("\u{feff}start{}end", "😀".repeat(50));
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(to_bytes).collect();
            for limit in 24..40 {
                let kept = Captured::read(&bytes[..], limit).await.text();
                assert!(
                    kept.starts_with("start") && kept.ends_with("😀end"),
                    "{limit}: {kept}"
                );
                assert!(kept.contains(" bytes left out ...]\n"), "{limit}: {kept}");
            }
        }
    }

    #[tokio::test]
    async fn no_character_is_made_of_bytes_from_both_sides_of_the_cut() {
        let kept = Captured::read("aé--жb".as_bytes(), 4).await.text();
        assert_eq!(kept, "a\u{fffd}\n[... 4 bytes left out ...]\n\u{fffd}b");
    }
}
