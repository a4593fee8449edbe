//! Saving, finding and grafting images.

use evalctl_sandbox::{Changes, Found, Role, SandboxSpec};

use super::{Place, on, sh};

on!(every:
    a_saved_image_holds_setup_and_nothing_of_the_run,
    packages_from_setup_work_in_every_attempt,
    an_agent_is_grafted_onto_another_image,
);

async fn a_saved_image_holds_setup_and_nothing_of_the_run(place: &Place) {
    let key = format!("test {} {}", place.stock.id, uuid::Uuid::new_v4());
    assert_eq!(place.backend.find(&key).await.unwrap(), None);
    let env = [("PLACEHOLDER".to_owned(), "of-this-run".to_owned())].into();
    let sandbox = place
        .backend
        .start(
            &place.stock,
            &SandboxSpec {
                to_save: true,
                env,
                ..Default::default()
            },
        )
        .await
        .unwrap();
    sandbox
        .write(
            &format!("{}/ca.pem", sandbox.paths().scratch),
            "of-this-run",
            0o644,
            Role::Setup,
        )
        .await
        .unwrap();
    sh(
        &sandbox,
        Role::Setup,
        "mkdir made; echo setup >made/file; sleep 600 >/dev/null 2>&1 &",
    )
    .await;
    let image = place.backend.save(&sandbox, &key).await.unwrap();
    assert_eq!(
        place.backend.find(&key).await.unwrap().as_ref(),
        Some(&image)
    );
    assert_eq!(image.digest, place.stock.digest);

    for _attempt in 0..2 {
        let sandbox = place.start_from(&image).await;
        let script = format!(
            "echo agent >>made/file; cat made/file; ls -A ~ | grep mine || touch ~/mine; ls -A {}; echo $PLACEHOLDER",
            sandbox.paths().scratch
        );
        assert_eq!(sh(&sandbox, Role::Agent, &script).await, "setup\nagent");
    }
}

async fn packages_from_setup_work_in_every_attempt(place: &Place) {
    let setup = r#"mkdir src tool; echo 'WORD = "setup"' >src/greeting.py; echo "$PWD" >where
        python3 -c 'import sys, zipfile
wheel = zipfile.ZipFile("editable-1-py3-none-any.whl", "w")
wheel.writestr("editable.pth", sys.argv[1])
wheel.writestr("editable-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: editable\nVersion: 1\n")
wheel.writestr("editable-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
wheel.writestr("editable-1.dist-info/RECORD", "")
wheel.close()' "$PWD/src"
        pip install -q --no-index editable-1-py3-none-any.whl
        echo '{"name": "evalctl-test-tool", "version": "1.0.0", "bin": "main.js"}' >tool/package.json
        printf '#!/usr/bin/env node\nconsole.log("tool")' >tool/main.js
        npm install --global --offline --silent ./tool"#;
    let image = place.prepared(setup).await;
    let sandbox = place.start_from(&image).await;
    let baseline = place
        .backend
        .baseline(&image, &Default::default())
        .await
        .unwrap();
    sh(
        &sandbox,
        Role::Agent,
        "[ $(cat where) = $PWD ]; touch where",
    )
    .await;
    assert_eq!(
        sandbox
            .changes(&baseline, &Default::default())
            .await
            .unwrap(),
        Changes::default()
    );
    let script = "echo 'WORD = \"agent\"' >src/greeting.py; python3 -c 'import greeting; print(greeting.WORD)'; evalctl-test-tool";
    assert_eq!(sh(&sandbox, Role::Agent, script).await, "agent\ntool");

    let elsewhere = "command -v evalctl-test-tool || pip show editable 2>/dev/null || echo clean";
    assert_eq!(
        sh(&place.start().await, Role::Agent, elsewhere).await,
        "clean"
    );
}

async fn an_agent_is_grafted_onto_another_image(place: &Place) {
    let sandbox = place
        .backend
        .start(
            &place.stock,
            &SandboxSpec {
                to_save: true,
                ..Default::default()
            },
        )
        .await
        .unwrap();
    let script = format!(
        "touch left-behind; cd {}; echo 'echo agent' >real; chmod +x real; ln -s real run",
        sandbox.paths().agent
    );
    sh(&sandbox, Role::Setup, &script).await;
    let agent = place
        .backend
        .save(&sandbox, &format!("test agent {}", place.stock.id))
        .await
        .unwrap();
    let onto = place.prepared("echo own >file").await;

    let image = place.backend.graft(&agent, &onto).await.unwrap();
    assert_eq!(place.backend.graft(&agent, &onto).await.unwrap(), image);
    let sandbox = place.start_from(&image).await;
    assert_eq!(
        sh(
            &sandbox,
            Role::Agent,
            &format!("{}/run; cat file", sandbox.paths().agent)
        )
        .await,
        "agent\nown"
    );
    assert_eq!(
        sandbox.read("left-behind", 0).await.unwrap(),
        Found::Missing
    );
}
