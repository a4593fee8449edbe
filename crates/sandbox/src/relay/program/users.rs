//! Users, read straight from `/etc/passwd` and `/etc/group`: a static program cannot load the
//! image's name services.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

// The columns of both files.
const NAME: usize = 0;
const ID: usize = 2;
// The columns of `/etc/passwd` alone.
const GROUP_ID: usize = 3;
const HOME: usize = 5;
// The column of `/etc/group` alone.
const MEMBERS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    /// Unset for an id that the image does not list.
    pub name: Option<String>,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: Option<String>,
}

/// Looks up `user` or `user:group`, each a name or a number.
pub fn find(spec: &str) -> io::Result<User> {
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    parse(spec, &read("/etc/passwd"), &read("/etc/group")).ok_or_else(|| {
        io::Error::new(
            io::ErrorKind::NotFound,
            format!("the image has no user `{spec}`"),
        )
    })
}

fn parse(spec: &str, passwd: &str, group: &str) -> Option<User> {
    let (user, wanted_group) = spec
        .split_once(':')
        .map_or((spec, None), |(user, group)| (user, Some(group)));
    let user = if user == "root" { "0" } else { user };
    let listed = rows(passwd).find(|row| row[NAME] == user || row[ID] == user);
    let field = |index: usize| listed.as_ref().and_then(|row| row.get(index).copied());
    let uid = field(ID).unwrap_or(user).parse().ok()?;
    let gid = match wanted_group {
        Some(name) => rows(group)
            .find(|row| row[NAME] == name)
            .map_or(name, |row| row[ID])
            .parse()
            .ok()?,
        None => field(GROUP_ID)
            .and_then(|gid| gid.parse().ok())
            .unwrap_or(uid),
    };
    let memberships = rows(group).filter(|row| {
        row[MEMBERS]
            .split(',')
            .any(|member| Some(member) == field(NAME))
    });
    let groups = memberships
        .filter_map(|row| row[ID].parse().ok())
        .chain([gid])
        .collect();
    Some(User {
        name: field(NAME).map(Into::into),
        uid,
        gid,
        groups,
        home: field(HOME).map(Into::into),
    })
}

fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .filter(|row| row.len() >= 4)
}

/// Lists a user that is only a number so far, since git, ssh and Node fail for one without a name.
pub fn register(user: &mut User, home: &str) -> io::Result<()> {
    let name = if find("agent").is_ok() {
        format!("agent{}", user.uid)
    } else {
        "agent".to_owned()
    };
    let shell = if Path::new("/bin/bash").exists() {
        "/bin/bash"
    } else {
        "/bin/sh"
    };
    fs::create_dir_all("/etc")?;
    append(
        "/etc/passwd",
        &format!("{name}:x:{}:{}::{home}:{shell}", user.uid, user.gid),
    )?;
    let gid = user.gid.to_string();
    if !rows(&fs::read_to_string("/etc/group").unwrap_or_default())
        .any(|row| row[NAME] == name || row[ID] == gid)
    {
        append("/etc/group", &format!("{name}:x:{gid}:"))?;
    }
    user.name = Some(name);
    Ok(())
}

fn append(path: &str, line: &str) -> io::Result<()> {
    let unfinished =
        fs::read(path).is_ok_and(|text| text.last().is_some_and(|last| *last != b'\n'));
    let mut file = fs::File::options().append(true).create(true).open(path)?;
    writeln!(file, "{}{line}", if unfinished { "\n" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_resolve_as_in_docker() {
        let find = |spec| {
            parse(
                spec,
                "node:x:1000:100::/home/node:/bin/sh\n",
                "staff:x:50:bob,node\n",
            )
        };
        let ids = |spec| find(spec).map(|user| (user.uid, user.gid, user.groups));
        assert_eq!(ids("node"), Some((1000, 100, vec![50, 100])));
        assert_eq!(find("1000"), find("node"));
        assert_eq!(ids("7:staff"), Some((7, 50, vec![50])));
        assert_eq!(ids("root"), Some((0, 0, vec![0])));
        assert_eq!((find("bob"), find("node:wheel")), (None, None));
    }
}
