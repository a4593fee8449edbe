//! Lays text out for a terminal. Everything that passes through a [`Page`] is cleaned of escapes first.

use console::{Style, Term, measure_text_width as width_of, truncate_str};

use super::text::{clean, for_log, one_line};
use crate::record::{ComparisonVerdict, Outcome, Verdict};

/// How text is laid out for its reader.
#[derive(Clone, Copy, Debug)]
pub struct View {
    /// The columns to fit.
    pub width: usize,
    pub color: bool,
    /// No padding, bars or blank lines, which a coding agent would pay for in tokens.
    pub compact: bool,
}

impl View {
    /// For a file or a pipe: no colour, and no line is broken.
    pub const PLAIN: Self = Self { width: usize::MAX, color: false, compact: false };

    /// Fits the terminal, and is compact when a coding agent is the caller.
    pub fn stdout() -> Self {
        if caller_is_agent() {
            return Self { compact: true, ..Self::PLAIN };
        }
        let measured = Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
        let width = measured.or_else(|| std::env::var("COLUMNS").ok()?.parse().ok());
        Self {
            width: width.map_or(usize::MAX, |width| width.max(40)),
            color: console::colors_enabled(),
            compact: false,
        }
    }
}

/// Whether a coding agent runs this command. `EVALCTL_COMPACT` set to 1 or 0 overrides the guess.
pub fn caller_is_agent() -> bool {
    let flag = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value != "0");
    let mut marks = include_str!("callers.txt").lines().filter(|line| !line.starts_with('#'));
    flag("EVALCTL_COMPACT").unwrap_or_else(|| marks.any(|name| flag(name) == Some(true)))
}

/// What a piece of text means to its reader. The words always say it too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Good,
    Bad,
    Unsure,
    Accent,
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Good,
            Verdict::Fail => Self::Bad,
            Verdict::Error => Self::Unsure,
        }
    }
}

impl From<Outcome> for Tone {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Pass => Self::Good,
            Outcome::Fail => Self::Bad,
            Outcome::Error => Self::Unsure,
            Outcome::Skipped | Outcome::Cancelled => Self::Faint,
        }
    }
}

impl From<ComparisonVerdict> for Tone {
    fn from(verdict: ComparisonVerdict) -> Self {
        match verdict {
            ComparisonVerdict::Helped => Self::Good,
            ComparisonVerdict::Hurt => Self::Bad,
            ComparisonVerdict::NoEffect => Self::Plain,
            ComparisonVerdict::CantTell => Self::Unsure,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Span {
    pub text: String,
    pub tone: Tone,
}

pub fn span(text: impl Into<String>, tone: impl Into<Tone>) -> Span {
    Span { text: text.into(), tone: tone.into() }
}

pub fn plain(text: impl Into<String>) -> Span {
    span(text, Tone::Plain)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Text,
    Number,
    /// A picture of a number that stands beside it, so it can be left out.
    Bar,
}

/// The first column names the row.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub columns: Vec<(String, Column)>,
    pub rows: Vec<Vec<Span>>,
}

impl Table {
    pub fn new(columns: &[(&str, Column)]) -> Self {
        Self { columns: columns.iter().map(|(title, kind)| ((*title).to_owned(), *kind)).collect(), rows: Vec::new() }
    }

    /// The columns that have something in them.
    pub fn filled(&self, bars: bool) -> Vec<usize> {
        let has_text = |column: usize| self.rows.iter().any(|row| !row[column].text.is_empty());
        (0..self.columns.len())
            .filter(|&column| has_text(column) && (bars || self.columns[column].1 != Column::Bar))
            .collect()
    }
}

const GAP: usize = 2;

pub struct Page {
    view: View,
    text: String,
}

impl Page {
    pub fn new(view: View) -> Self {
        Self { view, text: String::new() }
    }

    pub fn finish(self) -> String {
        self.text
    }

    pub fn is_compact(&self) -> bool {
        self.view.compact
    }

    /// One blank line, however often it is asked for.
    pub fn gap(&mut self) {
        if !self.view.compact && !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// The spans with spaces between them, wrapped, with later lines indented further.
    pub fn say(&mut self, indent: usize, spans: &[Span]) {
        let (mut line, mut used) = (" ".repeat(indent), indent);
        let mut fresh = true;
        for span in spans {
            let text = one_line(&span.text);
            let mut piece = String::new();
            for word in text.split(' ').filter(|word| !word.is_empty()) {
                if !fresh && used + 1 + width_of(word) > self.view.width {
                    self.push(&(line + &self.paint(&piece, span.tone)));
                    (line, used, piece, fresh) = (" ".repeat(indent + GAP), indent + GAP, String::new(), true);
                }
                if !fresh {
                    if piece.is_empty() { &mut line } else { &mut piece }.push(' ');
                }
                piece += word;
                used += width_of(word) + usize::from(!fresh);
                fresh = false;
            }
            line += &self.paint(&piece, span.tone);
        }
        self.push(&line);
    }

    /// A command to copy, which is never broken, with what it is for where that fits.
    pub fn command(&mut self, command: &str, purpose: &str) {
        let (command, comment) = (clean(command), format!("  # {purpose}"));
        let comment = if width_of(&command) + width_of(&comment) <= self.view.width { &comment } else { "" };
        self.push(&(self.paint(&command, Tone::Accent) + &self.paint(comment, Tone::Faint)));
    }

    /// Text whose lines and spaces matter, such as a diff. The terminal wraps it.
    ///
    /// The margin keeps such text from passing for ours, or for a command to a CI runner.
    pub fn verbatim(&mut self, indent: usize, text: &str, tone: Tone) {
        let margin =
            if self.view.compact { "|".into() } else { format!("{:indent$}{} ", "", self.paint("│", Tone::Faint)) };
        for line in clean(text).lines() {
            self.push(&format!("{margin}{}", self.paint(line, tone)));
        }
    }

    /// A table that is too wide loses its bars, then the ends of long text, and then goes on below.
    pub fn table(&mut self, indent: usize, table: &Table) {
        let header: Vec<_> = table.columns.iter().map(|(title, _)| span(title, Tone::Faint)).collect();
        let cleaned = |row: &Vec<Span>| row.iter().map(|cell| span(one_line(&cell.text), cell.tone)).collect();
        let rows: Vec<Vec<Span>> = std::iter::once(&header).chain(&table.rows).map(cleaned).collect();
        let mut widths: Vec<_> = (0..header.len())
            .map(|column| rows.iter().map(|row| width_of(&row[column].text)).max().unwrap_or(0))
            .collect();
        let room = self.view.width - indent;
        let total = |columns: &[usize], widths: &[usize]| {
            columns.iter().map(|&c| widths[c] + GAP).sum::<usize>().saturating_sub(GAP)
        };

        let bars = !self.view.compact && total(&table.filled(true), &widths) <= room;
        let mut columns = table.filled(bars);
        while total(&columns, &widths) > room {
            let texts = columns.iter().copied().filter(|&column| table.columns[column].1 == Column::Text);
            let Some(widest) = texts.max_by_key(|&column| widths[column]).filter(|&c| widths[c] > 28.min(room / 2))
            else {
                break;
            };
            widths[widest] -= 1;
        }
        while !columns.is_empty() {
            let fitting = (2..=columns.len()).rfind(|&count| total(&columns[..count], &widths) <= room);
            let count = fitting.unwrap_or(columns.len().min(2));
            for row in &rows {
                let cells = columns[..count].iter().map(|&c| self.cell(&row[c], table.columns[c].1, widths[c]));
                let line = cells.collect::<Vec<_>>().join(if self.view.compact { " | " } else { "  " });
                self.push(&format!("{:indent$}{line}", ""));
            }
            if count == columns.len() {
                break;
            }
            columns.drain(1..count);
            self.gap();
        }
    }

    fn cell(&self, cell: &Span, kind: Column, width: usize) -> String {
        let text =
            if width_of(&cell.text) > width { truncate_str(&cell.text, width, "…") } else { (&cell.text).into() };
        let padding = " ".repeat(if self.view.compact { 0 } else { width.saturating_sub(width_of(&text)) });
        let text = self.paint(&text, cell.tone);
        if kind == Column::Number { padding + &text } else { text + &padding }
    }

    fn paint(&self, text: &str, tone: Tone) -> String {
        let style = Style::new().force_styling(self.view.color && !text.is_empty());
        let style = match tone {
            Tone::Plain => style,
            Tone::Strong => style.bold(),
            Tone::Faint => style.dim(),
            Tone::Good => style.green(),
            Tone::Bad => style.red(),
            Tone::Unsure => style.yellow(),
            Tone::Accent => style.cyan(),
        };
        style.apply_to(text).to_string()
    }

    fn push(&mut self, line: &str) {
        self.text += &for_log(line.trim_end());
        self.text.push('\n');
    }
}
