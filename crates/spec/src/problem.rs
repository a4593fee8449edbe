//! Places in a user's files, and the problems found there.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use evalctl_base::error::{Code, Error};
use evalctl_base::secrets;
use evalctl_base::text::{plural, shorten};
use serde::{Serialize, Serializer};

/// Past this many, problems are only counted.
const MOST_SHOWN: usize = 50;
/// Past this many, problems are left out of the JSON too.
const MOST_LISTED: usize = 1000;
const LONGEST_SHOWN_LINE: usize = 1 << 20;
/// A longer line is cut in the JSON form of a problem.
const LONGEST_SNIPPET: usize = 200;

/// A file's text, with line ends as `\n`.
#[derive(Debug, Default)]
pub struct Source {
    /// How messages name it.
    pub name: String,
    /// The folder that its relative paths start from.
    pub dir: PathBuf,
    pub text: String,
    /// Where each line ends. Found once, since a file of cases asks for a line in every row.
    line_ends: OnceLock<Vec<usize>>,
}

impl Source {
    pub fn new(name: String, dir: &Path, text: String) -> Arc<Self> {
        Arc::new(Self {
            name,
            dir: dir.to_owned(),
            text,
            line_ends: OnceLock::new(),
        })
    }
}

/// A stretch of a file, or by default nowhere. All locations are equal, so that none affects a
/// comparison.
#[derive(Clone, Default)]
pub struct Location {
    source: Option<Arc<Source>>,
    span: Range<usize>,
}

impl Location {
    pub(super) fn new(source: &Arc<Source>, span: Range<usize>) -> Self {
        let end = source.text.ceil_char_boundary(span.end);
        let start = source.text.floor_char_boundary(span.start.min(end));
        Self {
            source: Some(Arc::clone(source)),
            span: start..end,
        }
    }

    /// A stretch of a text that was read elsewhere.
    pub fn in_text(name: &str, text: &str, span: Range<usize>) -> Self {
        Self::new(&Source::new(name.into(), Path::new(""), text.into()), span)
    }

    /// A whole file or folder, with no line.
    pub(super) fn of_path(name: String, dir: &Path) -> Self {
        Self::new(&Source::new(name, dir, String::new()), 0..0)
    }

    pub fn file(&self) -> Option<&str> {
        self.source.as_ref().map(|source| source.name.as_str())
    }

    /// Counted from 1.
    pub fn line(&self) -> Option<usize> {
        let source = self.source.as_ref()?;
        let text = self.text()?;
        let ends = source
            .line_ends
            .get_or_init(|| memchr::memchr_iter(b'\n', text.as_bytes()).collect());
        Some(ends.partition_point(|end| *end < self.span.start) + 1)
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem {
            severity: Severity::Error,
            message: message.into(),
            hint: None,
            at: self.clone(),
        }
    }

    pub fn warning(&self, message: impl Into<String>) -> Problem {
        Problem {
            severity: Severity::Warning,
            ..self.problem(message)
        }
    }

    pub(super) fn dir(&self) -> &Path {
        self.source
            .as_ref()
            .map_or(Path::new(""), |source| &source.dir)
    }

    pub(super) fn offset(&self) -> usize {
        self.span.start
    }

    fn text(&self) -> Option<&str> {
        self.source
            .as_ref()
            .map(|source| source.text.as_str())
            .filter(|text| !text.is_empty())
    }

    /// The line that the stretch starts on, and the part of that line which it covers. A huge line
    /// is not shown, since it would take long to search it for secrets.
    fn first_line(&self) -> Option<(&str, Range<usize>)> {
        let text = self.text()?;
        let start = text[..self.span.start]
            .rfind('\n')
            .map_or(0, |newline| newline + 1);
        let end = text[start..]
            .find('\n')
            .map_or(text.len(), |newline| start + newline);
        if end - start > LONGEST_SHOWN_LINE {
            return None;
        }
        Some((
            &text[start..end],
            self.span.start - start..self.span.end.min(end) - start,
        ))
    }
}

impl PartialEq for Location {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Location {}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.file().unwrap_or("the command line"))?;
        if let Some(line) = self.line() {
            write!(formatter, ":{line}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Whether a problem stops a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

/// Something wrong in a file, with the likely fix.
#[derive(Clone, Debug)]
pub struct Problem {
    pub severity: Severity,
    pub message: String,
    pub hint: Option<String>,
    pub at: Location,
}

impl Problem {
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// A text of this problem's, without any key that it quotes. Hiding comes before all cutting,
    /// since half a key would no longer be known for one.
    fn hidden(&self, text: &str) -> String {
        let line = self.at.first_line().map_or("", |(line, _)| line);
        secrets::hide_as_in(text, line)
    }

    /// The message, the line with the place marked, and the hint, as plain text.
    pub fn render(&self) -> String {
        let level = if self.is_error() {
            Level::ERROR
        } else {
            Level::WARNING
        };
        // With no line there is no snippet to name the file, so the message does.
        let message = match (self.at.file(), self.at.first_line()) {
            (Some(_), None) => format!("{}: {}", self.at, self.message),
            _ => self.message.clone(),
        };
        let snippet = self.at.first_line().map(|(line, span)| {
            Snippet::source(self.hidden(line))
                .line_start(self.at.line().unwrap_or(1))
                .path(self.at.file())
                .annotation(AnnotationKind::Primary.span(span))
        });
        let hint = self
            .hint
            .as_deref()
            .map(|hint| Level::HELP.message(without_escapes(&self.hidden(hint))));
        let report = level
            .primary_title(self.hidden(&message))
            .elements(snippet)
            .elements(hint);
        Renderer::plain().render(&[report]).to_string()
    }
}

/// A hint may quote the user's text, whose control characters must not reach a terminal.
fn without_escapes(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() && c != '\n' {
                char::REPLACEMENT_CHARACTER
            } else {
                c
            }
        })
        .collect()
}

/// One line: `file:line: message (hint)`.
impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.at.file().is_some() {
            write!(formatter, "{}: ", self.at)?;
        }
        formatter.write_str(&self.hidden(&self.message))?;
        if let Some(hint) = &self.hint {
            write!(formatter, " ({})", self.hidden(hint))?;
        }
        Ok(())
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let line = self.at.first_line();
        serde_json::json!({
            "severity": self.severity,
            "message": self.hidden(&self.message),
            "file": self.at.file(),
            "line": self.at.line(),
            "column": line.as_ref().map(|(line, span)| line[..span.start].chars().count() + 1),
            "snippet": line.map(|(line, _)| shorten(&self.hidden(line), LONGEST_SNIPPET)),
            "hint": self.hint.as_ref().map(|hint| self.hidden(hint)),
        })
        .serialize(serializer)
    }
}

/// All the problems of one load.
#[derive(Clone, Debug, Default)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// One error that shows them all.
    pub fn into_error(mut self) -> Error {
        let count = self.0.iter().filter(|problem| problem.is_error()).count();
        let cut = if count > MOST_SHOWN {
            format!("; these are the first {MOST_SHOWN}")
        } else {
            String::new()
        };
        // Errors come first, so that warnings never push one past the cut.
        self.0.sort_by_key(|problem| !problem.is_error());
        let rendered: Vec<_> = self
            .0
            .iter()
            .take(MOST_SHOWN)
            .map(Problem::render)
            .collect();
        let listed = self
            .0
            .iter()
            .take(MOST_LISTED)
            .map(|problem| serde_json::json!(problem))
            .collect();
        let message = format!(
            "{}\n\nfound {}{cut}",
            rendered.join("\n\n"),
            plural(count, "problem")
        );
        Error::new(Code::InvalidInput, message).problems(listed)
    }
}
