//! Reads the diagnostic arms: is it the skill's description that fails, or its body?

use evalctl_base::text::plural;

use super::comparisons::Compared;
use super::design::Part;
use super::lift::{Estimate, Look, Rule};
use super::results::Results;
use super::sample::Sample;
use super::words::points;
use crate::ComparisonVerdict::{CantTell, Helped, Hurt};
use crate::{Attempt, Diagnosis, DiagnosticArm, Exposure, ExposureKind, Fact, Finding};

/// A body is called bad only once a lift of this size is ruled out for it.
const LARGE_LIFT: f64 = 0.35;

/// One reading for each variant and harness that diagnostic arms ran beside. `compared` is one
/// eval's, or a suite's.
pub fn diagnose(results: &Results, compared: &[Compared]) -> Vec<Diagnosis> {
    let mut diagnoses = Vec::new();
    for variant in compared
        .iter()
        .filter(|it| it.planned.diagnostic.is_none() && it.comparison.is_against_control())
    {
        let arms: Vec<_> = compared
            .iter()
            .filter(|arm| explains(results, arm, variant))
            .collect();
        if arms.is_empty() {
            continue;
        }
        let (finding, message) = Evidence {
            results,
            variant,
            arms,
        }
        .read();
        let names = &variant.comparison;
        diagnoses.push(Diagnosis {
            eval: names.eval.clone(),
            harness: names.harness.clone(),
            variant: names.variant.clone(),
            finding,
            message,
        });
    }
    diagnoses
}

fn explains(results: &Results, arm: &Compared, variant: &Compared) -> bool {
    let planned = arm.planned;
    if planned.diagnostic.is_none()
        || planned.in_suite.is_some()
        || planned.harness != variant.planned.harness
    {
        return false;
    }
    let environment = planned
        .parts
        .first()
        .and_then(|part| results.design.evals[part.eval].environment(&planned.candidate));
    // The control's twin names no variant, and speaks for all of them.
    environment.is_some_and(|it| {
        it.explains
            .as_ref()
            .is_none_or(|name| *name == variant.planned.candidate)
    })
}

struct Evidence<'a> {
    results: &'a Results<'a>,
    variant: &'a Compared<'a>,
    /// The diagnostic arms, each against the control.
    arms: Vec<&'a Compared<'a>>,
}

impl<'a> Evidence<'a> {
    fn read(&self) -> (Finding, String) {
        if self
            .arm(DiagnosticArm::Control)
            .is_some_and(|arm| arm.comparison.verdict.has_direction())
        {
            let message = "The control differs from itself, by chance or because something changed during the run. \
                           Run again before you trust any verdict of this eval.";
            return (Finding::Noisy, message.to_owned());
        }
        if self.variant.comparison.verdict == Helped {
            return self.when_it_helps();
        }
        let forced: Vec<_> = [DiagnosticArm::Prompted, DiagnosticArm::AsRule]
            .into_iter()
            .filter_map(|arm| self.arm(arm))
            .collect();
        match forced.iter().find(|arm| arm.comparison.verdict == Helped) {
            Some(arm) => self.when_the_body_helps(arm),
            None if forced.is_empty() => {
                let message = "It has not been shown to help. The prompted and as-rule arms tell a bad description \
                               from a bad body.";
                (Finding::Unclear, message.to_owned())
            }
            None => self.when_nothing_helps(&forced),
        }
    }

    fn when_it_helps(&self) -> (Finding, String) {
        match self.arm(DiagnosticArm::Placebo) {
            Some(placebo) if self.beats(self.variant, placebo) => (
                Finding::Works,
                "It helps as it is, and more than a placebo of the same length.".to_owned(),
            ),
            Some(placebo) if placebo.comparison.verdict == Helped => {
                let message = "A placebo of the same length helps too, and is not clearly worse: the gain may not \
                               come from what the skill says.";
                (Finding::Placebo, message.to_owned())
            }
            Some(_) => (
                Finding::Works,
                "It helps as it is, though it has not yet clearly beaten a placebo.".to_owned(),
            ),
            None => (Finding::Works, "It helps as it is.".to_owned()),
        }
    }

    fn when_the_body_helps(&self, forced: &Compared) -> (Finding, String) {
        let how = match forced.planned.diagnostic {
            Some(DiagnosticArm::Prompted) => "when the prompt tells the agent to use it",
            _ => "as an always-on rule",
        };
        let (used, known) = self.uses(self.variant);
        let falls_short =
            self.variant.comparison.verdict != CantTell || self.beats(forced, self.variant);
        let name_only = self
            .own_skills(self.variant)
            .iter()
            .filter(|skills| skills.iter().any(|skill| skill.is_name_only()))
            .count();
        if name_only > 0 && (known == 0 || used < known) {
            let message = format!(
                "The body helps {how}, but in {} the agent listed the skill without its description, so a \
                 better one would not help. Install fewer skills, or give this one a name that says when to use it.",
                plural(name_only, "attempt")
            );
            (Finding::Undescribed, message)
        } else if known > 0 && 2 * used <= known {
            let message = format!(
                "Bad description: the body helps {how}, but left alone the agent used the skill in {used} of {known} \
                 attempts. Make the description say when to use it."
            );
            (Finding::BadDescription, message)
        } else if falls_short && (known == 0 || used < known) {
            let message = format!(
                "Bad description: the body helps {how}, and not when the agent is left to find it. Make the \
                 description say when to use it."
            );
            (Finding::BadDescription, message)
        } else {
            (
                Finding::Unclear,
                format!("The body helps {how}. As it is, the skill has not been shown to help."),
            )
        }
    }

    fn when_nothing_helps(&self, forced: &[&Compared]) -> (Finding, String) {
        // An arm says nothing of the body when the agent mostly did not read it, even though it was
        // told to.
        let was_read = |arm: &&Compared| {
            let (used, known) = self.uses(arm);
            2 * used >= known
        };
        let read: Vec<_> = forced.iter().copied().filter(was_read).collect();
        let Some(look) = self.against_control(&read) else {
            return (
                Finding::Unclear,
                "No scored attempt is known to have read the skill's body.".to_owned(),
            );
        };
        let [control, _] = look.estimate.means();
        if 1.0 - control < LARGE_LIFT && look.verdict != Hurt {
            let message = "The control mostly passes already, which leaves the skill little to add. Try harder cases.";
            return (Finding::Unclear, message.to_owned());
        }
        if look.interval.high < LARGE_LIFT && look.estimate.lift() <= self.variant.comparison.margin
        {
            let message = format!(
                "Bad body: even when the agent is made to read the skill, its lift is {} points, and at most {}. \
                 Rewrite what it says; a better description will not help.",
                points(look.estimate.lift()),
                points(look.interval.high)
            );
            return (Finding::BadBody, message);
        }
        (
            Finding::Unclear,
            "More runs are needed to tell a bad description from a bad body.".to_owned(),
        )
    }

    fn arm(&self, kind: DiagnosticArm) -> Option<&'a Compared<'a>> {
        self.arms
            .iter()
            .copied()
            .find(|arm| arm.planned.diagnostic == Some(kind))
    }

    fn beats(&self, better: &Compared, worse: &Compared) -> bool {
        let mut sample = Sample::default();
        for part in &self.variant.planned.parts {
            let measure = self.results.design.evals[part.eval].measure;
            sample.add(
                self.attempts_beside(part, worse),
                self.attempts_beside(part, better),
                measure,
            );
        }
        self.look(&sample)
            .is_some_and(|look| look.verdict == Helped)
    }

    /// Several arms taken as one, against the control.
    fn against_control(&self, arms: &[&Compared]) -> Option<Look> {
        let mut sample = Sample::default();
        for part in &self.variant.planned.parts {
            let [control, _] = part.arms();
            let together = arms.iter().flat_map(|arm| self.attempts_beside(part, arm));
            sample.add(
                self.results.needed(control),
                together,
                self.results.design.evals[part.eval].measure,
            );
        }
        self.look(&sample)
    }

    /// The attempts of `arm` in the eval and on the harness of `part`.
    fn attempts_beside(&self, part: &Part, arm: &Compared) -> impl Iterator<Item = &'a Attempt> {
        let beside = arm
            .planned
            .parts
            .iter()
            .filter(|own| own.eval == part.eval && own.baseline == part.baseline);
        beside.flat_map(|own| self.results.needed(own.arms()[1]))
    }

    /// A reading decides no verdict, so each of its comparisons stands on its own.
    fn look(&self, sample: &Sample) -> Option<Look> {
        let planned = self.variant.planned;
        let rule = Rule::new(1, planned.rule.margin, planned.rule.cap());
        Some(rule.look(Estimate::of(&sample.deciding_tallies())?, sample.runs()))
    }

    /// In how many attempts a skill that the control lacks was used, and in how many that is known.
    fn uses(&self, arm: &Compared) -> (usize, usize) {
        let mut used = 0;
        let mut known = 0;
        for skills in self.own_skills(arm) {
            let facts: Vec<_> = skills.iter().map(|skill| skill.used).collect();
            if facts.contains(&Fact::Yes) {
                used += 1;
                known += 1;
            } else if !facts.is_empty() && !facts.contains(&Fact::Unknown) {
                known += 1;
            }
        }
        (used, known)
    }

    /// For each scored attempt of `arm`, how far the skills got that the control lacks.
    fn own_skills(&self, arm: &Compared) -> Vec<Vec<&'a Exposure>> {
        let mut of_attempts = Vec::new();
        for part in &arm.planned.parts {
            let control = self.results.design.evals[part.eval].control();
            let is_own = |it: &&Exposure| {
                let mut shared = control.iter().flat_map(|control| &control.skills);
                it.kind == ExposureKind::Skill && !shared.any(|skill| skill.name == it.name)
            };
            let [_, candidate] = part.arms();
            for attempt in self.results.needed(candidate) {
                if attempt.outcome.is_scored() {
                    of_attempts.push(attempt.exposure.iter().filter(is_own).collect());
                }
            }
        }
        of_attempts
    }
}
