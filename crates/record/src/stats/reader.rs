//! All that one sample says: the lifts, and their parts by case, by check and in effort.

use evalctl_base::text::plural;
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;

use super::grade::{labelled_checks, pass_value};
use super::lift::{Estimate, Look, Rule, Tally, TallyPair};
use super::sample::{self, Graded, PairedCase, Sample};
use super::{effort, ends, tidy};
use crate::{
    CaseLift, CheckLift, Comparison, ComparisonVerdict, Lift, LiftMeasure, Outcome, Provisional,
};

/// A sample, and how it is read.
pub struct Reader<'a> {
    pub sample: &'a Sample<'a>,
    pub rule: Rule,
    /// The round at which it is looked at.
    pub rounds: u32,
}

impl Reader<'_> {
    /// Adds the figures to a comparison that has its names and its `measure`. Returns the look that
    /// decides it.
    pub fn fill(&self, comparison: &mut Comparison) -> Option<Look> {
        let deciding = self.sample.deciding_tallies();
        let look = self.look(&deciding);
        let other = |measure| self.look(&self.sample.tallies(|graded| graded.value(measure)));
        let (by_passes, by_scores) = match comparison.measure {
            LiftMeasure::Pass => (look, other(LiftMeasure::Score)),
            LiftMeasure::Score => (other(LiftMeasure::Pass), look),
        };
        comparison.pass_lift = by_passes.as_ref().map(stored);
        comparison.score_lift = by_scores.as_ref().map(stored);
        if let (Some(passes), Some(scores)) = (&comparison.pass_lift, &comparison.score_lift) {
            comparison.lifts_disagree = is_at_odds(passes, scores) || is_at_odds(scores, passes);
        }
        [comparison.control_arm, comparison.variant_arm] = self.sample.arms();
        comparison.margin = self.rule.margin;
        comparison.effort = effort::changes(self.sample, &self.rule, self.rounds);

        let tasks = self.tasks();
        if let Some(look) = &look {
            comparison.lift = Some(tidy(look.estimate.lift()));
            comparison.interval = Some(ends(look.interval));
            comparison.verdict = look.verdict;
            comparison.no_worse = Some(tidy(-look.interval.low.min(0.0)));
            comparison.more_runs = self.rule.more_rounds(look);
            comparison.across_tasks = self.across_tasks(&tasks, look);
            let unpaired = tasks.iter().filter(|task| task.means.is_none()).count();
            if unpaired > 0 {
                let cases = plural(unpaired, "case");
                comparison.warnings.push(format!(
                    "the lift leaves out {cases} not scored on both sides"
                ));
            }
        }
        if tasks.len() > 1 {
            comparison.cases = tasks.iter().map(Task::lift).collect();
        }
        comparison.always_pass = names_where(&tasks, |arm| arm.ones() == arm.count());
        comparison.always_fail = names_where(&tasks, |arm| arm.zeros() == arm.count());
        look
    }

    fn look(&self, tallies: &[TallyPair]) -> Option<Look> {
        Some(self.rule.look(Estimate::of(tallies)?, self.rounds))
    }

    fn tasks(&self) -> Vec<Task<'_>> {
        let mut by_name: IndexMap<(&str, &str), Vec<&PairedCase>> = IndexMap::new();
        for case in &self.sample.cases {
            by_name
                .entry((case.eval, case.case))
                .or_default()
                .push(case);
        }
        let is_one_eval = self
            .sample
            .cases
            .windows(2)
            .all(|pair| pair[0].eval == pair[1].eval);
        let task = |((eval, case), on_harnesses): ((&str, &str), Vec<_>)| {
            let name = if is_one_eval {
                case.to_owned()
            } else {
                format!("{eval} / {case}")
            };
            Task::new(name, on_harnesses)
        };
        by_name.into_iter().map(task).collect()
    }

    /// Takes each task as one draw from tasks of its kind, however often it ran.
    fn across_tasks(&self, tasks: &[Task], these_tasks: &Look) -> Option<Lift> {
        let one_draw = |[baseline, candidate]: [f64; 2]| TallyPair {
            baseline: Tally::from_iter([baseline]),
            candidate: Tally::from_iter([candidate]),
        };
        let draws: Vec<_> = tasks
            .iter()
            .filter_map(|task| task.means)
            .map(one_draw)
            .collect();
        if draws.len() < 2 {
            return None;
        }
        let look = self.look(&draws)?;
        // Nothing can be surer of other tasks than of those that ran.
        let interval = look.interval.hull(these_tasks.interval);
        Some(stored(&Look {
            interval,
            verdict: self.rule.read(interval),
            ..look
        }))
    }

    pub fn by_check(&self) -> Vec<CheckLift> {
        let checks = self
            .sample
            .attempts()
            .flat_map(|graded| labelled_checks(graded.attempt));
        let names: IndexSet<_> = checks.map(|(name, _)| name).collect();
        names
            .iter()
            .filter_map(|name| self.check_lift(name))
            .collect()
    }

    fn check_lift(&self, name: &str) -> Option<CheckLift> {
        let outcome = |graded: &Graded| match labelled_checks(graded.attempt)
            .find(|(label, _)| label == name)
        {
            Some((_, check)) if graded.attempt.outcome.is_scored() => check.outcome,
            _ => Outcome::Skipped,
        };
        let look = self.look(&self.sample.tallies(|graded| pass_value(outcome(graded))))?;
        let count = |attempts: &mut dyn Iterator<Item = &Graded>| {
            sample::count(attempts.map(|graded| Graded {
                outcome: outcome(graded),
                score: None,
                ..*graded
            }))
        };
        Some(CheckLift {
            name: name.to_owned(),
            control_arm: count(&mut self.sample.cases.iter().flat_map(|case| &case.baseline)),
            variant_arm: count(&mut self.sample.cases.iter().flat_map(|case| &case.candidate)),
            lift: tidy(look.estimate.lift()),
            interval: ends(look.interval),
            separates: look.verdict.has_direction(),
        })
    }
}

/// One case of one eval, on every harness of the comparison.
struct Task<'a> {
    name: String,
    on_harnesses: Vec<&'a PairedCase<'a>>,
    tallies: Vec<TallyPair>,
    /// The baseline's mean and the candidate's, if both have one on some harness.
    means: Option<[f64; 2]>,
}

impl<'a> Task<'a> {
    fn new(name: String, on_harnesses: Vec<&'a PairedCase<'a>>) -> Self {
        let tallies: Vec<_> = on_harnesses
            .iter()
            .map(|case| case.deciding_tally())
            .collect();
        let means = Estimate::of(&tallies).map(|estimate| estimate.means());
        Self {
            name,
            on_harnesses,
            tallies,
            means,
        }
    }

    fn lift(&self) -> CaseLift {
        let [control_arm, variant_arm] = sample::arms(self.on_harnesses.iter().copied());
        let lift = self
            .means
            .map(|[baseline, candidate]| tidy(candidate - baseline));
        CaseLift {
            case: self.name.clone(),
            control_arm,
            variant_arm,
            lift,
        }
    }
}

/// The tasks that were scored in both arms, and for whose every arm `holds`.
fn names_where(tasks: &[Task], holds: impl Fn(&Tally) -> bool) -> Vec<String> {
    let fits = |task: &&Task| {
        task.means.is_some()
            && task
                .tallies
                .iter()
                .all(|pair| holds(&pair.baseline) && holds(&pair.candidate))
    };
    tasks
        .iter()
        .filter(fits)
        .map(|task| task.name.clone())
        .collect()
}

fn stored(look: &Look) -> Lift {
    let [baseline, variant] = look.estimate.means().map(tidy);
    Lift {
        baseline,
        variant,
        lift: tidy(look.estimate.lift()),
        interval: ends(look.interval),
        verdict: look.verdict,
    }
}

/// A lift that merely cannot tell yet, but points the same way, does not disagree.
fn is_at_odds(clear: &Lift, other: &Lift) -> bool {
    clear.verdict.has_direction()
        && (other.verdict == ComparisonVerdict::NoEffect || other.lift * clear.lift <= 0.0)
}

/// `started` is when the run began.
pub fn provisional(sample: &Sample, started: Timestamp) -> Option<Provisional> {
    let scored = sample
        .attempts()
        .filter(|graded| graded.outcome.is_scored());
    let reused: Vec<_> = scored
        .filter_map(|graded| graded.attempt.reused_from.as_ref())
        .collect();
    let oldest = reused.iter().map(|source| source.started).min()?;
    Some(Provisional {
        attempts: reused.len() as u32,
        oldest,
        age_seconds: started.duration_since(oldest).as_secs().max(0) as f64,
        expires: oldest
            .checked_add(Provisional::LIFETIME)
            .unwrap_or(Timestamp::MAX),
    })
}
