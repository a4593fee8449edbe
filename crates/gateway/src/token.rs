//! The words that stand in for keys and secrets.

/// An unguessable word that says what it is.
pub(super) fn token(purpose: &str) -> String {
    format!("evalctl-{purpose}-{}", uuid::Uuid::new_v4().simple())
}
