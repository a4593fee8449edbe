//! Rows that a spreadsheet has for its readers, and that are no cases: units and totals.

use super::{Problem, Row};

/// Units as they are written with no brackets, in lower case and in the singular. Each part of one
/// such as `km/h` is looked up alone.
const UNITS: &str = "% ° °c °f c f k $ € £ ¥ usd eur gbp jpy cny chf cad aud inr cent \
    nm µm um mm cm m km in inch inches ft feet yd mi mile metre meter ha acre \
    µg mg g kg t lb oz gram kilogram ton tonne pound ml l gal litre liter \
    ns µs us ms s sec second min minute h hr hour d day week month y yr year \
    b kb mb gb tb kib mib gib bit byte px token hz khz mhz ghz rpm mph kph bpm ppm db \
    v mv a ma w kw mw wh kwh mwh j kj cal kcal n pa kpa mpa bar psi mol deg degree rad \
    celsius fahrenheit kelvin percent dollar euro pc piece count each unit text";

fn number(cell: &str) -> Option<f64> {
    let digits = cell.trim_matches([' ', '%', '$', '€', '£']);
    let parsed = digits.replace(',', ".").parse();
    let parsed = parsed.or_else(|_| digits.replace([',', ' '], "").parse::<f64>());
    parsed.ok().filter(|number| number.is_finite())
}

fn cell(row: &Row, column: usize) -> &str {
    row.cells.get(column).map_or("", |cell| cell.trim())
}

/// The columns that hold numbers in these rows, and nothing else.
fn numeric_columns(rows: &[Row], width: usize) -> Vec<usize> {
    let is_numeric = |column: &usize| {
        let cells = rows.iter().map(|row| cell(row, *column));
        let mut filled = cells.filter(|cell| !cell.is_empty()).peekable();
        filled.peek().is_some() && filled.all(|cell| number(cell).is_some())
    };
    (0..width).filter(is_numeric).collect()
}

fn is_unit(cell: &str) -> bool {
    let is_listed = |word: &str| UNITS.split_whitespace().any(|unit| unit == word);
    let is_part = |part: &str| {
        let part = part.trim_end_matches(['2', '3', '²', '³', '^', '.']);
        is_listed(part) || part.strip_suffix('s').is_some_and(is_listed)
    };
    let is_bracketed = [('(', ')'), ('[', ']')].into_iter().any(|(open, close)| {
        let inside = cell
            .strip_prefix(open)
            .and_then(|rest| rest.strip_suffix(close));
        inside.is_some_and(|text| !text.is_empty() && !text.contains(|c: char| c.is_ascii_digit()))
    });
    is_bracketed || cell.to_lowercase().split(['/', '·', ' ']).all(is_part)
}

/// The rows less a first one that gives the units of the numbers below it.
pub fn without_units<'a>(rows: &'a [Row], problems: &mut Vec<Problem>) -> &'a [Row] {
    let Some((first, rest)) = rows.split_first() else {
        return rows;
    };
    let is_blank = |text: &str| ["", "-", "–"].contains(&text);
    let numeric = numeric_columns(rest, first.cells.len());
    let above_numbers: Vec<_> = numeric.iter().map(|column| cell(first, *column)).collect();
    if above_numbers.iter().all(|text| is_blank(text))
        || above_numbers.iter().any(|text| number(text).is_some())
    {
        return rows;
    }
    let mut cells = first.cells.iter().map(|text| text.trim());
    if cells.all(|text| is_blank(text) || is_unit(text)) {
        let warning = first
            .at
            .warning("this is taken for a row of units, and skipped");
        problems.push(warning.hint("remove it; if it is a case, move it further down"));
        return rest;
    }
    if rest.len() > 1 || above_numbers.iter().any(|text| is_unit(text)) {
        let warning = first
            .at
            .warning("this row has words where all others have numbers, and is read as a case");
        problems.push(warning.hint("if it holds units, remove it"));
    }
    rows
}

/// Names a last row that is called a total. It is an error if it does sum a column.
pub fn report_totals(rows: &[Row], problems: &mut Vec<Problem>) {
    let Some((last, rest)) = rows.split_last() else {
        return;
    };
    let label = cell(last, 0).trim_end_matches(':').to_lowercase();
    if !["total", "totals", "grand total", "sum"].contains(&label.as_str()) {
        return;
    }
    let is_sum = |column: usize| {
        let sum: f64 = rest
            .iter()
            .filter_map(|row| number(cell(row, column)))
            .sum();
        number(cell(last, column)).is_some_and(|total| (total - sum).abs() < 1e-6)
    };
    let columns = numeric_columns(rest, last.cells.len());
    if rest.len() > 1 && columns.into_iter().any(is_sum) {
        let problem = last.at.problem("this row sums the others, and is no case");
        problems.push(problem.hint("remove it; if it is a case, move it further up"));
    } else if label.starts_with("total") {
        let warning = last.at.warning("this row is read like any other");
        problems.push(warning.hint("if it only sums the rest, remove it"));
    }
}
