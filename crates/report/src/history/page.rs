//! One web page for a period, for a reader who never ran evalctl.

use evalctl_base::text::plural;
use evalctl_record::{ArmId, LiftMeasure};
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{CellRun, EvalHistory, EvalRun, History};
use crate::html::frame::{self, WebPage};
use crate::html::time_chart::{Line, TimeChart};
use crate::html::widgets::{self, WARN, card, table};
use crate::text::{percent, points, usd};
use crate::wording;

const DAY: &str = "%Y-%m-%d";
/// Of further changes, only the number is given.
const MOST_CHANGES: usize = 200;

pub fn render(history: &History) -> String {
    let evals = Vec::from_iter(history.evals.iter().filter(|eval| !eval.runs.is_empty()));
    let body = html! {
        header.hero {
            h1 { (title(history)) }
            p.subtitle { (overview(history)) }
            p.faint {
                "Each eval gives a coding agent the same tasks again and again, and checks its work. The "
                "control is the agent as it is, and a variant adds something, such as a skill. Lift is "
                "how many percentage points better a variant did than its control. Single runs wobble "
                "by chance, so only a fall that chance cannot explain is called a decline."
            }
        }
        @for eval in &evals { @for (cell, decline) in eval.declines() {
            (widgets::plain_notice(WARN, &format!("{}, {}: {}.", eval.eval, cell.environment, wording::decline(decline))))
        } }
        @for eval in &evals { h2 { (eval.eval) } .trends { (charts(eval)) } }
        (changes(history))
    };
    let page = WebPage {
        title: title(history),
        trail: Vec::new(),
        name: "History".into(),
        body,
        stamp: None,
    };
    frame::single_document(&page.title, frame::section(&page, "index"))
}

pub fn title(history: &History) -> String {
    let times = || {
        history
            .evals
            .iter()
            .flat_map(|eval| &eval.runs)
            .map(|run| run.timestamp)
    };
    match times().min().zip(times().max()) {
        Some((first, last)) => format!(
            "Results from {} to {}",
            first.strftime(DAY),
            last.strftime(DAY)
        ),
        None => "No results in this period".into(),
    }
}

pub fn overview(history: &History) -> String {
    let evals = Vec::from_iter(history.evals.iter().filter(|eval| !eval.runs.is_empty()));
    let runs = evals.iter().flat_map(|eval| &eval.runs);
    let runs: IndexMap<_, _> = runs
        .map(|run| (&run.run_id, run.record.usage.and_then(|it| it.usd)))
        .collect();
    let cost = match (
        runs.values().flatten().count(),
        runs.values().flatten().sum::<f64>(),
    ) {
        (0, _) => String::new(),
        (known, sum) if known == runs.len() => format!(", which cost {}", usd(sum)),
        (_, sum) => format!(", which cost at least {}", usd(sum)),
    };
    let declines = match evals
        .iter()
        .filter(|eval| !eval.declines().is_empty())
        .count()
    {
        0 => "None is shown to be in decline".to_owned(),
        1 => "1 is in decline".to_owned(),
        count => format!("{count} are in decline"),
    };
    format!(
        "{} in {}{cost}. {declines}.",
        plural(evals.len(), "eval"),
        plural(runs.len(), "run")
    )
}

fn charts(eval: &EvalHistory) -> Markup {
    let cells = eval.runs.iter().flat_map(|run| &run.cells);
    let mut arms: IndexSet<ArmId> = cells.map(CellRun::arm).collect();
    arms.sort_by_key(|arm| arm.environment != evalctl_record::CONTROL);
    let has_one_harness = arms.iter().all(|arm| arm.harness == arms[0].harness);
    let chart = |title: &str,
                 show: fn(f64) -> String,
                 range,
                 value: &dyn Fn(&EvalRun, &CellRun) -> Option<f64>| {
        let mut lines = Vec::new();
        for (series, arm) in arms.iter().enumerate() {
            let mut points = Vec::new();
            for run in eval.runs.iter().rev().filter(|run| !run.superseded) {
                let cell = run.cells.iter().find(|cell| cell.arm() == *arm);
                points.extend(
                    cell.and_then(|cell| value(run, cell))
                        .map(|it| (run.timestamp, it)),
                );
            }
            let name = match has_one_harness {
                true => arm.environment.clone(),
                false => format!("{} on {}", arm.environment, arm.harness),
            };
            if !points.is_empty() {
                lines.push(Line {
                    name,
                    series,
                    points,
                });
            }
        }
        let changed = eval.runs.iter().filter(|run| !run.events().is_empty());
        let chart = TimeChart {
            label: format!("{title} of {} over time", eval.eval),
            lines,
            range,
            show,
            marks: changed
                .map(|run| (run.timestamp, run.events().join("; ")))
                .collect(),
        };
        html! { @if !chart.lines.is_empty() { (card(title, "", chart.draw())) } }
    };
    let measure = eval.runs[0]
        .record
        .eval(&eval.eval)
        .map(|eval| eval.measure);
    let title = if measure == Some(LiftMeasure::Score) {
        "Score"
    } else {
        "Pass rate"
    };
    html! {
        (chart(title, percent, Some([0.0, 1.0]), &|run, cell| cell.figure(run, &eval.eval)))
        (chart("Lift, in points", points, Some([-1.0, 1.0]), &|_, cell| cell.lift))
        (chart("Cost of one attempt", usd, None, &|_, cell| cell.usd))
    }
}

/// A change that one run brought to several evals is one row.
fn changes(history: &History) -> Markup {
    let mut rows: IndexMap<(Timestamp, String), Vec<&str>> = IndexMap::new();
    for eval in &history.evals {
        let mut was_in_decline = IndexSet::new();
        for run in eval.runs.iter().rev() {
            let mut events = run.events();
            for cell in run
                .cells
                .iter()
                .filter(|cell| cell.passed + cell.failed > 0)
            {
                if cell.decline.is_none() {
                    was_in_decline.swap_remove(&cell.arm());
                } else if was_in_decline.insert(cell.arm()) {
                    events.push(format!("{} fell below its level", cell.environment));
                }
            }
            for event in events {
                rows.entry((run.timestamp, event))
                    .or_default()
                    .push(&eval.eval);
            }
        }
    }
    rows.sort_by(|one, _, other, _| other.0.cmp(&one.0));
    let content = html! {
        thead { tr { th { "Day" } th { "What changed" } th { "In" } } }
        tbody { @for ((time, what), evals) in rows.iter().take(MOST_CHANGES) {
            tr { td { (time.strftime(DAY)) } td { (what) } td { (evalctl_base::text::some_of(evals, 3)) } }
        } }
    };
    let lead = match rows.len() {
        0 => {
            return card(
                "What changed when",
                "Nothing that a record holds.",
                html! {},
            );
        }
        count if count > MOST_CHANGES => format!("The newest {MOST_CHANGES} of {count} changes."),
        _ => "The charts have a dotted line for each change.".to_owned(),
    };
    card("What changed when", &lead, table("Changes", content))
}
