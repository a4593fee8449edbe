//! Expensive work that many cells need, done once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;

use crate::error::Error;

type Slot<T> = Arc<OnceCell<Result<T, Error>>>;

pub struct Memo<T>(Mutex<HashMap<String, Slot<T>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memo<T> {
    /// The result of the first `work` given for `key`, be it a value or an error. Later callers wait for it.
    pub async fn get(&self, key: &str, work: BoxFuture<'_, Result<T>>) -> Result<T> {
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key.to_owned()).or_default().clone();
        let done = slot.get_or_init(|| async { work.await.map_err(|error| Error::from_any(&error)) }).await;
        Ok(done.clone()?)
    }
}
