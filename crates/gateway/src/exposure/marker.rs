//! What is looked for in an attempt's requests.

use evalctl_record::ExposureKind;

/// How to recognise one skill, rule, MCP server or file in a request.
#[derive(Debug, Clone)]
pub struct Marker {
    /// `None` for a file, which has no exposure of its own.
    pub(super) kind: Option<ExposureKind>,
    pub(super) name: String,
    /// Exact texts with which an agent names it.
    pub(super) signs: Vec<String>,
    pub(super) description: String,
    pub(super) body: String,
    /// The other arm that has it, when the attempt's own does not.
    pub(super) owner: Option<String>,
}

impl Marker {
    /// `body` is `SKILL.md` without its front matter. A skill is offered when its description, its
    /// path or a list entry with its name is seen.
    pub fn skill(name: &str, description: &str, body: &str) -> Marker {
        let mut signs = vec![
            format!("/{name}/SKILL.md"),
            format!("<name>{name}</name>"),
            format!("\n- {name}\n"),
        ];
        // An agent with many skills cuts their descriptions short.
        if let Some(word) = description.split_whitespace().next() {
            signs.push(format!("\n- {name}: {word}"));
        }
        Marker {
            kind: Some(ExposureKind::Skill),
            signs,
            description: description.into(),
            ..Marker::file(name, body)
        }
    }

    /// A plugin's command or subagent, which agents list and load much as they do a skill.
    pub fn part(kind: ExposureKind, name: &str, description: &str, body: &str) -> Marker {
        Marker {
            kind: Some(kind),
            ..Marker::skill(name, description, body)
        }
    }

    /// Adds another name by which the agent may list it.
    pub fn also_named(mut self, name: Option<String>) -> Marker {
        if let Some(name) = name {
            self.signs
                .extend([format!("\n- {name}\n"), format!("\n- {name}: ")]);
        }
        self
    }

    /// A rule is offered, and used, when its text is seen.
    pub fn rule(name: &str, text: &str) -> Marker {
        Marker {
            kind: Some(ExposureKind::Rule),
            ..Marker::file(name, text)
        }
    }

    /// `signs` are how this agent names the server or its tools to the model, such as `mcp__docs`.
    /// Each must start a word. With none, it stays unknown whether the server was offered.
    pub fn mcp(name: &str, signs: Vec<String>) -> Marker {
        Marker {
            kind: Some(ExposureKind::Mcp),
            signs,
            ..Marker::file(name, "")
        }
    }

    /// What an arm's own file says is no sign of anything else.
    pub fn file(path: &str, text: &str) -> Marker {
        Marker {
            kind: None,
            name: path.into(),
            signs: Vec::new(),
            description: String::new(),
            body: text.into(),
            owner: None,
        }
    }

    /// Makes it something that `arm` has, and that this attempt must not be sent.
    pub fn only_for(mut self, arm: &str) -> Marker {
        // The usual form cannot show that a server is missing, but it does show that one is there.
        if self.kind == Some(ExposureKind::Mcp) && self.signs.is_empty() {
            self.signs.push(format!("mcp__{}__", self.name));
        }
        self.owner = Some(arm.into());
        self
    }
}

/// Where `sign` occurs in `text`, other than as part of a longer name.
pub(super) fn places_of<'a>(sign: &'a str, text: &'a str) -> impl Iterator<Item = usize> + 'a {
    let continues = |c: char| c.is_alphanumeric() || c == '-';
    memchr::memmem::find_iter(text.as_bytes(), sign).filter(move |&at| {
        let joined_before = sign.starts_with(char::is_alphanumeric)
            && text[..at].ends_with(|c| continues(c) || c == '_');
        let joined_after =
            sign.ends_with(char::is_alphanumeric) && text[at + sign.len()..].starts_with(continues);
        !joined_before && !joined_after
    })
}

/// Some signs start or end with a line break, and must be found in the first and last lines too.
pub(super) fn framed(text: &str) -> String {
    format!("\n{text}\n")
}
