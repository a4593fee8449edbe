//! A user's own image or Dockerfile.

use evalctl_sandbox::{Changes, Image, ImageSource, Role, SandboxSpec, silent};
use evalctl_spec::Dockerfile;

use super::{Place, exec, on, sh, tree};

on!(containers:
    an_images_entrypoint_user_and_healthcheck_are_set_aside,
    the_eval_chooses_user_and_workdir,
    an_image_with_no_library_or_shell_still_serves,
    a_failed_build_shows_its_output,
);

const OWN: &str = r#"FROM debian:bookworm-slim
ARG WORD=default
RUN useradd --create-home --uid 1234 --groups staff builder && echo "$WORD" >/word
WORKDIR /app
COPY . .
ENV FROM_IMAGE=yes
USER builder
HEALTHCHECK --interval=1s CMD touch /app/health
ENTRYPOINT ["false"]
"#;

pub async fn build(place: &Place, dockerfile: &str) -> anyhow::Result<Image> {
    let context = tree(&[("Dockerfile", dockerfile), ("src/main.c", "int main;")]);
    let source = Dockerfile {
        context,
        file: "Dockerfile".into(),
        args: [("WORD".into(), "given".into())].into(),
    };
    place
        .backend
        .base(&ImageSource::Dockerfile(source), &silent())
        .await
}

async fn an_images_entrypoint_user_and_healthcheck_are_set_aside(place: &Place) {
    // Another test that built the same file at the same moment would take over its name.
    let own = &format!("{OWN}LABEL built=twice\n");
    let image = build(place, own).await.unwrap();
    assert_eq!(
        (image.workdir.as_deref(), image.user.as_deref()),
        (Some("/app"), Some("builder"))
    );
    assert_eq!(build(place, own).await.unwrap(), image);

    let sandbox = place.start_from(&image).await;
    let baseline = place
        .backend
        .baseline(&image, &Default::default())
        .await
        .unwrap();
    let script = "echo $(id -u) $PWD $FROM_IMAGE $(cat /word) ${SSL_CERT_FILE:-unset} $(ls -A); touch src/main.c";
    assert_eq!(
        sh(&sandbox, Role::Agent, script).await,
        "1000 /app yes given unset Dockerfile src"
    );
    assert_eq!(
        sandbox
            .changes(&baseline, &Default::default())
            .await
            .unwrap(),
        Changes::default()
    );
}

async fn the_eval_chooses_user_and_workdir(place: &Place) {
    let image = build(place, OWN).await.unwrap();
    let start = async |user: &str, workdir: &str| {
        let spec = SandboxSpec {
            user: Some(user.into()),
            workdir: Some(workdir.into()),
            ..Default::default()
        };
        place
            .backend
            .start(&image, &spec)
            .await
            .map_err(|error| format!("{error:#}"))
    };
    let script = "touch mine ~/mine; echo $USER $(id -Gn) $HOME $PWD";
    let sandbox = start("builder", "/srv/task/").await.unwrap();
    assert_eq!(
        sh(&sandbox, Role::Agent, script).await,
        "builder builder staff /home/builder /srv/task"
    );
    assert_eq!(
        sh(&start("root", "/app").await.unwrap(), Role::Agent, script).await,
        "root root /root /app"
    );
    assert!(
        start("nobody-here", "/app")
            .await
            .err()
            .unwrap()
            .contains("no user `nobody-here`")
    );
    assert!(
        start("builder", "/usr")
            .await
            .err()
            .unwrap()
            .contains("/usr cannot be the workspace")
    );
}

async fn an_image_with_no_library_or_shell_still_serves(place: &Place) {
    let image = build(place, "FROM scratch\nCOPY src /src\n").await.unwrap();
    let sandbox = place.start_from(&image).await;
    sandbox
        .write("file", "text", 0o644, Role::Agent)
        .await
        .unwrap();
    assert_eq!(
        sandbox
            .changes(&Default::default(), &Default::default())
            .await
            .unwrap()
            .files
            .len(),
        1
    );
    let ending = exec(&sandbox, Role::Agent, "true").await.ending.to_string();
    assert!(ending.starts_with("could not start: /bin/sh"), "{ending}");
}

async fn a_failed_build_shows_its_output(place: &Place) {
    let error = build(
        place,
        "FROM debian:bookworm-slim\nRUN echo no such $((6 * 7)); exit 3\n",
    )
    .await
    .unwrap_err();
    assert!(
        error.to_string().starts_with("cannot build Dockerfile")
            && error.to_string().contains("no such 42"),
        "{error}"
    );
}
