//! A query's answer as a table, JSON or CSV.

use anyhow::Result;
use comfy_table::{ContentArrangement, presets};
use evalctl_base::text::plural;
use evalctl_record::index::Rows;
use serde_json::{Map, Value};

use super::page::{Column, Page, Table, View, plain};
use super::text::{for_spreadsheet, one_line};

/// A list with an object for each row.
pub fn as_json(rows: Rows) -> Vec<Map<String, Value>> {
    rows.rows
        .into_iter()
        .map(|row| rows.columns.iter().cloned().zip(row).collect())
        .collect()
}

pub fn as_csv(rows: &Rows) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(rows.columns.iter().map(|column| for_spreadsheet(column)))?;
    for row in &rows.rows {
        writer.write_record(row.iter().map(|value| match value {
            Value::Null => String::new(),
            Value::String(text) => for_spreadsheet(text),
            number => number.to_string(),
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub fn as_table(rows: &Rows, view: View) -> String {
    let text = |value: &Value| match value {
        Value::Null => "NULL".to_owned(),
        Value::String(text) => one_line(text),
        number => number.to_string(),
    };
    let count = format!("({})\n", plural(rows.rows.len(), "row"));
    // A few columns wrap within the terminal. Many would be crushed, so they go on in further
    // tables.
    if let Ok(width) = u16::try_from(view.width)
        && view.width / 16 >= rows.columns.len()
    {
        let mut table = comfy_table::Table::new();
        table
            .load_style(presets::UTF8_FULL_CONDENSED)
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(width);
        table.set_header(rows.columns.iter().map(|column| one_line(column)));
        table.add_rows(rows.rows.iter().map(|row| row.iter().map(text)));
        return format!("{table}\n{count}");
    }
    let kind = |column: usize| {
        if rows.rows.iter().any(|row| row[column].is_string()) {
            Column::Text
        } else {
            Column::Number
        }
    };
    let table = Table {
        columns: rows
            .columns
            .iter()
            .enumerate()
            .map(|(column, name)| (name.clone(), kind(column)))
            .collect(),
        rows: rows
            .rows
            .iter()
            .map(|row| row.iter().map(text).map(plain).collect())
            .collect(),
    };
    let mut page = Page::new(view);
    page.table(0, &table);
    page.finish() + &count
}
