//! Keeps the checks' home free of anything that the agent left there.
//!
//! Checks run as the agent's user, so a file such as `.bashrc` in their home could decide a
//! verdict.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use tokio::sync::Mutex;

use super::link::Link;
use crate::relay::message::RelayRequest;

pub(super) struct ChecksHome {
    path: String,
    owner: Option<String>,
    /// The agent has had no chance to write to it since it was last emptied.
    is_clean: AtomicBool,
    /// Keeps one check from emptying the home while another has begun to use it.
    emptying: Mutex<()>,
}

impl ChecksHome {
    pub fn new(path: String, owner: Option<String>) -> Self {
        Self {
            path,
            owner,
            is_clean: AtomicBool::new(false),
            emptying: Mutex::default(),
        }
    }

    /// Has it emptied before its next use.
    pub fn distrust(&self) {
        self.is_clean.store(false, Ordering::SeqCst);
    }

    /// Empties it, unless it is known to be clean.
    pub async fn prepare(&self, link: &Link) -> Result<()> {
        let _turn = self.emptying.lock().await;
        if !self.is_clean.load(Ordering::SeqCst) {
            link.call(&RelayRequest::Renew(self.path.clone(), self.owner.clone()))
                .await?;
            self.is_clean.store(true, Ordering::SeqCst);
        }
        Ok(())
    }
}
