//! The pages, and what they share: the run in view, and the ways from a number to the attempts
//! behind it.

mod attempt;
mod attempts;
mod checks;
mod cost;
mod diff;
mod effort;
mod eval;
mod exposure;
mod grid;
mod inputs;
mod lift;
mod pair;
mod parting;
mod question;
mod run;
mod runs;
mod servers;
mod since;
mod stored;
mod study;
mod text_changes;
mod traffic;
mod transcript;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_record::store::short_id;
use evalctl_record::{Attempt, Record, RunState};
use maud::{Markup, html};
pub use runs::runs;

use super::frame::WebPage;
use super::library::{Library, LoadedRun, joint_stamp};
use super::route::{Links, Medium, Route, RunView, Tab};
use super::widgets;

pub struct PageContext<'a> {
    pub run: &'a LoadedRun,
    pub links: &'a Links,
    /// The other runs, which a single file does not have.
    pub library: Option<&'a Library>,
}

pub fn of_run(cx: &PageContext, view: &RunView) -> Result<WebPage> {
    Ok(match view {
        RunView::Summary => run::page(cx)?,
        RunView::Attempts => attempts::page(cx),
        RunView::Attempt(id, tab) => attempt::page(cx, cx.attempt(*id)?, *tab)?,
        RunView::Pair(left, right) => pair::page(cx, [cx.attempt(*left)?, cx.attempt(*right)?]),
        RunView::Against(baseline) => grid::page(cx, *baseline)?,
        RunView::Text(blob, part) => stored::page(cx, blob, *part),
        RunView::Since(earlier) => since::page(cx, earlier)?,
    })
}

pub fn problem(title: &str, message: &str, home: &str) -> WebPage {
    let body = html! {
        (widgets::empty(title, message)) p.centred { a.button href=(home) { "Back to the start" } }
    };
    WebPage {
        title: title.into(),
        trail: Vec::new(),
        name: title.into(),
        body,
        stamp: None,
    }
}

pub fn run_name(record: &Record) -> String {
    format!("Run {}", short_id(&record.run_id))
}

fn not_found(what: &str) -> anyhow::Error {
    Error::new(Code::NotFound, format!("There is no such {what}.")).into()
}

impl<'a> PageContext<'a> {
    fn record(&self) -> &'a Record {
        &self.run.record
    }

    fn attempt(&self, id: u32) -> Result<&'a Attempt> {
        self.record()
            .attempts
            .iter()
            .find(|attempt| attempt.id == id)
            .ok_or_else(|| not_found("attempt"))
    }

    fn href(&self, view: RunView) -> String {
        self.href_with(view, &[])
    }

    fn href_with(&self, view: RunView, settings: &[(&str, &str)]) -> String {
        self.links
            .to(Route::Run(self.run.stored.id.clone(), view), settings)
    }

    /// Leads to exactly these attempts: to the one itself, or to the list of them under the heading
    /// `about`.
    fn href_to(&self, ids: impl IntoIterator<Item = u32>, about: &str) -> String {
        let ids: Vec<_> = ids.into_iter().collect();
        if let [only] = ids[..]
            && self.attempt(only).is_ok()
        {
            return self.href(RunView::Attempt(only, Tab::Checks));
        }
        let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
        self.href_with(
            RunView::Attempts,
            &[("ids", &ids.join(".")), ("about", about)],
        )
    }

    /// `text` as a link to the attempts behind it.
    fn behind<'b>(
        &self,
        attempts: impl IntoIterator<Item = &'b Attempt>,
        about: &str,
        text: &str,
    ) -> Markup {
        html! {
            a.number href=(self.href_to(attempts.into_iter().map(|attempt| attempt.id), about)) {
                (text)
            }
        }
    }

    fn page(&self, name: &str, body: Markup) -> WebPage {
        let run = run_name(self.record());
        let mut trail = Vec::new();
        if self.links.medium != Medium::SingleFile {
            trail.push(("Runs".to_owned(), self.links.to(Route::Runs, &[])));
        }
        if name != run {
            trail.push((run.clone(), self.href(RunView::Summary)));
        }
        let title = if name == run {
            run
        } else {
            format!("{name} · {run}")
        };
        WebPage {
            title,
            trail,
            name: name.to_owned(),
            body,
            stamp: None,
        }
    }

    /// A page that follows the run while it is in progress.
    fn live_page(&self, name: &str, body: Markup) -> WebPage {
        let mut page = self.page(name, body);
        if self.record().state == RunState::Running {
            page.stamp = Some(joint_stamp([self.run.stamp.clone()].into_iter()));
        }
        page
    }
}

/// Each value once, in the order of first appearance.
fn distinct<'a>(values: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    values
        .into_iter()
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect()
}
