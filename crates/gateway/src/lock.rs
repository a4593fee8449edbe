//! Locking that survives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The state behind these locks is whole after every statement, so a panic elsewhere does not spoil
/// it.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
