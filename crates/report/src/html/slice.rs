//! Reads one part of a file of lines, at a cost that does not depend on the file's size.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use evalctl_base::text::decode;

/// A page shows the lines that start within this many bytes.
pub const PART_BYTES: u64 = 256 * 1024;

/// A line is cut here.
const LINE_BYTES: u64 = 1024 * 1024;

#[derive(Debug, Default)]
pub struct Slice {
    /// Without their newlines. Invalid UTF-8 is replaced.
    pub lines: Vec<String>,
    /// The last line was longer than is shown.
    pub cut: bool,
    /// Which part this is, from 1, and how many there are.
    pub part: u64,
    pub parts: u64,
    /// The size of the whole file.
    pub bytes: u64,
}

impl Slice {
    /// The lines that start in the `part`th stretch of `part_bytes`. A part past the end is the
    /// last.
    pub fn read(mut file: impl Read + Seek, part: u64, part_bytes: u64) -> io::Result<Self> {
        let bytes = file.seek(SeekFrom::End(0))?;
        let parts = bytes.div_ceil(part_bytes).max(1);
        let mut slice = Self {
            part: part.clamp(1, parts),
            parts,
            bytes,
            ..Self::default()
        };
        let start = (slice.part - 1) * part_bytes;
        let end = slice.part * part_bytes;

        // Starting one byte early shows whether a line begins exactly at `start`.
        let mut position = file.seek(SeekFrom::Start(start.saturating_sub(1)))?;
        let mut reader = BufReader::new(file);
        if start > 0 {
            position += reader.by_ref().take(part_bytes + 1).skip_until(b'\n')? as u64;
        }
        while position < end.min(bytes) {
            let mut line = Vec::new();
            let length = reader
                .by_ref()
                .take(LINE_BYTES)
                .read_until(b'\n', &mut line)? as u64;
            position += length;
            let whole = line.pop_if(|last| *last == b'\n').is_some();
            slice.lines.push(decode(&line).into_owned());
            if !whole {
                slice.cut = position < bytes;
                break;
            }
        }
        // A final line that spills over the edge leaves no line for a further part.
        if position >= bytes && !slice.lines.is_empty() {
            slice.parts = slice.part;
        }
        Ok(slice)
    }

    pub fn is_whole(&self) -> bool {
        self.parts == 1 && !self.cut
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_in_exactly_one_part() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let lines: Vec<_> = (0..random.usize(1..20))
                .map(|_| "é".repeat(random.usize(..12)))
                .collect();
            let text = lines.join("\n") + "\n";
            let size = random.u64(1..30);
            let read = |part| {
                Slice::read(io::Cursor::new(&text), part, size)
                    .unwrap()
                    .lines
            };
            assert_eq!(
                (1..=(text.len() as u64).div_ceil(size))
                    .flat_map(read)
                    .collect::<Vec<_>>(),
                lines
            );
        }
    }

    #[test]
    fn a_huge_line_is_cut() {
        let slice = Slice::read(io::Cursor::new("x".repeat(3 << 20)), 1, PART_BYTES).unwrap();
        assert_eq!((slice.lines[0].len() as u64, slice.cut), (LINE_BYTES, true));
    }
}
