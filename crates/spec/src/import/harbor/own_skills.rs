//! A SkillsBench task keeps skills in `environment/skills/`, and asks whether they help.

use super::HarborTask;
use crate::read::paths::is_within;
use crate::tried::keep_names;
use crate::{Environment, ImageSource};

/// The name of the variant that has a task's own skills.
pub const WITH_SKILLS: &str = "with-skills";
const FOLDER: &str = "skills";

impl HarborTask<'_> {
    /// Takes the skills out of `control` and its image, and gives the variant that has them.
    pub fn take_own_skills(self, control: &mut Environment) -> Option<Environment> {
        // With `skills_dir`, Harbor gives them to every agent, so they are part of the task.
        if !control.skills.is_empty() {
            return None;
        }
        let folder = self
            .import
            .child(self.folder, &format!("environment/{FOLDER}"))?;
        let folders = self.import.skills_in(&folder);
        if folders.is_empty() {
            return None;
        }
        control.workspace.retain(|path, _| !is_within(path, FOLDER));
        let mut variant = control.clone();
        variant.name = WITH_SKILLS.into();
        let read = |folder: &std::path::PathBuf| self.import.reader.skill_in(folder);
        variant.skills = folders.iter().filter_map(read).collect();

        if let ImageSource::Dockerfile(dockerfile) = &mut control.image {
            let whole = dockerfile.context.clone();
            dockerfile
                .context
                .retain(|path, _| !is_within(path, FOLDER));
            if self.may_copy_skills() {
                keep_names(&mut dockerfile.context, &whole);
            } else {
                variant.image = control.image.clone();
            }
        }
        Some(variant)
    }

    /// If it does, the variant keeps that image, since a skill may name its scripts there.
    fn may_copy_skills(self) -> bool {
        let file = self.import.child(self.folder, "environment/Dockerfile");
        let source = file.and_then(|file| self.import.reader.source(&file));
        source.is_some_and(|source| {
            let instructions = crate::Instruction::all_in(&source.text);
            instructions.iter().any(|it| it.arguments.contains(FOLDER))
        })
    }
}
