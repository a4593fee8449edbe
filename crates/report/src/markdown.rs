//! A run's results as Markdown: its `summary.md`, and a comment for a pull request.

use evalctl_base::text::plural;
use evalctl_record::{Record, Verdict};

use super::block::Block;
use super::note::Note;
use super::page::{Column, Table};
use super::text::one_line;
use super::wording;

/// GitHub refuses a comment of more than 65,536 characters.
const COMMENT_BYTES: usize = 60_000;

/// The opening lists no more reasons than this, so that it leaves room for the evals.
const MOST_LISTED: usize = 20;

/// The text of `summary.md`: all that there is to say, at any length.
pub fn summary_markdown(record: &Record) -> String {
    if let Some(study) = study(record) {
        return study;
    }
    let blocks: String = Block::under_run_headline(record)
        .map(|block| answer(&block) + &evidence(&block))
        .collect();
    opening(record) + &blocks + &closing(record)
}

/// Evals that did not pass come first, the evidence is folded, and the whole fits in one comment.
pub fn pull_request(record: &Record) -> String {
    if let Some(study) = study(record) {
        return evalctl_base::text::cut_middle(&study, COMMENT_BYTES);
    }
    let mut blocks: Vec<_> = Block::under_run_headline(record).collect();
    blocks.sort_by_key(|block| block.eval.verdict == Verdict::Pass);
    let mut text = opening(record);
    for (shown, block) in blocks.iter().enumerate() {
        let folded = format!(
            "\n<details><summary>Checks and reasons</summary>\n{}\n</details>\n",
            evidence(block)
        );
        let mut forms = [answer(block) + &folded, answer(block)].into_iter();
        let Some(form) = forms.find(|form| text.len() + form.len() < COMMENT_BYTES) else {
            text += &format!(
                "\nLeft out for length: {}.\n",
                plural(blocks.len() - shown, "more eval")
            );
            break;
        };
        text += &form;
    }
    text + &closing(record)
}

fn study(record: &Record) -> Option<String> {
    let words = wording::StudyWords::of(record)?;
    let mut text = format!("## evalctl {}\n", record.study.as_ref()?.kind.command());
    for line in wording::run_headline(record).lines() {
        text += &format!("\n{}\n", escape(&line));
    }
    // Indented code cannot be closed early by anything in it, as a fence could.
    if let Some(diff) = &words.diff {
        text.push('\n');
        text.extend(
            crate::text::clean(diff)
                .lines()
                .map(|line| format!("    {line}\n")),
        );
    }
    Some(format!(
        "{text}{}\n{}{}",
        table(&words.table),
        list(&words.notes),
        closing(record)
    ))
}

fn opening(record: &Record) -> String {
    let mut text = format!("## evalctl: {}\n", record.verdict.as_str());
    for line in wording::run_headline(record).lines() {
        text += &format!("\n{}\n", escape(&line));
    }
    text += &format!("\n{}\n", escape(&wording::totals(record)));

    let mut remarks = list(&wording::overall_notes(record));
    for reason in record.reasons.iter().take(MOST_LISTED) {
        remarks += &format!("- {}\n", escape(&reason.message));
    }
    for caveat in wording::caveats(record) {
        remarks += &format!("- {}\n", escape(&caveat));
    }
    if !remarks.is_empty() {
        text += &format!("\n{remarks}");
    }
    text
}

fn answer(block: &Block) -> String {
    let heading = format!("{}: {}", block.status, escape(&block.eval.name));
    format!(
        "\n### {heading}\n\n{}{}",
        list(&block.answers),
        table(&block.cells)
    )
}

fn evidence(block: &Block) -> String {
    let sections = block
        .sections
        .iter()
        .map(|section| format!("\n**{}**\n\n{}", section.title, list(&section.notes)));
    block.checks.iter().map(table).chain(sections).collect()
}

fn closing(record: &Record) -> String {
    let mut text = format!("\nRun {}", escape(&record.run_id));
    if let Some(git) = &record.git {
        let commit: String = git.commit.chars().take(10).collect();
        text += &format!(", at commit {}", escape(&commit));
        if git.dirty {
            text += " with uncommitted changes";
        }
    }
    text + ".\n"
}

fn list(notes: &[Note]) -> String {
    let mut text = String::new();
    for note in notes {
        let mut item = escape(&note.text);
        if !note.subject.is_empty() {
            item = format!("**{}** {item}", escape(&note.lead()));
        }
        if let Some(attempts) = note.attempt_list() {
            item += &format!(" ({attempts})");
        }
        text += &format!("- {}\n", item.trim_end());
        for detail in &note.details {
            text += &format!("  - {}\n", escape(detail));
        }
    }
    text
}

fn table(table: &Table) -> String {
    let columns = table.filled(false);
    if columns.is_empty() {
        return String::new();
    }
    let line = |cell: &dyn Fn(usize) -> String| {
        let cells: Vec<_> = columns.iter().map(|&column| cell(column)).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let mut text = "\n".to_owned();
    text += &line(&|column| escape(&table.columns[column].0));
    text += &line(&|column| match table.columns[column].1 {
        Column::Number => "--:".to_owned(),
        Column::Text | Column::Bar => "---".to_owned(),
    });
    for row in &table.rows {
        text += &line(&|column| escape(&row[column].text));
    }
    text
}

/// One line that renders as the text it is: no markup, link, mention or reference to an issue.
pub fn escape(text: &str) -> String {
    let text = one_line(text);
    let mut escaped = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let before = &text[..at];
        let after = &text[at + c.len_utf8()..];
        let inside_word =
            before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        let numbers_a_list =
            at > 0 && before.bytes().all(|byte| byte.is_ascii_digit()) && after.starts_with(' ');
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '_' if inside_word => escaped.push(c),
            // GitHub finds mentions and bare links after it has read backslashes; an empty comment
            // parts them.
            '@' | '#' => escaped += &format!("\\{c}<!---->"),
            ':' if after.starts_with("//") => escaped += "<!---->:",
            '.' if before.ends_with("www") => escaped += "<!---->.",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', c]),
            '-' | '+' | '=' if at == 0 => escaped.extend(['\\', c]),
            '.' | ')' if numbers_a_list => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_mentions_and_links_become_text() {
        assert_eq!(
            escape("a|b\n</details> `x` test_one"),
            r"a\|b &lt;/details&gt; \`x\` test_one"
        );
        assert_eq!(
            escape("![i](https://h) @team"),
            r"!\[i\](https<!---->://h) \@<!---->team"
        );
        assert_eq!(
            [escape("- a"), escape("1. a"), escape("1.5s")],
            [r"\- a", r"1\. a", "1.5s"]
        );
    }
}
