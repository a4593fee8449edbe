//! Inputs are read as git sees them, in every kind of repository.

use serde_json::Value;

use crate::run::shell_project;
use crate::support::Project;

fn with_app(environment: &str, checks: &str) -> Project {
    let project = shell_project(&format!(
        "prompt = 'true'\nenvironment = {{ {environment} }}\nchecks = [{checks}]"
    ));
    project
        .write("app/run.sh", "#!/bin/sh\necho ok\n")
        .write("app/lib/a.txt", "one\ntwo\n");
    project
        .program("chmod")
        .args(["+x", "app/run.sh"])
        .status()
        .unwrap();
    project
}

fn commit(project: &Project, init_flags: &[&str]) {
    project.git(&[&["init", "-q"], init_flags].concat());
    project.git(&["add", "-A"]);
    project.git(&["commit", "-qm", "Start"]);
}

fn clone_of(project: &Project, flags: &[&str]) -> Project {
    let clone = Project::new();
    project.git(&["config", "uploadpack.allowFilter", "true"]);
    let url = format!("file://{}", project.root().display());
    clone.git(&[&["clone", "-q"], flags, &[&url, "."]].concat());
    clone
}

fn hash(project: &Project) -> Value {
    project
        .evalctl(&["validate", "--json"])
        .expect_exit(0)
        .json()["evals"][0]["hash"]
        .take()
}

#[test]
fn what_git_ignores_stays_on_the_host_at_any_depth() {
    let found = |environment: &str, files: &str| {
        let listing = format!("{{ run = 'find . -type f | sort | xargs', equals = '{files}' }}");
        let project = with_app(environment, &listing);
        project
            .write(".gitignore", ".env.*\nbuild/\nkept.log\n")
            .write("app/kept.log", "");
        project.git(&["init", "-q"]);
        project.git(&["add", "--force", "app/kept.log"]);
        project.write(".git/info/exclude", "mine\n");
        for path in [".env.production", "new/.env.test", "build/out", "lib/mine"] {
            project.write(&format!("app/{path}"), "walnut");
        }
        project.evalctl(&["run"]).expect_exit(0)
    };
    found("workspace = 'app'", "./kept.log ./lib/a.txt ./run.sh")
        .expect_stderr("since git ignores them: app/.env.production, app/build, app/lib/mine");
    found("workspace = 'app/build'", "./out");
    found(
        "workspace = 'app/new', files.named.from = 'app/lib/mine'",
        "./named",
    );
    found(
        "workspace = { path = 'app/lib', gitignore = false }",
        "./a.txt ./mine",
    );
}

#[test]
fn a_nested_repository_has_rules_of_its_own() {
    let project = with_app(
        "workspace = 'app'",
        "{ file = 'lib/secret', not = true }, { file = 'lib/a.txt' }",
    );
    project
        .write("app/lib/.gitignore", "secret")
        .write("app/lib/secret", "walnut");
    project.git(&["init", "-q", "app/lib"]);
    project.evalctl(&["run"]).expect_exit(0);
}

#[test]
fn every_clone_has_the_authors_files_and_hash() {
    let checks = "{ run = './run.sh', equals = 'ok' }, { run = 'wc -c < lib/a.txt', equals = '8' }, \
        { run = 'cat dos.txt tool.bat | wc -c', equals = '6' }";
    let author = with_app("workspace = 'app', skills = ['skill']", checks);
    author
        .write(
            "skill/SKILL.md",
            "---\nname: skill\ndescription: Use when tidying.\n---\nTidy.\n",
        )
        .write("skill/node_modules/a.js", "")
        .write("app/dos.txt", "a\r\n")
        .write("app/tool.bat", "a\r\n")
        .write(".gitattributes", "*.bat eol=crlf\n")
        .write(".gitignore", "node_modules\n");
    std::fs::create_dir(author.root().join("skill/empty")).unwrap();
    std::os::unix::fs::symlink("run.sh", author.root().join("app/link")).unwrap();
    commit(&author, &[]);

    let windows = clone_of(
        &author,
        &["-c", "core.autocrlf=true", "-c", "core.symlinks=false"],
    );
    windows.git(&["config", "core.fileMode", "false"]);
    windows
        .program("chmod")
        .args(["-x", "app/run.sh"])
        .status()
        .unwrap();
    assert!(windows.read("app/run.sh").contains('\r'));
    let sparse = clone_of(&author, &["--filter=blob:none", "--no-checkout"]);
    sparse.git(&["sparse-checkout", "set", "--no-cone", "/*", "!/app/lib/"]);
    sparse.git(&["checkout", "-q"]);
    assert!(!sparse.root().join("app/lib").exists());

    for clone in [&windows, &sparse] {
        assert_eq!(hash(clone), hash(&author));
        let record = clone.evalctl(&["run", "--json"]).expect_exit(0).json();
        assert_eq!(record["git"]["dirty"], false);
    }
    sparse.git(&["sparse-checkout", "set", "--no-cone", "/*", "!/app/"]);
    sparse
        .evalctl(&["validate"])
        .expect_exit(2)
        .expect_stderr("git sparse-checkout add app");
}

#[test]
fn newer_formats_of_repository_work_like_any_other() {
    let reftable = "--ref-format=reftable";
    let made = Project::new()
        .program("git")
        .args(["init", "-q", reftable])
        .output()
        .unwrap();
    // An older git can neither make such a repository nor open one.
    for format in ["--object-format=sha256"]
        .into_iter()
        .chain(made.status.success().then_some(reftable))
    {
        let project = with_app(
            "workspace = { git = '.', ref = 'HEAD', path = 'app' }",
            "{ run = './run.sh' }",
        );
        commit(&project, &[format]);
        let head = project.git(&["rev-parse", "HEAD"]);
        let record = project.evalctl(&["run", "--json"]).expect_exit(0).json();
        assert_eq!(record["git"]["commit"], head.as_str(), "{format}");
        project.evalctl(&["record"]).expect_exit(0);
        project.evalctl(&["run"]).expect_exit(0);
        project
            .evalctl(&["compare"])
            .expect_exit(0)
            .expect_stdout("nearest recorded ancestor");

        let remote = format!(
            "git = 'file://{}', ref = '{head}'",
            project.root().display()
        );
        let other = with_app(
            &format!("workspace = {{ {remote} }}"),
            "{ run = 'app/run.sh' }",
        );
        other.evalctl(&["run"]).expect_exit(0);
    }
}

#[test]
fn a_partial_clone_gives_an_old_commit_and_a_broken_one_names_the_cause() {
    let author = with_app(
        "workspace = { git = '.', ref = 'HEAD~', path = 'app' }",
        "{ file = 'lib/a.txt', contains = 'two' }",
    );
    commit(&author, &[]);
    author
        .write("app/lib/a.txt", "changed")
        .git(&["commit", "-qam", "Change"]);
    clone_of(&author, &["--filter=blob:none"])
        .evalctl(&["run"])
        .expect_exit(0);

    let project = with_app("workspace = 'app'", "{ run = 'true' }");
    project.write(".git", "gitdir: /nowhere/worktrees/a");
    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stderr("git cannot open the repository");
}

#[test]
fn under_base_setup_sees_the_change_and_so_do_the_checks() {
    let project = shell_project(
        "environment = { workspace = 'app', setup = 'cat *.deps > installed' }\n\
         checks = [{ file = 'installed', equals = 'new' }, { changed = ['a.deps', 'b.deps'], only = true }]",
    );
    project.write("app/a.deps", "old");
    commit(&project, &[]);
    std::fs::remove_file(project.root().join("app/a.deps")).unwrap();
    project.write("app/b.deps", "new");
    project.evalctl(&["run", "--base", "HEAD"]).expect_exit(0);
}
