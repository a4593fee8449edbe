//! Makes a sandbox's folders and user, so that any image will do.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use super::disk::{self, at};
use super::message::{Init, Ready};
use super::scan::Started;
use super::{World, users};

pub fn run(init: &Init, world: &mut World) -> io::Result<Ready> {
    world.temporary = init.temporary.as_ref().map(Into::into);
    let make = |folder: &str| fs::create_dir_all(folder).map_err(at(folder));
    make(&init.scratch)?;
    // Before anything in the workspace is touched: see `Scanning`.
    world.started = Some(Started::mark(Path::new(&init.scratch))?);

    let mut user = init.user.as_deref().map(users::find).transpose()?;
    let own_home = user
        .as_ref()
        .and_then(|user| user.home.clone())
        .filter(|home| init.own_home && is_home(home));
    let home = own_home.unwrap_or_else(|| init.home.clone());
    [&init.workspace, &home, &init.agent]
        .into_iter()
        .try_for_each(|folder| make(folder))?;
    if let Some(user) = &mut user {
        if user.name.is_none() {
            users::register(user, &home)?;
        }
        for folder in [&init.workspace, &home] {
            // Root needs no help with an image's own files, and their owners may be part of the task.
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
