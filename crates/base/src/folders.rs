//! Where evalctl keeps a user's own files. The environment alone decides, so no project file can
//! point at them.
//!
//! The variables are honoured on every system, and not only on the one that defines them.

use std::env;
use std::path::PathBuf;

use etcetera::base_strategy::{BaseStrategy, Xdg, choose_native_strategy};

/// `EVALCTL_CACHE_DIR`, or else `evalctl` in the system's usual place for a user's caches.
pub fn cache_dir() -> PathBuf {
    let folder = path_in("EVALCTL_CACHE_DIR").unwrap_or_else(|| all_caches().join("evalctl"));
    std::path::absolute(&folder).unwrap_or(folder)
}

/// The user's own `settings.toml`, which need not exist. A user without a home has none.
pub fn settings_file() -> Option<PathBuf> {
    let named = ["XDG_CONFIG_HOME", "APPDATA"]
        .into_iter()
        .filter_map(path_in);
    let usual = Xdg::new().ok().map(|folders| folders.config_dir());
    // A relative folder would lie in whichever project is the current one.
    let folder = named.chain(usual).find(|folder| folder.is_absolute())?;
    Some(folder.join("evalctl").join("settings.toml"))
}

fn all_caches() -> PathBuf {
    if let Some(folder) = ["XDG_CACHE_HOME", "LOCALAPPDATA"]
        .into_iter()
        .find_map(path_in)
    {
        return folder;
    }
    match choose_native_strategy() {
        Ok(folders) => folders.cache_dir(),
        Err(_no_home) => env::temp_dir(),
    }
}

/// An empty variable counts as unset.
fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
