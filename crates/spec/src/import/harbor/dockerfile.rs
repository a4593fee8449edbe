//! The little that a task's Dockerfile must be read for.

use crate::Instruction;

/// Only the last stage shapes the image.
pub fn last_stage(dockerfile: &str) -> Vec<Instruction> {
    let mut instructions = Instruction::all_in(dockerfile);
    let start = instructions
        .iter()
        .rposition(|instruction| instruction.keyword == "FROM");
    instructions.split_off(start.unwrap_or(0))
}

fn words(arguments: &str) -> Vec<String> {
    serde_json::from_str(arguments)
        .unwrap_or_else(|_| arguments.split_whitespace().map(str::to_owned).collect())
}

/// The shell command that the container would run at its start, with Harbor's keep-alive as its
/// arguments.
pub fn entrypoint(stage: &[Instruction]) -> Option<String> {
    let arguments = &stage
        .iter()
        .rfind(|instruction| instruction.keyword == "ENTRYPOINT")?
        .arguments;
    match serde_json::from_str::<Vec<String>>(arguments) {
        Ok(words) if words.concat().is_empty() => None,
        Ok(words) => {
            shlex::try_join(
                words
                    .iter()
                    .map(String::as_str)
                    .chain(["sh", "-c", "sleep infinity"]),
            )
            .ok()
        }
        Err(_) => Some(arguments.clone()),
    }
}

/// The folder of the build context that is copied to `target`.
pub fn copied_to(stage: &[Instruction], target: &str) -> Option<String> {
    for instruction in stage.iter().rev() {
        let is_copy = ["COPY", "ADD"].contains(&instruction.keyword.as_str());
        if !is_copy || instruction.arguments.contains("--from") {
            continue;
        }
        let mut paths = words(&instruction.arguments);
        paths.retain(|word| !word.starts_with("--"));
        // The target may be the destination itself, or a folder below it.
        if let [source, destination] = &paths[..]
            && let Some(below) = target
                .trim_end_matches('/')
                .strip_prefix(destination.trim_end_matches('/'))
            && (below.is_empty() || below.starts_with('/'))
        {
            let source = format!("{}{below}", source.trim_end_matches('/'));
            return Some(source.trim_start_matches("./").to_owned());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_stage_counts() {
        let stage = last_stage(
            "FROM a\nENTRYPOINT old\nfrom b\n# COPY x /skills\nCOPY \
             --chown=1 ./kit/ \\\n /opt/\nENTRYPOINT [\"/up\"]\n",
        );
        assert_eq!(
            entrypoint(&stage).as_deref(),
            Some("/up sh -c 'sleep infinity'")
        );
        assert_eq!(
            copied_to(&stage, "/opt/skills").as_deref(),
            Some("kit/skills")
        );
        assert_eq!(copied_to(&stage, "/skills"), None);
        assert_eq!(
            entrypoint(&last_stage("FROM a\nENTRYPOINT old\nFROM b")),
            None
        );
    }

    #[test]
    fn a_here_document_starts_no_stage() {
        let stage = last_stage(
            "FROM a\nCOPY skills /skills\nRUN cat > /q.sql <<END\nSELECT id\nFROM users\nEND\n",
        );
        assert_eq!(copied_to(&stage, "/skills").as_deref(), Some("skills"));
    }
}
