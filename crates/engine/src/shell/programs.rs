//! What a program does with the text that it is given. For one that is not listed here, every word is
//! part of the command, and its standard input may or may not be run.

use super::pipelines::Word;

/// They start the command that follows them.
const WRAPPERS: [&str; 6] = ["sudo", "env", "time", "nohup", "exec", "command"];
const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "dash", "ash", "ksh"];
const INTERPRETERS: [&str; 7] = ["python", "node", "deno", "bun", "perl", "ruby", "php"];
/// The value of each of these is prose, whatever the program.
const PROSE_OPTIONS: [&str; 5] = ["--message", "--title", "--body", "--notes", "--description"];

/// What a command does with text. Indexes are those of its words.
pub enum Role {
    /// It prints its arguments, or only looks them up.
    Prints,
    /// It passes on, searches or stores its standard input, and runs none of it.
    Handles,
    /// It runs shell source: in these words, in the file that this word names, or else on its
    /// standard input.
    Shell {
        source: Vec<usize>,
        file: Option<usize>,
    },
    /// It runs another language, which may start commands or only mention them.
    Interpreter {
        source: Option<usize>,
    },
    Other,
}

/// A file's name without its folder.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The words from the program's own name on.
pub fn without_wrappers(mut words: &[Word]) -> &[Word] {
    while let [first, second, ..] = words
        && (WRAPPERS.contains(&first.text.as_str()) || first.text.contains('='))
        && !second.text.starts_with('-')
    {
        words = &words[1..];
    }
    words
}

pub fn role(words: &[Word]) -> Role {
    let name = |index: usize| words.get(index).map_or("", |word| base_name(&word.text));
    match name(0) {
        "echo" | "printf" | ":" | "which" | "type" | "whereis" | "man" | "apply_patch" => {
            return Role::Prints;
        }
        "command" if name(1) == "-v" => return Role::Prints,
        "cat" | "tee" | "head" | "tail" | "wc" | "sort" | "diff" | "patch" | "git" | "gh"
        | "grep" | "egrep" | "rg" | "sed" | "jq" => return Role::Handles,
        "eval" => {
            return Role::Shell {
                source: (1..words.len()).collect(),
                file: None,
            };
        }
        "source" | "." => {
            return Role::Shell {
                source: Vec::new(),
                file: first_operand(words, 1),
            };
        }
        _ => {}
    }
    // Any program may start one of these, as `timeout 5 sh -c` and `uv run python -c` do.
    for index in 0..words.len() {
        if SHELLS.contains(&name(index)) {
            let source = option_value(words, index + 1, &['c']);
            let file = first_operand(words, index + 1);
            return Role::Shell {
                source: source.into_iter().collect(),
                file,
            };
        }
        let unversioned = name(index).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        if INTERPRETERS.contains(&unversioned) {
            // Options after a script's or a module's name are that program's own.
            let own = first_operand(words, index + 1).map_or(words.len(), |operand| operand + 1);
            let source = option_value(&words[..own], index + 1, &['c', 'e', 'p', 'r']);
            return Role::Interpreter { source };
        }
    }
    Role::Other
}

/// The words that are a message, a pattern to search for, or another command's output.
pub fn prose(words: &[Word]) -> Vec<usize> {
    let program = words.first().map_or("", |word| base_name(&word.text));
    let mut prose = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let (option, value) = match word.text.split_once('=') {
            Some((option, _)) => (option, index),
            None => (word.text.as_str(), index + 1),
        };
        let is_git_message = program == "git" && is_short_option(option, &['m']);
        if (is_git_message || PROSE_OPTIONS.contains(&option)) && value < words.len() {
            prose.push(value);
        }
        // The commands in a substitution are read on their own.
        let unquoted = word.text.trim_matches('"');
        if index > 0 && unquoted.starts_with("$(") && unquoted.ends_with(')') {
            prose.push(index);
        }
    }
    if ["grep", "egrep", "rg", "sed", "jq"].contains(&program) {
        prose.extend(option_value(words, 1, &['e']).or_else(|| first_operand(words, 1)));
    }
    prose
}

fn first_operand(words: &[Word], from: usize) -> Option<usize> {
    (from..words.len()).find(|index| !words[*index].text.starts_with('-'))
}

/// The word after the first short option that ends in one of `letters`.
fn option_value(words: &[Word], from: usize, letters: &[char]) -> Option<usize> {
    (from + 1..words.len()).find(|index| is_short_option(&words[index - 1].text, letters))
}

fn is_short_option(word: &str, letters: &[char]) -> bool {
    word.starts_with('-') && !word.starts_with("--") && word.ends_with(letters)
}
