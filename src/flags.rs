//! Flags that several commands share.

use clap::ValueEnum;
use evalctl_base::error::{Code, Error};
use evalctl_record::store::Period;
use evalctl_spec::{Filter, SandboxKind};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct FilterFlags {
    /// Only evals whose name or path holds this text, in any case; `*` stands for any text. May be
    /// repeated
    #[arg(long = "filter", short = 'f', value_name = "TEXT")]
    names: Vec<String>,
    /// Only evals with this tag. May be repeated
    #[arg(long = "tag", short = 't', value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
}

impl FilterFlags {
    pub fn to_filter(&self) -> Filter {
        Filter {
            names: self.names.clone(),
            tags: self.tags.clone(),
        }
    }
}

/// For the commands that start sandboxes for checks, and run no agent.
#[derive(Debug, clap::Args)]
pub struct CheckingFlags {
    /// Where checks run their commands [default: the project's; for a stored run, as in that run]
    #[arg(long, value_enum)]
    sandbox: Option<SandboxFlag>,
    /// Sandboxes at once [default: as many as the engine has memory for, usually 4]
    #[arg(short, long, value_name = "N", value_parser = job_count())]
    pub jobs: Option<usize>,
    /// Let a host variable go to a place that the project's files name
    #[arg(long, value_name = "VARIABLE=HOST")]
    pub consent: Vec<String>,
}

impl CheckingFlags {
    pub fn sandbox(&self) -> Option<SandboxKind> {
        self.sandbox.map(SandboxKind::from)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum SandboxFlag {
    /// A fresh container for each attempt
    Docker,
    /// A temporary folder on this machine, which isolates nothing
    Local,
    /// Docker when an engine answers, else local
    Auto,
    /// A fresh pod for each attempt
    Kubernetes,
}

impl From<SandboxFlag> for SandboxKind {
    fn from(flag: SandboxFlag) -> Self {
        match flag {
            SandboxFlag::Docker => Self::Docker,
            SandboxFlag::Local => Self::Local,
            SandboxFlag::Auto => Self::Auto,
            SandboxFlag::Kubernetes => Self::Kubernetes,
        }
    }
}

/// Reads the value of `--jobs`.
pub fn job_count() -> clap::builder::RangedU64ValueParser<usize> {
    clap::builder::RangedU64ValueParser::new().range(1..=1024)
}

/// Reads the value of `--budget-usd`.
pub fn dollars(text: &str) -> Result<f64, String> {
    match text.trim_start_matches('$').parse::<f64>() {
        Ok(usd) if usd.is_finite() && usd > 0.0 => Ok(usd),
        _ => Err("write an amount above 0, such as 5 or 0.50".into()),
    }
}

/// Whether the `CI` variable says that this is a CI job.
pub fn is_in_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"))
}

/// The runs of some time.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct PeriodFlags {
    /// Only runs from this day on (2026-03-01), or of this long ago (30d, 2w, 6mo, 1y)
    #[arg(long, value_name = "WHEN", value_parser = start_of)]
    since: Option<Timestamp>,
    /// Only runs up to the end of this day, or up to this long ago
    #[arg(long, value_name = "WHEN", value_parser = end_of)]
    until: Option<Timestamp>,
}

impl PeriodFlags {
    pub fn to_period(self) -> Result<Period, Error> {
        if self
            .since
            .zip(self.until)
            .is_some_and(|(since, until)| since >= until)
        {
            return Err(Error::new(Code::Usage, "--since comes after --until").hint("swap them"));
        }
        Ok(Period {
            since: self.since,
            until: self.until,
        })
    }
}

fn start_of(text: &str) -> Result<Timestamp, &'static str> {
    moment(text, 0)
}

pub fn end_of(text: &str) -> Result<Timestamp, &'static str> {
    moment(text, 1)
}

/// Days are those of UTC, as in every report.
fn moment(text: &str, days_later: i64) -> Result<Timestamp, &'static str> {
    let by_day = || {
        text.parse::<Date>()?
            .checked_add(days_later.days())?
            .to_zoned_datetime(TimeZone::UTC)
    };
    // `6m` is six minutes, which nobody means here.
    let span = text
        .parse::<Span>()
        .ok()
        .filter(|span| span.get_minutes() == 0);
    let by_age = || {
        Timestamp::now()
            .to_zoned_datetime(TimeZone::UTC)
            .checked_sub(span?.abs())
            .ok()
    };
    let found = by_day().ok().or_else(by_age).map(|time| time.timestamp());
    found.ok_or("write a day, such as 2026-03-01, or an age, such as 30d, 2w, 6mo or 1y")
}
