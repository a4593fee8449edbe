//! Carries out plans. A [`Runtime`] prepares each plan's images, dispatches its attempts and
//! concludes its record.

mod active;
mod archive;
mod attempt;
mod compose;
mod dispatch;
mod events;
mod held;
mod host;
mod images;
mod interrupt;
mod memo;
mod prepare;
mod regrade;
mod resume;
mod reuse;
mod runtime;
mod sandboxes;
mod spoilt;
mod survey;
mod texts;
mod uplink;

#[cfg(all(test, unix))]
mod tests;

pub(crate) use active::ActiveRun;
pub use active::FinishedRun;
pub use events::{Event, Observer};
pub(crate) use images::sandbox_spec;
pub(crate) use interrupt::INTERRUPTED;
pub use interrupt::Interrupt;
pub(crate) use regrade::{StoredWork, regrade};
pub(crate) use resume::changed_since;
pub use runtime::{Runtime, RuntimeOptions};
