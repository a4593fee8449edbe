//! Lays text out for a terminal. Everything that passes through a [`Page`] is cleaned of escapes
//! first.

use comfy_table::{Attribute, Cell, CellAlignment, Color, ColumnConstraint, Width, presets};
use console::{Style, Term, measure_text_width as width_of, truncate_str};
use evalctl_record::{ComparisonVerdict, Outcome, Verdict};

use super::text::{clean, for_log, one_line};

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
    pub const PLAIN: Self = Self {
        width: usize::MAX,
        color: false,
        compact: false,
    };

    /// Fits the terminal, and is compact when a coding agent is the caller.
    pub fn stdout() -> Self {
        if caller_is_agent() {
            return Self {
                compact: true,
                ..Self::PLAIN
            };
        }
        let measured = Term::stdout()
            .size_checked()
            .map(|(_, columns)| usize::from(columns));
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
    let flag = |name: &str| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(|value| value != "0")
    };
    let mut marks = include_str!("callers.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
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
    Span {
        text: text.into(),
        tone: tone.into(),
    }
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
        Self {
            columns: columns
                .iter()
                .map(|(title, kind)| ((*title).to_owned(), *kind))
                .collect(),
            rows: Vec::new(),
        }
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

/// A column of text is cut no narrower than this, since the rest of a name would say too little.
const NARROWEST_TEXT: usize = 28;

pub struct Page {
    view: View,
    text: String,
}

impl Page {
    pub fn new(view: View) -> Self {
        Self {
            view,
            text: String::new(),
        }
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
        let mut line = " ".repeat(indent);
        let mut used = indent;
        let mut at_line_start = true;
        for span in spans {
            let text = one_line(&span.text);
            let mut piece = String::new();
            for word in text.split(' ').filter(|word| !word.is_empty()) {
                if !at_line_start && used + 1 + width_of(word) > self.view.width {
                    self.push(&(line + &self.paint(&piece, span.tone)));
                    used = indent + GAP;
                    line = " ".repeat(used);
                    piece.clear();
                    at_line_start = true;
                }
                if !at_line_start {
                    // The space between two spans takes the colour of neither.
                    if piece.is_empty() {
                        line.push(' ');
                    } else {
                        piece.push(' ');
                    }
                }
                piece += word;
                used += width_of(word) + usize::from(!at_line_start);
                at_line_start = false;
            }
            line += &self.paint(&piece, span.tone);
        }
        self.push(&line);
    }

    /// A command to copy, which is never broken, with what it is for where that fits.
    pub fn command(&mut self, command: &str, purpose: &str) {
        let command = clean(command);
        let comment = format!("  # {purpose}");
        let comment = if width_of(&command) + width_of(&comment) <= self.view.width {
            &comment
        } else {
            ""
        };
        self.push(&(self.paint(&command, Tone::Accent) + &self.paint(comment, Tone::Faint)));
    }

    /// Text whose lines and spaces matter, such as a diff. The terminal wraps it.
    ///
    /// The margin keeps such text from passing for ours, or for a command to a CI runner.
    pub fn verbatim(&mut self, indent: usize, text: &str, tone: Tone) {
        let margin = if self.view.compact {
            "|".into()
        } else {
            format!("{:indent$}{} ", "", self.paint("│", Tone::Faint))
        };
        for line in clean(text).lines() {
            self.push(&format!("{margin}{}", self.paint(line, tone)));
        }
    }

    pub fn table(&mut self, indent: usize, table: &Table) {
        let header: Vec<_> = table
            .columns
            .iter()
            .map(|(title, _)| span(title, Tone::Faint))
            .collect();
        let cleaned = |row: &Vec<Span>| {
            row.iter()
                .map(|cell| span(one_line(&cell.text), cell.tone))
                .collect()
        };
        let rows: Vec<Vec<Span>> = std::iter::once(&header)
            .chain(&table.rows)
            .map(cleaned)
            .collect();

        for (position, columns) in fit(table, &rows, self.view, indent).iter().enumerate() {
            if position > 0 {
                self.gap();
            }
            let lines = if self.view.compact {
                joined(&rows, columns)
            } else {
                aligned(&rows, columns, self.view)
            };
            for line in lines {
                self.push(&format!("{:indent$}{line}", ""));
            }
        }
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

/// A column of a table, with the room that it gets.
#[derive(Clone, Copy)]
struct FittedColumn {
    index: usize,
    kind: Column,
    width: usize,
}

/// Chooses the columns of each part of a table. One that is too wide loses its bars, then the ends
/// of long text, and then goes on in further parts, each of which repeats the first column.
fn fit(table: &Table, rows: &[Vec<Span>], view: View, indent: usize) -> Vec<Vec<FittedColumn>> {
    let room = view.width - indent;
    let fits = |columns: &[FittedColumn]| {
        columns
            .iter()
            .map(|column| column.width + GAP)
            .sum::<usize>()
            .saturating_sub(GAP)
            <= room
    };
    let measure = |index: usize| {
        let width = rows
            .iter()
            .map(|row| width_of(&row[index].text))
            .max()
            .unwrap_or(0);
        FittedColumn {
            index,
            kind: table.columns[index].1,
            width,
        }
    };
    let mut columns: Vec<_> = table.filled(true).into_iter().map(measure).collect();
    if view.compact || !fits(&columns) {
        columns.retain(|column| column.kind != Column::Bar);
    }

    let narrowest_text = NARROWEST_TEXT.min(room / 2);
    while !fits(&columns) {
        let texts = columns
            .iter_mut()
            .filter(|column| column.kind == Column::Text);
        match texts.max_by_key(|column| column.width) {
            Some(widest) if widest.width > narrowest_text => widest.width -= 1,
            _ => break,
        }
    }

    let mut parts = Vec::new();
    while !columns.is_empty() {
        let fitting = (2..=columns.len()).rfind(|&count| fits(&columns[..count]));
        let count = fitting.unwrap_or(columns.len().min(2));
        parts.push(columns[..count].to_vec());
        if count == columns.len() {
            break;
        }
        columns.drain(1..count);
    }
    parts
}

/// The rows without padding.
fn joined(rows: &[Vec<Span>], columns: &[FittedColumn]) -> Vec<String> {
    let line = |row: &Vec<Span>| {
        columns
            .iter()
            .map(|column| row[column.index].text.as_str())
            .collect::<Vec<_>>()
            .join(" | ")
    };
    rows.iter().map(line).collect()
}

fn aligned(rows: &[Vec<Span>], columns: &[FittedColumn], view: View) -> Vec<String> {
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING)
        .force_no_tty()
        .style_text_only();
    if view.color {
        grid.enforce_styling();
    }
    for row in rows {
        grid.add_row(
            columns
                .iter()
                .map(|column| cell(&row[column.index], column.width))
                .collect::<Vec<_>>(),
        );
    }
    for (drawn, column) in grid.column_iter_mut().zip(columns) {
        // Text that was cut before a wide character falls short of its width, and the column must
        // not shrink with it.
        let width = u16::try_from(column.width + GAP).unwrap_or(u16::MAX);
        drawn
            .set_padding((0, GAP as u16))
            .set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(width)));
        if column.kind == Column::Number {
            drawn.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid.lines().collect()
}

fn cell(span: &Span, width: usize) -> Cell {
    let cell = if width_of(&span.text) > width {
        Cell::new(truncate_str(&span.text, width, "…"))
    } else {
        Cell::new(&span.text)
    };
    // Colour codes around nothing would keep the spaces at the end of a line from being trimmed.
    if span.text.is_empty() {
        return cell;
    }
    match span.tone {
        Tone::Plain => cell,
        Tone::Strong => cell.add_attribute(Attribute::Bold),
        Tone::Faint => cell.add_attribute(Attribute::Dim),
        Tone::Good => cell.fg(Color::DarkGreen),
        Tone::Bad => cell.fg(Color::DarkRed),
        Tone::Unsure => cell.fg(Color::DarkYellow),
        Tone::Accent => cell.fg(Color::DarkCyan),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draw(view: View) -> String {
        let mut table = Table::new(&[
            ("arm", Column::Text),
            ("passed", Column::Number),
            ("", Column::Bar),
        ]);
        table
            .rows
            .push(vec![plain("control"), span("1/10", Tone::Bad), plain("█")]);
        table.rows.push(vec![
            plain("日本語 with a long name"),
            span("9/10", Tone::Good),
            plain("█████"),
        ]);
        let mut page = Page::new(view);
        page.table(2, &table);
        page.finish()
    }

    #[test]
    fn a_narrow_table_loses_its_bars_and_then_the_ends_of_its_text() {
        let wide = [
            "  arm                      passed",
            "  control                    1/10  █",
            "  日本語 with a long name    9/10  █████",
        ];
        assert_eq!(draw(View::PLAIN).lines().collect::<Vec<_>>(), wide);
        let narrow = [
            "  arm           passed",
            "  control         1/10",
            "  日本語 with…    9/10",
        ];
        assert_eq!(
            draw(View {
                width: 22,
                ..View::PLAIN
            })
            .lines()
            .collect::<Vec<_>>(),
            narrow
        );
    }

    #[test]
    fn colour_moves_no_column() {
        let coloured = draw(View {
            color: true,
            ..View::PLAIN
        });
        assert!(coloured.contains('\x1b'));
        assert_eq!(console::strip_ansi_codes(&coloured), draw(View::PLAIN));
    }
}
