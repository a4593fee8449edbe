//! What a prompt must tell, so that the hidden tests can be met, and what it must not.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use evalctl_base::text::{decode, shorten, some_of};
use evalctl_base::tree::Tree;
use indexmap::IndexSet;
use regex::Regex;

use super::package::is_code;
use super::{Rejection, Sides};

/// A shorter line of code could be written by anyone.
const TELLING_LINE: usize = 20;
const SHORTEST_LITERAL: usize = 4;
/// A task that needs more than this spelt out is dictation.
const MOST_NEEDS: usize = 40;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z_][A-Za-z0-9_]{2,}"));

/// A comment, or with its first group a string.
static NOT_CODE: LazyLock<Regex> = LazyLock::new(|| {
    let comments = r#"(?s:""".*?"""|/\*.*?\*/)|//[^\n]*|# [^\n]*"#;
    pattern(&format!(
        r#"{comments}|("(?:[^"\\\n]|\\(?s:.))*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`)"#
    ))
});

/// Where a value is filled into a string, or a line of it ends.
static GAP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$?\{[^{}]*\}|%[-+#.\d\[\]]*[a-zA-Z]|\\[nrt\n]|\n"));

/// Its group is the name of the function or type that a line declares.
static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:[\w()]+ )*?(?:def|class|fn|func(?: \([^)]*\))?|function|struct|enum|type|interface|trait) (\w+)",
    )
});

#[derive(Default)]
pub struct Fairness {
    /// Its tests are in Rust or Go, and so fail as one if anything that they need is missing.
    pub is_compiled: bool,
    /// The names and texts that the tests rely on and the parent lacks, each as a line of a list.
    pub(super) needs: IndexSet<String>,
    /// What the commit adds to a changelog.
    pub(super) announced: String,
    /// The names that the fix introduces, and that no test needs.
    secret_names: HashSet<String>,
    /// The lines that the fix adds, with no spaces.
    secret_lines: Vec<String>,
    /// The lines that the commit adds to its tests.
    added_tests: String,
}

/// A source's code, and its strings.
fn take_apart(source: &str) -> (String, Vec<String>) {
    let mut strings = Vec::new();
    let code = NOT_CODE.replace_all(source, |found: &regex::Captures| {
        let quoted = found.get(1).map(|it| it.as_str());
        strings.extend(quoted.map(|it| it[1..it.len() - 1].to_owned()));
        "\n".repeat(found[0].matches('\n').count()) + " "
    });
    (code.into_owned(), strings)
}

/// For each file, its path and the lines that `new` has and `old` does not.
fn added_lines<'a>(old: &Tree, new: &'a Tree) -> Vec<(&'a str, String)> {
    let of_file = |(path, content): (&'a str, &bytes::Bytes)| {
        let earlier = old.file(path).map(|it| decode(it)).unwrap_or_default();
        let earlier = HashSet::<_>::from_iter(earlier.lines().map(str::trim));
        let later = decode(content);
        let added = later.lines().filter(|line| !earlier.contains(line.trim()));
        (
            path,
            String::from_iter(added.map(|line| format!("{line}\n"))),
        )
    };
    new.files().map(of_file).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    WORD.find_iter(text).map(|found| found.as_str())
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

impl Fairness {
    /// `parent` is the whole tree, and `old` and `new` are the files that the commit changes.
    pub(super) fn of(parent: &Tree, old: &Sides, new: &Sides) -> Result<Self, Rejection> {
        let sources = parent.files().filter(|(path, _)| is_code(path));
        let known_text = String::from_iter(sources.map(|(_, content)| decode(content)));
        let known = HashSet::<_>::from_iter(words(&known_text));
        let mut fairness = Self {
            is_compiled: new
                .tests
                .files()
                .any(|(path, _)| path.ends_with(".rs") || path.ends_with(".go")),
            added_tests: added_lines(&old.tests, &new.tests)
                .into_iter()
                .map(|(_, it)| it)
                .collect(),
            announced: added_lines(&old.changelogs, &new.changelogs)
                .into_iter()
                .map(|(_, it)| it)
                .collect(),
            ..Self::default()
        };
        let tests = fairness.added_tests.clone();
        let (test_code, test_strings) = take_apart(&tests);
        let used = HashSet::<_>::from_iter(words(&test_code));
        let mentioned = test_strings.join("\n");
        let mut private = BTreeSet::new();
        let mut added_code = String::new();

        for (path, added) in added_lines(&old.code, &new.code) {
            let whole = decode(new.code.file(path).map_or(&[][..], |it| it));
            let earlier = decode(old.code.file(path).map_or(&[][..], |it| it));
            let (code, strings) = take_apart(&whole);
            let stem = path
                .rsplit('/')
                .next()
                .and_then(|name| name.split('.').next());
            let is_imported = stem.is_some_and(|stem| words(&tests).any(|word| word == stem));
            if parent.get(path).is_none() && (is_imported || new.tests.get(path).is_some()) {
                fairness.needs.insert(format!("a new file `{path}`"));
            }
            for name in IndexSet::<_>::from_iter(words(&code)) {
                let declaration = declaration_of(name, &whole);
                let is_new = !known.contains(name);
                // A compiler holds the tests to a function's new signature too.
                let is_redeclared = (path.ends_with(".rs") || path.ends_with(".go"))
                    && declaration.as_ref().is_some_and(|it| {
                        !without_spaces(&known_text).contains(&without_spaces(it))
                    });
                // A common word may be in the parent somewhere, and still be new as a function.
                let is_newly_declared =
                    declaration.is_some() && declaration_of(name, &earlier).is_none();
                let is_needed = (used.contains(name) && !is_bound_in(&test_code, name))
                    || (name.contains('_') && words(&mentioned).any(|word| word == name));
                if is_needed && is_new && is_private(path, name, &code) {
                    private.insert(format!("`{name}`"));
                } else if is_needed && (is_new || is_redeclared || is_newly_declared) {
                    let shown = declaration.unwrap_or(name.to_owned());
                    fairness
                        .needs
                        .insert(format!("`{}` in `{path}`", shorten(&shown, 300)));
                } else if is_new {
                    fairness.secret_names.insert(name.to_owned());
                }
            }
            for text in shared_texts(&strings, &test_strings, &known_text) {
                fairness.needs.insert(format!("the text `{text}`"));
            }
            let lines = added
                .lines()
                .map(str::trim)
                .filter(|it| !it.starts_with(['/', '#', '*']));
            added_code.extend(lines.clone().map(|line| format!("{line}\n")));
            let lines =
                lines.filter(|line| line.contains(['(', '=']) && !DECLARATION.is_match(line));
            fairness.secret_lines.extend(
                lines
                    .map(without_spaces)
                    .filter(|it| it.len() >= TELLING_LINE),
            );
        }
        let needs = String::from_iter(fairness.needs.iter().map(|need| format!("{need}\n")));
        fairness
            .secret_names
            .retain(|name| words(&needs).all(|word| word != name));

        if !private.is_empty() {
            let names = some_of(&Vec::from_iter(private), 3);
            return Err(format!("its tests need a new private name: {names}"));
        }
        if fairness.needs.len() > MOST_NEEDS {
            return Err("its tests need too many new names and texts for a prompt to give".into());
        }
        if spells_out(&needs, &added_code) {
            return Err(
                "what its tests need is the whole fix, so a prompt would give it away".into(),
            );
        }
        Ok(fairness)
    }

    /// Whether `text` names what only the fix has, or quotes a line of it. A new name that is a plain
    /// word counts only where it is written as code.
    pub fn gives_away(&self, text: &str) -> bool {
        let is_written_as_code = |name: &str| {
            name.contains('_')
                || name[1..].contains(char::is_uppercase)
                || text.contains(&format!("`{name}"))
                || text.contains(&format!("{name}("))
        };
        let squeezed = without_spaces(text);
        words(text).any(|word| self.secret_names.contains(word) && is_written_as_code(word))
            || self
                .secret_lines
                .iter()
                .any(|line| squeezed.contains(line.trim_end_matches([';', ':', '{'])))
    }

    /// Whether `text` quotes a line of the hidden tests.
    pub fn quotes_tests(&self, text: &str) -> bool {
        let squeezed = without_spaces(text);
        let lines = self
            .added_tests
            .lines()
            .filter(|line| line.contains('('))
            .map(without_spaces);
        lines
            .filter(|line| line.len() >= 2 * TELLING_LINE)
            .any(|line| squeezed.contains(&line))
    }

    /// Whether a prompt will name anything that the tests need.
    pub fn names_a_need(&self) -> bool {
        !self.needs.is_empty()
    }

    /// Whether the commit wrote the test of this title.
    pub fn adds_test(&self, title: &str) -> bool {
        self.added_tests.contains(title)
    }
}

/// Whether `needs` holds every line of `code`, as when a fix only changes a signature.
fn spells_out(needs: &str, code: &str) -> bool {
    let needs = without_spaces(needs);
    let mut lines = code
        .lines()
        .filter(|line| line.contains(char::is_alphanumeric))
        .peekable();
    let is_given =
        |line: &str| needs.contains(without_spaces(line).trim_end_matches(['{', ':', ';']));
    lines.peek().is_some() && lines.all(is_given)
}

/// The line that declares a function or a type, up to its body.
fn declaration_of(name: &str, source: &str) -> Option<String> {
    let mut lines = source.lines().map(str::trim);
    let first = lines.find(|line| {
        line.contains(name) && DECLARATION.captures(line).is_some_and(|it| &it[1] == name)
    })?;
    let mut whole = first.to_owned();
    while whole.matches('(').count() > whole.matches(')').count() {
        whole += &format!(" {}", lines.next()?);
    }
    let head = whole.split_once(" {").map_or(&*whole, |(head, _)| head);
    // Python may have the body on the same line.
    let head = head
        .split_once("): ")
        .map_or(head.to_owned(), |(head, _)| format!("{head})"));
    Some(head.trim_end_matches([':', ' ']).to_owned())
}

/// Whether the tests have a variable or a function of their own by this name.
fn is_bound_in(test_code: &str, name: &str) -> bool {
    let keywords = "let|mut|var|const|for|as|def|class|func|function|fn";
    let assigned = format!(r"^\s*(?:\w+, *)*{name}(?:, *\w+)* :?= ");
    pattern(&format!(
        r"(?m)\b(?:{keywords}) {name}\b|{assigned}|def \w+\([^)]*\b{name}\b"
    ))
    .is_match(test_code)
}

fn is_private(path: &str, name: &str, code: &str) -> bool {
    let declares =
        |keywords: &str| pattern(&format!(r"(?m)^\s*(?:{keywords}) +{name}\b")).is_match(code);
    match path.rsplit('.').next() {
        Some("go") => name.starts_with(|c: char| !c.is_uppercase()),
        Some("rs") => declares("fn|const|static|struct|enum|type"),
        _ => name.starts_with('_') && !name.ends_with("__"),
    }
}

/// The new texts that the fix has, and that the tests look for. Either may hold the other.
fn shared_texts(of_fix: &[String], of_tests: &[String], known: &str) -> IndexSet<String> {
    let pieces = |strings: &[String]| {
        let unescaped = strings
            .iter()
            .map(|it| it.replace("\\\"", "\"").replace("\\'", "'"));
        let all = unescaped
            .flat_map(|it| Vec::from_iter(GAP.split(&it).map(|piece| piece.trim().to_owned())));
        IndexSet::<_>::from_iter(
            all.filter(|it| it.len() >= SHORTEST_LITERAL && it.contains(char::is_alphabetic)),
        )
    };
    let of_tests = pieces(of_tests);
    let mut shared = IndexSet::new();
    for own in pieces(of_fix)
        .into_iter()
        .filter(|own| !known.contains(own.as_str()))
    {
        // A test may look for it by a regular expression.
        let plain = || of_tests.iter().map(|it| it.replace('\\', ""));
        if plain().any(|wanted| wanted.contains(&own)) {
            shared.insert(own);
        } else {
            shared.extend(plain().filter(|wanted| {
                own.contains(wanted) && (wanted.contains(' ') || !known.contains(wanted))
            }));
        }
    }
    shared
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fairness_of(before: &str, after: &str, test: &str) -> Result<Fairness, Rejection> {
        let [mut old, mut new] = [Sides::default(), Sides::default()];
        old.code.add_file("a.go", before.to_owned());
        new.code.add_file("a.go", after.to_owned());
        new.tests.add_file("a_test.go", test.to_owned());
        Fairness::of(&old.code, &old, &new)
    }

    #[test]
    fn a_fix_that_is_only_what_the_tests_need_is_no_task() {
        let (before, test) = ("type Hook func(int)\n", "var _ Hook = Made(1)\n");
        let alias = "// An alias.\ntype Hook = func(int)\n";
        let why = fairness_of(before, alias, test).err().unwrap();
        assert!(why.contains("the whole fix"), "{why}");

        let with_work = format!("{alias}func Made(size int) Hook {{\n\treturn hooks[size]\n}}\n");
        let fairness = fairness_of(before, &with_work, test).unwrap();
        assert_eq!(fairness.needs.len(), 2);
    }

    #[test]
    fn a_fix_that_only_deletes_is_a_task() {
        let before = "func Made() {\n\tpanic(1)\n}\n";
        assert!(fairness_of(before, "func Made() {\n}\n", "Made()\n").is_ok());
    }

    #[test]
    fn a_test_that_needs_a_private_name_makes_no_task() {
        let why = fairness_of("", "func helper() {\n\twork()\n}\n", "helper()\n");
        assert!(why.err().unwrap().contains("private name: `helper`"));
    }
}
