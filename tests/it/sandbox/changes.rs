//! Capturing changes, whatever the agent does to hide them.

use evalctl_base::tree::sha256;
use evalctl_sandbox::{
    Baseline, Capture, Change, Changes, ContentKind, Role, Sandbox, SandboxSpec,
};
use globset::{Glob, GlobSet};

use super::{Place, on, sh, tree};

on!(every:
    git_and_timestamps_hide_nothing,
    odd_content_and_odd_names_are_exact,
    moved_folders_are_seen,
    what_was_put_for_the_attempt_is_no_change,
    caches_are_deleted_and_ignored_paths_left_out,
    bulk_and_limits_are_stated,
    changes_can_be_replayed_and_restored,
);

const SETUP: &str = "mkdir -p src/deep/er tests one/sub two/sub
    echo 'a = 1' >src/deep/er/a.py; echo b >src/b.py; echo t >tests/t.py; ln -s src/b.py link
    echo 1 >one/sub/n; echo 2 >two/sub/n; touch -r one/sub/n two/sub/n
    git init -q; git config user.name t; git config user.email t@example.com; git add .; git commit -qm start";

async fn start(place: &Place) -> (Sandbox, Baseline) {
    let image = place.prepared(SETUP).await;
    (
        place.start_from(&image).await,
        place
            .backend
            .baseline(&image, &SandboxSpec::default())
            .await
            .unwrap(),
    )
}

async fn after(place: &Place, script: &str) -> Changes {
    let (sandbox, baseline) = start(place).await;
    sh(&sandbox, Role::Agent, script).await;
    sandbox
        .changes(&baseline, &Capture::default())
        .await
        .unwrap()
}

fn summary(changes: &Changes) -> Vec<String> {
    changes
        .files
        .iter()
        .map(|change| format!("{:?} {}", change.kind(), change.path))
        .collect()
}

fn sides(change: &Change) -> [Option<&[u8]>; 2] {
    [&change.old, &change.new].map(|side| side.as_ref()?.bytes.as_deref())
}

async fn git_and_timestamps_hide_nothing(place: &Place) {
    let script = "cp -p src/deep/er/a.py ~/was; echo 'a = 2' >src/deep/er/a.py; touch -r ~/was src/deep/er/a.py
        touch -r ~/was src/deep/er src/deep src
        echo b >src/b.py; echo hidden >.gitignore; touch hidden; git rm -qr tests; git commit -qam done; rm -rf .git";
    let changes = after(place, script).await;
    assert_eq!(
        summary(&changes),
        [
            "Added .gitignore",
            "Added hidden",
            "Modified src/deep/er/a.py",
            "Deleted tests/t.py"
        ]
    );
    assert_eq!(
        sides(&changes.files[2]),
        [Some(&b"a = 1\n"[..]), Some(b"a = 2\n")]
    );
    assert_eq!(sides(&changes.files[3]), [Some(&b"t\n"[..]), None]);
    assert!(!changes.is_cut());
}

async fn odd_content_and_odd_names_are_exact(place: &Place) {
    let script = r#"printf '\0\351\r\n!' >"$(printf 'caf\351\n*')"; chmod +x src/b.py; mkfifo fifo; ln -sf /etc/passwd link
        rm -r tests; echo file >tests; rm one/sub/n; mkdir one/sub/n"#;
    let changes = after(place, script).await;
    let expected = [
        "Added caf\\xe9\n*",
        "Added fifo",
        "Modified link",
        "Deleted one/sub/n",
        "Modified src/b.py",
        "Added tests",
        "Deleted tests/t.py",
    ];
    assert_eq!(summary(&changes), expected);
    let new = |index: usize| changes.files[index].new.clone().unwrap();
    assert_eq!(
        (new(0).sha256, new(0).size),
        (Some(sha256(b"\0\xe9\r\n!")), 5)
    );
    assert_eq!(
        (new(1).kind, new(2).kind, new(4).mode),
        (ContentKind::Special, ContentKind::Link, 0o755)
    );
    assert_eq!(
        sides(&changes.files[2]),
        [Some(&b"src/b.py"[..]), Some(b"/etc/passwd")]
    );
}

async fn moved_folders_are_seen(place: &Place) {
    let changes = after(place, "mv one x; mv two one; mv x two; mv src/deep deep").await;
    let expected = [
        "Added deep/er/a.py",
        "Modified one/sub/n",
        "Deleted src/deep/er/a.py",
        "Modified two/sub/n",
    ];
    assert_eq!(summary(&changes), expected);
}

async fn what_was_put_for_the_attempt_is_no_change(place: &Place) {
    let (sandbox, baseline) = start(place).await;
    let files = tree(&[
        ("b.py", "case"),
        ("deep", "a file now"),
        ("skill/SKILL.md", "skill"),
        ("gone", ""),
    ]);
    sandbox.put("src", &files, Role::Agent).await.unwrap();
    let baseline = baseline.with("src", &files);
    assert_eq!(
        sandbox
            .changes(&baseline, &Capture::default())
            .await
            .unwrap(),
        Changes::default()
    );

    sh(&sandbox, Role::Agent, "echo b >src/b.py; rm src/gone").await;
    let changes = sandbox
        .changes(&baseline, &Capture::default())
        .await
        .unwrap();
    assert_eq!(summary(&changes), ["Modified src/b.py", "Deleted src/gone"]);
    assert_eq!(sides(&changes.files[0]), [Some(&b"case"[..]), Some(b"b\n")]);
    assert_eq!(
        sandbox
            .changes(&baseline.after(&changes), &Capture::default())
            .await
            .unwrap(),
        Changes::default()
    );
}

async fn caches_are_deleted_and_ignored_paths_left_out(place: &Place) {
    let (sandbox, baseline) = start(place).await;
    let script = "mkdir -p tests/__pycache__ dist/__pycache__; touch tests/__pycache__/t.pyc dist/a src/a.log kept; rm -r one";
    sh(&sandbox, Role::Agent, script).await;
    let ignore =
        GlobSet::new(["dist", "**/*.log", "one/**"].map(|glob| Glob::new(glob).unwrap())).unwrap();
    let changes = sandbox
        .changes(
            &baseline,
            &Capture {
                ignore,
                ..Capture::default()
            },
        )
        .await
        .unwrap();
    assert_eq!(summary(&changes), ["Added kept"]);
    assert_eq!(
        sh(&sandbox, Role::Check, "find . -name __pycache__; ls dist").await,
        "a"
    );
}

async fn bulk_and_limits_are_stated(place: &Place) {
    let (sandbox, baseline) = start(place).await;
    let script = "for p in 1 2 3; do mkdir -p node_modules/$p; (cd node_modules/$p; seq 800 | xargs touch); done
        echo edit >>src/b.py; echo edit >>src/deep/er/a.py; dd if=/dev/null of=huge bs=1 seek=100000000000";
    sh(&sandbox, Role::Agent, script).await;
    let changes = sandbox
        .changes(&baseline, &Capture::default())
        .await
        .unwrap();
    assert_eq!(
        summary(&changes),
        [
            "Added huge",
            "Modified src/b.py",
            "Modified src/deep/er/a.py"
        ]
    );
    assert_eq!(
        changes
            .bulk
            .iter()
            .map(|bulk| (&*bulk.dir, bulk.files.len()))
            .collect::<Vec<_>>(),
        [("node_modules", 2400)]
    );
    assert_eq!(
        (
            sides(&changes.files[0]),
            changes.is_cut(),
            changes.listing_cut
        ),
        ([None, None], true, false)
    );

    let changes = sandbox
        .changes(
            &baseline,
            &Capture {
                max_entries: 100,
                ..Capture::default()
            },
        )
        .await
        .unwrap();
    assert!(changes.listing_cut && changes.all().all(|change| change.new.is_some()));
}

async fn changes_can_be_replayed_and_restored(place: &Place) {
    let script = r#"echo edit >>src/b.py; rm -r tests; echo x >tests; ln -sf one link; touch "$(printf '\351')"; chmod 700 tests"#;
    let changes = after(place, script).await;
    let capture = Capture::default();
    let (sandbox, baseline) = start(place).await;
    sandbox.rebuild(&changes).await.unwrap();
    assert_eq!(sandbox.changes(&baseline, &capture).await.unwrap(), changes);

    sh(
        &sandbox,
        Role::Check,
        "echo report >coverage; rm -r src tests; mkdir tests; echo t >tests/t.py; echo 3 >one/sub/n",
    )
    .await;
    assert!(
        sandbox
            .restore(&baseline, &capture, &changes)
            .await
            .unwrap()
            .is_empty()
    );
    assert_eq!(sandbox.changes(&baseline, &capture).await.unwrap(), changes);
}
