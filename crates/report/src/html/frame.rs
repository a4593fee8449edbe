//! What is around every page: the head with its content security policy, and the top bar.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::route::Medium;
use crate::text;

const STYLE: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/results.css"),
    include_str!("assets/attempt.css")
);
const SCRIPT: &str = include_str!("assets/studio.js");
const ICON: &str = include_str!("assets/icon.svg");

/// A file beside the pages.
pub struct Asset {
    pub name: &'static str,
    pub media_type: &'static str,
    pub content: &'static str,
}

pub const ASSETS: [Asset; 3] = [
    Asset {
        name: "studio.css",
        media_type: "text/css; charset=utf-8",
        content: STYLE,
    },
    Asset {
        name: "studio.js",
        media_type: "text/javascript; charset=utf-8",
        content: SCRIPT,
    },
    Asset {
        name: "icon.svg",
        media_type: "image/svg+xml",
        content: ICON,
    },
];

pub struct WebPage {
    pub title: String,
    /// The pages above this one, each with its link.
    pub trail: Vec<(String, String)>,
    /// This page's name at the end of the trail.
    pub name: String,
    pub body: Markup,
    /// For a page that can change: the stamp of what it shows.
    pub stamp: Option<String>,
}

/// The content security policy, which allows only the studio's own style and script.
pub fn policy(medium: Medium) -> String {
    let sources = if medium == Medium::SingleFile {
        // A single file holds both inline, where only a hash can allow them.
        let style = BASE64_STANDARD.encode(Sha256::digest(STYLE));
        let script = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
        format!(
            "style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'none'; \
             img-src data:"
        )
    } else {
        "style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self' data:".to_owned()
    };
    format!("default-src 'none'; {sources}; base-uri 'none'; form-action 'none'")
}

/// A whole document for the server or a folder. `root` leads to the site's root.
pub fn document(page: &WebPage, medium: Medium, root: &str) -> String {
    let head = html! {
        link rel="icon" href={ (root) "icon.svg" };
        link rel="stylesheet" href={ (root) "studio.css" };
        script src={ (root) "studio.js" } {}
    };
    let live = if medium == Medium::Server {
        page.stamp.as_ref()
    } else {
        None
    };
    shell(
        &page.title,
        medium,
        head,
        html! { .view data-stamp=[live] { (view(page, &format!("{root}index.html"))) } },
    )
}

/// One page of a single file, which its script shows when the address has its `name`.
pub fn section(page: &WebPage, name: &str) -> String {
    let section = html! {
        .view data-view=(name) data-title=(page.title) hidden[name != "index"] {
            (view(page, "#index"))
        }
    };
    section.into_string()
}

pub fn single_document(title: &str, sections: String) -> String {
    let head = html! {
        link rel="icon" href={ "data:image/svg+xml;base64," (BASE64_STANDARD.encode(ICON)) };
        style { (PreEscaped(STYLE)) }
        script { (PreEscaped(SCRIPT)) }
    };
    shell(title, Medium::SingleFile, head, PreEscaped(sections))
}

fn shell(title: &str, medium: Medium, head: Markup, body: Markup) -> String {
    // maud escapes markup only. Control characters are made visible here, colour codes included.
    let as_text = |markup: Markup| PreEscaped(text::clean(&markup.0.replace('\x1b', "␛")));
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy(medium));
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="referrer" content="no-referrer";
                title { (as_text(html! { (title) })) " · evalctl" }
                (head)
            }
            body { (as_text(body)) }
        }
    };
    document.0
}

fn view(page: &WebPage, home: &str) -> Markup {
    html! {
        header.top {
            button.skip type="button" data-skip { "Skip to content" }
            a.brand href=(home) { (PreEscaped(ICON)) span { "evalctl" } }
            nav.trail aria-label="Breadcrumb" {
                @for (name, href) in &page.trail { a href=(href) { (name) } }
                span aria-current="page" { (page.name) }
            }
            button.theme type="button" data-theme-switch aria-label="Switch between light and dark"
                title="Light or dark" {
                svg viewBox="0 0 16 16" width="16" height="16" aria-hidden="true" {
                    circle cx="8" cy="8" r="6.5" fill="none" stroke="currentColor"
                        stroke-width="1.5" {}
                    path d="M8 1.5a6.5 6.5 0 0 1 0 13z" fill="currentColor" {}
                }
            }
        }
        main tabindex="-1" { (page.body) }
    }
}
