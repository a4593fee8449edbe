//! The pages without a server: a folder of files, found by following links until none is left.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result};
use evalctl_base::error::{Code, Error};
use evalctl_record::store::Store;
use indexmap::IndexSet;
use serde::Serialize;

use crate::file::write_file;
use crate::html::frame;
use crate::html::library::Library;
use crate::html::pages::{self, PageContext};
use crate::html::route::{Links, Medium, Route};

/// Marks a folder as ours to replace.
const MARKER: &str = ".evalctl-studio";

#[derive(Debug, Serialize)]
pub struct Built {
    pub runs: usize,
    pub pages: usize,
    pub bytes: u64,
    /// Why each record that was left out could not be read.
    pub warnings: Vec<String>,
}

/// Writes the site to `out`, which must be new, empty or an earlier build.
pub fn build(
    store: Store,
    out: &Path,
    only_recorded: bool,
    period: evalctl_record::store::Period,
    allow_credentials: bool,
) -> Result<Built> {
    let library = Library::new(store, only_recorded).during(period);
    let outlines = library.outlines()?;
    if !allow_credentials {
        for outline in &outlines.runs {
            let run = library.open(&outline.stored)?;
            run.stored.refuse_credentials(&run.record)?;
        }
    }
    prepare(out)?;
    for asset in frame::ASSETS {
        write_file(&out.join(asset.name), asset.content)?;
    }
    let mut built = Built {
        runs: outlines.runs.len(),
        pages: 0,
        bytes: 0,
        warnings: outlines.unreadable.clone(),
    };
    let mut save = |page: &frame::WebPage, route: &Route| {
        let document = frame::document(page, Medium::Folder, route.root());
        built.pages += 1;
        built.bytes += document.len() as u64;
        write_file(&out.join(route.segments().join("/")), &document)
    };

    let links = Links::new(Medium::Folder, Route::Runs);
    save(&pages::runs(&outlines, &links), &Route::Runs)?;
    let mut routes = links.into_routes();
    for outline in &outlines.runs {
        let run = library.open(&outline.stored)?;
        let own = |route: &Route| matches!(route, Route::Run(id, _) if *id == run.stored.id);
        let mut pending: IndexSet<_> = routes.iter().filter(|route| own(route)).cloned().collect();
        let mut done = 0;
        while let Some(route @ Route::Run(_, view)) = pending.get_index(done) {
            let links = Links::new(Medium::Folder, route.clone());
            let page = pages::of_run(
                &PageContext {
                    run: &run,
                    links: &links,
                    library: Some(&library),
                },
                view,
            );
            let explain = |error| {
                pages::problem(
                    "Cannot be shown",
                    &library.explain(&error),
                    "../../index.html",
                )
            };
            save(&page.unwrap_or_else(explain), route)?;
            // Links to other runs lead to older ones, which come later.
            for route in links.into_routes() {
                if own(&route) {
                    pending.insert(route);
                } else {
                    routes.insert(route);
                }
            }
            done += 1;
        }
    }
    Ok(built)
}

fn prepare(out: &Path) -> Result<()> {
    // A checkout of a branch for published pages is empty but for its `.git`.
    let occupied = fs::read_dir(out)
        .is_ok_and(|mut entries| entries.any(|it| it.is_ok_and(|it| it.file_name() != ".git")));
    if occupied && !out.join(MARKER).exists() {
        let error = Error::new(
            Code::Usage,
            format!(
                "{} holds files that are not from an earlier build",
                out.display()
            ),
        );
        return Err(error.hint("give --out a new or empty folder").into());
    }
    // A run that was deleted since the last build must not stay published.
    let runs = out.join("runs");
    if runs.exists() {
        fs::remove_dir_all(&runs).with_context(|| format!("cannot remove {}", runs.display()))?;
    }
    write_file(
        &out.join(MARKER),
        "`evalctl studio build` replaces runs/ in this folder.\n",
    )
}
