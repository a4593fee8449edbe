//! Looks in an arm's prepared image for the rules, skills and servers that only the arms beside it
//! should have. The plan has searched the eval's files; only here can a copy be seen that came with
//! an image or from `setup`.

use std::time::Duration;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::shorten;
use evalctl_sandbox::{Backend, Command, Image, Role, Sandbox};
use evalctl_spec::ImageSource;

use super::images::sandbox_spec;
use crate::harness::Kind;
use crate::plan::PlannedAttempt;
use crate::plan::extras::Extras;
use crate::plan::held::Sought;

const MOST_BYTES: usize = 16 << 20;
const LONGEST_PATTERN: usize = 60;

/// Prints the path and the text of each file that may hold one of them, with a NUL after each. It
/// stays near the places from which agents load things, since a dependency may ship a copy that
/// nothing reads.
const PRINT_FILES: &str = r#"
show() {
  if [ -f "$1" ]; then printf '%s\0' "$1"; tr -d '\0' < "$1"; printf '\0'; fi
}
for file in "$PWD"/.[!.]*/skill*/*/SKILL.md "$HOME"/.[!.]*/skill*/*/SKILL.md "$HOME"/.[!.]*/*/skill*/*/SKILL.md /etc/*/skills/*/SKILL.md; do
  show "$file"
done
find -L "$PWD" "$PWD"/.[!.]*/ "$HOME" "$HOME"/.[!.]*/ $SYSTEM -maxdepth 2 -type f -size -2048 -exec grep -lF -e "$PATTERNS" {} + |
  while IFS= read -r file; do show "$file"; done"#;

pub async fn refuse_held(
    backend: &Backend,
    planned: PlannedAttempt<'_>,
    image: &Image,
) -> Result<()> {
    let own = planned.environment();
    // With the stock image and no `setup`, the eval's files are all that there is.
    let is_known = matches!(own.image, ImageSource::Stock) && own.setup.is_empty();
    let mut beside = Extras::beside(planned.arm, planned.eval_plan);
    beside.retain(|extras| !extras.is_empty());
    if is_known
        || beside.is_empty()
        || matches!(planned.harness().kind(), Kind::None | Kind::Solution)
    {
        return Ok(());
    }
    let sought: Vec<_> = beside.iter().map(Sought::all_of).collect();

    let sandbox = backend.start(image, &sandbox_spec(own, image)).await?;
    let files = likely_files(&sandbox, &patterns(&sought), backend.isolated()).await;
    let paths = sandbox.paths().clone();
    sandbox.stop().await?;

    for (path, text) in files? {
        let under = |folder: &str| path.strip_prefix(folder)?.strip_prefix('/');
        let short_path = under(&paths.workspace)
            .or(under(&paths.home))
            .unwrap_or(&path);
        for (extras, sought) in beside.iter().zip(&sought) {
            if !extras.differ_at(under(&paths.workspace).unwrap_or(&path))
                && let Some(item) = sought.iter().find(|item| item.is_in(short_path, &text))
            {
                let message = format!("it already holds {}, at {path}", item.what);
                let hint = format!(
                    "only `{}` should have it; take it out of the image, or delete it in `setup`",
                    extras.other.name
                );
                return Err(Error::new(Code::Setup, message).hint(hint).into());
            }
        }
    }
    Ok(())
}

/// A line for each text, and one that every list of MCP servers has.
fn patterns(sought: &[Vec<Sought>]) -> String {
    let mut patterns = vec!["\"mcp".to_owned(), "mcp_servers".to_owned()];
    for line in sought.iter().flatten().filter_map(Sought::longest_line) {
        patterns.push(
            shorten(line, LONGEST_PATTERN)
                .trim_end_matches('…')
                .to_owned(),
        );
    }
    patterns.join("\n")
}

async fn likely_files(
    sandbox: &Sandbox,
    patterns: &str,
    is_isolated: bool,
) -> Result<Vec<(String, String)>> {
    let command = Command::shell(Role::Agent, PRINT_FILES)
        .env("PATTERNS", patterns)
        .env("SYSTEM", if is_isolated { "/etc" } else { "" })
        .output_limit(MOST_BYTES)
        .timeout(Duration::from_secs(120));
    let printed = sandbox.exec(command).await?.stdout.text();
    let parts: Vec<_> = printed.split('\0').collect();
    Ok(parts
        .chunks_exact(2)
        .map(|pair| (pair[0].replace("//", "/"), pair[1].to_owned()))
        .collect())
}
