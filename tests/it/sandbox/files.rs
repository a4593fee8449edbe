//! Putting, reading and removing files.

use evalctl_base::tree::Entry;
use evalctl_sandbox::{Found, Role};

use super::{Place, on, sh, tree};

on!(every: a_tree_arrives_whole, reading_tells_what_is_there, no_link_of_the_agents_is_followed);

async fn a_tree_arrives_whole(place: &Place) {
    let sandbox = place.start().await;
    let mut files = tree(&[("a/odd name\n.txt", "x"), ("empty", "")]);
    files.add_script("run", "#!/bin/sh\necho ran");
    files.add_file("large", vec![7; 1 << 20]);
    files.insert(
        "link",
        Entry::Link {
            target: "run".into(),
        },
    );
    files.insert("folder", Entry::Folder);
    sandbox.put("sub/dir", &files, Role::Agent).await.unwrap();
    assert_eq!(
        sandbox.list("sub/dir").await.unwrap(),
        ["a/odd name\n.txt", "empty", "large", "link", "run"]
    );
    let script = "cd sub/dir; ./link; wc -c <large | tr -d ' '; touch folder/mine ../mine; echo more >>empty";
    assert_eq!(sh(&sandbox, Role::Agent, script).await, "ran\n1048576");

    sandbox
        .remove(&["sub/dir".into(), "never/there".into()])
        .await
        .unwrap();
    assert_eq!(sandbox.list("").await.unwrap(), ["sub/mine"]);
    assert!(
        sandbox
            .put("", &tree(&[("../out", "")]), Role::Agent)
            .await
            .is_err()
    );
}

async fn reading_tells_what_is_there(place: &Place) {
    let sandbox = place.start().await;
    let script = "mkdir d; printf hello >d/f; chmod 640 d/f; ln -s d in; ln -s /etc out; ln -s gone dangling; mkfifo fifo";
    sh(&sandbox, Role::Agent, script).await;
    let read = async |path| sandbox.read(path, 4).await.unwrap();
    assert_eq!(
        read("in/f").await,
        Found::File {
            bytes: "hell".into(),
            size: 5,
            mode: 0o640
        }
    );
    assert_eq!(read("out/passwd").await, Found::Link("/etc".into()));
    assert_eq!(read("dangling").await, Found::Link("gone".into()));
    assert_eq!(
        [read("d").await, read("fifo").await],
        [Found::Dir, Found::Special]
    );
    assert_eq!(
        [read("none").await, read("d/f/below").await],
        [Found::Missing, Found::Missing]
    );
}

async fn no_link_of_the_agents_is_followed(place: &Place) {
    let sandbox = place.start().await;
    let script =
        "mkdir ~/mine; echo mine >~/mine/t; ln -s ~/mine tests; ln -s ~/mine other; ln -s ~/mine/t a; ln ~/mine/t b
                  mkdir -p c/d; chmod 0 c/d c";
    sh(&sandbox, Role::Agent, script).await;
    sandbox
        .put(
            "",
            &tree(&[("tests/t", "1"), ("a", "2"), ("b", "3"), ("c", "4")]),
            Role::Check,
        )
        .await
        .unwrap();
    sandbox.remove(&["other/t".into()]).await.unwrap();
    assert_eq!(
        sh(&sandbox, Role::Agent, "cat tests/t a b c ~/mine/t").await,
        "1234mine"
    );
}
