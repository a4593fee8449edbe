//! Answers for mocked hosts, and makes and replays recordings. A mocked MCP server is in `mcp`.

mod host;
mod http;
mod recording;

pub use host::{Mocks, SeenHost};
pub use recording::{Recorder, Replay};
