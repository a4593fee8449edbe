//! The little that a task's Dockerfile must be read for.

/// The instructions of the last stage, each as its word in capitals and the rest.
pub fn last_stage(dockerfile: &str) -> Vec<(String, String)> {
    let uncommented: Vec<_> =
        dockerfile.lines().map(str::trim_end).filter(|line| !line.trim_start().starts_with('#')).collect();
    let joined = uncommented.join("\n").replace("\\\n", " ");
    let mut stage = Vec::new();
    for (word, rest) in joined.lines().filter_map(|line| line.trim().split_once(char::is_whitespace)) {
        // A here-document's `from x import y` starts no stage.
        if word.eq_ignore_ascii_case("FROM") && !rest.contains(" import ") {
            stage.clear();
        }
        stage.push((word.to_uppercase(), rest.trim().to_owned()));
    }
    stage
}

fn words(arguments: &str) -> Vec<String> {
    serde_json::from_str(arguments).unwrap_or_else(|_| arguments.split_whitespace().map(str::to_owned).collect())
}

/// The shell command that the container would run at its start, with Harbor's keep-alive as its arguments.
pub fn entrypoint(stage: &[(String, String)]) -> Option<String> {
    let (_, arguments) = stage.iter().rfind(|(word, _)| word == "ENTRYPOINT")?;
    match serde_json::from_str::<Vec<String>>(arguments) {
        Ok(words) if words.concat().is_empty() => None,
        Ok(words) => shlex::try_join(words.iter().map(String::as_str).chain(["sh", "-c", "sleep infinity"])).ok(),
        Err(_) => Some(arguments.clone()),
    }
}

/// The folder of the build context that is copied to `target`.
pub fn copied_to(stage: &[(String, String)], target: &str) -> Option<String> {
    let mut copies =
        stage.iter().rev().filter(|(word, rest)| ["COPY", "ADD"].contains(&&**word) && !rest.contains("--from"));
    copies.find_map(|(_, arguments)| {
        let mut paths = words(arguments);
        paths.retain(|word| !word.starts_with("--"));
        let [source, destination] = &paths[..] else { return None };
        let below = target.trim_end_matches('/').strip_prefix(destination.trim_end_matches('/'))?;
        let source = format!("{}{below}", source.trim_end_matches('/'));
        (below.is_empty() || below.starts_with('/')).then(|| source.trim_start_matches("./").to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_stage_counts() {
        let stage = last_stage(
            "FROM a\nENTRYPOINT old\nfrom b\n# COPY x /skills\nCOPY --chown=1 ./kit/ \\\n /opt/\nENTRYPOINT [\"/up\"]\n",
        );
        assert_eq!(entrypoint(&stage).as_deref(), Some("/up sh -c 'sleep infinity'"));
        assert_eq!(copied_to(&stage, "/opt/skills").as_deref(), Some("kit/skills"));
        assert_eq!(copied_to(&stage, "/skills"), None);
        assert_eq!(entrypoint(&last_stage("FROM a\nENTRYPOINT old\nFROM b")), None);
    }
}
