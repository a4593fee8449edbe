//! Makes an eval's arms from its harnesses and environments.

use std::sync::Arc;

use anyhow::Result;
use evalctl_gateway::model::Providers;
use evalctl_record::DiagnosticArm;
use evalctl_spec::{Environment, Eval, VariantSettings};

use super::arm::Prompt;
use super::{Arm, diagnostics};
use crate::harness::{Catalog, Harness, Kind};

pub(super) struct ArmMaker<'a> {
    pub catalog: &'a Catalog,
    pub providers: &'a Providers,
    pub diagnostics: &'a [DiagnosticArm],
}

impl ArmMaker<'_> {
    /// The arms harness by harness, each once. `environments` are those of the eval that run.
    pub fn arms(
        &self,
        eval: &Eval,
        harnesses: &[Harness],
        environments: &[Arc<Environment>],
    ) -> Result<Vec<Arm>> {
        let mut arms: Vec<Arm> = Vec::new();
        for harness in harnesses {
            let mut of_harness = Vec::new();
            for environment in environments {
                of_harness.push(self.plain_arm(
                    harness,
                    environment,
                    eval.settings_of(&environment.name),
                )?);
            }
            of_harness.extend(diagnostics::arms(self.diagnostics, &of_harness));

            for arm in of_harness {
                match arms.iter_mut().find(|earlier| earlier.id() == arm.id()) {
                    Some(earlier) => earlier.stands_for.extend(arm.stands_for),
                    None => arms.push(arm),
                }
            }
        }
        Ok(arms)
    }

    fn plain_arm(
        &self,
        harness: &Harness,
        environment: &Arc<Environment>,
        settings: Option<&VariantSettings>,
    ) -> Result<Arm> {
        let mut arm = Arm {
            harness: harness.clone(),
            environment: environment.clone(),
            prompt: Prompt::default(),
            stands_for: vec![harness.id()],
            baselines: None,
            diagnostic: None,
            explains: None,
        };
        if let Some(settings) = settings {
            arm.harness = self.changed_harness(harness, settings)?;
            arm.prompt.template = settings.prompt.clone();
            arm.baselines = settings.baselines.clone();
        }
        Ok(arm)
    }

    /// The harness that a variant runs on in place of one of the eval's.
    pub fn changed_harness(
        &self,
        harness: &Harness,
        settings: &VariantSettings,
    ) -> Result<Harness> {
        // Whoever asks for `solution` or `none` wants no agent to run and nothing to be spent, in
        // any arm.
        if settings.harness.is_empty() || matches!(harness.kind(), Kind::Solution | Kind::None) {
            return Ok(harness.clone());
        }
        self.catalog
            .resolve(&settings.harness.apply(harness.choice()), self.providers)
    }
}
