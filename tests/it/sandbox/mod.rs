//! One conformance suite for every back end, and what is special to each.

mod changes;
mod commands;
mod engine;
mod files;
mod hostile;
mod images;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod network;
mod own_images;
mod remote;

use std::path::Path;
use std::time::Duration;

use evalctl_base::tree::Tree;
use evalctl_sandbox::{
    Backend, Command, Image, ImageSource, Kind, Output, Role, Sandbox, SandboxSpec, Settings,
    silent,
};
use futures_util::future::LocalBoxFuture;

/// Makes a test of each named `async fn(Place)` for each of the given back ends.
macro_rules! on {
    (every: $($case:ident),* $(,)?) => {
        on!(containers: $($case),*);
        on!(@ local, [], $($case),*);
    };
    (containers: $($case:ident),* $(,)?) => {
        on!(@ docker, [], $($case),*);
        on!(@ podman, [#[ignore = "slow tier: scripts/test --all"]], $($case),*);
        #[cfg(feature = "kubernetes")]
        on!(@ kubernetes, [#[ignore = "slow tier: scripts/test --all"]], $($case),*);
    };
    (@ $place:ident, $attributes:tt, $($case:ident),*) => {
        mod $place {
            $(crate::sandbox::on!(@@ $place, $attributes, $case);)*
        }
    };
    (@@ $place:ident, [$(#[$attribute:meta])*], $case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            crate::sandbox::run_case(stringify!($place), |place| Box::pin(super::$case(place)));
        }
    };
}
pub(crate) use on;

pub fn run_case(place: &str, case: fn(&Place) -> LocalBoxFuture<'_, ()>) {
    let mut settings = settings();
    let kind = match place {
        "local" => Kind::Local,
        "kubernetes" => Kind::Kubernetes,
        _ => Kind::Docker,
    };
    if place == "podman" {
        settings.docker.host =
            Some(std::env::var("EVALCTL_TEST_PODMAN").expect("run this under scripts/podman"));
        // Its default network would add a bridge and firewall rules to the machine.
        settings.docker.build_network = Some("host".into());
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let place = Place::with(kind, &settings).await;
        case(&place).await;
        place.backend.shutdown().await;
    });
}

/// A back end with its stock image.
pub struct Place {
    pub backend: Backend,
    pub stock: Image,
}

pub fn settings() -> Settings {
    let cache_dir = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("sandbox-cache"));
    let mut settings = Settings {
        cache_dir,
        ..Settings::default()
    };
    // Only scripts/cluster sets this, so no test reaches a cluster of the developer's own.
    settings.kubernetes.registry = std::env::var("EVALCTL_TEST_REGISTRY").ok();
    settings
}

impl Place {
    pub async fn new(kind: Kind) -> Self {
        Self::with(kind, &settings()).await
    }

    pub async fn with(kind: Kind, settings: &Settings) -> Self {
        // Or the first tests on a fresh machine would each build the image.
        static BUILDING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let backend = Backend::connect(kind, settings).await.unwrap();
        let _turn = BUILDING.lock().await;
        Self {
            stock: backend.base(&ImageSource::Stock, &silent()).await.unwrap(),
            backend,
        }
    }

    pub async fn start(&self) -> Sandbox {
        self.start_from(&self.stock).await
    }

    pub async fn start_from(&self, image: &Image) -> Sandbox {
        self.backend
            .start(image, &SandboxSpec::default())
            .await
            .unwrap()
    }

    /// The stock image after `script` has run as `setup`. It is kept between test runs, as a user's
    /// would be.
    pub async fn prepared(&self, script: &str) -> Image {
        let key = format!("test {} {script}", self.stock.id);
        if let Some(image) = self.backend.find(&key).await.unwrap() {
            return image;
        }
        let spec = SandboxSpec {
            to_save: true,
            ..SandboxSpec::default()
        };
        let sandbox = self.backend.start(&self.stock, &spec).await.unwrap();
        sh(&sandbox, Role::Setup, script).await;
        self.backend.save(&sandbox, &key).await.unwrap()
    }
}

pub async fn exec(sandbox: &Sandbox, role: Role, script: &str) -> Output {
    sandbox.exec(Command::shell(role, script)).await.unwrap()
}

/// Runs a script in which every command must succeed, and returns what it printed.
pub async fn sh(sandbox: &Sandbox, role: Role, script: &str) -> String {
    let output = exec(sandbox, role, &format!("set -e\n{script}")).await;
    assert!(
        output.success(),
        "`{script}` {}:\n{}",
        output.ending,
        output.text()
    );
    output.stdout.text().trim_end().to_owned()
}

/// Whether the process whose id is in the workspace's `file` still runs.
pub async fn is_running(sandbox: &Sandbox, file: &str) -> bool {
    exec(sandbox, Role::Check, &format!("kill -0 $(cat {file})"))
        .await
        .success()
}

pub fn tree(files: &[(&str, &str)]) -> Tree {
    let mut tree = Tree::new();
    for (path, content) in files {
        tree.add_file(*path, content.to_string());
    }
    tree
}

/// Waits for something that is bound to happen.
pub async fn eventually(what: &str, mut happened: impl AsyncFnMut() -> bool) {
    for _ in 0..1200 {
        if happened().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("waited in vain until {what}");
}
