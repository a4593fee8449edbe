//! Makes a sandbox's folders and user, so that any image will do.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use super::disk::{self, at};
use super::message::{Init, Ready};
use super::scan::Started;
use super::{RelayState, users};

pub fn run(init: &Init, state: &mut RelayState) -> io::Result<Ready> {
    state.temporary = init.temporary.as_ref().map(Into::into);
    let make = |folder: &str| fs::create_dir_all(folder).map_err(at(folder));
    make(&init.scratch)?;
    // The mark comes before anything in the workspace is touched, since a scan trusts all that is
    // older.
    state.started = Some(Started::mark(Path::new(&init.scratch))?);

    let mut user = init.user.as_deref().map(users::find).transpose()?;
    let home = match user.as_ref().and_then(|user| user.home.as_ref()) {
        Some(own) if init.own_home && is_home(own) => own.clone(),
        _ => init.home.clone(),
    };
    for folder in [&init.workspace, &home, &init.agent] {
        make(folder)?;
    }
    if let Some(user) = &mut user {
        if user.name.is_none() {
            users::register(user, &home)?;
        }
        for folder in [&init.workspace, &home] {
            // Root needs no help with an image's own files, and their owners may be part of the
            // task.
            let needed = user.uid != 0 || fs::read_dir(folder)?.next().is_none();
            if needed && fs::metadata(folder)?.uid() != user.uid {
                disk::hand_over(Path::new(folder), user)?;
            }
        }
    }
    if let Some(hosts) = &init.hosts
        && fs::read_to_string("/etc/hosts").ok().as_ref() != Some(hosts)
    {
        fs::write("/etc/hosts", hosts).map_err(at("/etc/hosts"))?;
    }

    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    let user = user.map(|user| (user.name.unwrap_or_default(), user.uid));
    Ok(Ready {
        env: std::env::vars_os().filter_map(text).collect(),
        home,
        user,
        has_interface: has_interface(),
    })
}

/// System accounts have homes such as `/` or `/usr/sbin`, which must not be handed over.
fn is_home(path: &str) -> bool {
    path == "/root" || path.starts_with("/home/")
}

/// Any network interface but loopback is up, or may be.
fn has_interface() -> bool {
    const IFF_UP: u32 = 1;
    let is_up = |interface: fs::DirEntry| {
        let flags = fs::read_to_string(interface.path().join("flags")).unwrap_or_default();
        let flags =
            u32::from_str_radix(flags.trim().trim_start_matches("0x"), 16).unwrap_or(IFF_UP);
        interface.file_name() != "lo" && interface.path().is_dir() && flags & IFF_UP != 0
    };
    fs::read_dir("/sys/class/net").map_or(true, |interfaces| interfaces.flatten().any(is_up))
}
