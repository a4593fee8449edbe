//! Renders a run for another reader: a built-in template, or the user's own Jinja file.

mod atif;
mod github;
mod jinja;
mod junit;
mod plain;
mod services;

use std::path::{Path, PathBuf};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_record::Record;
use evalctl_record::store::StoredRun;

pub use github::merged as merged_annotations;
pub(crate) use jinja::UserTemplate;

use super::file::write_file;
use super::{html, markdown};

pub struct BuiltIn {
    pub name: &'static str,
    /// What it is for.
    pub about: &'static str,
    render: fn(&StoredRun, &Record) -> Result<String>,
}

pub const TEMPLATES: &[BuiltIn] = &[
    BuiltIn {
        name: "summary",
        about: "The verdict and each eval's answer, in a few lines",
        render: |_, record| Ok(plain::summary(record)),
    },
    BuiltIn {
        name: "table",
        about: "A row for each cell, with its lift",
        render: |_, record| Ok(plain::table(record)),
    },
    BuiltIn {
        name: "markdown",
        about: "A comment for a pull request",
        render: |_, record| Ok(markdown::pull_request(record)),
    },
    BuiltIn {
        name: "junit",
        about: "JUnit XML, with a test case for each attempt, or each test of a plain run",
        render: junit::render,
    },
    BuiltIn {
        name: "github",
        about: "Annotations for GitHub Actions",
        render: |run, record| Ok(github::render(run, record)),
    },
    BuiltIn {
        name: "slack",
        about: "A message for a Slack webhook, as JSON",
        render: |_, record| Ok(services::slack(record)),
    },
    BuiltIn {
        name: "ci",
        about: "A line for each fact, for a CI log",
        render: |_, record| Ok(plain::ci(record)),
    },
    BuiltIn {
        name: "html",
        about: "The studio's pages for the run, in one file",
        render: html::single_page,
    },
    BuiltIn {
        name: atif::NAME,
        about: "An ATIF trajectory for each attempt, one a line",
        render: atif::render,
    },
];

pub enum Template {
    BuiltIn(&'static BuiltIn),
    File(jinja::UserTemplate),
}

impl Template {
    /// A built-in name, or the path of a Jinja file. Call it before a run starts, so that a mistake
    /// costs nothing.
    pub fn find(name: &str) -> Result<Self> {
        if let Some(built_in) = TEMPLATES.iter().find(|template| template.name == name) {
            return Ok(Self::BuiltIn(built_in));
        }
        if Path::new(name).exists() {
            return Ok(Self::File(jinja::UserTemplate::load(Path::new(name))?));
        }
        let names: Vec<_> = TEMPLATES.iter().map(|template| template.name).collect();
        let error = Error::new(Code::NotFound, format!("there is no template `{name}`"));
        Err(error
            .hint(format!(
                "use one of {}, or the path of a Jinja file",
                names.join(", ")
            ))
            .into())
    }

    /// Fails if the report would publish what looks like a credential.
    pub fn refuse_credentials(&self, run: &StoredRun, record: &Record) -> Result<()> {
        match self {
            // These hold the stored files too, and markup may split a token where no scan finds it.
            Self::BuiltIn(template) if ["html", atif::NAME].contains(&template.name) => {
                run.refuse_credentials(record)
            }
            _ => run.refuse_credentials_in(&self.render(run, record)?),
        }
    }

    pub fn render(&self, run: &StoredRun, record: &Record) -> Result<String> {
        match self {
            Self::BuiltIn(template) => (template.render)(run, record),
            Self::File(template) => template.render(record),
        }
    }

    /// Writes the report to the file `out`, and returns the files written. For `atif`, which has a
    /// document for each attempt, `out` is a folder.
    pub fn write(&self, run: &StoredRun, record: &Record, out: &Path) -> Result<Vec<PathBuf>> {
        if matches!(self, Self::BuiltIn(template) if template.name == atif::NAME) {
            return atif::write_each(run, record, out);
        }
        write_file(out, &self.render(run, record)?)?;
        Ok(vec![out.to_owned()])
    }
}
