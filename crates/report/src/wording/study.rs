//! What `ablate` and `improve` found.

use evalctl_base::text::{plural, some_of};
use evalctl_record::ComparisonVerdict::{Helped, Hurt, NoEffect};
use evalctl_record::store::short_id;
use evalctl_record::{
    Ablation, Edit, Improvement, ImprovementVerdict, Record, RunState, Section, Study,
    StudyFinding, StudyResult, Trimmed,
};

use super::{effort_note, interval_range, measure_name};
use crate::note::Note;
use crate::page::{Column, Table, Tone, plain, span};
use crate::text::{points, quantity, usd};

/// All that is said of one run of a study, in order.
#[derive(Default)]
pub struct StudyWords {
    pub headline: Note,
    /// The sections, or the edits.
    pub table: Table,
    pub notes: Vec<Note>,
    /// From the old file to the new.
    pub diff: Option<String>,
}

impl StudyWords {
    pub fn of(record: &Record) -> Option<Self> {
        let study = record.study.as_ref()?;
        let Some(finding) = &study.finding else {
            return Some(Self {
                headline: Note::new("", unfinished(record, study), Tone::Strong),
                ..Self::default()
            });
        };
        let mut words = match &finding.result {
            StudyResult::Ablation(ablation) => of_ablation(study, finding, ablation),
            StudyResult::Improvement(improvement) => of_improvement(study, finding, improvement),
        };
        if record.rehearsal {
            words.headline.text =
                format!("In rehearsal, which is no result: {}", words.headline.text);
        }
        words
            .notes
            .push(Note::new("", spending(study, finding), Tone::Faint));
        Some(words)
    }
}

fn unfinished(record: &Record, study: &Study) -> String {
    let step = format!(
        "Step {} of `evalctl {} {}`",
        study.earlier_runs.len() + 1,
        study.kind.command(),
        study.path
    );
    match record.state {
        RunState::Running => format!("{step} is running."),
        _ => format!("{step}. The finding is in the study's last run."),
    }
}

fn spending(study: &Study, finding: &StudyFinding) -> String {
    let runs = plural(study.earlier_runs.len() + 1, "run");
    let mut text = format!("{} in {runs}", plural(finding.attempts as usize, "attempt"));
    if let Some(cost) = finding
        .usage
        .and_then(|usage| usage.usd)
        .filter(|cost| *cost > 0.0)
    {
        text += &format!(", for {}", usd(cost));
    }
    if finding.lost > 0 {
        text += &format!("; {} gave no result", finding.lost);
    }
    if !study.earlier_runs.is_empty() {
        let ids = Vec::from_iter(study.earlier_runs.iter().map(|id| short_id(id)));
        text += &format!(". Earlier steps: {}", ids.join(", "));
    }
    text + "."
}

fn of_ablation(study: &Study, finding: &StudyFinding, ablation: &Ablation) -> StudyWords {
    let sections = &ablation.sections;
    let titles = |verdict| {
        let named = sections.iter().filter(|it| it.verdict == verdict);
        some_of(
            &Vec::from_iter(named.map(|it| format!("“{}”", it.title))),
            3,
        )
    };
    let path = &study.path;
    let mut text = match (titles(Helped).as_str(), titles(Hurt).as_str()) {
        ("", "") if sections.iter().all(|it| it.verdict == NoEffect) => {
            format!("No part of {path} has an effect of its own.")
        }
        ("", "") => format!("No part of {path} was shown to help or to hurt."),
        (helped, "") => format!("In {path}, {helped} helped."),
        ("", hurt) => format!("In {path}, {hurt} hurt."),
        (helped, hurt) => format!("In {path}, {helped} helped, and {hurt} hurt."),
    };
    if finding.reused > 0 {
        let reused = plural(finding.reused as usize, "reused attempt");
        text = format!("Provisional, since it rests on {reused}. {text}");
    }

    let mut table = Table::new(&[
        ("part", Column::Text),
        ("tokens", Column::Number),
        ("effect", Column::Number),
        ("interval", Column::Number),
        ("verdict", Column::Text),
    ]);
    let mut notes = Vec::new();
    for (at, section) in sections.iter().enumerate() {
        table.rows.push(vec![
            plain(&section.title),
            plain(quantity(section.tokens as f64)),
            span(points(section.effect), Tone::Strong),
            plain(interval_range(section.interval)),
            span(section.verdict.to_string(), section.verdict),
        ]);
        let is_named = |other: &&Section| section.stands_in_for.contains(&other.title);
        for other in sections[at + 1..].iter().filter(is_named) {
            let text = format!(
                "“{}” and “{}” stand in for each other: with one there, the other adds less.",
                section.title, other.title
            );
            notes.push(Note::new("", text, Tone::Plain));
        }
    }
    let method = format!(
        "Effects are in points of {}, on average over versions that have half of the other parts. \
         All the intervals hold together with 95% confidence.",
        measure_name(finding.measure)
    );
    notes.push(Note::new("", method, Tone::Faint));
    match &ablation.trimmed {
        Some(trimmed) => notes.push(trimmed_note(trimmed, sections)),
        None => notes.push(Note::new("", why_untrimmed(study, sections), Tone::Plain)),
    }
    StudyWords {
        headline: Note::new("", text, Tone::Strong),
        table,
        notes,
        diff: None,
    }
}

fn why_untrimmed(study: &Study, sections: &[Section]) -> String {
    if sections.iter().any(|it| it.verdict.has_direction()) {
        return "No trimmed version is offered: every part may be of use, or no attempts were left to compare one."
            .to_owned();
    }
    format!(
        "No trimmed version is offered. `evalctl run --try {}` says whether the whole helps.",
        study.path
    )
}

fn trimmed_note(trimmed: &Trimmed, sections: &[Section]) -> Note {
    let comparison = &trimmed.comparison;
    let whole: u64 = sections.iter().map(|it| it.tokens).sum();
    let subject = format!(
        "Trimmed to {} of {}",
        trimmed.kept.len(),
        plural(sections.len(), "part")
    );
    let (Some(lift), Some(interval)) = (comparison.lift, comparison.interval) else {
        let why = comparison
            .withheld
            .as_deref()
            .unwrap_or("no attempt was scored");
        return Note::new(
            subject,
            format!("no verdict, so it is not offered: {why}"),
            Tone::Unsure,
        );
    };
    let outcome = match comparison.verdict {
        Hurt => "it did worse, so it is not offered".to_owned(),
        Helped => "it did better".to_owned(),
        _ => format!("it could be up to {:.0} points worse", -100.0 * interval[0]),
    };
    let text = format!(
        "{outcome} ({} points against the whole on fresh attempts, 95% interval {})",
        points(lift),
        interval_range(interval)
    );
    let mut note = Note::new(subject, text, comparison.verdict);
    let kept = Vec::from_iter(
        trimmed
            .kept
            .iter()
            .filter_map(|at| Some(&sections.get(*at)?.title)),
    );
    if !kept.is_empty() {
        note.details
            .push(format!("it keeps {}", some_of(&kept, sections.len())));
    }
    note.details.push(format!(
        "it saves about {} of {whole} tokens",
        trimmed.tokens_saved
    ));
    let effort = effort_note(String::new(), comparison);
    note.details.extend(
        effort
            .iter()
            .flat_map(Note::lines)
            .filter(|line| !line.is_empty()),
    );
    note
}

fn of_improvement(study: &Study, finding: &StudyFinding, improvement: &Improvement) -> StudyWords {
    let mut table = Table::new(&[
        ("edit", Column::Text),
        ("", Column::Text),
        ("in the search", Column::Number),
        ("attempts with", Column::Number),
        ("without", Column::Number),
    ]);
    let mut edits = Vec::from_iter(&improvement.edits);
    edits.sort_by_key(|it| !it.kept);
    let mut notes = Vec::new();
    for tried in edits {
        table.rows.push(vec![
            plain(edit_title(&tried.edit)),
            if tried.kept {
                span("kept", Tone::Good)
            } else {
                span("dropped", Tone::Faint)
            },
            plain(points(tried.effect)),
            plain(tried.with.to_string()),
            plain(tried.without.to_string()),
        ]);
        if tried.kept && !tried.edit.why.is_empty() {
            notes.push(Note::new(
                format!("For “{}”", edit_title(&tried.edit)),
                &tried.edit.why,
                Tone::Plain,
            ));
        }
    }
    if !table.rows.is_empty() {
        let text = "The search chose by these figures, so they flatter what it kept. Only the sealed cases show the gain.";
        notes.insert(0, Note::new("", text, Tone::Faint));
    }
    for refused in &study.refused {
        let subject = format!("Refused “{}”", edit_title(&refused.edit));
        notes.push(Note::new(subject, &refused.reason, Tone::Unsure));
    }
    notes.push(Note::new(
        "Sealed",
        some_of(&improvement.sealed, 8),
        Tone::Faint,
    ));
    let diff = improvement.after.as_ref().map(|after| {
        let lines = similar::TextDiff::from_lines(&improvement.before, after);
        lines
            .unified_diff()
            .header(&study.path, &study.path)
            .to_string()
    });
    StudyWords {
        headline: improvement_headline(study, finding, improvement),
        table,
        notes,
        diff,
    }
}

fn edit_title(edit: &Edit) -> String {
    let short = |text: &str| evalctl_base::text::shorten(&crate::text::one_line(text.trim()), 60);
    match edit.replace.replacen(&edit.find, "", 1).trim() {
        "" => format!("remove: {}", short(&edit.find)),
        added => short(added),
    }
}

fn improvement_headline(study: &Study, finding: &StudyFinding, improvement: &Improvement) -> Note {
    let path = &study.path;
    if let Some(why) = &improvement.withheld {
        return Note::new(
            "",
            format!("No verdict on the edits to {path}: {why}."),
            Tone::Unsure,
        );
    }
    let (Some(lift), Some(interval)) = (improvement.lift, improvement.interval) else {
        let why = match (improvement.edits.len(), study.refused.len()) {
            (0, 0) => "no attempt fell short, or no edit was proposed",
            (0, _) => "every edit was refused",
            _ => "no edit looked better than none",
        };
        return Note::new(
            "",
            format!("Nothing found for {path}: {why}."),
            Tone::Strong,
        );
    };
    let figures = format!(
        "{} points of {} on {} (interval {})",
        points(lift),
        measure_name(finding.measure),
        plural(improvement.sealed.len(), "sealed case"),
        interval_range(interval)
    );
    let mut note = match improvement.verdict {
        ImprovementVerdict::Improved => {
            Note::new("", format!("Improved {path}: {figures}."), Tone::Good)
        }
        _ if interval[1] < 0.0 => Note::new(
            "",
            format!("Not proven: the edits made {path} worse, {figures}."),
            Tone::Bad,
        ),
        _ => Note::new(
            "",
            format!("Not proven: the edits to {path} gave {figures}."),
            Tone::Unsure,
        ),
    };
    if study.earlier_claims > 0 {
        note.details.push(format!(
            "These cases served {} already, so the interval is wider than 95%: all the claims share one 5%. New cases would narrow it.",
            plural(study.earlier_claims as usize, "claim")
        ));
    }
    note
}
