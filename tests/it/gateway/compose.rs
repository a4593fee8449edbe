//! Compose projects, with the real `docker compose`.

use serde_json::Value;

use crate::run::{Running, attempts, blob, column, docker, shell_project, wait_until};
use crate::support::Project;

/// Debian has Perl and nothing else to serve with. This sends the file that a request names.
const SERVER: &str = r#"
use IO::Socket::INET;
my $server = IO::Socket::INET->new(LocalPort => $ARGV[0], Listen => 9, ReuseAddr => 1) or die;
while (my $client = $server->accept) {
    my ($path) = (<$client> // "") =~ /GET (\S+)/ or next;
    1 while (<$client> // "") =~ /\S/;
    print STDERR "asked for $path\n";
    print $client "HTTP/1.0 200 OK\r\n\r\n", `cat $path`;
    close $client;
}
"#;

const WEB: &str = r#"
services:
  web:
    image: debian:bookworm-slim
    command: [perl, /srv/server.pl, "80"]
    container_name: shop
    ports: ["8080:80"]
    environment: { PRICE: "$$5", FROM_HOST: "${HOST_ONLY:-unset}" }
    volumes: ["./server.pl:/srv/server.pl:ro", "./app/site:/site", "./app/data:/data", "store:/store"]
    stop_grace_period: 0s
  unused:
    image: debian:bookworm-slim
    privileged: true
volumes:
  store:
"#;

fn web_project(eval: &str) -> Project {
    let environment = "[environment]\nworkspace = 'app'\ncompose = { file = '.', services = ['web'], ready = 'web:80' }";
    let project = shell_project(&format!("{eval}\n{environment}"));
    project.write(
        "evalctl.toml",
        project
            .read("evalctl.toml")
            .replace("\"local\"", "\"docker\""),
    );
    project
        .write("compose.yaml", WEB)
        .write("server.pl", SERVER)
        .write("app/site/page", "old");
    project
}

/// Containers, networks and volumes with a label that holds `text`.
fn leftovers(project: &Project, text: &str) -> Vec<String> {
    let list = |args: [&str; 2]| docker(project, &[args[0], args[1], "--format", "{{.Labels}}"]);
    let all = [["ps", "--all"], ["network", "ls"], ["volume", "ls"]]
        .map(list)
        .join("\n");
    all.lines()
        .filter(|labels| labels.contains(text))
        .map(str::to_owned)
        .collect()
}

/// Runs a command when dropped, so that a failing test leaves nothing running.
struct Finally(std::process::Command);

impl Drop for Finally {
    fn drop(&mut self) {
        let _ = self.0.output();
    }
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn fifty_attempts_do_not_use_up_the_address_pools() {
    let project = web_project("runs = 50\nchecks = [{ http = 'http://web/site/page' }]");
    let _down = Finally(project.command(&["services", "down"]));
    let record = project
        .evalctl(&["run", "--json", "--keep-running"])
        .expect_exit(0)
        .json();
    assert_eq!(record["passed"], 50);
}

mod with_engine {
    use super::*;

    #[test]
    fn the_example_runs_pytest_against_postgres_plainly_and_after_a_rehearsed_agent() {
        let record = Project::example("compose")
            .evalctl(&["run", "--json", "--rehearse"])
            .expect_exit(0)
            .json();
        assert_eq!(column(&record, "outcome"), ["pass", "pass"]);
        assert_eq!(record["tests"]["passed"], 2 + 2 + 3);
    }

    #[test]
    fn each_attempt_reaches_its_own_services_which_see_its_edits() {
        let mut project = web_project(
            r#"
runs = 2
prompt = "curl -fsS web/site/page > before; echo new > site/page; curl -fsS shop/site/page > after; ls /sys/class/net > nets"
checks = [
    { file = "before", equals = "old" },
    { file = "after", contains = "new" },
    { file = "nets", contains = "eth", not = true },
    { http = "http://web/site/page", contains = "new" },
    { changed = ["before", "after", "nets", "site/page"], only = true },
    { run = "mkdir /store/once /data/once && echo $PRICE $FROM_HOST", service = "web", contains = "$5 unset" },
    { run = "grep -c . /proc/net/route", service = "web", equals = "2" },
    { name = "fails", run = "false" },
]"#,
        );
        project.set_variable("HOST_ONLY", "leaked");
        let mut running = Running::start(&project, &["run", "--json"]);
        let record = running.finish().expect_exit(1).json();

        for attempt in attempts(&record) {
            let failed = attempt["checks"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|check| check["outcome"] != "pass");
            assert_eq!(
                failed.map(|check| &check["name"]).collect::<Vec<_>>(),
                ["fails"],
                "{attempt:#}"
            );
            assert!(
                blob(&project, &record, &attempt["logs"][0]["content"])
                    .contains("asked for /site/page")
            );
        }
        assert_eq!(project.read("app/site/page"), "old");
        assert_eq!(leftovers(&project, &running.owner()), [""; 0]);
    }

    #[test]
    fn checks_still_run_in_a_service_that_has_crashed() {
        let project = web_project(
            "prompt = 'true'\nchecks = [{ run = 'cat /site/page /srv/server.pl', service = 'web', contains = 'old' }]",
        );
        project.write(
            "compose.yaml",
            WEB.replace("[perl, /srv/server.pl, \"80\"]", "[\"true\"]"),
        );
        project.write(
            "task.eval.toml",
            project
                .read("task.eval.toml")
                .replace(", ready = 'web:80'", ""),
        );
        project.evalctl(&["run"]).expect_exit(0);
    }

    #[test]
    fn an_interrupt_leaves_nothing() {
        let project = web_project("prompt = 'true'\nchecks = [{ run = 'true' }]");
        project.write(
            "task.eval.toml",
            project.read("task.eval.toml").replace("web:80", "web:81"),
        );
        let mut running = Running::start(&project, &["run"]);
        wait_until("the service is there", || {
            leftovers(&project, &running.owner())
                .iter()
                .any(|labels| labels.contains("service=web"))
        });
        running.signal("INT");
        running.finish().expect_exit(130);
        assert_eq!(leftovers(&project, &running.owner()), [""; 0]);
    }

    #[test]
    fn a_resume_removes_the_project_that_a_kill_left() {
        let project =
            web_project("prompt = 'sleep 600'\ntimeout = '5s'\nchecks = [{ run = 'true' }]");
        let mut running = Running::start(&project, &["run", "-v"]);
        running.wait_for("attempt 1: agent");
        running.signal("KILL");
        running.finish();
        project
            .evalctl(&["run", "--resume", "latest"])
            .expect_exit(0);
        assert_eq!(leftovers(&project, &running.owner()), [""; 0]);
    }

    #[test]
    fn what_cannot_run_is_named_before_any_attempt() {
        const KEY: &str = "made-up-key-in-dotenv";
        for (file, from, to, words) in [
            ("task.eval.toml", "['web']", "['wbe']", "did you mean `web`"),
            (
                "task.eval.toml",
                "['web']",
                "['unused']",
                "`privileged` would open a way out",
            ),
            (
                "compose.yaml",
                "./server.pl:",
                "../home:",
                "outside the project",
            ),
            ("compose.yaml", "./server.pl:", "./.env:", "never uploaded"),
            (
                "compose.yaml",
                "container_name: shop",
                "env_file: .env",
                "holds a loaded key",
            ),
            (
                "compose.yaml",
                "container_name:",
                "contaner_name:",
                "contaner_name",
            ),
            (
                "evalctl.toml",
                "\"docker\"",
                "\"local\"",
                "--sandbox docker",
            ),
        ] {
            let project = web_project("prompt = 'true'\nchecks = [{ run = 'true' }]");
            project
                .write(".env", format!("OPENAI_API_KEY={KEY}"))
                .write(file, project.read(file).replace(from, to));
            let finished = project
                .evalctl(&["run"])
                .expect_exit(2)
                .expect_stderr(words);
            assert!(!finished.all().contains(KEY));
        }
        let with_agent = web_project("prompt = 'true'\nchecks = [{ run = 'true' }]");
        with_agent
            .evalctl(&["run", "--attach"])
            .expect_exit(2)
            .expect_stderr("`none`");
    }

    #[test]
    fn an_unhealthy_service_is_an_error_with_its_log() {
        let project = web_project("checks = [{ run = 'true' }]");
        project.write("server.pl", "die 'no such table'");
        project.write(
            "task.eval.toml",
            project
                .read("task.eval.toml")
                .replace("ready =", "timeout = '1m', ready ="),
        );
        let record = project
            .evalctl(&["run", "--json", "--retries", "0"])
            .expect_exit(2)
            .json();
        let attempt = &attempts(&record)[0];
        assert!(
            attempt["cause"] == "setup"
                && attempt["reason"]
                    .as_str()
                    .unwrap()
                    .contains("no such table"),
            "{attempt:#}"
        );
    }

    #[test]
    fn kept_services_can_be_looked_at_and_removed() {
        let project = web_project("checks = [{ run = 'curl -fsS web/site/page' }]");
        let _down = Finally(project.command(&["services", "down"]));
        project
            .evalctl(&["run", "--keep-running"])
            .expect_exit(0)
            .expect_stderr("evalctl services");

        let status = project
            .evalctl(&["services", "status", "--json"])
            .expect_exit(0)
            .json();
        assert_eq!(
            [
                &status["services"][0]["service"],
                &status["services"][0]["state"]
            ],
            ["web", "running"]
        );
        assert_eq!(
            docker(
                &project,
                &["port", status["services"][0]["container"].as_str().unwrap()]
            ),
            ""
        );
        project.evalctl(&["services", "ready"]).expect_exit(0);
        project
            .evalctl(&["services", "logs", "web"])
            .expect_exit(0)
            .expect_stdout("web | asked for /site/page");
        project
            .evalctl(&[
                "services",
                "exec",
                "web",
                "sh",
                "-c",
                "cat /site/page; exit 7",
            ])
            .expect_exit(7)
            .expect_stdout("old");
        project
            .evalctl(&["services", "exec", "wbe"])
            .expect_exit(2)
            .expect_stderr("did you mean `web`");

        let removed = project
            .evalctl(&["services", "down", "--json"])
            .expect_exit(0)
            .json();
        assert_eq!(
            removed["removed"],
            Value::from(vec![status["project"].clone()])
        );
        assert_eq!(
            leftovers(&project, status["project"].as_str().unwrap()),
            [""; 0]
        );
    }

    #[test]
    fn attaching_uses_the_users_own_services_and_never_stops_them() {
        let project = web_project(
            "checks = [{ http = 'http://web/site/page', equals = 'old' }, { run = 'touch /store/here', service = 'web' }]",
        );
        let name = format!("evalctl-test-{}", uuid::Uuid::new_v4().simple());
        let own = WEB.replace("    container_name: shop\n    ports: [\"8080:80\"]\n", "");
        project.write(
            "compose.yaml",
            format!("name: {name}{own}networks: {{ default: {{ internal: true }} }}"),
        );
        project
            .evalctl(&["run", "--attach"])
            .expect_exit(2)
            .expect_stdout("docker compose up -d web");

        let mut down = Finally(project.program("docker"));
        down.0.args(["compose", "down", "--volumes"]);
        docker(&project, &["compose", "up", "--detach", "web"]);
        project.evalctl(&["run", "--attach"]).expect_exit(0);
        project.evalctl(&["services", "down"]).expect_exit(0);
        project
            .evalctl(&["services", "exec", "web", "ls", "/store"])
            .expect_exit(0)
            .expect_stdout("here");
    }
}
