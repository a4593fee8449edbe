//! Running commands, and ending them.

use std::time::Duration;

use evalctl_sandbox::{Command, Ending, Found, Role, SandboxSpec};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{Place, eventually, exec, is_running, on, sh};

on!(every:
    each_way_to_end_is_told_apart,
    input_and_output_are_exact_and_bounded,
    a_conversation_streams_both_ways,
    a_timeout_ends_even_detached_processes_that_ignore_sigterm,
    a_child_that_holds_stdout_open_delays_nothing_and_lives_on,
    ending_the_agent_spares_services,
    killing_a_command_spares_its_children,
    variables_come_in_layers_and_never_from_the_host,
    the_agent_cannot_prepare_the_checks_home,
    a_stopped_sandbox_fails_whatever_waits_on_it,
);

/// Leaves a process in a session of its own, with no parent, that ignores SIGTERM. Its id goes in
/// the named file.
fn detach(file: &str) -> String {
    format!(
        "python3 -c 'import os, signal, time
if os.fork(): os._exit(0)
os.setsid()
if os.fork(): os._exit(0)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.write(os.open(\"{file}\", os.O_CREAT | os.O_WRONLY), str(os.getpid()).encode())
time.sleep(600)' >/dev/null 2>&1
until [ -s {file} ]; do sleep 0.02; done"
    )
}

async fn each_way_to_end_is_told_apart(place: &Place) {
    let sandbox = place.start().await;
    let output = exec(
        &sandbox,
        Role::Agent,
        "echo out; echo err >/dev/stderr; exit 137",
    )
    .await;
    assert_eq!(
        (output.stdout.text(), output.stderr.text()),
        ("out\n".into(), "err\n".into())
    );
    assert_eq!(output.ending, Ending::Exited(137));
    assert_eq!(
        exec(&sandbox, Role::Agent, "kill -9 $$").await.ending,
        Ending::Signalled(9)
    );
    for (command, reason) in [
        (
            Command::new(Role::Agent, ["no-such-program"]),
            "no-such-program",
        ),
        (
            Command::new(Role::Agent, ["true"]).cwd("no-such-folder"),
            "no-such-folder",
        ),
    ] {
        let output = sandbox.exec(command).await.unwrap();
        assert!(
            matches!(&output.ending, Ending::NotStarted(why) if why.contains(reason)),
            "{output:?}"
        );
        assert_eq!(output.text(), "");
    }
}

async fn input_and_output_are_exact_and_bounded(place: &Place) {
    let sandbox = place.start().await;
    let mut random = fastrand::Rng::with_seed(1);
    let input: Vec<u8> = std::iter::repeat_with(|| random.u8(..))
        .take(3 << 20)
        .collect();
    let cat = Command::new(Role::Agent, ["cat"]).stdin(input.clone());
    assert!(
        sandbox
            .exec(cat.clone().output_limit(input.len()))
            .await
            .unwrap()
            .stdout
            .bytes
            == input
    );

    let cut = sandbox.exec(cat.output_limit(100)).await.unwrap().stdout;
    assert_eq!(cut.omitted, input.len() as u64 - 100);
    assert!(cut.bytes.starts_with(&input[..50]) && cut.bytes.ends_with(&input[input.len() - 50..]));

    assert!(
        sandbox
            .exec(Command::new(Role::Agent, ["true"]).stdin(input))
            .await
            .unwrap()
            .success()
    );
}

async fn a_conversation_streams_both_ways(place: &Place) {
    let sandbox = place.start().await;
    let mut process = sandbox
        .spawn(Command::shell(
            Role::Agent,
            "while read line; do echo \"<$line>\"; done",
        ))
        .await
        .unwrap();
    let mut stdin = process.stdin.take().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    for word in ["one", "two"] {
        stdin
            .write_all(format!("{word}\n").as_bytes())
            .await
            .unwrap();
        assert_eq!(lines.next_line().await.unwrap(), Some(format!("<{word}>")));
    }
    drop(stdin);
    assert_eq!(lines.next_line().await.unwrap(), None);
    assert_eq!(
        (process.wait().await.unwrap(), process.wait().await.unwrap()),
        (Ending::Exited(0), Ending::Exited(0))
    );
}

async fn a_timeout_ends_even_detached_processes_that_ignore_sigterm(place: &Place) {
    let sandbox = place.start().await;
    let script = format!("trap '' TERM; {}; echo so far; sleep 600", detach("pid"));
    // On a loaded machine, a short timeout may strike before the process is there.
    for seconds in [1, 10, 60] {
        let command = Command::shell(Role::Agent, &script).timeout(Duration::from_secs(seconds));
        let output = sandbox.exec(command).await.unwrap();
        assert_eq!(output.ending, Ending::TimedOut);
        if output.text() == "so far\n" {
            return assert!(!is_running(&sandbox, "pid").await);
        }
    }
    panic!("the output before the timeout was lost");
}

async fn a_child_that_holds_stdout_open_delays_nothing_and_lives_on(place: &Place) {
    let sandbox = place.start().await;
    let child = "until [ -e go ]; do sleep 0.05; done; head -c 2000000 /dev/zero && touch survived";
    assert_eq!(
        sh(&sandbox, Role::Agent, &format!("({child}) & echo done")).await,
        "done"
    );
    sandbox.write("go", "", 0o644, Role::Agent).await.unwrap();
    eventually("the child has written", async || {
        sandbox.read("survived", 0).await.unwrap() != Found::Missing
    })
    .await;
}

async fn ending_the_agent_spares_services(place: &Place) {
    let sandbox = place.start().await;
    sh(&sandbox, Role::Agent, &detach("agent")).await;
    sh(
        &sandbox,
        Role::Service,
        "sleep 600 >/dev/null 2>&1 & echo $! >service",
    )
    .await;
    assert!(is_running(&sandbox, "agent").await);
    sandbox.end_processes(Role::Agent).await.unwrap();
    assert_eq!(
        (
            is_running(&sandbox, "agent").await,
            is_running(&sandbox, "service").await
        ),
        (false, true)
    );
}

async fn killing_a_command_spares_its_children(place: &Place) {
    let sandbox = place.start().await;
    let mut process = sandbox
        .spawn(Command::shell(
            Role::Agent,
            "sleep 600 & echo $! >pid; echo up; wait",
        ))
        .await
        .unwrap();
    BufReader::new(process.stdout.take().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap();
    assert_eq!(process.kill().await.unwrap(), Ending::Signalled(9));
    assert!(is_running(&sandbox, "pid").await);
    process.end().await.unwrap();
    assert!(!is_running(&sandbox, "pid").await);
}

async fn variables_come_in_layers_and_never_from_the_host(place: &Place) {
    let env = ["A", "B", "C"]
        .map(|name| (name.to_owned(), "sandbox".to_owned()))
        .into();
    let sandbox = place
        .backend
        .start(
            &place.stock,
            &SandboxSpec {
                env,
                ..Default::default()
            },
        )
        .await
        .unwrap();
    sandbox.set_env(
        Role::Agent,
        ["B", "C"].map(|name| (name.to_owned(), "role".to_owned())),
    );
    let script = "echo $A $B $C ${CARGO_MANIFEST_DIR:-unset} $HOME $PWD";
    let output = sandbox
        .exec(Command::shell(Role::Agent, script).env("C", "command"))
        .await
        .unwrap();
    let paths = sandbox.paths();
    assert_eq!(
        output.text(),
        format!(
            "sandbox role command unset {} {}\n",
            paths.home, paths.workspace
        )
    );
    assert_eq!(
        sh(&sandbox, Role::Check, "echo $B $HOME").await,
        format!("sandbox {}", paths.checks_home)
    );
}

async fn the_agent_cannot_prepare_the_checks_home(place: &Place) {
    let sandbox = place.start().await;
    let home = &sandbox.paths().checks_home;
    for _turn in 0..2 {
        exec(
            &sandbox,
            Role::Agent,
            &format!("mkdir -p {home}; touch {home}/.planted"),
        )
        .await;
        sandbox
            .changes(&Default::default(), &Default::default())
            .await
            .unwrap();
        assert_eq!(sh(&sandbox, Role::Check, "ls -A ~; touch ~/own").await, "");
        assert_eq!(sh(&sandbox, Role::Check, "ls -A ~").await, "own");
    }
}

async fn a_stopped_sandbox_fails_whatever_waits_on_it(place: &Place) {
    let sandbox = place.start().await;
    let mut process = sandbox
        .spawn(Command::new(Role::Agent, ["sleep", "600"]))
        .await
        .unwrap();
    sandbox.stop().await.unwrap();
    sandbox.stop().await.unwrap();
    assert!(process.wait().await.is_err());
    assert!(
        sandbox
            .exec(Command::new(Role::Agent, ["true"]))
            .await
            .is_err()
    );
    assert_eq!(
        sandbox.closed().await.to_string(),
        "the sandbox was stopped"
    );
}
