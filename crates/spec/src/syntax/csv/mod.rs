//! CSV, as spreadsheets save it, to a table for each row.

mod odd_rows;

use std::sync::Arc;

use super::{
    Entry, Location, MAX_FILE_BYTES, MAX_ITEMS, MAX_VALUES, Node, Problem, Source, Value,
    too_many_items, too_many_values, without_duplicates,
};

const DELIMITERS: [u8; 4] = *b",;\t|";

const MOST_TITLE_ROWS: usize = 5;
/// How many rows are read to choose the delimiter.
const SAMPLED_ROWS: usize = 50;

const SPREADSHEET_ERRORS: [&str; 6] = ["#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!"];

struct Row {
    cells: Vec<String>,
    at: Location,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells
            .iter()
            .filter(|cell| !cell.trim().is_empty())
            .count()
    }
}

/// Each row below the header, keyed by the header's cells.
pub fn parse(source: &Arc<Source>, problems: &mut Vec<Problem>) -> Vec<Node> {
    // Excel reads and writes a first line such as `sep=;`.
    let (delimiter, start) = match source.text.trim_start_matches('"').as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, ..] => (
            *delimiter,
            source.text.find('\n').unwrap_or(source.text.len()),
        ),
        _ => (guess_delimiter(source), 0),
    };
    if let Some(problem) = past_limits(source, start, delimiter) {
        problems.push(problem);
        return Vec::new();
    }
    let source = &without_padding(source, start, delimiter);
    let rows = rows(source, start, delimiter, usize::MAX);
    if let Some(problem) = stray_quote(source, start, delimiter) {
        problems.push(
            problem.hint(r#"put the whole cell in quotes, and write a quote inside it as """#),
        );
        return Vec::new();
    }
    let (titles, rows) = rows.split_at(title_rows(&rows));
    if let Some(title) = titles.first() {
        problems.push(
            title
                .at
                .warning("this is taken for a title, and skipped")
                .hint("start the file with its header"),
        );
    }
    let Some((header, rows)) = rows.split_first() else {
        return Vec::new();
    };
    // Each row gets its own copy of every column's name, even where it has no cell.
    let name_bytes: usize = header.cells.iter().map(String::len).sum();
    if header.cells.len() * rows.len() > MAX_VALUES
        || (name_bytes * rows.len()) as u64 > 4 * MAX_FILE_BYTES
    {
        problems.push(too_many_values(&header.at));
        return Vec::new();
    }
    report_swallowed_rows(header, rows, delimiter, problems);
    let rows = odd_rows::without_units(rows, problems);
    odd_rows::report_totals(rows, problems);
    // Files that were joined repeat their header.
    let is_header_again = |row: &Row| row.cells == header.cells && header.filled() > 1;
    rows.iter()
        .filter(|row| !is_header_again(row))
        .map(|row| table(header, row, problems))
        .collect()
}

/// Counts rows and cells without keeping any. The exact number of cases is checked later.
fn past_limits(source: &Arc<Source>, start: usize, delimiter: u8) -> Option<Problem> {
    const ROWS_THAT_ARE_NO_CASES: usize = 1000;
    let at = Location::new(source, start..start);
    let mut reader = reader(&source.text[start..], delimiter);
    let mut record = csv::ByteRecord::new();
    let (mut rows, mut cells) = (0, 0);
    while reader.read_byte_record(&mut record).unwrap_or(false) {
        if record.as_slice().trim_ascii().is_empty() {
            continue;
        }
        rows += 1;
        cells += record.len();
        if rows > MAX_ITEMS + ROWS_THAT_ARE_NO_CASES {
            return Some(too_many_items(&at));
        } else if cells > MAX_VALUES {
            return Some(too_many_values(&at));
        }
    }
    None
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes())
}

/// Two stray quotes, one at a cell's start and one at a later row's end, make a cell that is valid.
/// It shows by its lines, which would be rows of this table.
fn report_swallowed_rows(header: &Row, rows: &[Row], delimiter: u8, problems: &mut Vec<Problem>) {
    let delimiters = |line: &str| line.matches(char::from(delimiter)).count();
    let width = header.cells.len();
    for row in rows {
        for (column, cell) in row.cells.iter().enumerate() {
            let lines: Vec<_> = cell.split('\n').collect();
            if let [first, middle @ .., last] = &lines[..]
                && width > 1
                && column + delimiters(first) + 1 == width
                && middle.iter().all(|line| delimiters(line) + 1 == width)
                && delimiters(last) + row.cells.len() - column == width
            {
                let message = format!(
                    "a quoted cell here holds what look like {} rows",
                    lines.len()
                );
                let hint =
                    r#"write a quote inside a cell as ""; if the lines are meant, use JSON Lines"#;
                // Where other rows have such a cell too, that is how the data is.
                let is_usual = |other: &Row| {
                    other
                        .cells
                        .get(column)
                        .is_some_and(|cell| cell.contains('\n'))
                };
                if rows.iter().filter(|other| is_usual(other)).take(2).count() == 1 {
                    problems.push(row.at.warning(message).hint(hint));
                }
            }
        }
    }
}

fn table(header: &Row, row: &Row, problems: &mut Vec<Problem>) -> Node {
    let mut entries = Vec::new();
    for index in 0..header.cells.len().max(row.cells.len()) {
        let name = header.cells.get(index).map_or("", |name| name.trim());
        let cell = row.cells.get(index).map_or("", String::as_str);
        if SPREADSHEET_ERRORS.contains(&cell.trim()) {
            let problem = row
                .at
                .problem(format!("`{name}` holds the spreadsheet error {cell}"));
            problems.push(
                problem.hint("mend the formula and save again; if it is meant, use JSON Lines"),
            );
        }
        if !name.is_empty() {
            let node = Node {
                value: Value::Bare(cell.to_owned()),
                at: row.at.clone(),
            };
            entries.push(Entry {
                key: name.to_owned(),
                at: header.at.clone(),
                node,
            });
        } else if !cell.trim().is_empty() && index > 0 {
            // A first column with no name is the row number that data tools add.
            let problem = row
                .at
                .problem(format!("cell {} of this row has no column name", index + 1));
            problems.push(
                problem.hint(
                    "name the column, or put a cell that holds the separator in double quotes",
                ),
            );
            break;
        }
    }
    Node {
        value: Value::Table(without_duplicates(entries, problems)),
        at: row.at.clone(),
    }
}

/// Where the header has a space after each delimiter, such spaces are layout and no part of any
/// cell.
fn without_padding(source: &Arc<Source>, start: usize, delimiter: u8) -> Arc<Source> {
    let first = rows(source, start, delimiter, MOST_TITLE_ROWS + 2);
    let header = first.iter().find(|row| row.filled() > 1);
    if !header.is_some_and(|header| header.cells[1..].iter().all(|cell| cell.starts_with(' '))) {
        return Arc::clone(source);
    }
    let mut scanner = QuoteScanner::new(delimiter);
    let mut text = source.text[..start].to_owned();
    for c in source.text[start..].chars() {
        if c != ' ' || !scanner.is_at_cell_start() {
            scanner.take(c);
            text.push(c);
        }
    }
    Source::new(source.name.clone(), &source.dir, text)
}

/// Follows quotes as the parser does: one opens a quoted cell only at the cell's start.
struct QuoteScanner {
    delimiter: char,
    quoted: bool,
    previous: char,
    /// Another quote now is the second half of an escaped one.
    just_closed: bool,
}

impl QuoteScanner {
    fn new(delimiter: u8) -> Self {
        Self {
            delimiter: delimiter.into(),
            quoted: false,
            previous: '\n',
            just_closed: false,
        }
    }

    fn is_at_cell_start(&self) -> bool {
        !self.quoted && [self.delimiter, '\n'].contains(&self.previous)
    }

    fn take(&mut self, c: char) {
        let toggles = c == '"' && (self.quoted || self.just_closed || self.is_at_cell_start());
        self.quoted ^= toggles;
        self.previous = c;
        self.just_closed = toggles && !self.quoted;
    }
}

/// The rows that are not blank.
fn rows(source: &Arc<Source>, start: usize, delimiter: u8, most: usize) -> Vec<Row> {
    let text = &source.text[start..];
    let rows = reader(text, delimiter)
        .into_records()
        .map_while(Result::ok)
        .map(|record| {
            let offset = record
                .position()
                .map_or(0, |position| position.byte() as usize);
            let line = text
                .get(offset..)
                .unwrap_or_default()
                .trim_start_matches('\n');
            let from = source.text.len() - line.len();
            let at = Location::new(source, from..from + line.find('\n').unwrap_or(line.len()));
            Row {
                cells: record.iter().take(MAX_VALUES).map(str::to_owned).collect(),
                at,
            }
        });
    rows.filter(|row| row.filled() > 0).take(most).collect()
}

/// The delimiter that splits the header into as many cells as most rows have.
fn guess_delimiter(source: &Arc<Source>) -> u8 {
    let score = |delimiter: &u8| {
        let rows = rows(source, 0, *delimiter, SAMPLED_ROWS);
        let rows = &rows[title_rows(&rows)..];
        let width = rows.first().map_or(0, |header| header.cells.len());
        let agreeing = rows.iter().filter(|row| row.cells.len() == width).count();
        if width > 1 { (agreeing, width) } else { (0, 0) }
    };
    // `max_by_key` takes the last of equals, so in reverse the comma wins a tie.
    DELIMITERS
        .into_iter()
        .rev()
        .max_by_key(score)
        .unwrap_or(b',')
}

/// How many rows of one cell stand above a table of several columns. A first row of `prompt` is a
/// header, since the rows below it may well hold an unquoted comma.
fn title_rows(rows: &[Row]) -> usize {
    let titles = rows.iter().take_while(|row| row.filled() == 1).count();
    let is_name = |cell: &String| {
        cell.trim()
            .chars()
            .all(|c| c.is_alphanumeric() || "_-. ".contains(c))
    };
    let Some((header, body)) = rows[titles..].split_first() else {
        return 0;
    };
    let agreeing = body
        .iter()
        .filter(|row| row.cells.len() == header.cells.len())
        .count();
    let is_table =
        !body.is_empty() && header.cells.iter().all(is_name) && agreeing * 2 >= body.len();
    let starts_with_prompts = rows
        .first()
        .is_some_and(|row| row.cells[0].trim().eq_ignore_ascii_case("prompt"));
    if titles <= MOST_TITLE_ROWS && is_table && !starts_with_prompts {
        titles
    } else {
        0
    }
}

/// A quote that opens a cell and is not closed at that cell's end. The parser would take the rows
/// below it for part of the cell, or drop the quotes, in silence.
fn stray_quote(source: &Arc<Source>, start: usize, delimiter: u8) -> Option<Problem> {
    let text = &source.text[start..];
    let at = |offset: usize| Location::new(source, start + offset..start + offset + 1);
    let mut scanner = QuoteScanner::new(delimiter);
    let mut opened = 0;
    for (offset, c) in text.char_indices() {
        if c == '"' && scanner.is_at_cell_start() {
            opened = offset;
        }
        let goes_on = scanner.just_closed && c != '"' && {
            let rest = text[offset..].trim_start_matches(' ');
            !rest.is_empty() && !rest.starts_with([scanner.delimiter, '\n'])
        };
        if goes_on {
            let line = at(offset).line().unwrap_or_default();
            return Some(at(opened).problem(format!(
                "this quote is closed in the middle of a cell, on line {line}"
            )));
        }
        scanner.take(c);
    }
    scanner
        .quoted
        .then(|| at(opened).problem("a quote in this row is never closed"))
}
