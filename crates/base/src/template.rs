//! The templates of harness files: Jinja, strict about names, with nothing escaped unless a filter is asked to.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};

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

/// What is wrong with a template that may use only the `known` variables, and on which of its lines, from 1.
pub fn check(template: &str, known: &serde_json::Value) -> Result<(), (usize, String)> {
    let describe = |error: Error| {
        let detail = error
            .detail()
            .map_or_else(|| error.kind().to_string(), str::to_owned);
        (error.line().unwrap_or(1), detail)
    };
    let used = ENGINE
        .template_from_str(template)
        .map_err(describe)?
        .undeclared_variables(false);
    let is_known = |name: &String| {
        known.get(name).is_some() || ENGINE.globals().any(|(global, _)| global == name)
    };
    if let Some(name) = used.iter().filter(|name| !is_known(name)).min() {
        let names: Vec<_> = known
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| name.as_str())
            .collect();
        let line = template
            .lines()
            .position(|line| line.contains(name.as_str()))
            .unwrap_or(0)
            + 1;
        return Err((
            line,
            format!(
                "there is no variable `{name}`; there are {}",
                names.join(", ")
            ),
        ));
    }
    render(template, known).map(drop).map_err(describe)
}
