//! `evalctl query`: read-only SQL over all records.

use std::io::Read;

use anyhow::{Context as _, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{decode_strictly, plural};
use evalctl_record::index::{Index, ViewInfo, views};
use evalctl_report::{View, rows};

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// One SELECT statement, or the name of a view, such as `lift` or `effort`; `-` reads standard
    /// input
    #[arg(required_unless_present = "views")]
    sql: Option<String>,
    /// How to print the rows [default: table]
    #[arg(long)]
    format: Option<RowFormat>,
    /// List the views and their columns
    #[arg(long, conflicts_with_all = ["sql", "format"])]
    views: bool,
    /// Build the cache afresh from the records
    #[arg(long, conflicts_with = "views")]
    rebuild: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum RowFormat {
    Table,
    Json,
    Csv,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let output = context.output;
    let sql = match args.sql.as_deref() {
        None => {
            let views = views()?;
            output.result(&views, || views.iter().map(describe_view).collect())?;
            return Ok(0);
        }
        Some("-") => read_standard_input()?,
        Some(sql) => sql.to_owned(),
    };
    let format = args.format.unwrap_or(if output.json {
        RowFormat::Json
    } else {
        RowFormat::Table
    });
    if output.json && format != RowFormat::Json {
        return Err(
            Error::new(Code::Usage, "--json and --format ask for different things")
                .hint("give one")
                .into(),
        );
    }
    let store = context.store()?;
    if args.rebuild {
        Index::discard(&store);
    }
    let (rehearsals, found) = Index::read(&store, &|warning| output.warn(warning), |index| {
        Ok((index.rehearsals()?, index.query(&sql)?))
    })?;
    if found.rows.is_empty() && rehearsals > 0 {
        output.note(&format!(
            "Left out: {}, which never count as results.",
            plural(rehearsals as usize, "rehearsal")
        ));
    }
    match format {
        RowFormat::Table => output.print(&rows::as_table(&found, View::stdout()))?,
        RowFormat::Csv => output.print(&rows::as_csv(&found)?)?,
        RowFormat::Json => output.print_json(&rows::as_json(found))?,
    }
    Ok(0)
}

fn read_standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin()
        .read_to_end(&mut bytes)
        .context("cannot read standard input")?;
    let sql = decode_strictly(&bytes).map_err(|error| error.in_file("standard input"))?;
    Ok(sql.into_owned())
}

pub fn describe_view(view: &ViewInfo) -> String {
    format!(
        "{}: {}\n  {}\n",
        view.name,
        view.about,
        view.columns.join(", ")
    )
}
