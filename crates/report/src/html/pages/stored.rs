//! Stored content of any size: its start within another page, or part by part on pages of its own.

use std::io::Read;

use anyhow::{Context as _, Result};
use base64::Engine;
use evalctl_record::{Attempt, Blob};
use maud::{Markup, html};

use super::PageContext;
use crate::html::frame::WebPage;
use crate::html::route::{RunView, Tab};
use crate::html::slice::{PART_BYTES, Slice};
use crate::html::widgets::{self, QUIET, WARN};
use crate::text::size;

/// How much of a text is shown within another page.
pub const EXCERPT_BYTES: u64 = 48 * 1024;

const IMAGE_BYTES: u64 = 5 << 20;

/// The kinds of image that every browser draws, and that can hold no script.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Draws a part of a blob. One that is missing costs only its own place on the page.
pub fn show(
    cx: &PageContext,
    blob: &Blob,
    part: u64,
    bytes: u64,
    draw: impl FnOnce(&Slice) -> Markup,
) -> Markup {
    or_notice(
        cx.run
            .stored
            .open(blob)
            .and_then(|file| Ok(draw(&Slice::read(file, part, bytes)?))),
    )
}

fn or_notice(content: Result<Markup>) -> Markup {
    content
        .unwrap_or_else(|error| widgets::notice(WARN, &format!("This cannot be shown: {error}.")))
}

/// `content` between the ways to the other parts.
pub fn paged(
    cx: &PageContext,
    slice: &Slice,
    view: impl Fn(u64) -> RunView,
    content: Markup,
) -> Markup {
    let Slice { part, parts, .. } = *slice;
    let step = |to: u64, name: &str, rel: Option<&str>| {
        html! {
            @if to == part {
                span.button.small aria-disabled="true" { (name) }
            } @else {
                a.button.small rel=[rel] href=(cx.href(view(to))) { (name) }
            }
        }
    };
    let pager = html! {
        @if parts > 1 {
            nav.pager aria-label="Parts" {
                span { "Part " (part) " of " (parts) " · " (size(slice.bytes)) " in all" }
                (step(1, "First", None)) (step(part.max(2) - 1, "Previous", Some("prev")))
                (step(parts.min(part + 1), "Next", Some("next"))) (step(parts, "Last", None))
            }
        }
    };
    html! {
        (pager)
        @if slice.lines.is_empty() && slice.bytes > 0 {
            (widgets::notice(
                QUIET, "This part lies within one long line, which starts in an earlier part."
            ))
        }
        (content)
        @if slice.cut {
            (widgets::notice(QUIET, "The last line goes on; only its first megabyte is shown."))
        }
        (pager)
    }
}

/// Says that `slice` is only the start, and leads to all of it.
pub fn rest(cx: &PageContext, slice: &Slice, whole: RunView) -> Markup {
    html! {
        @if !slice.is_whole() {
            p.padded {
                "This is only the start. "
                a href=(cx.href(whole)) { "Read all " (size(slice.bytes)) }
            }
        }
    }
}

fn text(slice: &Slice) -> Markup {
    widgets::preformatted(&slice.lines.join("\n"))
}

pub fn excerpt(cx: &PageContext, blob: &Blob) -> Markup {
    show(
        cx,
        blob,
        1,
        EXCERPT_BYTES,
        |slice| html! { (text(slice)) (rest(cx, slice, RunView::Text(blob.clone(), 1))) },
    )
}

pub fn page(cx: &PageContext, blob: &Blob, part: u64) -> WebPage {
    let draw = |slice: &Slice| {
        paged(
            cx,
            slice,
            |part| RunView::Text(blob.clone(), part),
            html! { .whole { (text(slice)) } },
        )
    };
    cx.page(
        "Stored text",
        html! { .heading { h1 { "Stored text" } } (show(cx, blob, part, PART_BYTES, draw)) },
    )
}

pub fn debug_tab(
    cx: &PageContext,
    attempt: &Attempt,
    traces: &[String],
    current: usize,
    part: u64,
) -> Markup {
    let view = |trace, part| RunView::Attempt(attempt.id, Tab::Debug(trace, part));
    let content = cx
        .run
        .stored
        .open_trace(attempt.id, &traces[current])
        .and_then(|file| {
            let slice = Slice::read(file, part, PART_BYTES)?;
            Ok(paged(
                cx,
                &slice,
                |part| view(current, part),
                html! { .whole { (text(&slice)) } },
            ))
        });
    html! {
        nav.choices aria-label="Traces" {
            @for (trace, name) in traces.iter().enumerate() {
                a.button.small href=(cx.href(view(trace, 1)))
                    aria-current=[widgets::current_page(trace == current)] { (name) }
            }
            span.faint { "Traces stay on this machine." }
        }
        (or_notice(content))
    }
}

pub fn image(cx: &PageContext, blob: &Blob, name: &str) -> Markup {
    or_notice(cx.run.stored.open(blob).and_then(|file| {
        let mut bytes = Vec::new();
        file.take(IMAGE_BYTES + 1).read_to_end(&mut bytes)?;
        anyhow::ensure!(
            bytes.len() as u64 <= IMAGE_BYTES,
            "the image is over {}",
            size(IMAGE_BYTES)
        );
        let media_type = image_type(&bytes).context("it is not a PNG, JPEG, GIF or WebP image")?;
        Ok(html! {
            img alt=(name) src={
                "data:" (media_type) ";base64," (base64::prelude::BASE64_STANDARD.encode(&bytes))
            };
        })
    }))
}

/// The content decides, since an agent chooses the file's name.
fn image_type(content: &[u8]) -> Option<&'static str> {
    let media_type = infer::get(content)?.mime_type();
    IMAGE_TYPES
        .into_iter()
        .find(|allowed| *allowed == media_type)
}

#[cfg(test)]
mod tests {
    use super::image_type;

    #[test]
    fn only_pictures_that_hold_no_script_are_images() {
        assert_eq!(image_type(b"\x89PNG\r\n\x1a\n"), Some("image/png"));
        assert_eq!(image_type(b"\xff\xd8\xff\xe0"), Some("image/jpeg"));
        assert_eq!(image_type(b"GIF89a"), Some("image/gif"));
        assert_eq!(image_type(b"RIFF\x24\0\0\0WEBPVP8 "), Some("image/webp"));

        assert_eq!(image_type(b"RIFF\x24\0\0\0WAVEfmt "), None);
        assert_eq!(
            image_type(b"<?xml version='1.0'?><svg onload='alert(1)'/>"),
            None
        );
        assert_eq!(
            image_type(b"<!DOCTYPE html><script>alert(1)</script>"),
            None
        );
    }
}
