//! Reads the diagnostic arms: is it the skill's description that fails, or its body?

use super::design::Design;
use super::lift::{Look, Reading, Rule};
use super::sample::{Sample, compared_outcome};
use super::words::points;
use crate::ComparisonVerdict::{CantTell, Helped, Hurt};
use crate::{Attempt, CONTROL, Comparison, Diagnosis, DiagnosticArm, ExposureKind, Fact, Finding};

/// A body is called bad only once a lift of this size is ruled out for it.
const LARGE_LIFT: f64 = 0.35;

/// One reading for each variant and harness that diagnostic arms ran beside.
pub fn diagnose(
    design: &Design,
    attempts: &[&Attempt],
    comparisons: &[Comparison],
) -> Vec<Diagnosis> {
    let explains = |arm: &Comparison, variant: &str| {
        let environment = design.eval.environment(&arm.variant);
        environment.is_some_and(|it| {
            it.diagnostic.is_some() && it.explains.as_deref().is_none_or(|it| it == variant)
        })
    };
    let read = |variant: &Comparison| {
        let beside =
            |arm: &&Comparison| arm.pooled == variant.pooled && arm.harness == variant.harness;
        let arms: Vec<_> = comparisons
            .iter()
            .filter(beside)
            .filter(|arm| explains(arm, &variant.variant))
            .collect();
        let evidence = (!arms.is_empty()).then_some(Evidence {
            design,
            attempts,
            variant,
            arms,
        })?;
        let (finding, message) = evidence.read();
        let Comparison {
            eval,
            harness,
            variant,
            ..
        } = variant;
        Some(Diagnosis {
            eval: eval.clone(),
            harness: harness.clone(),
            variant: variant.clone(),
            finding,
            message,
        })
    };
    comparisons
        .iter()
        .filter(|comparison| comparison.diagnostic.is_none())
        .filter_map(read)
        .collect()
}

struct Evidence<'a> {
    design: &'a Design<'a>,
    attempts: &'a [&'a Attempt],
    variant: &'a Comparison,
    arms: Vec<&'a Comparison>,
}

impl<'a> Evidence<'a> {
    fn read(&self) -> (Finding, String) {
        if self
            .arm(DiagnosticArm::Control)
            .is_some_and(|arm| matches!(arm.verdict, Helped | Hurt))
        {
            let message = "The control differs from itself, by chance or because something changed during the run. \
                           Run again before you trust any verdict of this eval.";
            return (Finding::Noisy, message.to_owned());
        }
        if self.variant.verdict == Helped {
            return self.when_it_helps();
        }
        let forced: Vec<_> = [DiagnosticArm::Prompted, DiagnosticArm::AsRule]
            .into_iter()
            .filter_map(|arm| self.arm(arm))
            .collect();
        match forced.iter().find(|arm| arm.verdict == Helped) {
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
            Some(placebo) if placebo.verdict == Helped => {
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

    fn when_the_body_helps(&self, forced: &Comparison) -> (Finding, String) {
        let how = match forced.diagnostic {
            Some(DiagnosticArm::Prompted) => "when the prompt tells the agent to use it",
            _ => "as an always-on rule",
        };
        let (used, known) = self.uses(self.variant);
        let falls_short = self.variant.verdict != CantTell || self.beats(forced, self.variant);
        if known > 0 && 2 * used <= known {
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

    fn when_nothing_helps(&self, forced: &[&Comparison]) -> (Finding, String) {
        // An arm says nothing of the body when the agent mostly did not read it, even though it was told to.
        let was_read = |arm: &&Comparison| {
            let (used, known) = self.uses(arm);
            2 * used >= known
        };
        let read: Vec<_> = forced.iter().copied().filter(was_read).collect();
        let names: Vec<_> = read.iter().map(|arm| arm.variant.as_str()).collect();
        let Some(look) = self.look(&[CONTROL], &names) else {
            return (
                Finding::Unclear,
                "No scored attempt is known to have read the skill's body.".to_owned(),
            );
        };
        let room = self
            .variant
            .control_arm
            .rate()
            .map_or(0.0, |rate| 1.0 - rate);
        if room < LARGE_LIFT && look.reading != Reading::Hurt {
            let message = "The control mostly passes already, which leaves the skill little to add. Try harder cases.";
            return (Finding::Unclear, message.to_owned());
        }
        if look.interval.high < LARGE_LIFT && look.estimate.lift() <= self.variant.margin {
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

    fn arm(&self, kind: DiagnosticArm) -> Option<&'a Comparison> {
        self.arms
            .iter()
            .copied()
            .find(|arm| arm.diagnostic == Some(kind))
    }

    fn beats(&self, better: &Comparison, worse: &Comparison) -> bool {
        self.look(&[&worse.variant], &[&better.variant])
            .is_some_and(|look| look.reading == Reading::Helped)
    }

    fn attempts_in(&self, environments: &[&str]) -> impl Iterator<Item = &'a Attempt> {
        let on_harness =
            |attempt: &&Attempt| self.variant.pooled || attempt.harness == self.variant.harness;
        self.attempts
            .iter()
            .copied()
            .filter(on_harness)
            .filter(|it| environments.contains(&it.environment.as_str()))
    }

    /// Some environments against others, as a comparison on its own.
    fn look(&self, base: &[&str], other: &[&str]) -> Option<Look> {
        let sample = Sample::new(
            self.attempts_in(base),
            self.attempts_in(other),
            compared_outcome,
        );
        let rule = Rule::new(1, self.variant.margin, self.design.cap());
        Some(rule.look(sample.estimate(compared_outcome)?, sample.runs()))
    }

    /// In how many attempts a skill that the control lacks was used, and in how many that is known.
    fn uses(&self, arm: &Comparison) -> (usize, usize) {
        let control = self.design.eval.control();
        let shared = |name: &str| {
            control.is_some_and(|control| control.skills.iter().any(|skill| skill.name == name))
        };
        let (mut used, mut known) = (0, 0);
        for attempt in self
            .attempts_in(&[&arm.variant])
            .filter(|attempt| attempt.outcome.is_scored())
        {
            let own = attempt
                .exposure
                .iter()
                .filter(|it| it.kind == ExposureKind::Skill && !shared(&it.name));
            let facts: Vec<_> = own.map(|exposure| exposure.used).collect();
            used += usize::from(facts.contains(&Fact::Yes));
            known += usize::from(
                facts.contains(&Fact::Yes) || !facts.is_empty() && !facts.contains(&Fact::Unknown),
            );
        }
        (used, known)
    }
}
