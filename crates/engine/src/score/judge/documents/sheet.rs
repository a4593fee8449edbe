//! An Excel file's cells, with their formulas and formatting.

use std::collections::HashMap;
use std::io::Cursor;

use anyhow::Result;
use calamine::{Data, DataRef, FontWeight, Reader, Style, Xlsx};

use super::MOST_UNPACKED_BYTES;

/// The cells are read one by one, since a sheet with two far corners filled would not fit in memory
/// as a grid.
pub fn read(bytes: &[u8]) -> Result<String> {
    let mut book = Xlsx::new(Cursor::new(bytes))?;
    let mut text = String::new();
    for sheet in book.sheet_names() {
        text += &format!("## Sheet {sheet:?}");
        // A sheet that is a chart has no cells.
        let Ok(mut cells) = book.worksheet_cells_reader(&sheet) else {
            text += "\n";
            continue;
        };
        let mut looks = HashMap::new();
        while let Some((row, column, style)) = cells.next_style_id()? {
            looks.insert((row, column), style);
        }
        let styles = Vec::from_iter(cells.styles().iter().map(in_words));
        drop(cells);

        let mut cells = book.worksheet_cells_reader(&sheet)?;
        let mut last_row = None;
        while let Some(cell) = cells.next_cell_with_formula()? {
            let shown = match (value_of(cell.value), cell.formula) {
                (None, None) => continue,
                (Some(value), None) => value,
                (Some(value), Some(formula)) => format!("={formula} gives {value}"),
                (None, Some(formula)) => format!("={formula} (not calculated yet)"),
            };
            let (row, column) = cell.pos;
            text += if last_row.replace(row) == Some(row) {
                " | "
            } else {
                "\n"
            };
            text += &format!("{}{}: {shown}", column_name(column), u64::from(row) + 1);
            text.extend(
                looks
                    .get(&cell.pos)
                    .and_then(|id| styles.get(*id))
                    .map(String::as_str),
            );
            anyhow::ensure!(text.len() < MOST_UNPACKED_BYTES, "it has too many cells");
        }
        text += "\n";
    }
    Ok(text)
}

fn value_of(value: DataRef) -> Option<String> {
    match Data::from(value) {
        Data::Empty => None,
        Data::String(text) if text.is_empty() => None,
        Data::String(text) => Some(format!("{text:?}")),
        Data::DateTime(time) if time.is_datetime() => {
            let (year, month, day, hour, minute, ..) = time.to_ymd_hms_milli();
            Some(format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}"))
        }
        other => Some(other.to_string()),
    }
}

fn in_words(style: &Style) -> String {
    let mut words = Vec::new();
    if let Some(font) = &style.font {
        words.extend((font.weight == FontWeight::Bold).then(|| "bold".to_owned()));
        let color = font.color.map(|color| color.to_string());
        words.extend(
            color
                .filter(|it| it != "#000000")
                .map(|it| format!("color {it}")),
        );
    }
    let fill = style.fill.as_ref().and_then(|fill| fill.foreground_color);
    words.extend(fill.map(|color| format!("fill {color}")));
    let format = style.number_format.as_ref().map(|it| &it.format_code);
    words.extend(
        format
            .filter(|it| *it != "General")
            .map(|it| format!("format {it}")),
    );
    if words.is_empty() {
        return String::new();
    }
    format!(" {{{}}}", words.join(", "))
}

/// Columns are counted from 0, and named A to Z, AA to ZZ and so on.
fn column_name(column: u32) -> String {
    let letter = char::from(b'A' + (column % 26) as u8);
    match column / 26 {
        0 => letter.to_string(),
        rest => format!("{}{letter}", column_name(rest - 1)),
    }
}
