//! Expensive work that many attempts need, done once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use evalctl_base::error::Error;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;

type Results<T> = HashMap<String, Arc<OnceCell<Result<T, Error>>>>;

pub struct Memo<T>(Mutex<Results<T>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memo<T> {
    /// The result of the first `work` given for `key`. Later callers wait for it.
    ///
    /// An error is kept too, so that a hundred arms do not each wait for the same broken build.
    pub async fn get(&self, key: &str, work: BoxFuture<'_, Result<T>>) -> Result<T> {
        let cell = self.results().entry(key.to_owned()).or_default().clone();
        let result = cell
            .get_or_init(|| async { work.await.map_err(|error| Error::from_any(&error)) })
            .await;
        Ok(result.clone()?)
    }

    /// Lets work that failed be tried again. A pull that failed during one plan may work in the
    /// next.
    pub fn forget_failures(&self) {
        self.results()
            .retain(|_, cell| !matches!(cell.get(), Some(Err(_))));
    }

    fn results(&self) -> MutexGuard<'_, Results<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_failure_is_kept_until_it_is_forgotten_and_a_value_for_good() {
        let memo = Memo::default();
        let give = |value: u32| async move { Ok(value) }.boxed();
        assert!(
            memo.get("pull", async { anyhow::bail!("offline") }.boxed())
                .await
                .is_err()
        );
        assert!(memo.get("pull", give(1)).await.is_err());

        memo.forget_failures();
        assert_eq!(memo.get("pull", give(2)).await.unwrap(), 2);
        memo.forget_failures();
        assert_eq!(memo.get("pull", give(3)).await.unwrap(), 2);
    }
}
