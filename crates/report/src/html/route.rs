//! The studio's pages and their addresses. Links are relative, so the pages work under any path,
//! and from disk.

use std::cell::RefCell;

use evalctl_record::Blob;
use indexmap::IndexSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    Runs,
    /// A page of the run with this id.
    Run(String, RunView),
}

/// Long content comes in parts, numbered from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RunView {
    Summary,
    Attempts,
    Attempt(u32, Tab),
    Pair(u32, u32),
    /// Every arm against the environment at this position among the run's.
    Against(usize),
    /// A part of a stored text.
    Text(Blob, u64),
    /// The run against an earlier one.
    Since(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tab {
    Checks,
    Transcript(u64),
    Diff(u64),
    Traffic,
    /// One of the attempt's traces, and a part of it.
    Debug(usize, u64),
}

impl Route {
    /// The folders and the file's name, below the site's root.
    pub fn segments(&self) -> Vec<String> {
        let Self::Run(id, view) = self else {
            return vec!["index.html".into()];
        };
        let name = match view {
            RunView::Summary => "index".into(),
            RunView::Attempts => "attempts".into(),
            RunView::Attempt(id, Tab::Checks) => format!("attempt-{id}"),
            RunView::Attempt(id, Tab::Transcript(part)) => format!("transcript-{id}-{part}"),
            RunView::Attempt(id, Tab::Diff(part)) => format!("diff-{id}-{part}"),
            RunView::Attempt(id, Tab::Traffic) => format!("traffic-{id}"),
            RunView::Attempt(id, Tab::Debug(trace, part)) => format!("debug-{id}-{trace}-{part}"),
            RunView::Against(baseline) => format!("against-{baseline}"),
            RunView::Pair(left, right) => format!("pair-{left}-{right}"),
            // A record may name anything as a blob, and this becomes a file's name.
            RunView::Text(blob, part) => format!(
                "text-{}-{part}",
                if blob.is_valid() { &blob.0 } else { "invalid" }
            ),
            RunView::Since(earlier) => format!("since-{earlier}"),
        };
        vec!["runs".into(), id.clone(), name + ".html"]
    }

    pub fn path(&self) -> String {
        self.segments()
            .iter()
            .map(|segment| encode(segment))
            .collect::<Vec<_>>()
            .join("/")
    }

    pub fn parse(path: &str) -> Option<Self> {
        let decode = |segment| percent_decode_str(segment).decode_utf8().ok();
        match path.split('/').collect::<Vec<_>>()[..] {
            ["" | "index.html"] => Some(Self::Runs),
            ["runs", id, ""] => Some(Self::Run(decode(id)?.into(), RunView::Summary)),
            ["runs", id, name] => Some(Self::Run(
                decode(id)?.into(),
                RunView::parse(decode(name)?.strip_suffix(".html")?)?,
            )),
            _ => None,
        }
    }

    /// The way from this page up to the site's root.
    pub fn root(&self) -> &'static str {
        if *self == Self::Runs { "" } else { "../../" }
    }

    /// Its name within a single file.
    pub fn fragment(&self) -> String {
        self.path()
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .trim_end_matches(".html")
            .to_owned()
    }
}

impl RunView {
    fn parse(name: &str) -> Option<Self> {
        if let Some(earlier) = name.strip_prefix("since-") {
            return Some(Self::Since(earlier.into()));
        }
        let part = |text: &str| text.parse().ok().filter(|&part: &u64| part > 0);
        Some(match name.split('-').collect::<Vec<_>>()[..] {
            ["index"] => Self::Summary,
            ["attempts"] => Self::Attempts,
            ["attempt", id] => Self::Attempt(id.parse().ok()?, Tab::Checks),
            ["transcript", id, nth] => Self::Attempt(id.parse().ok()?, Tab::Transcript(part(nth)?)),
            ["diff", id, nth] => Self::Attempt(id.parse().ok()?, Tab::Diff(part(nth)?)),
            ["traffic", id] => Self::Attempt(id.parse().ok()?, Tab::Traffic),
            ["debug", id, trace, nth] => Self::Attempt(
                id.parse().ok()?,
                Tab::Debug(trace.parse().ok()?, part(nth)?),
            ),
            ["against", baseline] => Self::Against(baseline.parse().ok()?),
            ["pair", left, right] => Self::Pair(left.parse().ok()?, right.parse().ok()?),
            ["text", blob, nth] => Self::Text(Blob(blob.into()), part(nth)?),
            _ => return None,
        })
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Where the pages are going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Server,
    Folder,
    SingleFile,
}

/// Makes one page's links, and remembers where they lead, so that an export can follow them and
/// leave none dead.
pub struct Links {
    pub medium: Medium,
    pub here: Route,
    made: RefCell<IndexSet<Route>>,
}

impl Links {
    pub fn new(medium: Medium, here: Route) -> Self {
        Self {
            medium,
            here,
            made: RefCell::default(),
        }
    }

    /// `settings` go after the `#`, for the page's script: filters, a search, or the place to go
    /// to.
    pub fn to(&self, route: Route, settings: &[(&str, &str)]) -> String {
        let settings: Vec<_> = settings
            .iter()
            .map(|(name, value)| format!("{name}={}", encode(value)))
            .collect();
        let (address, joint) = match self.medium {
            Medium::SingleFile => (format!("#{}", route.fragment()), '?'),
            _ => (format!("{}{}", self.here.root(), route.path()), '#'),
        };
        self.made.borrow_mut().insert(route);
        if settings.is_empty() {
            address
        } else {
            format!("{address}{joint}{}", settings.join("&"))
        }
    }

    pub fn into_routes(self) -> IndexSet<Route> {
        self.made.into_inner()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_is_found_at_its_own_address() {
        let tabs = [
            Tab::Checks,
            Tab::Transcript(2),
            Tab::Diff(1),
            Tab::Traffic,
            Tab::Debug(0, 3),
        ];
        let views = [
            RunView::Summary,
            RunView::Attempts,
            RunView::Pair(1, 2),
            RunView::Against(1),
            RunView::Text(Blob::of(b""), 1),
            RunView::Since("a-b c".into()),
        ];
        for view in views
            .into_iter()
            .chain(tabs.map(|tab| RunView::Attempt(7, tab)))
        {
            let route = Route::Run("an id#with?odd%things".into(), view);
            assert_eq!(Route::parse(&route.path()), Some(route));
        }
        for path in [
            "runs/x/diff-1-0.html",
            "runs/x/../y.html",
            "runs/x/record.json",
            "runs/%ff/index.html",
        ] {
            assert_eq!(Route::parse(path), None, "{path}");
        }
    }

    #[test]
    fn a_blob_never_names_a_path() {
        let route = Route::Run(
            "id".into(),
            RunView::Text(Blob("../../elsewhere".into()), 1),
        );
        assert_eq!(route.segments(), ["runs", "id", "text-invalid-1.html"]);
    }
}
