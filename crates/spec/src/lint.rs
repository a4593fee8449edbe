//! A skill on its own: what is wrong with it, and a first `evals.json` for it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;

use super::read::skill::SKILL_FILE;
use super::read::{Depth, Reader};
use super::scaffold::Scaffold;
use super::{Location, Problem, Skill, project_root};

/// What the Agent Skills specification recommends at most.
const MOST_LINES: usize = 500;
const MOST_TOKENS: usize = 5_000;
const SHORTEST_DESCRIPTION: usize = 40;

/// A skill, and all that could keep an agent from using it well.
pub struct Linted {
    pub folder: PathBuf,
    /// How messages name the folder.
    pub label: String,
    pub skill: Skill,
    /// What any load of it reports.
    pub warnings: Vec<Problem>,
    /// What only its author can want to hear.
    pub advice: Vec<Problem>,
}

/// It fails where agents would skip the skill.
pub fn lint_skill(folder: &Path) -> Result<Linted> {
    let reader = Reader::new(project_root(folder), None, Depth::Full);
    let (skill, label) = (reader.skill_in(folder), reader.display(folder));
    let warnings = reader.finish()?;
    let skill = skill.context("the skill cannot be read")?;
    let advice = advice(&skill, &format!("{label}/{SKILL_FILE}"));
    Ok(Linted {
        folder: folder.to_owned(),
        label,
        skill,
        warnings,
        advice,
    })
}

fn advice(skill: &Skill, label: &str) -> Vec<Problem> {
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\]\((?:\./)?([\w.-]+(?:/[\w.-]+)*\.\w+)(?:#[^)]*)?\)").expect("a valid regex")
    });
    let text =
        evalctl_base::text::decode(skill.files.file(SKILL_FILE).map_or(&[][..], |bytes| bytes));
    let at = |span| Location::in_text(label, &text, span);
    let description = text
        .find("\ndescription:")
        .map_or(at(0..0), |line| at(line + 1..line + 12));
    let body = text.len().saturating_sub(skill.body.len());
    let (lines, tokens) = (skill.body.lines().count(), skill.body.len() / 4);
    let says_when = ["when", "use ", "used ", "trigger", "if "]
        .iter()
        .any(|word| skill.description.to_lowercase().contains(word));

    let mut advice = Vec::new();
    if skill.description.len() < SHORTEST_DESCRIPTION || skill.description.is_ascii() && !says_when
    {
        let warning = description.warning("the description may not say when to use the skill");
        advice.push(
            warning.hint("it is all that an agent sees before choosing; add \"Use when ...\""),
        );
    }
    if skill.description.contains(['<', '>']) {
        advice.push(
            description
                .warning("some validators refuse `<` and `>` in a description")
                .hint("write them out"),
        );
    }
    if skill.body.trim().is_empty() {
        advice.push(
            at(body..body)
                .warning("the skill has no body")
                .hint("write its instructions below the front matter"),
        );
    } else if lines > MOST_LINES || tokens > MOST_TOKENS {
        let warning = at(body..body).warning(format!(
            "the body has {lines} lines and about {tokens} tokens"
        ));
        advice.push(warning.hint(format!(
            "keep it under {MOST_LINES} and {MOST_TOKENS}; move detail to files that it links to"
        )));
    }
    for link in LINK.captures_iter(&text).filter_map(|found| found.get(1)) {
        let is_in_example = text[..link.start()].matches("```").count() % 2 == 1;
        if !is_in_example && skill.files.get(link.as_str()).is_none() {
            let warning = at(link.range()).warning(format!(
                "`{}` is not installed with the skill",
                link.as_str()
            ));
            advice.push(
                warning.hint("add it to the skill's folder, outside `evals/`, or mend the link"),
            );
        }
    }
    advice
}

/// A draft whose blank prompts are refused, so that nothing is spent on it until they are written.
pub fn draft_skill_evals(skill: &Skill) -> Scaffold {
    let draft = serde_json::json!({
        "skill_name": skill.name,
        "evals": [
            {
                "id": 1,
                "description": "A task as a user would word it, which the skill should help with. Do not name the skill.",
                "prompt": "",
                "expectations": [""],
            },
            { "id": 2, "description": "A request that should load the skill.", "prompt": "", "should_trigger": true },
            { "id": 3, "description": "A near miss that should not load it.", "prompt": "", "should_trigger": false },
        ],
    });
    let next = [
        "write each `prompt` in evals/evals.json, and under `expectations`, what a good answer does",
        "run `evalctl skill` on the folder again, with --harness AGENT:MODEL",
    ];
    let mut scaffold = Scaffold {
        next: next.map(String::from).to_vec(),
        ..Scaffold::default()
    };
    scaffold
        .files
        .add_file("evals/evals.json", format!("{draft:#}\n"));
    scaffold
}
