//! Servers that `npx` or `uvx` would fetch as they start. An attempt has no way to a registry, so
//! the package is fetched in preparation, and then run from that cache.

use evalctl_spec::{McpServer, McpTransport};

use crate::harness::Variables;

/// Options that take no value. Any other takes the next word, unless it has its own after a `=`.
const NPX_FLAGS: &str = "-y --yes --no --no-install -q --quiet -s --silent --prefer-offline \
    --prefer-online --offline --ignore-scripts --no-audit --no-fund --legacy-peer-deps";
const UVX_FLAGS: &str = "-q -qq --quiet -v --verbose --isolated --no-env-file --native-tls \
    --system-certs --no-progress --no-config --offline --no-build --no-binary --no-sources \
    --managed-python --no-managed-python --no-python-downloads --compile-bytecode --lfs";
/// They would send `uvx` to the registry, whatever its cache holds.
const UVX_FETCHING_FLAGS: &str = "--refresh --reinstall -n --no-cache -U --upgrade";

/// A command line that runs a package.
pub struct Runner<'a> {
    is_npx: bool,
    /// The runner's own options.
    options: Vec<&'a str>,
    package: &'a str,
    arguments: &'a [String],
}

impl<'a> Runner<'a> {
    pub fn of(transport: &'a McpTransport) -> Option<Self> {
        let McpTransport::Stdio { command, args, .. } = transport else {
            return None;
        };
        let is_in = |flags: &str, word: &str| flags.split_whitespace().any(|flag| flag == word);
        let (is_npx, flags, mut rest) = match (command.as_str(), &args[..]) {
            ("npx", rest) => (true, NPX_FLAGS, rest),
            ("uvx", rest) => (false, UVX_FLAGS, rest),
            ("uv", [tool, run, rest @ ..]) if tool == "tool" && run == "run" => {
                (false, UVX_FLAGS, rest)
            }
            _ => return None,
        };
        let mut options = Vec::new();
        loop {
            let (word, after) = rest.split_first()?;
            rest = after;
            if !word.starts_with('-') {
                return Some(Runner {
                    is_npx,
                    options,
                    package: word,
                    arguments: rest,
                });
            }
            if word == "--" || (!is_npx && is_in(UVX_FETCHING_FLAGS, word)) {
                continue;
            }
            options.push(word);
            if !word.contains('=') && !is_in(flags, word) {
                let (value, after) = rest.split_first()?;
                options.push(value);
                rest = after;
            }
        }
    }

    fn names_package_in_option(&self) -> bool {
        let names: &[&str] = if self.is_npx {
            &["-p", "--package"]
        } else {
            &["--from"]
        };
        let mut options = self.options.iter().filter_map(|it| it.split('=').next());
        options.any(|option| names.contains(&option))
    }

    /// The shell source that fetches the package into the server's `folder`, and runs nothing of it
    /// but its installer.
    pub fn fetching(&self, folder: &str) -> String {
        let mut words = self.options.clone();
        if !self.names_package_in_option() {
            words.extend([
                if self.is_npx { "--package" } else { "--from" },
                self.package,
            ]);
        }
        let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let words = Vec::from_iter(words.into_iter().map(quote)).join(" ");
        let (package, uv) = (quote(self.package), quote(&format!("{folder}/.uv")));
        if self.is_npx {
            // A program that the workspace or the image has is run as it is.
            return format!(
                "test -e node_modules/.bin/{package} || command -v {package} || npx --yes {words} --call true"
            );
        }
        format!(
            "command -v uvx || python3 -m pip install --quiet --target {uv} uv\n\
             uvx {words} python -c pass"
        )
    }

    /// What both the fetch and the server run with. `path` is the `PATH` that they would have had.
    pub fn variables(&self, folder: &str, path: &str) -> Variables {
        let variables = if self.is_npx {
            vec![("npm_config_cache", format!("{folder}/.npm"))]
        } else {
            vec![
                ("PATH", format!("{path}:{folder}/.uv/bin")),
                ("UV_CACHE_DIR", format!("{folder}/.uv/cache")),
                ("UV_PYTHON_INSTALL_DIR", format!("{folder}/.uv/python")),
            ]
        };
        variables
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    /// The command line that runs it from the cache.
    pub fn offline(&self) -> Vec<&'a str> {
        let mut words = if self.is_npx {
            vec!["npx", "--yes"]
        } else {
            vec!["uvx"]
        };
        words.extend(self.options.iter().filter(|it| **it != "--offline"));
        words.extend(["--offline", self.package]);
        words.extend(self.arguments.iter().map(String::as_str));
        words
    }
}

/// Whether the server's folder is made in preparation, as a layer of the image.
pub fn is_prepared(server: &McpServer) -> bool {
    !server.build.is_empty() || (!server.has_source && Runner::of(&server.transport).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(written: &str) -> Option<(String, String)> {
        let mut words = written.split(' ').map(str::to_owned);
        let transport = McpTransport::Stdio {
            command: words.next().unwrap(),
            args: words.collect(),
            env: Variables::new(),
        };
        let runner = Runner::of(&transport)?;
        Some((runner.fetching("/f"), runner.offline().join(" ")))
    }

    #[test]
    fn the_package_is_told_from_options_and_from_the_servers_own_arguments() {
        for (written, fetched, run) in [
            (
                "npx -y @a/b@latest --port 1",
                "npx --yes -y --package @a/b@latest --call",
                "npx --yes -y --offline @a/b@latest --port 1",
            ),
            (
                "npx -p pack tool",
                "npx --yes -p pack --call",
                "npx --yes -p pack --offline tool",
            ),
            (
                "uvx --refresh --python 3.11 tool -v",
                "uvx --python 3.11 --from tool python",
                "uvx --python 3.11 --offline tool -v",
            ),
            (
                "uv tool run --from=pack tool",
                "uvx '--from=pack' python",
                "uvx --from=pack --offline tool",
            ),
        ] {
            let (fetching, offline) = lines(written).unwrap();
            assert!(fetching.contains(fetched), "{fetching}");
            assert_eq!(offline, run);
        }
        assert_eq!(lines("uv run server.py"), None);
        assert_eq!(lines("npx --version"), None);
    }
}
