//! What the server and the static build give out, and what they refuse.

use std::fs;

use super::fixture::{self, TRACE, run_id};
use super::site::{self, Studio, request};

#[test]
fn the_server_only_reads_and_only_for_its_own_names() {
    let project = fixture::project();
    let studio = Studio::start(&project);
    let status = |line, host| request(&studio.address, line, host, "").status;
    assert_eq!(
        [
            status("GET /", "localhost:4984"),
            status("GET /", "rebound.example.com")
        ],
        [200, 403]
    );
    assert_eq!(
        ["POST /", "PUT /index.html", "DELETE /"].map(|line| status(line, "localhost")),
        [405; 3]
    );
    assert!(studio.get("").head.contains(
        "content-security-policy: default-src 'none'; style-src 'self'; script-src 'self'"
    ));

    let port = studio.address.rsplit(':').next().unwrap();
    project
        .evalctl(&["studio", "--port", port])
        .expect_exit(2)
        .expect_stderr("--port 0");
}

#[test]
fn nothing_outside_the_records_is_served() {
    let project = fixture::project();
    project.write(".env", "PRIVATE=made-up");
    let id = run_id(4);
    let blob = "0".repeat(32);
    let folder = project.root().join(".evalctl/runs").join(&id);
    for link in [format!("blobs/{blob}"), "debug/1/linked.log".to_owned()] {
        std::os::unix::fs::symlink(project.root().join(".env"), folder.join(link)).unwrap();
    }
    let studio = Studio::start(&project);
    for path in [
        ".env",
        "../.env",
        "runs/../.env",
        "runs/..%2f..%2f.env/index.html",
        &format!("runs/{id}/record.json"),
    ] {
        assert_eq!(studio.get(path).status, 404, "{path}");
    }
    for view in [
        &format!("text-{blob}-1"),
        "text-..%2f..%2f..%2f..%2f.env-1",
        "debug-1-1-1",
    ] {
        let page = studio.get(&format!("runs/{id}/{view}.html")).body;
        assert!(
            page.contains("cannot be shown") && !page.contains("made-up"),
            "{view}"
        );
    }
}

#[test]
fn a_static_build_has_no_dead_link_no_trace_and_no_host_path() {
    let project = fixture::project();
    project.write(".history/20260101T000000Z_damaged.json", "{");
    let studio = Studio::start(&project);
    assert!(
        studio
            .get(&format!("runs/{}/attempt-1.html", run_id(4)))
            .body
            .contains("debug-1-0-1.html")
    );
    assert!(
        studio
            .get(&format!("runs/{}/debug-1-0-1.html", run_id(4)))
            .body
            .contains(TRACE)
    );

    let folder = site::build(&project);
    assert!(
        fs::read_to_string(folder.join("index.html"))
            .unwrap()
            .contains("damaged.json is damaged")
    );
    let files = walkdir::WalkDir::new(&folder)
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    for path in files.filter(|path| path.extension().is_some_and(|end| end == "html")) {
        let page = fs::read_to_string(&path).unwrap();
        assert!(
            !page.contains(TRACE)
                && !page.contains("debug-")
                && !page.contains(project.root().to_str().unwrap())
        );
        for link in page
            .split(" href=\"")
            .skip(1)
            .filter_map(|rest| rest.split(['"', '#']).next())
        {
            assert!(
                path.with_file_name(link).is_file(),
                "{link} in {}",
                path.display()
            );
        }
    }
}

#[test]
fn a_build_replaces_only_an_earlier_build() {
    let project = fixture::project();
    project.write("mine/runs/notes.txt", "kept");
    project
        .evalctl(&["studio", "build", "--out", "mine"])
        .expect_exit(2)
        .expect_stderr("new or empty folder");
    assert_eq!(project.read("mine/runs/notes.txt"), "kept");

    let folder = site::build(&project);
    project.evalctl(&["record", &run_id(3)]).expect_exit(0);
    let built = project
        .evalctl(&["studio", "build", "--out", "site", "--recorded", "--json"])
        .expect_exit(0)
        .json();
    assert_eq!(built["runs"], 1);
    assert_eq!(
        [3, 4].map(|day| folder.join("runs").join(run_id(day)).exists()),
        [true, false]
    );
}
