//! The history for another reader: one web page, Markdown, or the user's own Jinja file.

use std::path::Path;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_record::store::short_id;
use indexmap::IndexSet;

use super::render::{TIME_FORMAT, result};
use super::{CellRun, History, page};
use crate::markdown::escape;
use crate::templates::UserTemplate;
use crate::wording;

pub enum HistoryTemplate {
    Html,
    Markdown,
    File(UserTemplate),
}

impl HistoryTemplate {
    pub fn find(name: &str) -> Result<Self> {
        match name {
            "html" => Ok(Self::Html),
            "markdown" => Ok(Self::Markdown),
            path if Path::new(path).exists() => {
                Ok(Self::File(UserTemplate::load(Path::new(path))?))
            }
            _ => {
                let error = Error::new(
                    Code::NotFound,
                    format!("there is no template `{name}` for a history"),
                );
                Err(error
                    .hint("use html, markdown, or the path of a Jinja file")
                    .into())
            }
        }
    }

    pub fn render(&self, history: &History) -> Result<String> {
        match self {
            Self::Html => Ok(page::render(history)),
            Self::Markdown => Ok(markdown(history)),
            Self::File(template) => template.render_with(history),
        }
    }
}

fn markdown(history: &History) -> String {
    let mut text = format!(
        "# {}\n\n{}\n",
        page::title(history),
        page::overview(history)
    );
    for eval in history.evals.iter().filter(|eval| !eval.runs.is_empty()) {
        text += &format!("\n## {}\n\n", escape(&eval.eval));
        for (cell, decline) in eval.declines() {
            text += &format!(
                "**{}**: {}.\n\n",
                escape(&cell.environment),
                wording::decline(decline)
            );
        }
        let arms: IndexSet<_> = eval
            .runs
            .iter()
            .flat_map(|run| &run.cells)
            .map(CellRun::arm)
            .collect();
        let row = |cells: Vec<String>| {
            format!(
                "| {} |\n",
                Vec::from_iter(cells.iter().map(|it| escape(it))).join(" | ")
            )
        };
        let mut titles = vec!["Run".to_owned(), "Started (UTC)".to_owned()];
        titles.extend(
            arms.iter()
                .map(|arm| format!("{} on {}", arm.environment, arm.harness)),
        );
        titles.push("Changed".into());
        let rule = "|---".repeat(titles.len());
        text += &format!("{}{rule}|\n", row(titles));
        for run in &eval.runs {
            let mut cells = vec![
                short_id(&run.run_id).to_owned(),
                run.timestamp.strftime(TIME_FORMAT).to_string(),
            ];
            for arm in &arms {
                let cell = run.cells.iter().find(|cell| cell.arm() == *arm);
                cells.push(
                    cell.map(|cell| result(&eval.eval, run, cell).text)
                        .unwrap_or_default(),
                );
            }
            cells.push(run.events().join("; "));
            text += &row(cells);
        }
    }
    text
}
