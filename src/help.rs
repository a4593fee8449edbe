//! The first page of `--help`, which groups the commands by job.

use clap::Subcommand;

/// A newcomer's nine. Every other command comes under "More".
const GROUPS: [(&str, [&str; 3]); 3] = [
    ("Write", ["init", "mine", "verify"]),
    ("Ask", ["run", "ablate", "improve"]),
    ("Read", ["show", "studio", "record"]),
];

const START: &str = "\
To start, in a repository with tests:
  evalctl mine
  evalctl run --try AGENTS.md

`evalctl COMMAND --help` has each command's flags, and an example.";

/// A template for clap.
pub fn overview() -> String {
    let all = super::Command::augment_subcommands(clap::Command::new(""));
    let line = |command: &clap::Command| {
        let about = command.get_about().map(ToString::to_string);
        format!(
            "  {:<12} {}\n",
            command.get_name(),
            about.unwrap_or_default()
        )
    };
    let mut text = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        text += &format!("\n{title}:\n");
        text.extend(
            names
                .iter()
                .filter_map(|name| all.find_subcommand(name))
                .map(line),
        );
    }
    let is_grouped = |name: &str| GROUPS.iter().any(|(_, names)| names.contains(&name));
    text += "\nMore:\n";
    text.extend(
        all.get_subcommands()
            .filter(|it| !is_grouped(it.get_name()))
            .map(line),
    );
    format!("{text}\nOptions:\n{{options}}\n\n{START}\n")
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::Cli;

    #[test]
    fn every_command_has_an_example_that_parses() {
        for command in Cli::command().get_subcommands() {
            let help = command
                .get_after_help()
                .unwrap_or_else(|| panic!("{command} has no example"))
                .to_string();
            let words = shlex::split(help.strip_prefix("Example: ").unwrap()).unwrap();
            assert_eq!(words[1], command.get_name());
            Cli::try_parse_from(words).unwrap();
        }
    }
}
