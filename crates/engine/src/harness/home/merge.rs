//! Makes one settings file of the harness's and the environment's.

use serde_json::Value;

/// The file at `path` of the home with the settings of both, or why there can be none.
pub(super) fn merged(path: &str, ours: &str, theirs: &str) -> Result<String, String> {
    if theirs.trim().is_empty() {
        return Ok(ours.to_owned());
    }
    let Some(format) = Format::of(path) else {
        // In a profile or the like the last word holds, and that is the environment's.
        return Ok(format!("{}\n{theirs}", ours.trim_end()));
    };
    let unreadable = |whose: &str, why: String| {
        let why = why.lines().next().unwrap_or_default();
        format!("{whose} ~/{path} cannot be read, so the two cannot be merged: {why}")
    };
    let mut settings = format
        .read(theirs)
        .map_err(|why| unreadable("the environment's", why))?;
    let more = format
        .read(ours)
        .map_err(|why| unreadable("the harness's", why))?;
    add(&mut settings, more, &mut Vec::new())
        .map_err(|key| format!("~/{path} sets `{key}`, which the harness sets otherwise"))?;
    format.write(&settings)
}

/// Tables and lists are joined. Fails with the key to which the two give different values.
fn add(settings: &mut Value, more: Value, keys: &mut Vec<String>) -> Result<(), String> {
    match (settings, more) {
        (Value::Object(table), Value::Object(more)) => {
            for (key, value) in more {
                keys.push(key.clone());
                add(table.entry(key).or_insert(Value::Null), value, keys)?;
                keys.pop();
            }
        }
        // The words of a command mean something only in their order.
        (Value::Array(list), Value::Array(more))
            if !keys
                .last()
                .is_some_and(|key| key == "args" || key == "command") =>
        {
            let new: Vec<_> = more
                .into_iter()
                .filter(|item| !list.contains(item))
                .collect();
            list.extend(new);
        }
        (unset @ Value::Null, value) => *unset = value,
        (theirs, ours) if *theirs == ours || ours.is_null() => {}
        _ => return Err(keys.join(".")),
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Toml,
    Yaml,
}

impl Format {
    fn of(path: &str) -> Option<Format> {
        match path.rsplit_once('.')?.1 {
            "json" => Some(Format::Json),
            "toml" => Some(Format::Toml),
            "yaml" | "yml" => Some(Format::Yaml),
            _ => None,
        }
    }

    fn read(self, text: &str) -> Result<Value, String> {
        match self {
            Format::Json => serde_json::from_str(text).map_err(|error| error.to_string()),
            Format::Toml => toml::from_str(text).map_err(|error| error.to_string()),
            Format::Yaml => serde_saphyr::from_str(text).map_err(|error| error.to_string()),
        }
    }

    fn write(self, settings: &Value) -> Result<String, String> {
        match self {
            Format::Toml => toml::to_string(settings).map_err(|error| error.to_string()),
            // JSON is YAML too.
            Format::Json | Format::Yaml => Ok(format!("{settings:#}\n")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_keep_their_settings_in_every_format() {
        let wanted = serde_json::json!({ "a": { "mine": 1, "list": ["x", "y"], "ours": true } });
        for (path, ours, theirs) in [
            (
                "s.json",
                r#"{"a": {"ours": true, "list": ["y"]}}"#,
                r#"{"a": {"mine": 1, "list": ["x"]}}"#,
            ),
            (
                "s.toml",
                "[a]\nours = true\nlist = ['y']",
                "a.mine = 1\na.list = ['x', 'y']",
            ),
            (
                "s.yaml",
                "a:\n  ours: true\n  list: ['y']\n",
                "a: {mine: 1, list: [x]}",
            ),
        ] {
            let text = merged(path, ours, theirs).unwrap();
            assert_eq!(
                Format::of(path).unwrap().read(&text).unwrap(),
                wanted,
                "{path}"
            );
        }
        assert_eq!(merged(".profile", "a=1", "b=2\n").unwrap(), "a=1\nb=2\n");
    }

    #[test]
    fn a_contradiction_names_its_key() {
        let why = merged("s.toml", "a.b = 1", "a.b = 2").unwrap_err();
        assert!(why.contains("`a.b`"), "{why}");
        let why = merged("s.json", "{}", "{ // a comment\n}").unwrap_err();
        assert!(
            why.contains("the environment's ~/s.json cannot be read"),
            "{why}"
        );
    }
}
