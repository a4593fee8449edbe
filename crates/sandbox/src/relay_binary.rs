//! The relay as `build.rs` compiled it, and its source for where that could not.

use std::sync::LazyLock;

use evalctl_base::tree::PartsHasher;

/// Each file's path, from `src/relay` on, and its text.
pub const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/relay-sources.rs"));

static AMD64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay-x86_64"));
static ARM64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay-aarch64"));

/// The same for every build of one source.
pub fn version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        SOURCES
            .iter()
            .fold(PartsHasher::default(), |hash, (_, text)| hash.with(text))
            .finish()
    });
    &VERSION
}

/// The static Linux relay for an architecture, as engines name them.
pub fn for_linux(arch: &str) -> Option<&'static [u8]> {
    let binary = match arch {
        "amd64" => AMD64,
        "arm64" => ARM64,
        _ => &[],
    };
    Some(binary).filter(|binary| !binary.is_empty())
}

/// The relay for this host.
#[cfg(unix)]
pub fn native() -> Option<&'static [u8]> {
    static PLAIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay-native"));
    let fixed = || {
        for_linux(if cfg!(target_arch = "aarch64") {
            "arm64"
        } else {
            "amd64"
        })
    };
    Some(PLAIN)
        .filter(|plain| !plain.is_empty())
        .or_else(|| fixed().filter(|_| cfg!(target_os = "linux")))
}
