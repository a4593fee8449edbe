//! The read-only server. It answers only on loopback, to its own names, with pages made from records.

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
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok());
    let mut response = if !host.is_some_and(is_own_name) || request.uri().authority().is_some() {
        reply(
            StatusCode::FORBIDDEN,
            TEXT,
            "The studio answers only as 127.0.0.1 or localhost.\n".into(),
        )
    } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
        (
            StatusCode::METHOD_NOT_ALLOWED,
            [(header::ALLOW, "GET, HEAD")],
            "The studio is read-only.\n",
        )
            .into_response()
    } else {
        let path = request.uri().path().trim_start_matches('/').to_owned();
        let found = tokio::task::spawn_blocking(move || get(&library, &path)).await;
        found.unwrap_or_else(|_| {
            reply(
                StatusCode::INTERNAL_SERVER_ERROR,
                TEXT,
                "This page could not be made.\n".into(),
            )
        })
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

/// Another site can point its own name at 127.0.0.1, and would then read these pages. Any port will do, for tunnels.
fn is_own_name(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"]
        .iter()
        .any(|own| name.eq_ignore_ascii_case(own))
}

fn get(library: &Library, path: &str) -> Response {
    if let Some((_, kind, content)) = frame::ASSETS.iter().find(|(name, ..)| *name == path) {
        return reply(StatusCode::OK, kind, (*content).to_owned());
    }
    page(library, path).unwrap_or_else(|error| {
        let missing = Error::from_any(&error).code == Code::NotFound;
        let status = if missing {
            StatusCode::NOT_FOUND
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        let page = pages::problem(
            if missing {
                "Not found"
            } else {
                "Cannot be shown"
            },
            &library.explain(&error),
            "/",
        );
        reply(status, HTML, frame::document(&page, Medium::Server, "/"))
    })
}

fn page(library: &Library, path: &str) -> Result<Response> {
    let route = |path: &str| {
        Route::parse(path).ok_or_else(|| Error::new(Code::NotFound, "There is no such page."))
    };
    // A live page asks for the file "stamp" in its own folder, and fetches itself again when that changes.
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
            frame::Page {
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
            let run = library.open(&library.find(id)?)?;
            pages::of_run(
                &pages::Context {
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
