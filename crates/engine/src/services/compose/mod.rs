//! A Compose project for each attempt, run by the real `docker compose`.
//!
//! The user's file is resolved once and rewritten: no published ports, one internal network,
//! nothing of the host mounted. The sandbox and the services share the workspace as a volume. The
//! sandbox itself joins no network: its connections to a service travel through the host to a
//! go-between container that does.

mod blueprint;
mod bridge;
mod containers;
mod docker;
mod member;
mod outlet;
mod rewrite;
mod stack;
mod wanted;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
pub use blueprint::Blueprint;
pub use containers::{Container, wait_until_healthy};
pub use docker::Docker;
use evalctl_sandbox::{Backend, Image};
pub use stack::Stack;
pub use wanted::ComposeNeeds;

/// On all that belongs to one of our projects. Its value is the project's name.
pub const PROJECT_LABEL: &str = "evalctl.compose.project";
/// On containers that `--keep-running` left. Its value is the Compose file's path.
pub const KEPT_LABEL: &str = "evalctl.compose.kept";
/// On a container that idles in place of a service that has exited.
const STAND_IN_LABEL: &str = "evalctl.compose.stand-in";

/// The Compose projects of one run, so that none outlives it by accident.
#[derive(Clone)]
pub struct Stacks {
    backend: Backend,
    live: Arc<Mutex<HashSet<String>>>,
}

impl Stacks {
    pub fn new(backend: Backend) -> Stacks {
        Stacks {
            backend,
            live: Arc::default(),
        }
    }

    /// Sets up what must exist before the sandbox starts from `image`. With `keep`, a project that
    /// came up stays up.
    pub async fn open(
        &self,
        blueprint: Arc<Blueprint>,
        image: &Image,
        keep: bool,
    ) -> Result<Stack> {
        Stack::open(self.clone(), blueprint, image.clone(), keep).await
    }

    /// Removes the projects that were cut short. Call it after the back end's own `shutdown`.
    pub async fn shutdown(&self) {
        let left = std::mem::take(&mut *self.live());
        let Ok(docker) = Docker::of(&self.backend) else {
            return;
        };
        for project in left {
            if let Err(error) = docker.remove_project(&project).await {
                log::warn!(
                    "the Compose project {project} may be left, which `evalctl clean` \
                     removes: {error:#}"
                );
            }
        }
    }

    fn live(&self) -> std::sync::MutexGuard<'_, HashSet<String>> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
