//! The comparisons that a run's header fixes before any result is seen, and the rule by which each
//! is read.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::lift::Rule;
use crate::HarnessId;
use crate::{
    ArmId, ArmPair, Comparison, Contrast, DiagnosticArm, EvalInfo, GateInfo, LiftMeasure, Record,
    Settings,
};

pub struct Design<'a> {
    pub evals: &'a [EvalInfo],
    pub settings: &'a Settings,
    /// Each eval's arms.
    pub arms: Vec<Vec<ArmId>>,
    /// Each eval's own comparisons.
    pub own: Vec<Vec<Planned>>,
    /// The comparisons over the evals that share a variant.
    pub overall: Vec<Planned>,
    /// How many ways the 5% is split with earlier runs that made the same claim.
    claims: u32,
}

/// One comparison that is to be made.
pub struct Planned {
    pub baseline: String,
    pub candidate: String,
    /// `None` when it pools harnesses.
    pub harness: Option<HarnessId>,
    pub diagnostic: Option<DiagnosticArm>,
    pub parts: Vec<Part>,
    pub measure: LiftMeasure,
    pub gate: GateInfo,
    pub rule: Rule,
    /// The position in `overall` of the suite's comparison that decides in its place.
    pub in_suite: Option<usize>,
}

/// Two arms of one eval, by their positions in the record's `evals` and in that eval's arms.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub eval: usize,
    pub baseline: usize,
    pub candidate: usize,
}

/// Evals whose attempts are scheduled together, round by round: one eval, or all those of a suite.
pub struct Batch {
    pub evals: Vec<usize>,
    pub is_suite: bool,
}

impl<'a> Design<'a> {
    pub fn of(record: &'a Record) -> Self {
        Self::with_contrasts(
            record,
            record.evals.iter().map(EvalInfo::contrasts).collect(),
        )
    }

    /// `contrasts` has a list for each of the record's evals.
    pub fn with_contrasts(record: &'a Record, contrasts: Vec<Vec<Contrast>>) -> Self {
        let arms = record.evals.iter().map(EvalInfo::arms).collect();
        let mut design = Self {
            evals: &record.evals,
            settings: &record.settings,
            arms,
            own: Vec::new(),
            overall: Vec::new(),
            claims: record.study.as_ref().map_or(1, |it| it.claim_family()),
        };
        for (eval, contrasts) in contrasts.iter().enumerate() {
            let planned = contrasts
                .iter()
                .map(|contrast| design.plan(eval, contrast, contrasts.len()))
                .collect();
            design.own.push(planned);
        }
        // Evals that each stopped early did so on their own results, which would bias a sum over
        // them.
        if record.settings.suite || !record.settings.until_clear {
            design.plan_overall(&contrasts);
        }

        let deciding_evals = design
            .own
            .iter()
            .filter(|own| own.iter().any(Planned::decides))
            .count();
        for planned in design
            .own
            .iter_mut()
            .flatten()
            .filter(|planned| planned.decides())
        {
            planned.rule = planned.rule.among_evals(deciding_evals as u32);
        }
        design
    }

    fn plan(&self, eval: usize, contrast: &Contrast, family: usize) -> Planned {
        let position = |arm: &ArmId| self.arms[eval].iter().position(|known| known == arm);
        let part = |pair: &ArmPair| {
            Some(Part {
                eval,
                baseline: position(&pair.baseline)?,
                candidate: position(&pair.candidate)?,
            })
        };
        self.planned(
            contrast,
            contrast.harness.clone(),
            contrast.pairs.iter().filter_map(part).collect(),
            family,
        )
    }

    /// Where the parts are of several evals, the narrowest margin and the strictest gate hold for
    /// all.
    fn planned(
        &self,
        named: &Contrast,
        harness: Option<HarnessId>,
        parts: Vec<Part>,
        family: usize,
    ) -> Planned {
        let evals = || parts.iter().map(|part| &self.evals[part.eval]);
        let margin = evals()
            .map(|eval| eval.margin)
            .fold(f64::INFINITY, f64::min);
        let mut cap = None;
        if self.settings.until_clear {
            cap = evals().map(|eval| eval.runs).max();
        }
        let mut gate = GateInfo::default();
        if named.diagnostic.is_none() {
            gate.min_pass_rate = evals()
                .filter_map(|eval| eval.gate.min_pass_rate)
                .reduce(f64::max);
            gate.min_lift = evals()
                .filter_map(|eval| eval.gate.min_lift)
                .reduce(f64::max);
            gate.max_loss = evals()
                .filter_map(|eval| eval.gate.max_loss)
                .reduce(f64::min);
        }
        let any_scores = evals().any(|eval| eval.measure == LiftMeasure::Score);
        Planned {
            baseline: named.baseline.clone(),
            candidate: named.candidate.clone(),
            harness,
            diagnostic: named.diagnostic,
            parts,
            measure: if any_scores {
                LiftMeasure::Score
            } else {
                LiftMeasure::Pass
            },
            gate,
            rule: Rule::new((family as u32).saturating_mul(self.claims), margin, cap)
                .with_gate(gate),
            in_suite: None,
        }
    }

    /// These comparisons split a 5% of their own.
    fn plan_overall(&mut self, contrasts: &[Vec<Contrast>]) {
        let mut sharing: IndexMap<(&str, &str), Vec<Member>> = IndexMap::new();
        for (eval, contrasts) in contrasts.iter().enumerate() {
            for (position, contrast) in contrasts.iter().enumerate() {
                // In a suite, a diagnostic arm must stop with the rest. Elsewhere it is read in its
                // own eval.
                if self.settings.suite || contrast.diagnostic.is_none() {
                    let members = sharing
                        .entry((&contrast.baseline, &contrast.candidate))
                        .or_default();
                    members.push(Member {
                        eval,
                        position,
                        contrast,
                    });
                }
            }
        }
        sharing.retain(|_, members| members.iter().any(|member| member.eval != members[0].eval));

        let pools: Vec<Pool> = sharing
            .values()
            .flat_map(|members| self.pools(members))
            .collect();
        let family = pools.len();
        for pool in pools {
            if self.settings.suite {
                for member in &pool.replaces {
                    self.own[member.eval][member.position].in_suite = Some(self.overall.len());
                }
            }
            self.overall
                .push(self.planned(pool.named, pool.harness, pool.parts, family));
        }
    }

    /// The comparisons over the evals that share two environments: one for each harness, and one
    /// that pools them.
    fn pools<'c>(&self, members: &[Member<'c>]) -> Vec<Pool<'c>> {
        let named = members[0].contrast;
        let mut by_harness: IndexMap<(&HarnessId, &ArmPair), Pool> = IndexMap::new();
        let mut pooled = Pool {
            named,
            harness: None,
            parts: Vec::new(),
            replaces: Vec::new(),
        };
        for member in members {
            let Some(harness) = &member.contrast.harness else {
                pooled.replaces.push(*member);
                continue;
            };
            let empty = || Pool {
                named,
                harness: Some(harness.clone()),
                parts: Vec::new(),
                replaces: Vec::new(),
            };
            let pool = by_harness
                .entry((harness, &member.contrast.pairs[0]))
                .or_insert_with(empty);
            let parts = &self.own[member.eval][member.position].parts;
            pool.parts.extend(parts);
            pool.replaces.push(*member);
            pooled.parts.extend(parts);
        }
        let mut pools: Vec<_> = by_harness.into_values().collect();
        // Pooling an arm that stands in for several harnesses would count its attempts twice.
        let different_arms: HashSet<_> = pooled.parts.iter().flat_map(Part::arms).collect();
        if pools.len() > 1 && different_arms.len() == 2 * pooled.parts.len() {
            pools.push(pooled);
        }
        pools
    }

    /// Whether the eval's `runs` is a cap. With nothing to compare, there is no reason to stop
    /// before it.
    pub fn stops_early(&self, eval: usize) -> bool {
        (self.settings.until_clear || self.evals[eval].regression_gate)
            && !self.own[eval].is_empty()
    }

    /// How many cases the run's regression gates watch, counting each on every harness.
    pub fn watched_cases(&self) -> usize {
        let mut count = 0;
        for (info, own) in self.evals.iter().zip(&self.own) {
            if info.regression_gate {
                count += info.cases.len() * own.iter().filter(|it| it.is_watched()).count();
            }
        }
        count
    }

    pub fn is_in_suite(&self, eval: usize) -> bool {
        self.own[eval]
            .iter()
            .any(|planned| planned.in_suite.is_some())
    }

    /// How many attempts one run of every case in every arm makes.
    pub fn round_size(&self, eval: usize) -> usize {
        self.arms[eval].len() * self.evals[eval].cases.len()
    }

    /// The batches in the order of their first evals.
    pub fn batches(&self) -> Vec<Batch> {
        let mut batches: Vec<Batch> = Vec::new();
        let mut suite: Option<usize> = None;
        for eval in 0..self.evals.len() {
            let is_suite = self.is_in_suite(eval);
            match suite {
                Some(position) if is_suite => batches[position].evals.push(eval),
                _ => {
                    if is_suite {
                        suite = Some(batches.len());
                    }
                    batches.push(Batch {
                        evals: vec![eval],
                        is_suite,
                    });
                }
            }
        }
        batches
    }

    /// A comparison with the plan's names, and no figures.
    pub fn blank(&self, planned: &Planned, eval: &str) -> Comparison {
        let mut comparison = Comparison {
            eval: eval.to_owned(),
            harness: planned
                .harness
                .as_deref()
                .unwrap_or(Comparison::POOLED)
                .into(),
            variant: planned.candidate.clone(),
            baseline: planned.baseline.clone(),
            measure: planned.measure,
            pooled: planned.harness.is_none(),
            diagnostic: planned.diagnostic,
            in_suite: planned.in_suite.is_some(),
            ..Comparison::default()
        };
        if let Some(harness) = &planned.harness
            && let Some(part) = planned.parts.first()
        {
            let if_other = |arm: usize| {
                Some(self.arms[part.eval][arm].harness.clone()).filter(|own| own != harness)
            };
            comparison.baseline_harness = if_other(part.baseline);
            comparison.variant_harness = if_other(part.candidate);
        }
        comparison
    }
}

impl Planned {
    /// Whether its result can fail the run, given that it is an eval's own or a suite's.
    pub fn decides(&self) -> bool {
        self.diagnostic.is_none() && self.in_suite.is_none()
    }

    /// Whether a regression gate follows its cases. A pooled comparison has none of its own.
    pub fn is_watched(&self) -> bool {
        self.decides() && self.harness.is_some()
    }

    /// The positions of the evals that it reads.
    pub fn evals(&self) -> IndexSet<usize> {
        self.parts.iter().map(|part| part.eval).collect()
    }
}

impl Part {
    pub fn arms(&self) -> [ArmAt; 2] {
        [
            ArmAt {
                eval: self.eval,
                arm: self.baseline,
            },
            ArmAt {
                eval: self.eval,
                arm: self.candidate,
            },
        ]
    }
}

/// One arm of one eval, by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArmAt {
    pub eval: usize,
    pub arm: usize,
}

/// One eval's contrast between two environments that other evals have too.
#[derive(Clone, Copy)]
struct Member<'c> {
    eval: usize,
    /// Its position among the eval's own comparisons.
    position: usize,
    contrast: &'c Contrast,
}

/// What one overall comparison is made of.
struct Pool<'c> {
    /// A contrast with the names of its two environments.
    named: &'c Contrast,
    harness: Option<HarnessId>,
    parts: Vec<Part>,
    /// The evals' own comparisons that ask the same question.
    replaces: Vec<Member<'c>>,
}
