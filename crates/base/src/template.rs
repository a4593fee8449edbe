//! The templates of harness files: Jinja, strict about names, with nothing escaped unless a filter
//! is asked to.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};

/// How many steps one template may take, so that an endless loop is an error and not a hang.
const FUEL: u64 = 1_000_000;

static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .keep_trailing_newline(true)
        .build();
    engine.set_syntax(syntax.expect("the default delimiters are valid"));
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_auto_escape_callback(|_| AutoEscape::None);
    engine.set_fuel(Some(FUEL));
    engine.add_filter("totoml", to_toml);
    engine
});

fn to_toml(value: Value) -> Result<String, Error> {
    let value = toml::Value::try_from(&value)
        .map_err(|e| Error::new(ErrorKind::BadSerialization, e.to_string()))?;
    Ok(value.to_string())
}

pub fn render(template: &str, variables: &serde_json::Value) -> Result<String, Error> {
    if template.contains('{') {
        ENGINE.render_str(template, Serde(variables))
    } else {
        Ok(template.to_owned())
    }
}

/// What is wrong with a template that may use only the `known` variables, and on which of its
/// lines, from 1.
pub fn check(template: &str, known: &serde_json::Value) -> Result<(), (usize, String)> {
    let parsed = ENGINE.template_from_str(template).map_err(line_and_cause)?;
    // Rendering alone would miss a wrong name in a branch that is not taken.
    let used = parsed.undeclared_variables(false);
    let is_known = |name: &String| {
        known.get(name).is_some() || ENGINE.globals().any(|(global, _)| global == name)
    };
    if let Some(name) = used.iter().filter(|name| !is_known(name)).min() {
        let names: Vec<_> = match known.as_object() {
            Some(variables) => variables.keys().map(String::as_str).collect(),
            None => Vec::new(),
        };
        let index = template.lines().position(|line| line.contains(name));
        let message = format!(
            "there is no variable `{name}`; there are {}",
            names.join(", ")
        );
        return Err((index.unwrap_or(0) + 1, message));
    }
    render(template, known).map_err(line_and_cause)?;
    Ok(())
}

fn line_and_cause(error: Error) -> (usize, String) {
    let cause = match error.detail() {
        Some(detail) => detail.to_owned(),
        None => error.kind().to_string(),
    };
    (error.line().unwrap_or(1), cause)
}
