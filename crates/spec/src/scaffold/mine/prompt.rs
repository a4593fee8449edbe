//! A task's prompt, from what its commit says and with no model.

use std::sync::LazyLock;

use evalctl_base::text::{cut_middle, decode, shorten};
use regex::Regex;

use super::Candidate;

const MOST_TITLES: usize = 8;
const MOST_BYTES: usize = 4000;
const DIFF_BYTES: usize = 40_000;

/// What names people, or leads to where the fix is: trailers, addresses, and numbers of issues.
/// A block of code may be the fix itself.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    let parts = [
        r"(?ms)^\s*```.*?```",
        r"(?mi)^([\w-]+-by|change-id|pr-url|refs?|closes|fixes|resolves):? .*(@|#\d|://).*$",
        r"(?mi)^change-id: .*$|^-{3,}$|^#+ .*$",
        r"(?i)\b(by )?\[[^\]]*\]\(https?://[^)]*\)|https?://(github|gitlab)\S+",
        r"(?i)((closes?|fix(es)?|see) )?\(?\B#\d+\)?|[:{](issue|pr)[:}]`\d+`|\b(by )?\B@[\w-]+",
    ];
    Regex::new(&parts.map(|part| format!("(?:{part})")).join("|")).expect("the pattern is valid")
});

/// Sphinx's mark before a name, as in {func}`echo`, which in a prompt would look like a variable.
static ROLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\{[a-z:]+\}|:[a-z:]+:)`~?").expect("the pattern is valid"));

static SENTENCE_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[.!?]\s+|\n\s*[-*] ").expect("the pattern is valid"));

fn without_noise(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    ROLE.replace_all(&NOISE.replace_all(&text, ""), "`")
        .into_owned()
}

impl Candidate {
    /// `titles` are those of the tests that fail on the parent. `None` if nothing is left to say.
    pub fn problem(&self, titles: &[String]) -> Option<String> {
        let said = [&self.message, &self.fairness.announced].map(|text| self.without_fix(text));
        let mut text = said.join("\n\n").trim().to_owned();
        let titles = titles
            .iter()
            .filter(|title| !self.fairness.gives_away(title));
        let titles = String::from_iter(
            titles
                .take(MOST_TITLES)
                .map(|it| format!("\n- {}", shorten(it, 200))),
        );
        if !titles.is_empty() {
            text += &format!("\n\nHidden tests will check this:\n{titles}");
        }
        (!text.is_empty())
            .then(|| format!("Make this change in the repository:\n\n{}", text.trim()))
    }

    /// The whole prompt, for a statement of the problem by anyone.
    pub fn prompt(&self, problem: &str) -> String {
        let mut prompt = problem.trim().to_owned();
        if !self.fairness.needs.is_empty() {
            prompt += "\n\nThe tests rely on these, spelt exactly so:\n";
            prompt.extend(self.fairness.needs.iter().map(|need| format!("\n- {need}")));
        }
        prompt + "\n"
    }

    /// `text` without the sentences that give the fix away.
    fn without_fix(&self, text: &str) -> String {
        let text = without_noise(text);
        let mut paragraphs = indexmap::IndexSet::new();
        for paragraph in text.split("\n\n") {
            let ends = SENTENCE_END.find_iter(paragraph).map(|end| end.end());
            let (mut start, mut kept) = (0, String::new());
            for end in ends.chain([paragraph.len()]) {
                let sentence = &paragraph[std::mem::replace(&mut start, end)..end];
                if !self.fairness.gives_away(sentence) && !self.fairness.quotes_tests(sentence) {
                    kept += sentence;
                }
            }
            if kept.contains(char::is_alphabetic) {
                // A squashed commit repeats its subject as the first item of a list.
                let lines = kept.trim().trim_start_matches("* ").lines();
                paragraphs.insert(Vec::from_iter(lines.map(str::trim_end)).join("\n"));
            }
        }
        cut_middle(&Vec::from_iter(paragraphs).join("\n\n"), MOST_BYTES)
    }

    /// The commit's message and diff, for a model that is to state its problem.
    pub fn in_full(&self) -> String {
        let mut diff = String::new();
        for (path, content) in crate::WorkingChange::between(&self.before, &self.after)
            .files
            .files()
        {
            let old = self
                .before
                .file(path)
                .map(|it| decode(it))
                .unwrap_or_default();
            let new = decode(content);
            let lines = similar::TextDiff::from_lines(&*old, &*new);
            if !self.package.is_declaration(path) && !new.contains('\0') {
                diff += &lines.unified_diff().header(path, path).to_string();
            }
        }
        format!("{}\n{}", self.message, cut_middle(&diff, DIFF_BYTES))
    }
}

#[cfg(test)]
mod tests {
    use super::without_noise;

    #[test]
    fn a_changelogs_names_stay_and_its_markup_goes() {
        let entry = "{func}`echo` and :meth:`~Context.exit` flush.{pr}`12`";
        assert_eq!(without_noise(entry), "`echo` and `Context.exit` flush.");
    }
}
