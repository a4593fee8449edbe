//! Tells a skill's evals from other JSON files, and finds the skill that they test.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::PROMPT;
use super::assertions::{CRITERIA, REFERENCE};
use crate::import::is_skill_folder;
use crate::read::paths::file_name;
use crate::syntax;

/// How far above a file its skill is looked for.
const MOST_FOLDERS_UP: usize = 4;
/// Where skills are kept, from a folder above their evals.
const HOMES: [&str; 4] = ["", "skills", ".claude/skills", ".agents/skills"];

/// `evals.json`, or a file that holds graded prompts and is in a folder named `evals` or has that
/// word or `trigger` in its name.
pub fn is_evals_file(path: &Path) -> bool {
    let name = file_name(path).to_lowercase();
    if name == "evals.json" {
        return true;
    }
    let is_in_evals = path.parent().map(file_name) == Some("evals");
    if !is_in_evals && !name.contains("evals") && !name.contains("trigger") {
        return false;
    }
    let bytes = syntax::read_bounded(path).unwrap_or_default();
    // A file that is broken, or saved as UTF-16 without its mark, must be found too, so that it is
    // refused and not passed over.
    let text = evalctl_base::text::decode(&bytes).replace('\0', "");
    let grading = [
        &CRITERIA[..],
        &REFERENCE,
        &["should_trigger", "expected_skill"],
    ]
    .concat();
    let holds_cases = match serde_json::from_str::<Value>(&text) {
        Ok(top) => {
            let listed = top.get("evals").or(top.get("cases")).unwrap_or(&top);
            let cases = listed
                .as_array()
                .map_or(std::slice::from_ref(listed), Vec::as_slice);
            let has = |case: &Value, keys: &[&str]| keys.iter().any(|key| case.get(key).is_some());
            has(&top, &["skill_name"]) && has(&top, &["evals"])
                || cases
                    .iter()
                    .any(|case| has(case, &PROMPT) && has(case, &grading))
        }
        Err(_) => {
            let has = |keys: &[&str]| keys.iter().any(|key| text.contains(&format!("\"{key}\"")));
            has(&PROMPT) && has(&grading)
        }
    };
    holds_cases && (is_in_evals || skill_folder(path, None).is_some())
}

/// The skill that the file is in, or else one nearby that has its `skill_name`, or the name of a
/// folder that it is in.
pub fn skill_folder(path: &Path, declared: Option<&str>) -> Option<PathBuf> {
    let above: Vec<_> = path.ancestors().skip(1).take(MOST_FOLDERS_UP).collect();
    let mut candidates: Vec<_> = above.iter().take(2).map(PathBuf::from).collect();
    let names = match declared {
        Some(name) => vec![name],
        None => above.iter().map(|folder| file_name(folder)).collect(),
    };
    // A name may come from the file, so it may not lead anywhere but to a plain folder.
    let is_plain =
        |name: &&str| !name.is_empty() && !name.contains(['/', '\\']) && !name.starts_with('.');
    for name in names.into_iter().filter(is_plain) {
        // Skill-creator keeps a skill's trials in `NAME-workspace`.
        let name = name
            .strip_suffix("-workspace")
            .filter(|_| declared.is_none())
            .unwrap_or(name);
        for folder in &above {
            candidates.extend(HOMES.map(|home| folder.join(home).join(name)));
        }
    }
    candidates.into_iter().find(|folder| {
        is_skill_folder(folder) && folder.canonicalize().is_ok_and(|real| real == *folder)
    })
}
