//! All of one run's pages in one file.

use anyhow::Result;
use evalctl_record::Record;
use evalctl_record::store::StoredRun;
use indexmap::IndexSet;

use super::frame;
use super::library::LoadedRun;
use super::pages::{self, PageContext};
use super::route::{Links, Medium, Route, RunView};

/// A single file takes no further page once it is this large, so that it can still be mailed and
/// opened.
const SINGLE_FILE_BYTES: usize = 16 << 20;

/// One run as one file that needs nothing else. The pages nearest to the summary come first.
pub fn single_page(stored: &StoredRun, record: &Record) -> Result<String> {
    let run = LoadedRun {
        stored: stored.clone(),
        record: record.clone(),
        stamp: String::new(),
    };
    let mut pending = IndexSet::from([Route::Run(stored.id.clone(), RunView::Summary)]);
    let mut sections = String::new();
    let mut done = 0;
    while sections.len() < SINGLE_FILE_BYTES
        && let Some(route @ Route::Run(_, view)) = pending.get_index(done)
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
        pending.extend(links.into_routes());
        done += 1;
    }
    let why = "This page is not in this file, which leaves pages out past 16 MB. \
               `evalctl studio` shows them all.";
    sections += &frame::section(&pages::problem("Left out", why, "#index"), "missing");
    Ok(frame::single_document(&pages::run_name(record), sections))
}
