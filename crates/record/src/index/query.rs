//! Runs the user's SQL, which may read and do nothing else.

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode};
use serde::Serialize;
use serde_json::Value;

use super::{Index, TABLES, VIEWS};

/// The most that one answer may take in memory, roughly.
const MOST_BYTES: usize = 512 << 20;

#[derive(Debug)]
pub struct Rows {
    /// No two are the same.
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
}

#[derive(Debug, Serialize)]
pub struct ViewInfo {
    pub name: &'static str,
    pub about: &'static str,
    pub columns: Vec<String>,
}

/// Each view, with the comment above it in `views.sql` and the columns that SQLite finds.
pub fn views() -> Result<Vec<ViewInfo>> {
    let connection = Connection::open_in_memory()?;
    connection.execute_batch(&[TABLES, VIEWS].concat())?;
    let describe = |(about, name): (&'static str, &'static str)| {
        let statement = connection.prepare(&format!("SELECT * FROM {name}"))?;
        Ok(ViewInfo {
            name,
            about,
            columns: statement.column_names().map(str::to_owned).collect(),
        })
    };
    declared().map(describe).collect()
}

/// Each view's comment and name.
fn declared() -> impl Iterator<Item = (&'static str, &'static str)> {
    VIEWS
        .lines()
        .zip(VIEWS.lines().skip(1))
        .filter_map(|(comment, line)| {
            Some((
                comment.strip_prefix("-- ")?,
                line.strip_prefix("CREATE VIEW ")?.strip_suffix(" AS")?,
            ))
        })
}

impl Index {
    /// Runs one statement. A view's name alone stands for all of it.
    pub fn query(&mut self, sql: &str) -> Result<Rows> {
        let whole_view = declared()
            .find(|(_, name)| *name == sql.trim())
            .map(|(_, name)| format!("SELECT * FROM {name}"));
        self.connection.pragma_update(None, "query_only", true)?;
        self.connection
            .set_limit(Limit::SQLITE_LIMIT_LENGTH, 64 << 20)?;
        self.connection
            .authorizer(Some(|context: AuthContext| match context.action {
                AuthAction::Select
                | AuthAction::Read { .. }
                | AuthAction::Function { .. }
                | AuthAction::Recursive => Authorization::Allow,
                AuthAction::Pragma {
                    pragma_name: "table_info",
                    ..
                } => Authorization::Allow,
                _ => Authorization::Deny,
            }))?;

        let mut statement = self
            .connection
            .prepare(whole_view.as_deref().unwrap_or(sql))
            .map_err(refuse)?;
        if !statement.readonly() || statement.column_count() == 0 {
            return Err(only_select().into());
        }
        let columns = distinct(statement.column_names().collect());
        let mut found = statement.query([]).map_err(refuse)?;
        let mut rows = Vec::new();
        let mut bytes = 0;
        while let Some(row) = found.next().map_err(refuse)? {
            let values: Vec<_> = (0..columns.len())
                .map(|column| row.get_ref(column).map(json))
                .collect::<Result<_, _>>()?;
            bytes += values
                .iter()
                .map(|value| size_of::<Value>() + value.as_str().map_or(0, str::len))
                .sum::<usize>();
            if bytes > MOST_BYTES {
                let error = Error::new(
                    Code::Limit,
                    format!("the answer is larger than {} MiB", MOST_BYTES >> 20),
                );
                return Err(error.hint("add a WHERE or a LIMIT").into());
            }
            rows.push(values);
        }
        Ok(Rows { columns, rows })
    }
}

/// Rows become JSON objects, where a repeated name would lose a column.
fn distinct(names: Vec<&str>) -> Vec<String> {
    let mut columns: Vec<String> = Vec::new();
    for name in names {
        let mut candidates =
            std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}_{number}")));
        columns.extend(candidates.find(|candidate| !columns.contains(candidate)));
    }
    columns
}

fn json(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => hex::encode(bytes).into(),
    }
}

fn only_select() -> Error {
    Error::new(Code::Query, "a query is one read-only SELECT statement")
        .hint("try `evalctl query \"SELECT * FROM runs\"`")
}

fn refuse(error: rusqlite::Error) -> anyhow::Error {
    let message = match (&error, error.sqlite_error_code()) {
        // Damage goes up unchanged, so that `Index::read` knows it and rebuilds the cache.
        (_, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) => return error.into(),
        (rusqlite::Error::MultipleStatement, _)
        | (_, Some(ErrorCode::AuthorizationForStatementDenied | ErrorCode::ReadOnly)) => {
            return only_select().into();
        }
        (rusqlite::Error::SqlInputError { msg, .. }, _) => msg.clone(),
        _ => error.to_string(),
    };
    if message.starts_with("cannot modify") || message.contains("not authorized") {
        return only_select().into();
    }
    let names: Vec<_> = declared().map(|(_, name)| name).collect();
    let hint = format!(
        "the views are {}; `evalctl query --views` lists their columns",
        names.join(", ")
    );
    Error::new(Code::Query, format!("the query failed: {message}"))
        .hint(hint)
        .into()
}
