//! Workspaces and skills from git.

use super::*;

/// A repository with the tag `v1`, and a later commit on `main`.
fn remote(files: &[(&str, &str)]) -> Project {
    let remote = Project::new();
    remote.git(&["init"]);
    for (path, content) in files {
        remote.write(path, content);
    }
    remote.git(&["add", "."]);
    remote.git(&["commit", "-m", "first"]);
    remote.git(&["tag", "-a", "v1", "-m", "v1"]);
    remote.write("app/later", "").git(&["add", "."]);
    remote.git(&["commit", "-m", "second"]);
    remote
}

fn using(git: &str, reference: &str) -> String {
    format!(
        "environment.workspace = {{ git = {git:?}, ref = {reference:?}, path = \"app\" }}{CHECK}"
    )
}

#[test]
fn a_workspace_is_one_folder_of_one_commit() {
    let remote = remote(&[("app/a", "1"), ("app/.env", "KEY=1"), ("other", "")]);
    let project = project();
    project.write("a.eval.toml", using(remote.root().to_str().unwrap(), "v1"));
    let control = only_eval(&project).control;
    assert_eq!(paths(&control.workspace), ["a"]);
    let origin = control.workspace_origin.unwrap();
    assert_eq!(
        (origin.commit, origin.url.as_str()),
        (remote.git(&["rev-parse", "v1^{}"]), "project")
    );
}

#[test]
fn pinned_refs_are_fetched_once_and_branches_warn() {
    let remote = remote(&[("app/a", "1")]);
    let url = format!("file://{}", remote.root().display());
    let first = remote.git(&["rev-parse", "v1^{}"]);
    let project = project();
    project.write("a.eval.toml", using(&url, "v1"));
    assert_lines(&warnings(&project, &["--offline"]), &["was not fetched"]);

    project.write("a.eval.toml", using(&url, "main"));
    assert_lines(
        &warnings(&project, &[]),
        &[&format!(
            "can move | pin it with ref = \"{}\"",
            remote.git(&["rev-parse", "main"])
        )],
    );
    project.write("a.eval.toml", using(&url, "nowhere"));
    assert_lines(
        &errors(&project, &[]),
        &["cannot get `nowhere` from this repository"],
    );
    for pinned in [&first[..8], &first, "v1"] {
        project.write("a.eval.toml", using(&url, pinned));
        assert_lines(&warnings(&project, &[]), &[]);
    }

    drop(remote);
    assert_lines(&warnings(&project, &[]), &[]);
    project.write("a.eval.toml", using(&url, "main"));
    assert_lines(&warnings(&project, &[]), &["the cached copy is used"]);
}

#[test]
fn a_ref_is_required_and_is_never_an_option() {
    let project = project();
    project.write(
        "a.eval.toml",
        format!("environment.workspace.git = \"github:a/b\"{CHECK}"),
    );
    project.write("b.eval.toml", using("github:a/b", "--version"));
    assert_lines(
        &errors(&project, &[]),
        &[
            "`ref` is missing",
            "`ref` must be a commit, a tag or a branch",
        ],
    );
}

#[test]
fn the_longer_forms_load_with_the_github_shorthand() {
    let conventions = skill("api-conventions");
    let files = [
        ("packages/create-next-app/templates/app-api/ts/a", ""),
        ("skills/api-conventions/SKILL.md", &*conventions),
    ];
    let remote = remote(&files);
    remote.git(&["tag", "v16.3.7"]);
    remote.git(&["tag", "052108c"]);
    let project = Project::new();
    for repository in ["vercel/next.js", "example/skills"] {
        let key = format!("url.file://{}.insteadOf", remote.root().display());
        project.git(&[
            "config",
            "--global",
            "--add",
            &key,
            &format!("https://github.com/{repository}.git"),
        ]);
    }
    project.write("evalctl.toml", include_str!("fixtures/config.toml"));
    project.write(
        "evals/median.eval.toml",
        include_str!("fixtures/median.toml"),
    );
    project.write("evals/api.eval.yaml", include_str!("fixtures/api.yaml"));
    for path in [
        "solutions/stats.py",
        "fixtures/median/stats.py",
        "api/users.ts",
        "api/RULES.md",
        "api/probe.mjs",
    ] {
        project.write(&format!("evals/{path}"), "text");
    }
    project.write("skills/careful-fixes/SKILL.md", skill("careful-fixes"));

    assert_lines(&warnings(&project, &[]), &[]);
    let listed = project.evalctl(&["list", "--json"]).expect_exit(0).json();
    assert_eq!(
        listed["evals"][0]["environments"].as_array().unwrap().len(),
        4
    );
    assert_eq!(
        listed["evals"][0]["harnesses"][1],
        "claude-code:claude-sonnet-5@high"
    );
}

/// A repository whose tag `v2` has `library` as the submodule `app/vendor`.
fn with_submodule(library: &Project, url: &str) -> Project {
    let app = remote(&[("app/a", "1")]);
    let source = library.root().display().to_string();
    app.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        &source,
        "app/vendor",
    ]);
    app.git(&[
        "config",
        "-f",
        ".gitmodules",
        "submodule.app/vendor.url",
        url,
    ]);
    app.git(&["commit", "-am", "third"]);
    app.git(&["tag", "v2"]);
    app
}

#[test]
fn a_workspace_brings_its_submodules_as_they_were_recorded() {
    let library = remote(&[("lib.txt", "old")]);
    let folder = library.root().parent().unwrap().to_owned();
    let relative = format!("../../{}/project", folder.file_name().unwrap().display());
    let app = with_submodule(&library, &relative);
    library
        .write("lib.txt", "new")
        .git(&["commit", "-am", "later"]);

    let project = project();
    let check = "\n[[checks]]\nrun = 'grep old vendor/lib.txt'";
    let root = app.root().display().to_string();
    for source in [format!("file://{root}"), root] {
        project.write("a.eval.toml", using(&source, "v2") + check);
        project
            .evalctl(&["run", "--sandbox", "local"])
            .expect_exit(0);
    }
    let inside = project
        .read("a.eval.toml")
        .replace("\"app\"", "\"app/vendor/app\"");
    let eval = only_eval(project.write("a.eval.toml", inside));
    assert_eq!(paths(&eval.control.workspace), ["later"]);
}

#[test]
fn a_submodule_or_a_large_file_that_is_not_there_is_refused_unless_excluded() {
    let app = with_submodule(&remote(&[("lib.txt", "")]), "../nowhere");
    app.git(&["submodule", "deinit", "--force", "--all"]);
    std::fs::remove_dir_all(app.root().join(".git/modules")).unwrap();
    let id = "ab".repeat(32);
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize 4\n");
    app.write("app/weights", pointer).git(&["add", "."]);
    app.git(&["commit", "-m", "fourth"]);

    let project = project();
    let write = |keys: &str, exclude: &str| {
        let workspace = format!("environment.workspace = {{ {keys}, exclude = [{exclude}] }}");
        project.write("a.eval.toml", workspace + CHECK)
    };
    let from_git = format!("git = {:?}, ref = 'main', path = 'app'", app.root());
    for keys in [&format!("path = {:?}", app.root().join("app")), &from_git] {
        assert_lines(&errors(write(keys, "'weights'"), &[]), &["the submodule `"]);
        assert_lines(&errors(write(keys, "'vendor'"), &[]), &["kept in Git LFS"]);
        assert_lines(&warnings(write(keys, "'vendor', 'weights'"), &[]), &[]);
    }
    app.write(&format!(".git/lfs/objects/ab/ab/{id}"), "real");
    let workspace = only_eval(write(&from_git, "'vendor'")).control.workspace;
    assert_eq!(workspace.file("weights").unwrap(), "real");
}
