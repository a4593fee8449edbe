//! A repository in the workspace does not hold its own future.

use super::project;
use crate::support::Finished;

/// Makes `origin`, whose second commit is the fix.
const ORIGIN: &str = "export GIT_AUTHOR_NAME=t GIT_AUTHOR_EMAIL=t@example.com
    export GIT_COMMITTER_NAME=t GIT_COMMITTER_EMAIL=t@example.com
    git init -q -b main origin; cd origin
    echo bug >m; git add m; git commit -qm first; git tag v1
    echo FIX >m; git commit -qam FIX; git tag -a v2 -m second";

/// Runs an agent that passes if the first commit is there, and the fix in no object or log.
fn search_after(sandbox: &str, setup: &str) -> Finished {
    let eval = format!(
        "prompt = 'p'\nenvironment.setup = ['''{ORIGIN}\n{setup}''']\n\
         checks = [{{ reply.equals = 'first' }}]"
    );
    let agent = "cd *; git log -1 --format=%s v1; touch .git/written || echo locked\n\
        git cat-file --batch-all-objects --batch | grep -a FIX; grep -r FIX .git/logs; true";
    project(sandbox, "", &[("a.eval.toml", &eval), ("agent.sh", agent)]).evalctl(&["run"])
}

#[test]
fn the_commits_after_a_head_that_was_wound_back_are_out_of_reach() {
    for setup in [
        "git checkout -q HEAD~1",
        "cd ..; git clone -q origin app; rm -rf origin; cd app; git reset -q --hard HEAD~1",
    ] {
        search_after("local", setup)
            .expect_exit(0)
            .expect_stderr("the commits after its HEAD are kept from the agent");
    }
}

#[test]
fn a_commit_that_the_task_may_be_to_find_stays_and_is_named() {
    search_after("local", "git tag -d v2; git reset -q --hard HEAD~1")
        .expect_exit(1)
        .expect_stderr("has commits after its HEAD, which the agent can read");
}

#[test]
fn a_stash_is_no_later_commit() {
    let finished = search_after(
        "local",
        "git checkout -q --detach; echo more >m; git stash -q",
    );
    assert!(!finished.stderr.contains("HEAD"), "{}", finished.all());
}

mod with_engine {
    use super::*;

    #[test]
    fn in_an_image_too_and_the_repository_stays_the_agents() {
        search_after("docker", "git checkout -q HEAD~1").expect_exit(0);
    }
}
