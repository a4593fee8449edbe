//! Looks in the control's prepared image for the skills that its variants add. Loading an eval
//! finds those that its files hold; only here can one be seen that came with an image or from
//! `setup`.

use std::time::Duration;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_sandbox::{Backend, Command, Image, Role, Sandbox};
use evalctl_spec::{ImageSource, Skill};

use super::images::sandbox_spec;
use crate::plan::PlannedAttempt;

const MOST_BYTES: usize = 16 << 20;

/// Prints the path and the text of each skill in a place from which agents load them, with a NUL
/// after each.
const PRINT_SKILLS: &str = r#"
for file in "$PWD"/.[!.]*/skill*/*/SKILL.md "$HOME"/.[!.]*/skill*/*/SKILL.md "$HOME"/.[!.]*/*/skill*/*/SKILL.md /etc/*/skills/*/SKILL.md; do
  if [ -f "$file" ]; then printf '%s\0' "$file"; tr -d '\0' < "$file"; printf '\0'; fi
done"#;

/// It does nothing for any arm but the control.
pub async fn refuse_held_skills(
    backend: &Backend,
    planned: PlannedAttempt<'_>,
    image: &Image,
) -> Result<()> {
    let control = planned.environment();
    let is_new = |skill: &&Skill| !control.skills.iter().any(|held| held.name == skill.name);
    let added: Vec<_> = planned
        .eval_plan
        .distinct_arms()
        .into_iter()
        .flat_map(|arm| &arm.environment.skills)
        .filter(is_new)
        .collect();
    // With the stock image and no `setup`, the eval's files are all that there is, and loading has
    // searched those.
    let is_known = matches!(control.image, ImageSource::Stock) && control.setup.is_empty();
    if !control.is_control() || added.is_empty() || is_known {
        return Ok(());
    }
    let sandbox = backend.start(image, &sandbox_spec(control, image)).await?;
    let held = held_skills(&sandbox).await;
    sandbox.stop().await?;
    for (path, text) in held? {
        if let Some(skill) = added.iter().find(|skill| skill.is_in(text.as_bytes())) {
            let error = Error::new(
                Code::Setup,
                format!("it already holds the skill `{}`, at {path}", skill.name),
            );
            return Err(error
                .hint("both arms would have it; take it out of the image, or delete it in `setup`")
                .into());
        }
    }
    Ok(())
}

async fn held_skills(sandbox: &Sandbox) -> Result<Vec<(String, String)>> {
    let command = Command::shell(Role::Agent, PRINT_SKILLS)
        .output_limit(MOST_BYTES)
        .timeout(Duration::from_secs(120));
    let printed = sandbox.exec(command).await?.stdout.text();
    let parts: Vec<_> = printed.split('\0').collect();
    Ok(parts
        .chunks_exact(2)
        .map(|pair| (pair[0].to_owned(), pair[1].to_owned()))
        .collect())
}
