//! The store's file names, and writes that leave either the old content or the new.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

pub const LOCK: &str = "lock";
pub const HEADER: &str = "header.json";
pub const JOURNAL: &str = "attempts.jsonl";
pub const IN_FLIGHT: &str = "in-flight";
pub const RECORD: &str = "record.json";
pub const SUMMARY: &str = "summary.md";
pub const BLOBS: &str = "blobs";
pub const ANALYSES: &str = "analyses";
pub const DEBUG: &str = "debug";

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// The names in a folder, in order; none when there is no such folder.
pub fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(Vec::new());
        }
        entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    let mut names: Vec<_> = entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    Ok(names)
}

/// Opens a file that lies below `folder`. A commit can hold links, so none is followed from
/// `folder` down.
pub fn open_below(folder: &Path, parts: &[&str]) -> io::Result<File> {
    let mut path = folder.to_owned();
    for part in parts {
        if !fs::symlink_metadata(&path)?.is_dir() {
            return Err(io::Error::other("its folder is a link or a file"));
        }
        path.push(part);
    }
    if !fs::symlink_metadata(&path)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    File::open(path)
}

/// Reads a plain file whole, and refuses a link.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    open_below(path, &[])?.read_to_end(&mut content)?;
    Ok(content)
}

pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    write_with(path, &mut |file| file.write_all(content))
}

/// Writes JSON with a line for each attempt, cell and so on, which keeps it small and easy to
/// search.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_with(path, &mut |file| {
        value.serialize(&mut Serializer::with_formatter(
            &mut *file,
            OutlineFormatter::default(),
        ))?;
        file.write_all(b"\n")
    })
}

/// Fills a new file beside `path` and renames it, so that a kill never leaves half of the content
/// there.
pub fn write_with(
    path: &Path,
    fill: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let draft = path.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
    let written = File::create_new(&draft).and_then(|file| {
        let mut file = BufWriter::new(file);
        fill(&mut file)?;
        file.into_inner()?.sync_data()?;
        fs::rename(&draft, path)
    });
    if written.is_err() {
        // On a full disk this gives the space back.
        let _ = fs::remove_file(&draft);
    }
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Breaks lines in the outer two levels of a document, and keeps all below them compact.
#[derive(Default)]
struct OutlineFormatter {
    depth: usize,
    /// The innermost open list or object has an item, so its closing bracket needs a line of its
    /// own.
    filled: bool,
}

impl OutlineFormatter {
    const LEVELS: usize = 2;

    fn open<W: Write + ?Sized>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth += 1;
        self.filled = false;
        out.write_all(bracket)
    }

    fn item<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.filled = true;
        if !first {
            out.write_all(b",")?;
        }
        if self.depth <= Self::LEVELS {
            write!(out, "\n{}", "  ".repeat(self.depth))?;
        }
        Ok(())
    }

    fn close<W: Write + ?Sized>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        if self.filled && self.depth < Self::LEVELS {
            write!(out, "\n{}", "  ".repeat(self.depth))?;
        }
        self.filled = true;
        out.write_all(bracket)
    }
}

impl Formatter for OutlineFormatter {
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.depth <= Self::LEVELS {
            b": "
        } else {
            b":"
        })
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }
}
