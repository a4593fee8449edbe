//! The markers that a pytest project declares, which are its own categories of tests.

use std::sync::LazyLock;

use evalctl_base::tree::Tree;
use regex::Regex;

use super::detect::text;

const INI_FILES: [&str; 4] = ["pytest.ini", ".pytest.ini", "tox.ini", "setup.cfg"];

static MARK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\bmark\.(\w+)").expect("a valid regex"));

/// For each test in these files, the declared markers that it has. It reads decorators and
/// `pytestmark`, and so misses a marker that a hook adds.
pub fn of_tests(tree: &Tree, files: &[String]) -> Vec<(String, Vec<String>)> {
    let declared = declared(tree);
    let markers_in = |source: &str| {
        let names = MARK.captures_iter(source).map(|found| found[1].to_owned());
        Vec::from_iter(names.filter(|name| declared.contains(name)))
    };
    let mut tests = Vec::new();
    for path in files {
        let source = text(tree, path);
        let of_file = source
            .split_once("\npytestmark")
            .and_then(|(_, rest)| rest.split("\n\n").next());
        let of_file = markers_in(
            of_file
                .unwrap_or_default()
                .split("\ndef ")
                .next()
                .unwrap_or_default(),
        );
        let (mut pending, mut of_class) = (Vec::new(), Vec::new());
        for line in source.lines() {
            let statement = line.trim_start().trim_start_matches("async ");
            if statement.starts_with('@') {
                pending.extend(markers_in(statement));
            } else if line.starts_with("class ") {
                of_class = std::mem::take(&mut pending);
            } else if statement.starts_with("def ") {
                if !line.starts_with(char::is_whitespace) {
                    of_class.clear();
                }
                let own = std::mem::take(&mut pending);
                if statement.starts_with("def test") {
                    tests.push((path.clone(), [&of_file[..], &of_class, &own].concat()));
                }
            }
        }
    }
    tests
}

fn declared(tree: &Tree) -> Vec<String> {
    let mut lines = Vec::new();
    for (file, tables) in [
        ("pyproject.toml", "/tool/pytest/ini_options"),
        ("pyproject.toml", "/tool/pytest"),
        ("pytest.toml", "/pytest"),
    ] {
        let settings: serde_json::Value = toml::from_str(&text(tree, file)).unwrap_or_default();
        match settings.pointer(&format!("{tables}/markers")) {
            Some(serde_json::Value::String(all)) => lines.extend(all.lines().map(str::to_owned)),
            Some(serde_json::Value::Array(each)) => {
                lines.extend(each.iter().filter_map(|it| it.as_str()).map(str::to_owned));
            }
            _ => {}
        }
    }
    for file in INI_FILES {
        let settings = text(tree, file);
        let mut from_key = settings
            .lines()
            .skip_while(|line| !line.starts_with("markers"));
        lines.extend(
            from_key
                .next()
                .and_then(|line| line.split_once('='))
                .map(|it| it.1.to_owned()),
        );
        let continued =
            from_key.take_while(|line| line.is_empty() || line.starts_with(char::is_whitespace));
        lines.extend(continued.map(str::to_owned));
    }
    // A declaration reads `name(arguments): what it means`.
    let names = lines
        .iter()
        .filter_map(|line| line.split([':', '(']).next());
    names.map(|name| name.trim().to_owned()).collect()
}
