//! Splits a Dockerfile into its instructions.

use std::str::Lines;
use std::sync::LazyLock;

use regex::Regex;

/// One instruction of a Dockerfile. A comment or a blank line is one with no keyword.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// In capitals.
    pub keyword: String,
    /// On one line, without comments or here-documents.
    pub arguments: String,
    /// All its lines as they were written, here-documents included.
    pub text: String,
}

impl Instruction {
    pub fn all_in(dockerfile: &str) -> Vec<Self> {
        let escape = escape_character(dockerfile);
        let mut lines = dockerfile.lines();
        let mut instructions = Vec::new();
        while let Some(first) = lines.next() {
            instructions.push(Self::read(first, &mut lines, escape));
        }
        instructions
    }

    /// The image that this instruction starts a stage from, if it is a `FROM`.
    pub fn base_image(&self) -> Option<&str> {
        if self.keyword != "FROM" {
            return None;
        }
        self.arguments
            .split_whitespace()
            .find(|word| !word.starts_with("--"))
    }

    fn read<'a>(first: &'a str, rest: &mut Lines<'a>, escape: char) -> Self {
        let mut lines = vec![first];
        let mut continues = holds_code(first) && first.trim_end().ends_with(escape);
        while continues && let Some(line) = rest.next() {
            lines.push(line);
            // Comments and blank lines inside an instruction do not end it.
            continues = !holds_code(line) || line.trim_end().ends_with(escape);
        }
        let code = joined(&lines, escape);
        let (keyword, arguments) = code
            .trim()
            .split_once(char::is_whitespace)
            .unwrap_or((code.trim(), ""));
        let keyword = keyword.to_uppercase();
        if ["RUN", "COPY", "ADD", "ONBUILD"].contains(&keyword.as_str()) {
            lines.extend(take_here_documents(arguments, rest));
        }
        Self {
            keyword,
            arguments: arguments.trim().to_owned(),
            text: lines.join("\n"),
        }
    }
}

/// A directive at the top may choose the backtick, for the sake of Windows paths.
fn escape_character(dockerfile: &str) -> char {
    let mut directives = dockerfile.lines().take_while(|line| line.starts_with('#'));
    let chooses_backtick = |line: &str| {
        line.replace([' ', '\t'], "")
            .eq_ignore_ascii_case("#escape=`")
    };
    if directives.any(chooses_backtick) {
        '`'
    } else {
        '\\'
    }
}

fn holds_code(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

fn joined(lines: &[&str], escape: char) -> String {
    let mut code = String::new();
    for line in lines.iter().filter(|line| holds_code(line)) {
        // A break between words counts as a space, and one inside a word as nothing.
        if code.ends_with(char::is_whitespace) || line.starts_with(char::is_whitespace) {
            code.push(' ');
        }
        let line = line.trim_end();
        code.push_str(line.strip_suffix(escape).unwrap_or(line));
    }
    code
}

/// Takes the lines of each here-document that `arguments` opens, with the line that closes it.
fn take_here_documents<'a>(arguments: &str, rest: &mut Lines<'a>) -> Vec<&'a str> {
    static OPENER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"<<(?<indented>-)?\s*["'\\]?(?<end>[^\s"'<>|&;()]+)"#).expect("a valid regex")
    });
    let mut taken = Vec::new();
    for opener in OPENER.captures_iter(arguments) {
        let is_in_quotes = shlex::split(&arguments[..opener.get_match().start()]).is_none();
        if is_in_quotes {
            continue;
        }
        let indent: &[char] = if opener.name("indented").is_some() {
            &['\t']
        } else {
            &[]
        };
        // Without a closing line, the `<<` is something else, such as a shift.
        if let Some(closing_line) = rest
            .clone()
            .position(|line| line.trim_start_matches(indent) == &opener["end"])
        {
            taken.extend(rest.by_ref().take(closing_line + 1));
        }
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn images(dockerfile: &str) -> Vec<String> {
        Instruction::all_in(dockerfile)
            .iter()
            .filter_map(Instruction::base_image)
            .map(str::to_owned)
            .collect()
    }

    #[test]
    fn a_here_document_holds_no_instructions() {
        for documents in [
            "RUN cat > q.sql <<END\nFROM users\nEND",
            "RUN cat << 'END-SQL' > q.sql\nFROM users\nEND-SQL",
            "RUN <<-END\n\tFROM users\n\tEND",
            "RUN <<END\n  END\nFROM users\nEND",
            "COPY <<one.sql <<\"two.sql\" /\nFROM users\none.sql\nFROM orders\ntwo.sql",
        ] {
            assert_eq!(
                images(&format!("FROM a\n{documents}\nFROM b")),
                ["a", "b"],
                "{documents}"
            );
        }
    }

    #[test]
    fn what_only_looks_like_a_here_document_hides_nothing() {
        for line in [
            "RUN echo \"a <<END\"",
            "RUN echo $((1 <<B))",
            "LABEL note=<<END",
            "# RUN <<END",
        ] {
            assert_eq!(
                images(&format!("FROM a\n{line}\nFROM b\nRUN <<END\nEND")),
                ["a", "b"],
                "{line}"
            );
        }
    }

    #[test]
    fn continued_lines_are_one_instruction() {
        assert_eq!(
            images("from --platform=x \\\n# note\n\n  deb\\\nian AS one\nRUN a \\\n from b"),
            ["debian"]
        );
        assert_eq!(
            images("# escape=`\nFROM `\n a\nWORKDIR C:\\\nFROM b"),
            ["a", "b"]
        );
    }
}
