//! Reads a check's crash on the untouched workspace for a fault that is the check's own.

use std::sync::LazyLock;

use evalctl_sandbox::Output;
use regex::Regex;

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// A module, program or name. The agent may yet be meant to supply it.
    Missing(String),
    Syntax,
    NoVerdict,
}

/// How Python, Node, Ruby, Perl and shells say that a name is not to be found.
static MISSING_NAME: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"No module named '?([\w-]+)",
        r"NameError: name '(\w+)' is not defined",
        r"Cannot find (?:module|package) '([\w@][^']*)'",
        r"ReferenceError: (\w+) is not defined",
        r"cannot load such file -- ([\w-]+)",
        r"Can't locate ([\w/]+)\.pm in @INC",
        r": ([\w.+-]+): (?:command )?not found",
        r"env: .?([\w.+-]+).?: No such file",
    ])
});

/// How they say so of the script that they were to run.
static MISSING_SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"can't open file '(?:[^']*/)?([^'/]+)'",
        r"Cannot find module '/(?:[^']*/)?([^'/]+)'\n(?s:.*)requireStack: \[\]",
        r"sh: (?:line \d+: )?(?:\S*/)?([^\s/]+\.sh): No such file",
        r"sh: \d+: cannot open (?:\S*/)?([^\s/]+\.sh)",
    ])
});

static SYNTAX_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"(?m)^(?:Syntax|Indentation|Tab)Error: ",
        r"syntax error near unexpected token|unexpected EOF while|syntax error: unexpected end",
        r"\d+: Syntax error: ",
    ])
});

fn any_of(patterns: &[&str]) -> Regex {
    Regex::new(&patterns.join("|")).expect("the patterns are valid")
}

/// `names_work` says that the error names a file which the agent can change.
pub fn in_error(error: &str, names_work: bool, is_scorer: bool) -> Option<Fault> {
    // The script that a `run` check starts is often the agent's.
    let script = MISSING_SCRIPT.captures(error).filter(|_| is_scorer);
    if let Some(found) = script.or_else(|| MISSING_NAME.captures(error)) {
        let name = found.iter().skip(1).flatten().next()?;
        return Some(Fault::Missing(name.as_str().to_owned()));
    }
    // A program that is already running raises the same error for text that it was given to parse.
    let is_running = ["Traceback", "JSON input", "JSON.parse", ": eval: "]
        .iter()
        .any(|sign| error.contains(sign));
    let is_own = SYNTAX_ERROR.is_match(error) && !is_running && !names_work;
    is_own.then_some(Fault::Syntax)
}

/// For a scorer that ended well with no verdict. One that only passes on what the agent is to write
/// prints nothing yet.
pub fn in_verdict(stdout: &str) -> Option<Fault> {
    let last_line = stdout.trim().lines().last()?;
    let is_other_json = [stdout, last_line].iter().any(|text| {
        let parsed = serde_json::from_str::<serde_json::Value>(text);
        parsed.is_ok_and(|value| value.as_object().is_none_or(|fields| !fields.is_empty()))
    });
    is_other_json.then_some(Fault::NoVerdict)
}

/// Whether a crash reads as the scorer's way of saying that the work is not done.
pub fn tells_of_work(error: &str, output: &Output) -> bool {
    let is_plain_no = error.trim().is_empty() && matches!(output.ending.code(), Some(0 | 1));
    let signs = ["No such file", "ENOENT", "AssertionError"];
    is_plain_no || signs.iter().any(|sign| error.contains(sign))
}

pub fn names_a_file(error: &str, paths: &[String]) -> bool {
    paths
        .iter()
        .any(|path| has_word(error, path.rsplit('/').next().unwrap_or(path)))
}

/// Whether `text` holds `word` apart from other letters and digits, in any case.
pub fn has_word(text: &str, word: &str) -> bool {
    let [text, word] = [text, word].map(str::to_lowercase);
    text.match_indices(&word).any(|(start, _)| {
        !text[..start].ends_with(char::is_alphanumeric)
            && !text[start + word.len()..].starts_with(char::is_alphanumeric)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_program_itself_is_its_own() {
        let missing = |name: &str| Some(Fault::Missing(name.to_owned()));
        for (error, fault) in [
            (
                "E   ModuleNotFoundError: No module named 'yaml.nodes'",
                missing("yaml"),
            ),
            (
                "Error: Cannot find module '@scope/ajv'",
                missing("@scope/ajv"),
            ),
            ("Error: Cannot find module './sum.js'", None),
            ("bash: line 2: jq: command not found", missing("jq")),
            (
                "python3: can't open file '/w/scorre.py': [Errno 2]",
                missing("scorre.py"),
            ),
            (
                "  File \"score.py\", line 1\nSyntaxError: invalid syntax",
                Some(Fault::Syntax),
            ),
            (
                "Traceback (most recent call last):\nSyntaxError: invalid syntax",
                None,
            ),
            ("SyntaxError: Unexpected end of JSON input", None),
            (
                "FileNotFoundError: [Errno 2] No such file or directory: 'a.txt'",
                None,
            ),
        ] {
            assert_eq!(in_error(error, false, true), fault, "{error}");
        }
        assert_eq!(
            in_error("app.py:1\nSyntaxError: Unexpected token", true, true),
            None
        );
    }
}
