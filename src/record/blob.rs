//! A reference to content that is stored beside a record.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of a file in the run's folder, made from its content's hash, so that equal content is stored once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Blob(pub String);
