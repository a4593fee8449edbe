//! The `tools` folder of a local sandbox, which takes `pip install` and `npm install -g` in place
//! of the host.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::Result;

/// All that a local sandbox has of the host's variables, and those that point at its own folders.
pub fn variables(root: &Path) -> Vec<(&'static str, OsString)> {
    let tools = root.join("tools");
    let mut path = tools.join("bin").into_os_string();
    path.push(":");
    path.push(env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into()));
    let language = if cfg!(target_os = "macos") {
        "en_US.UTF-8"
    } else {
        "C.UTF-8"
    };
    let mut vars = vec![
        ("PATH", path),
        ("LANG", language.into()),
        ("TMPDIR", root.join("tmp").into()),
    ];
    // With a fresh home, rustup's `cargo` would find no toolchain.
    let rustup = env::var_os("RUSTUP_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".rustup")));
    if let Some(folder) = rustup
        && folder.is_dir()
    {
        vars.push(("RUSTUP_HOME", folder.into()));
    }
    if tools.join("pyvenv.cfg").exists() {
        vars.push(("VIRTUAL_ENV", tools.clone().into()));
    }
    vars.extend([
        ("NPM_CONFIG_PREFIX", tools.into()),
        ("PIP_DISABLE_PIP_VERSION_CHECK", "1".into()),
    ]);
    vars
}

/// The host's `python3`.
#[derive(Debug)]
pub struct Python {
    executable: String,
    version: String,
    /// Where its packages are.
    sites: Vec<String>,
}

impl Python {
    pub fn find() -> Option<Self> {
        let script = "import json, site, sys; \
            print(json.dumps([sys.executable, '%d.%d' % sys.version_info[:2], \
            [site.getusersitepackages()] + site.getsitepackages()]))";
        let mut python = Command::new("python3");
        let kept = ["PATH", "HOME"]
            .into_iter()
            .filter_map(|name| Some((name, env::var_os(name)?)));
        // Isolated, so that no module of the current folder is imported.
        python
            .env_clear()
            .envs(kept)
            .args(["-I", "-c", script])
            .stdin(Stdio::null());
        let (executable, version, sites) =
            serde_json::from_slice(&python.output().ok()?.stdout).ok()?;
        Some(Self {
            executable,
            version,
            sites,
        })
    }
}

/// Makes the folder: a virtual environment that also sees the host's packages, where there is a
/// Python.
pub fn create(root: &Path, python: Option<&Python>) -> Result<()> {
    let tools = root.join("tools");
    for name in ["bin", "lib"] {
        fs::create_dir_all(tools.join(name))?;
    }
    let Some(python) = python else { return Ok(()) };
    let made = Command::new(&python.executable)
        .env_clear()
        .args(["-I", "-m", "venv", "--without-pip"])
        .arg(&tools)
        .output()?;
    let packages = tools.join(format!("lib/python{}/site-packages", python.version));
    if !made.status.success() || !packages.is_dir() {
        log::warn!(
            "`pip install` in the local sandbox will reach the host's Python, which has no `venv`"
        );
        return Ok(());
    }
    fs::write(packages.join("host.pth"), python.sites.join("\n"))?;
    for name in ["pip", "pip3"] {
        let script = tools.join("bin").join(name);
        fs::write(
            &script,
            "#!/bin/sh\nexec \"$(dirname \"$0\")/python3\" -m pip \"$@\"\n",
        )?;
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}
