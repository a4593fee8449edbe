//! Makes a script stop at the first command that fails. Left alone, a shell gives only the status of
//! the last.

use tree_sitter::Node;

use super::parse;

/// Ends the script with the status of the statement before, unless that is 0.
const STOP_IF_FAILED: &str = "(exit $?) || exit; ";

/// `script` as it is to run. No line moves, so the shell's messages still point at the right one.
pub fn strict(script: &str) -> String {
    with_stops(script, false)
}

/// The same for a check's script, in which `a && b` asserts both. Elsewhere it is the usual way to
/// do `b` only if `a` holds.
pub fn strict_check(script: &str) -> String {
    with_stops(script, true)
}

fn with_stops(script: &str, asserts_lists: bool) -> String {
    let tree = parse(script);
    let root = tree.root_node();
    let statements: Vec<_> = root
        .named_children(&mut root.walk())
        .filter(|node| node.kind() != "comment")
        .collect();
    let is_one_command = matches!(statements[..], [only] if only.kind() == "command");
    if script.contains("set +e") || (is_one_command && !root.has_error()) {
        return script.to_owned();
    }
    // `set -e` would end such a script before it could look at the status.
    let has_errexit = !reads_status(script);
    let mut strict = String::from(if has_errexit { "set -e; " } else { "" });
    let mut copied = 0;
    for pair in statements.windows(2) {
        let [statement, next] = [pair[0], pair[1]];
        // `set -e` passes over a failed `! a`, and over an `a && b` in which `a` failed.
        let needs_stop = match leading_part(statement).kind() {
            "list" => asserts_lists,
            "negated_command" => true,
            _ => !has_errexit,
        };
        let is_clear = !root.has_error() && !reads_status(&script[next.byte_range()]);
        if needs_stop && is_clear {
            strict.extend([&script[copied..next.start_byte()], STOP_IF_FAILED]);
            copied = next.start_byte();
        }
    }
    strict + &script[copied..]
}

fn reads_status(source: &str) -> bool {
    ["$?", "${?}", "PIPESTATUS"]
        .iter()
        .any(|name| source.contains(name))
}

/// The grammar hangs a redirection on a whole list, and a `!` on a pipeline's first command.
fn leading_part(mut node: Node) -> Node {
    while matches!(node.kind(), "redirected_statement" | "pipeline")
        && let Some(first) = node.named_child(0)
    {
        node = first;
    }
    node
}

#[cfg(all(test, unix))]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_first_failure_is_the_scripts_status_unless_the_script_handles_it() {
        // Each has its status as a check's script, and as any other.
        for (script, as_check, as_other) in [
            ("(exit 3)\ntrue", 3, 3),
            ("false; true", 1, 1),
            ("for x in false true; do $x; done", 1, 1),
            ("! true\n# Next.\ntrue", 1, 1),
            ("! echo a | grep -q a\ntrue", 1, 1),
            ("false && true >/dev/null\ntrue", 1, 0),
            ("! cat <<EOF >/dev/null\na\nEOF\ntrue", 1, 1),
            ("false || true\n! false\nfalse &\ntrue", 0, 0),
            ("(exit 3)\ntest $? = 3\ntrue", 0, 0),
            ("(exit 4)\ntest $? = 3\ntrue", 1, 1),
            ("(exit 5)\ntrue\ntest $? = 0", 5, 5),
            ("set +e\n! true\nfalse\ntrue", 0, 0),
            ("#!/bin/sh\nif false; then false; fi\ntrue", 0, 0),
        ] {
            for shell in ["sh", "bash"] {
                let status = |source: String| {
                    Command::new(shell)
                        .args(["-c", &source])
                        .status()
                        .unwrap()
                        .code()
                };
                assert_eq!(
                    status(strict_check(script)),
                    Some(as_check),
                    "{shell}: {script}"
                );
                assert_eq!(status(strict(script)), Some(as_other), "{shell}: {script}");
            }
        }
    }
}
