//! Makes sure that a sandbox's container, pod or folder is removed, and only once.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::driver::Instance;
use super::link::{Link, STOPPED};

/// Removes the instance when asked to, or else in the background when it is dropped.
pub(super) struct InstanceGuard {
    pub instance: Arc<dyn Instance>,
    link: Link,
    removed: Arc<OnceCell<()>>,
    tasks: TaskTracker,
}

impl InstanceGuard {
    pub fn new(instance: Arc<dyn Instance>, link: Link, tasks: TaskTracker) -> Self {
        Self {
            instance,
            link,
            removed: Arc::default(),
            tasks,
        }
    }

    /// The future borrows nothing, so that it can outlive the guard.
    pub fn remove(&self) -> impl Future<Output = Result<()>> + use<> {
        let instance = self.instance.clone();
        let link = self.link.clone();
        let removed = self.removed.clone();
        async move {
            removed.get_or_try_init(|| instance.remove(&link)).await?;
            Ok(())
        }
    }
}

impl Drop for InstanceGuard {
    fn drop(&mut self) {
        if !self.removed.initialized()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            self.tasks.spawn_on(self.remove(), &runtime);
        } else {
            // Without a runtime, closing the link is all that can be done. It makes the relay end.
            self.link.close(STOPPED);
        }
    }
}
