//! An agent that misbehaves harms only its own attempt, which can still be graded.

use std::time::Duration;

use evalctl_sandbox::{Command, Ending, Kind, Limits, Role, Sandbox, SandboxSpec};

use super::{Place, eventually, exec, on, sh};

on!(containers:
    the_agent_has_no_network_and_no_privilege,
    running_out_of_memory_is_named_and_survived,
    endless_forking_is_contained_and_ended,
    killing_everything_leaves_the_sandbox_working,
    endless_output_is_bounded,
    a_workspace_too_deep_to_list_is_a_cut_and_no_error,
);

const MEMORY: u64 = 128 << 20;

async fn confined(place: &Place, user: Option<&str>) -> Sandbox {
    let limits = Limits {
        cpus: 0.5,
        memory: MEMORY,
        pids: 64,
    };
    place
        .backend
        .start(
            &place.stock,
            &SandboxSpec {
                limits,
                user: user.map(Into::into),
                ..Default::default()
            },
        )
        .await
        .unwrap()
}

async fn assert_can_be_graded(sandbox: &Sandbox) {
    sandbox.end_processes(Role::Agent).await.unwrap();
    sandbox
        .changes(&Default::default(), &Default::default())
        .await
        .unwrap();
    // The relay, and the supervisor and shell of this command. A pod also has the relay's bridge.
    let expected = if sandbox.kind() == Kind::Kubernetes {
        "4"
    } else {
        "3"
    };
    assert_eq!(
        sh(sandbox, Role::Check, "set -- /proc/[0-9]*; echo $#").await,
        expected
    );
}

async fn the_agent_has_no_network_and_no_privilege(place: &Place) {
    let sandbox = place.start().await;
    let script = "id -un; grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status | cut -f2; tail -n +2 /proc/net/route";
    assert_eq!(
        sh(&sandbox, Role::Agent, script).await,
        "agent\n0000000000000000\n0000000000000000\n1"
    );
    for folder in [
        "/opt/venv/bin",
        &sandbox.paths().agent,
        &sandbox.paths().scratch,
    ] {
        assert!(
            !exec(&sandbox, Role::Agent, &format!("touch {folder}/mine"))
                .await
                .success(),
            "{folder}"
        );
    }
    assert!(
        !exec(&sandbox, Role::Setup, "readlink /proc/1/fd/1")
            .await
            .success()
    );
}

async fn running_out_of_memory_is_named_and_survived(place: &Place) {
    let sandbox = confined(place, None).await;
    let output = exec(
        &sandbox,
        Role::Agent,
        "python3 -c 'b\"x\" * (1 << 30)'; exit $?",
    )
    .await;
    assert_eq!(output.ending, Ending::OutOfMemory { limit: MEMORY });
    assert_eq!(
        exec(&sandbox, Role::Agent, "exit 137").await.ending,
        Ending::Exited(137)
    );
    assert_can_be_graded(&sandbox).await;
}

async fn endless_forking_is_contained_and_ended(place: &Place) {
    let sandbox = confined(place, None).await;
    // Each process also gives way to its child, so that no list of process ids stays true.
    let script = "$SIG{TERM} = 'IGNORE'; close STDOUT; close STDERR;
        while (1) { $child = fork; exit if $child && rand() < 0.3; unless (defined $child) { open F, '>full'; select undef, undef, undef, 0.01 } }";
    sandbox
        .exec(Command::new(
            Role::Agent,
            ["sh", "-c", "perl -e \"$0\" &", script],
        ))
        .await
        .unwrap();
    eventually("no process is to be had", async || {
        sandbox.list("").await.unwrap() == ["full"]
    })
    .await;
    assert_can_be_graded(&sandbox).await;
}

async fn killing_everything_leaves_the_sandbox_working(place: &Place) {
    // In a pod, root can kill the relay's bridge, as docs/kubernetes.md says.
    let root = (place.backend.kind() != Kind::Kubernetes).then_some(Some("root"));
    for user in [None].into_iter().chain(root) {
        let sandbox = confined(place, user).await;
        let script = "for signal in TERM ALRM SEGV STOP KILL; do kill -$signal 1; done; kill -9 -1; setsid sleep 600 & kill -9 $$";
        assert_eq!(
            exec(&sandbox, Role::Agent, script).await.ending,
            Ending::Signalled(9)
        );
        assert_can_be_graded(&sandbox).await;
    }
}

async fn endless_output_is_bounded(place: &Place) {
    let sandbox = confined(place, None).await;
    let flood = Command::shell(Role::Agent, "head -c 200000000 /dev/zero").output_limit(1000);
    let output = sandbox.exec(flood).await.unwrap();
    assert_eq!(
        (output.ending, output.stdout.omitted),
        (Ending::Exited(0), 200_000_000 - 1000)
    );

    let endless = Command::shell(Role::Agent, "yes >&2 & yes").timeout(Duration::from_millis(500));
    let output = sandbox.exec(endless).await.unwrap();
    assert!(output.ending == Ending::TimedOut && output.text().len() < 3 << 20);
    assert_can_be_graded(&sandbox).await;
}

async fn a_workspace_too_deep_to_list_is_a_cut_and_no_error(place: &Place) {
    let sandbox = place.start().await;
    sh(
        &sandbox,
        Role::Agent,
        "touch seen; perl -e 'for (1..30) { mkdir \"d\" x 200; chdir \"d\" x 200 } open F, \">f\"'",
    )
    .await;
    let changes = sandbox
        .changes(&Default::default(), &Default::default())
        .await
        .unwrap();
    assert_eq!((changes.listing_cut, changes.files.len()), (true, 1));
}
