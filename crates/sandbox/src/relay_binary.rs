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
        let mut hash = PartsHasher::default();
        for (_, text) in SOURCES {
            hash = hash.with(text);
        }
        hash.finish()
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
    // The build leaves a relay empty when it has no compiler for it.
    if binary.is_empty() {
        None
    } else {
        Some(binary)
    }
}

/// The relay for this host.
#[cfg(unix)]
pub fn native() -> Option<&'static [u8]> {
    static PLAIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay-native"));
    if !PLAIN.is_empty() {
        return Some(PLAIN);
    }
    if !cfg!(target_os = "linux") {
        return None;
    }
    let arch = if cfg!(target_arch = "aarch64") {
        "arm64"
    } else {
        "amd64"
    };
    for_linux(arch)
}
