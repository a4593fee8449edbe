//! Compiles the relay (`src/relay/main.rs`) into the programs that `src/relay_binary.rs` embeds.
//!
//! A relay that cannot be built here is left empty, and evalctl builds it on the engine when it is
//! needed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/relay");
    let out = PathBuf::from(variable("OUT_DIR"));
    let target = variable("TARGET");
    let mut native = None;
    for arch in ARCHITECTURES {
        let file = out.join(format!("relay-{arch}"));
        let is_target =
            variable("CARGO_CFG_TARGET_OS") == "linux" && variable("CARGO_CFG_TARGET_ARCH") == arch;
        let musl = format!("{arch}-unknown-linux-musl");
        let built = (is_installed(&musl) && compile(&musl, &["-Clinker=rust-lld"], &file))
            || (is_target && compile(&target, &["-Ctarget-feature=+crt-static"], &file));
        if !built {
            fs::write(&file, "")?;
        } else if is_target {
            native = Some(file);
        }
    }
    // The local sandbox runs a static relay where there is one for this system, and else a plain
    // one.
    let plain = out.join("relay-native");
    if native.is_some() || env::var_os("CARGO_CFG_UNIX").is_none() || !compile(&target, &[], &plain)
    {
        fs::write(&plain, "")?;
    }
    fs::write(
        out.join("relay-sources.rs"),
        format!("&[{}]", sources(Path::new("src/relay"))?.concat()),
    )
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn is_installed(target: &str) -> bool {
    let asked = Command::new(variable("RUSTC"))
        .args(["--print", "target-libdir", "--target", target])
        .output();
    asked.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_dir())
}

fn compile(target: &str, flags: &[&str], file: &Path) -> bool {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        "--edition=2024",
        "--crate-name=relay",
        "-Copt-level=1",
        "-Cpanic=abort",
        "-Cstrip=symbols",
    ]);
    // The linker that Cargo was given is for its own target only.
    if target == variable("TARGET")
        && let Ok(linker) = env::var("RUSTC_LINKER")
    {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let result = rustc
        .args(flags)
        .args(["--target", target, "src/relay/main.rs", "-o"])
        .arg(file)
        .output();
    let problem = match result {
        Ok(output) if output.status.success() => return true,
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => error.to_string(),
    };
    println!("cargo::warning=the relay was not built for {target}:");
    for line in problem.lines().take(20) {
        println!("cargo::warning={line}");
    }
    false
}

/// An expression `(name, text),` for each source file, in order.
fn sources(folder: &Path) -> io::Result<Vec<String>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(sources(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.to_string_lossy().replace('\\', "/");
            found.push(format!(
                "({name:?}, include_str!({:?})),",
                env::current_dir()?.join(&path)
            ));
        }
    }
    found.sort();
    Ok(found)
}
