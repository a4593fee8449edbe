//! The read-only server. It answers only on loopback, to its own names, with pages made from
//! records.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use evalctl_base::error::{Code, Error};
use evalctl_record::store::{LATEST, Store};
use http::{HeaderValue, Method, StatusCode, header};
use tokio::net::TcpListener;

use crate::html::library::{Library, joint_stamp};
use crate::html::route::{Links, Medium, Route};
use crate::html::{frame, pages};

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// Serves until the process ends.
pub async fn serve(store: Store, listener: TcpListener) -> Result<()> {
    let router = axum::Router::new()
        .fallback(answer)
        .with_state(Arc::new(Library::new(store, false)));
    axum::serve(listener, router)
        .await
        .context("the studio stopped")
}

async fn answer(State(library): State<Arc<Library>>, request: Request) -> Response {
    let mut response = match refusal(&request) {
        Some(refusal) => refusal,
        None => {
            let path = request.uri().path().trim_start_matches('/').to_owned();
            // Making a page reads files, which must not hold up the other requests.
            match tokio::task::spawn_blocking(move || get(&library, &path)).await {
                Ok(response) => response,
                Err(_) => {
                    let message = "This page could not be made.\n";
                    reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, message.into())
                }
            }
        }
    };
    let policy = format!("{}; frame-ancestors 'none'", frame::policy(Medium::Server));
    for (name, value) in [
        ("content-security-policy", policy.as_str()),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-cache"),
    ] {
        if let Ok(value) = HeaderValue::from_str(value) {
            response.headers_mut().insert(name, value);
        }
    }
    response
}

fn refusal(request: &Request) -> Option<Response> {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok());
    // A request line that names a host overrides the header, so it could get past the check.
    if !host.is_some_and(is_own_name) || request.uri().authority().is_some() {
        let message = "The studio answers only as 127.0.0.1 or localhost.\n";
        return Some(reply(StatusCode::FORBIDDEN, TEXT, message.into()));
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let allow = [(header::ALLOW, "GET, HEAD")];
        let message = "The studio is read-only.\n";
        return Some((StatusCode::METHOD_NOT_ALLOWED, allow, message).into_response());
    }
    None
}

/// Another site can point its own name at 127.0.0.1, and would then read these pages. Any port
/// will do, for tunnels.
fn is_own_name(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    ["127.0.0.1", "localhost", "[::1]"]
        .iter()
        .any(|own| name.eq_ignore_ascii_case(own))
}

fn get(library: &Library, path: &str) -> Response {
    if let Some(asset) = frame::ASSETS.iter().find(|asset| asset.name == path) {
        return reply(StatusCode::OK, asset.media_type, asset.content.to_owned());
    }
    page(library, path).unwrap_or_else(|error| {
        let (status, title) = match Error::from_any(&error).code {
            Code::NotFound => (StatusCode::NOT_FOUND, "Not found"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "Cannot be shown"),
        };
        let page = pages::problem(title, &library.explain(&error), "/");
        reply(status, HTML, frame::document(&page, Medium::Server, "/"))
    })
}

fn page(library: &Library, path: &str) -> Result<Response> {
    let route = |path: &str| {
        Route::parse(path).ok_or_else(|| Error::new(Code::NotFound, "There is no such page."))
    };
    // A live page asks for the file "stamp" in its own folder, and fetches itself again when that
    // changes.
    if let Some(folder) = path.strip_suffix("stamp") {
        let runs = match route(folder)? {
            Route::Runs => library.stored()?,
            Route::Run(id, _) => vec![library.find(&id)?],
        };
        return Ok(reply(
            StatusCode::OK,
            TEXT,
            joint_stamp(runs.iter().map(|run| run.stamp())),
        ));
    }
    let links = Links::new(Medium::Server, route(path)?);
    let page = match &links.here {
        Route::Runs => {
            // Taken first, so that a change while the runs are read shows as a change.
            let stamp = joint_stamp(library.stored()?.iter().map(|run| run.stamp()));
            frame::WebPage {
                stamp: Some(stamp),
                ..pages::runs(&library.outlines()?, &links)
            }
        }
        Route::Run(id, view) if id == LATEST => {
            let newest = library.stored()?.into_iter().next();
            let target = newest.map_or(Route::Runs, |run| Route::Run(run.id, view.clone()));
            return Ok(
                axum::response::Redirect::temporary(&format!("/{}", target.path())).into_response(),
            );
        }
        Route::Run(id, view) => {
            let stored = library.find(id)?;
            if stored.id != *id {
                let whole = Route::Run(stored.id, view.clone()).path();
                return Ok(
                    axum::response::Redirect::temporary(&format!("/{whole}")).into_response()
                );
            }
            let run = library.open(&stored)?;
            pages::of_run(
                &pages::PageContext {
                    run: &run,
                    links: &links,
                    library: Some(library),
                },
                view,
            )?
        }
    };
    Ok(reply(
        StatusCode::OK,
        HTML,
        frame::document(&page, Medium::Server, links.here.root()),
    ))
}

fn reply(status: StatusCode, kind: &'static str, body: String) -> Response {
    (status, [(header::CONTENT_TYPE, kind)], body).into_response()
}

#[cfg(test)]
mod tests {
    use super::is_own_name;

    #[test]
    fn only_loopback_names_are_our_own() {
        assert!(
            [
                "127.0.0.1:4984",
                "LOCALHOST",
                "localhost:1",
                "[::1]",
                "[::1]:4984"
            ]
            .into_iter()
            .all(is_own_name)
        );
        let others = [
            "",
            "example.com:4984",
            "localhost.example.com",
            "127.0.0.1.example.com:80",
            "localhost:1@example.com",
        ];
        assert!(!others.into_iter().any(is_own_name));
    }
}
