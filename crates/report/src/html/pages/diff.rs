//! An attempt's changes as a coloured diff. Each line keeps its + or -.

use evalctl_base::text::plural;
use evalctl_record::Attempt;
use maud::{Markup, html};

use super::{PageContext, stored};
use crate::html::route::{RunView, Tab};
use crate::html::slice::{PART_BYTES, Slice};
use crate::html::widgets::{self, QUIET, WARN};
use crate::text::json_name;

/// Further changed paths are only counted.
const PATHS_LISTED: usize = 500;

#[derive(Debug, Default, PartialEq)]
struct File<'a> {
    /// Empty when the file began in an earlier part.
    path: &'a str,
    lines: Vec<Line<'a>>,
}

#[derive(Debug, PartialEq)]
struct Line<'a> {
    class: &'static str,
    /// Its number before and after the change.
    numbers: [Option<u64>; 2],
    text: &'a str,
}

pub fn tab(cx: &PageContext, attempt: &Attempt, part: u64) -> Markup {
    let view = |part| RunView::Attempt(attempt.id, Tab::Diff(part));
    html! {
        @if let Some(cut) = attempt.turns.last().and_then(|turn| turn.cut.as_ref()) {
            (widgets::notice(WARN, &format!("A limit cut the changes: {cut}")))
        }
        @if attempt.changes.len() > 1 || attempt.diff.is_none() { (paths(attempt)) }
        @if let Some(blob) = &attempt.diff {
            (stored::show(
                cx, blob, part, PART_BYTES, |slice| stored::paged(cx, slice, view, files(slice))
            ))
        }
    }
}

pub fn excerpt(cx: &PageContext, attempt: &Attempt) -> Markup {
    let Some(blob) = &attempt.diff else {
        return paths(attempt);
    };
    let whole = RunView::Attempt(attempt.id, Tab::Diff(1));
    stored::show(
        cx,
        blob,
        1,
        stored::EXCERPT_BYTES,
        |slice| html! { (files(slice)) (stored::rest(cx, slice, whole)) },
    )
}

fn paths(attempt: &Attempt) -> Markup {
    let changes = &attempt.changes;
    if changes.is_empty() {
        return widgets::notice(QUIET, "Nothing in the workspace was changed.");
    }
    let list = html! { ul.paths {
        @for change in changes.iter().take(PATHS_LISTED) {
            li { (widgets::tag(&json_name(&change.change))) " " code { (change.path) } }
        }
        @if changes.len() > PATHS_LISTED { li { "and " (changes.len() - PATHS_LISTED) " more" } }
    } };
    html! {
        .card {
            (widgets::fold(
                html! { h3 { (plural(changes.len(), "changed file")) } }, attempt.diff.is_none(),
                list
            ))
        }
    }
}

/// How one text became another, drawn as a file of this name.
pub fn between(name: &str, before: &str, after: &str) -> Markup {
    let changes = similar::TextDiff::from_lines(before, after);
    let patch = changes
        .unified_diff()
        .missing_newline_hint(false)
        .to_string();
    let lines = Vec::from_iter(patch.lines().map(str::to_owned));
    draw(
        parse(&lines)
            .into_iter()
            .map(|file| File { path: name, ..file })
            .collect(),
    )
}

fn files(slice: &Slice) -> Markup {
    draw(parse(&slice.lines))
}

fn draw(files: Vec<File>) -> Markup {
    html! {
        @for file in files {
            @let count = |class| file.lines.iter().filter(|line| line.class == class).count();
            details.card.file open data-at=(file.path) {
                summary {
                    @if file.path.is_empty() {
                        span.faint { "Continued" }
                    } @else {
                        code { (file.path) }
                    }
                    span.counts {
                        span.good { "+" (count("added")) } " " span.bad { "−" (count("removed")) }
                    }
                }
                table.diff { @for line in &file.lines {
                    tr.(line.class) {
                        @for number in line.numbers { td data-line=[number] {} }
                        td { (line.text) }
                    }
                } }
            }
        }
    }
}

fn parse(lines: &[String]) -> Vec<File<'_>> {
    let mut files: Vec<File> = Vec::new();
    let mut in_header = false;
    // The next line's number in the old file and in the new.
    let mut next_old = None;
    let mut next_new = None;
    for text in lines {
        if let Some(paths) = text.strip_prefix("diff --git ") {
            files.push(File {
                path: path_of(paths),
                lines: Vec::new(),
            });
            in_header = true;
            next_old = None;
            next_new = None;
            continue;
        }
        let (class, numbers) = match text.chars().next() {
            // The `---` and `+++` lines only repeat the path.
            Some('-' | '+') if in_header => continue,
            Some('@') => {
                in_header = false;
                next_old = hunk_start(text, '-');
                next_new = hunk_start(text, '+');
                ("hunk", [None, None])
            }
            Some('-') => ("removed", [take_number(&mut next_old), None]),
            Some('+') => ("added", [None, take_number(&mut next_new)]),
            Some(' ') => (
                "same",
                [take_number(&mut next_old), take_number(&mut next_new)],
            ),
            _ => ("remark", [None, None]),
        };
        // A later part of a diff starts in the middle of a file.
        if files.is_empty() {
            files.push(File::default());
        }
        if let Some(file) = files.last_mut() {
            file.lines.push(Line {
                class,
                numbers,
                text,
            });
        }
    }
    files
}

/// The first line's number on one side of `@@ -3,2 +3,2 @@`.
fn hunk_start(header: &str, sign: char) -> Option<u64> {
    header
        .split(' ')
        .find_map(|range| range.strip_prefix(sign)?.split(',').next()?.parse().ok())
}

/// Gives the number of the next line, and moves on.
fn take_number(next: &mut Option<u64>) -> Option<u64> {
    let number = (*next)?;
    *next = number.checked_add(1);
    Some(number)
}

/// Nothing is renamed in these diffs, so the second half of `a/path b/path` is the path, spaces and
/// all.
fn path_of(paths: &str) -> &str {
    let second = paths
        .get(paths.len() / 2 + 1..)
        .unwrap_or(paths)
        .trim_matches('"');
    second.strip_prefix("b/").unwrap_or(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_line_that_looks_like_a_header_is_kept() {
        let patch = "+tail\ndiff --git a/a b.sql b/a b.sql\n--- a/a b.sql\n+++ b/a b.sql\n\
            @@ -3,2 +3,2 @@\n same\n--- note\n+new";
        let lines: Vec<_> = patch.lines().map(str::to_owned).collect();
        let files = parse(&lines);
        assert_eq!(
            files.iter().map(|file| file.path).collect::<Vec<_>>(),
            ["", "a b.sql"]
        );
        let seen: Vec<_> = files[1].lines[1..]
            .iter()
            .map(|line| (line.class, line.numbers))
            .collect();
        assert_eq!(
            seen,
            [
                ("same", [Some(3), Some(3)]),
                ("removed", [Some(4), None]),
                ("added", [None, Some(4)])
            ]
        );
    }
}
