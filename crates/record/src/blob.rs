//! A reference to content that is stored beside a record.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of a file in the run's `blobs` folder: the first 32 hex digits of its content's
/// SHA-256.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct Blob(pub String);

impl Blob {
    pub const NAME_LENGTH: usize = 32;

    /// The name that `content` is stored under.
    pub fn of(content: &[u8]) -> Self {
        Self(evalctl_base::tree::sha256(content)[..Self::NAME_LENGTH].to_owned())
    }

    /// Records come from other people's commits, so a name is checked before it becomes a path.
    pub fn is_valid(&self) -> bool {
        self.0.len() == Self::NAME_LENGTH
            && self
                .0
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    }
}
