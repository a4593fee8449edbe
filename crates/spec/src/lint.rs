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
const BYTES_PER_TOKEN: usize = 4;

/// A Markdown link to a relative path with a file ending. The first group is the path.
static LINK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\]\((?:\./)?([\w.-]+(?:/[\w.-]+)*\.\w+)(?:#[^)]*)?\)").expect("a valid regex")
});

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
    let skill = reader.skill_in(folder);
    let label = reader.display(folder);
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
    let bytes = skill.files.file(SKILL_FILE).cloned().unwrap_or_default();
    let text = evalctl_base::text::decode(&bytes);
    let at = |span| Location::in_text(label, &text, span);

    let description_key = match text.find("\ndescription:") {
        Some(newline) => newline + 1..newline + 1 + "description".len(),
        None => 0..0,
    };
    let body_start = text.len().saturating_sub(skill.body.len());
    let mut advice = description_advice(&skill.description, &at(description_key));
    advice.extend(body_advice(&skill.body, &at(body_start..body_start)));
    for link in LINK.captures_iter(&text).filter_map(|found| found.get(1)) {
        // After an odd number of fences, the link is inside a code block.
        let is_in_example = text[..link.start()].matches("```").count() % 2 == 1;
        if !is_in_example && skill.files.get(link.as_str()).is_none() {
            let message = format!("`{}` is not installed with the skill", link.as_str());
            let hint = "add it to the skill's folder, outside `evals/`, or mend the link";
            advice.push(at(link.range()).warning(message).hint(hint));
        }
    }
    advice
}

fn description_advice(description: &str, at: &Location) -> Vec<Problem> {
    let mut advice = Vec::new();
    let lower_case = description.to_lowercase();
    let says_when = ["when", "use ", "used ", "trigger", "if "]
        .iter()
        .any(|word| lower_case.contains(word));
    // Those words are English, so their absence says nothing of a text in another script.
    let is_too_short = description.len() < SHORTEST_DESCRIPTION;
    if !says_when && (description.is_ascii() || is_too_short) {
        let warning = at.warning("the description may not say when to use the skill");
        advice.push(
            warning.hint("it is all that an agent sees before choosing; add \"Use when ...\""),
        );
    }
    if description.contains(['<', '>']) {
        let warning = at.warning("some validators refuse `<` and `>` in a description");
        advice.push(warning.hint("write them out"));
    }
    advice
}

fn body_advice(body: &str, at: &Location) -> Option<Problem> {
    if body.trim().is_empty() {
        let warning = at.warning("the skill has no body");
        return Some(warning.hint("write its instructions below the front matter"));
    }
    let lines = body.lines().count();
    let tokens = body.len() / BYTES_PER_TOKEN;
    if lines <= MOST_LINES && tokens <= MOST_TOKENS {
        return None;
    }
    let message = format!("the body has {lines} lines and about {tokens} tokens");
    let hint = format!(
        "keep it under {MOST_LINES} and {MOST_TOKENS}; move detail to files that it links to"
    );
    Some(at.warning(message).hint(hint))
}

/// A draft whose blank prompts are refused, so that nothing is spent on it until they are written.
pub fn draft_skill_evals(skill: &Skill) -> Scaffold {
    let draft = serde_json::json!({
        "skill_name": skill.name,
        "evals": [
            {
                "id": 1,
                "description": "A task as a user would word it, which the skill should help with. \
                 Do not name the skill.",
                "prompt": "",
                "expectations": [""],
            },
            {
                "id": 2,
                "description": "A request that should load the skill.",
                "prompt": "",
                "should_trigger": true,
            },
            {
                "id": 3,
                "description": "A near miss that should not load it.",
                "prompt": "",
                "should_trigger": false,
            },
        ],
    });
    let next = [
        "write each `prompt` in evals/evals.json, and under `expectations`, \
         what a good answer does",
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
