//! Follows a shell's reading of a script, far enough to tell what its end stands in.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

static DOCUMENT_OPENER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^<<(?<tabs>-)?[ \t]*(?<word>(?:'[^']*'|"[^"]*"|\\.|[^\s;&|()<>'"\\])+)"#)
        .expect("a valid regex")
});

/// These may stand before a command's name.
const KEYWORDS: [&str; 9] = [
    "if", "then", "elif", "else", "while", "until", "do", "!", "{",
];
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "zsh", "su"];
/// These join their arguments, and give them to a shell.
const RUN_THEIR_ARGUMENTS: [&str; 4] = ["eval", "trap", "ssh", "watch"];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Quoting {
    #[default]
    None,
    Single,
    /// Bash's `$'...'`.
    SingleWithEscapes,
    Double,
    Comment,
    Document,
    /// A here-document in which nothing expands.
    QuotedDocument,
}

/// A here-document.
#[derive(Default)]
pub struct Document {
    /// Where the word after `<<` is.
    pub opener: Range<usize>,
    pub body: Range<usize>,
    /// Where the closing line is, without its line break.
    pub closer: Range<usize>,
    pub is_quoted: bool,
    /// Another shell reads it as its script.
    pub is_script: bool,
    end: String,
    strips_tabs: bool,
    /// The words of the command that reads it.
    command: Vec<String>,
}

/// The script itself, or what stands in one pair of brackets or backticks. Quoting starts afresh in
/// each.
#[derive(Default)]
struct Level {
    closer: Option<char>,
    is_arithmetic: bool,
    quoting: Quoting,
    /// The finished words of the current command, without their quotes.
    words: Vec<String>,
    /// The current word or here-document, without its quotes.
    word: String,
    /// Inside a `case`, a `)` ends a pattern.
    open_cases: usize,
    /// Opened and not yet closed. Only the first may have begun.
    documents: VecDeque<Document>,
}

#[derive(Default)]
pub struct Scanner {
    level: Level,
    outer: Vec<Level>,
    /// Those that have been closed.
    pub documents: Vec<Document>,
}

impl Scanner {
    pub fn after(code: &str) -> Self {
        let mut scanner = Self::default();
        let mut offset = 0;
        while let Some(c) = code[offset..].chars().next() {
            offset += scanner.take(code, offset, c);
        }
        scanner
    }

    pub fn quoting(&self) -> Quoting {
        self.level.quoting
    }

    pub fn is_in_arithmetic(&self) -> bool {
        self.level.is_arithmetic || self.command().first().is_some_and(|name| name == "let")
    }

    /// The words of the current command so far, from its name on.
    pub fn command(&self) -> &[String] {
        match self.open_document() {
            Some(document) => &document.command,
            None => &self.level.words,
        }
    }

    /// Where the current word is a script for another shell, that script so far.
    pub fn inner_script(&self) -> Option<String> {
        let Level { words, word, .. } = &self.level;
        if let Some(document) = self.open_document() {
            return document.is_script.then(|| word.clone());
        }
        let (name, arguments) = words.split_first()?;
        if RUN_THEIR_ARGUMENTS.contains(&name.as_str()) {
            return Some(format!("{} {word}", arguments.join(" ")));
        }
        let last = words.last()?;
        let is_c_option = last.starts_with('-') && !last.starts_with("--") && last.contains('c');
        let takes_script = is_c_option && words.iter().any(|word| is_shell(word))
            || last == "<<<" && reads_script(&words[..words.len() - 1]);
        takes_script.then(|| word.clone())
    }

    fn open_document(&self) -> Option<&Document> {
        match self.level.quoting {
            Quoting::Document | Quoting::QuotedDocument => self.level.documents.front(),
            _ => None,
        }
    }

    /// Reads what starts with `c` at `offset`, and gives its length.
    fn take(&mut self, code: &str, offset: usize, c: char) -> usize {
        if let Some(length) = self.close_document(code, offset) {
            return length;
        }
        let rest = &code[offset..];
        let expands = [Quoting::None, Quoting::Double, Quoting::Document];
        match (self.level.quoting, c) {
            (Quoting::Single | Quoting::SingleWithEscapes, '\'') | (Quoting::Double, '"') => {
                self.level.quoting = Quoting::None;
            }
            (Quoting::Comment, '\n') => self.end_line(offset + 1),
            (Quoting::Comment, _) => {}
            (Quoting::Single | Quoting::QuotedDocument, _) => self.level.word.push(c),
            (_, '\\') => return self.take_escape(rest),
            (Quoting::None, '`') if self.level.closer == Some('`') => self.leave(),
            (quoting, '`') if expands.contains(&quoting) => self.enter('`', false),
            (quoting, '$') if expands.contains(&quoting) && rest.starts_with("$(") => {
                self.enter(')', rest.starts_with("$(("));
                return 2;
            }
            (Quoting::None, _) => return self.take_unquoted(rest, offset, c),
            _ => self.level.word.push(c),
        }
        c.len_utf8()
    }

    fn take_escape(&mut self, rest: &str) -> usize {
        let Some(next) = rest[1..].chars().next() else {
            return 1;
        };
        let is_escaped = match self.level.quoting {
            Quoting::Double => "$`\\\"\n".contains(next),
            Quoting::Document => "$`\\\n".contains(next),
            _ => true,
        };
        if !is_escaped {
            self.level.word.push('\\');
        }
        if next != '\n' {
            self.level.word.push(next);
        }
        1 + next.len_utf8()
    }

    fn take_unquoted(&mut self, rest: &str, offset: usize, c: char) -> usize {
        let is_arithmetic = self.level.is_arithmetic;
        match c {
            '\'' => self.level.quoting = Quoting::Single,
            '"' => self.level.quoting = Quoting::Double,
            '$' if rest.starts_with("$'") => {
                self.level.quoting = Quoting::SingleWithEscapes;
                return 2;
            }
            '#' if self.level.word.is_empty() && !is_arithmetic => {
                self.level.quoting = Quoting::Comment;
            }
            '<' if rest.starts_with("<<") && !is_arithmetic => return self.redirect(rest, offset),
            '(' => self.enter(')', is_arithmetic || rest.starts_with("((")),
            ')' => {
                self.end_command();
                if self.level.open_cases == 0 && self.level.closer == Some(')') {
                    self.leave();
                }
            }
            '\n' => self.end_line(offset + 1),
            // In `2>&1`, the command goes on.
            '&' if self.level.word.ends_with(['<', '>']) => self.level.word.push(c),
            ';' | '&' | '|' => self.end_command(),
            ' ' | '\t' => self.end_word(),
            _ => self.level.word.push(c),
        }
        c.len_utf8()
    }

    /// Reads `<<<`, or `<<` with its word.
    fn redirect(&mut self, rest: &str, offset: usize) -> usize {
        self.end_word();
        if rest.starts_with("<<<") {
            self.level.words.push("<<<".into());
            return 3;
        }
        let Some(found) = DOCUMENT_OPENER.captures(rest) else {
            return 2;
        };
        let (word, length) = (&found["word"], found[0].len());
        self.level.documents.push_back(Document {
            opener: offset + length - word.len()..offset + length,
            is_quoted: word.contains(['\'', '"', '\\']),
            is_script: reads_script(&self.level.words),
            end: shlex::split(word).unwrap_or_default().concat(),
            strips_tabs: found.name("tabs").is_some(),
            command: self.level.words.clone(),
            ..Document::default()
        });
        length
    }

    /// If the line at `offset` closes the open here-document, its length.
    fn close_document(&mut self, code: &str, offset: usize) -> Option<usize> {
        let document = self.open_document()?;
        if !code[..offset].ends_with('\n') {
            return None;
        }
        let line = code[offset..].split_inclusive('\n').next()?;
        let text = line.trim_end_matches('\n');
        let tabs: &[char] = if document.strips_tabs { &['\t'] } else { &[] };
        if text.trim_start_matches(tabs) != document.end {
            return None;
        }
        let mut document = self.level.documents.pop_front()?;
        document.body.end = offset;
        document.closer = offset..offset + text.len();
        self.documents.push(document);
        self.level.word.clear();
        self.end_line(offset + line.len());
        Some(line.len())
    }

    fn enter(&mut self, closer: char, is_arithmetic: bool) {
        let inner = Level {
            closer: Some(closer),
            is_arithmetic,
            ..Level::default()
        };
        self.outer.push(std::mem::replace(&mut self.level, inner));
    }

    fn leave(&mut self) {
        self.level = self.outer.pop().unwrap_or_default();
        // This stands for whatever the brackets give.
        self.level.word.push('_');
    }

    fn end_word(&mut self) {
        let level = &mut self.level;
        let word = std::mem::take(&mut level.word);
        let is_name = level.words.is_empty();
        if is_name && word == "case" {
            level.open_cases += 1;
        } else if is_name && word == "esac" {
            level.open_cases = level.open_cases.saturating_sub(1);
        }
        let is_keyword = is_name && KEYWORDS.contains(&word.as_str());
        if !word.is_empty() && !is_keyword {
            level.words.push(word);
        }
    }

    fn end_command(&mut self) {
        self.end_word();
        self.level.words.clear();
    }

    /// The next here-document that is waiting begins at `next_line`.
    fn end_line(&mut self, next_line: usize) {
        self.end_command();
        self.level.quoting = Quoting::None;
        if let Some(document) = self.level.documents.front_mut() {
            document.body.start = next_line;
            self.level.quoting = if document.is_quoted {
                Quoting::QuotedDocument
            } else {
                Quoting::Document
            };
        }
    }
}

fn is_shell(word: &str) -> bool {
    SHELLS.contains(&word.rsplit('/').next().unwrap_or(word))
}

/// Whether the command is a shell with no script but its standard input.
fn reads_script(words: &[String]) -> bool {
    let Some(shell) = words.iter().rposition(|word| is_shell(word)) else {
        return false;
    };
    let arguments = &words[shell + 1..];
    let has_option = |letter: char| {
        let mut options = arguments.iter().filter(|word| !word.starts_with("--"));
        options.any(|word| word.starts_with('-') && word.contains(letter))
    };
    let names_no_file = arguments
        .iter()
        .all(|word| word.starts_with('-') || word == "pipefail" || word.contains('>'));
    !has_option('c') && (names_no_file || has_option('s'))
}
