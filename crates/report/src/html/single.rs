//! All of one run's pages in one file.

use std::collections::{HashSet, VecDeque};

use anyhow::Result;
use evalctl_record::store::StoredRun;
use evalctl_record::{Outcome, Record};

use super::frame;
use super::library::LoadedRun;
use super::pages::{self, PageContext};
use super::route::{Links, Medium, Route, RunView, Tab};

/// A single file takes no further page once it is this large, so that it can still be mailed and
/// opened.
const SINGLE_FILE_BYTES: usize = 48 << 20;

/// One run as one file that needs nothing else. The pages that explain the result come first.
pub fn single_page(stored: &StoredRun, record: &Record) -> Result<String> {
    let run = LoadedRun {
        stored: stored.clone(),
        record: record.clone(),
        stamp: String::new(),
    };
    let summary = Route::Run(stored.id.clone(), RunView::Summary);
    let mut known = HashSet::from([summary.clone()]);
    let mut pending: [VecDeque<Route>; 3] = [[summary].into(), [].into(), [].into()];
    let failures = record
        .attempts
        .iter()
        .filter(|it| it.outcome != Outcome::Pass);
    let failures = HashSet::<_>::from_iter(failures.map(|attempt| attempt.id));
    let rank = |route: &Route| match route {
        Route::Run(_, RunView::Attempt(_, Tab::Checks)) => 0,
        Route::Run(_, RunView::Attempt(id, _)) if failures.contains(id) => 1,
        Route::Run(_, RunView::Attempt(..) | RunView::Text(..)) => 2,
        Route::Run(_, RunView::Pair(..)) => 1,
        _ => 0,
    };
    let mut sections = String::new();
    while sections.len() < SINGLE_FILE_BYTES
        && let Some(route) = pending.iter_mut().find_map(VecDeque::pop_front)
        && let Route::Run(_, view) = &route
    {
        let links = Links::new(Medium::SingleFile, route.clone());
        let page = pages::of_run(
            &PageContext {
                run: &run,
                links: &links,
                library: None,
            },
            view,
        );
        let page = page.unwrap_or_else(|error| {
            pages::problem("Cannot be shown", &error.to_string(), "#index")
        });
        sections += &frame::section(&page, &route.fragment());
        for route in links.into_routes() {
            if known.insert(route.clone()) {
                pending[rank(&route)].push_back(route);
            }
        }
    }
    let why = "This page is not in this file, which leaves pages out past 48 MB. \
               `evalctl studio` shows them all.";
    sections += &frame::section(&pages::problem("Left out", why, "#index"), "missing");
    Ok(frame::single_document(&pages::run_name(record), sections))
}
