//! Gets every cell ready before the first attempt starts, so that a broken image or `setup` costs nothing.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use futures_util::{FutureExt, StreamExt, stream};

use super::archive::Aliases;
use super::images::sandbox_spec;
use super::{Runner, control, resume};
use crate::error::Error;
use crate::plan::Slot;
use crate::record::{LimitsInfo, Record};
use crate::sandbox::{Image, Kind};

/// The image of each eval, harness and arm.
#[derive(Default)]
pub struct Cells {
    images: HashMap<(usize, usize, usize), Image>,
    /// By eval and harness: an arm is not worth paying for without the ones that it is compared with.
    failures: BTreeMap<(usize, usize), String>,
}

impl Cells {
    /// `None` for a cell among the failures.
    pub fn get(&self, slot: Slot) -> Option<&Image> {
        self.images.get(&(slot.eval, slot.harness, slot.arm))
    }

    pub fn failures(&self) -> impl Iterator<Item = (usize, usize, &str)> {
        self.failures.iter().map(|((eval, harness), reason)| (*eval, *harness, reason.as_str()))
    }

    /// Puts images and limits in the record. Attempts from before a resume must have had the same image.
    pub async fn describe(&self, runner: &Runner, record: &mut Record) -> Result<()> {
        let is_contained = runner.lab.backend.kind() != Kind::Local;
        let has_results = !record.attempts.is_empty();
        for ((eval, _, arm), image) in self.images.iter().filter(|_| is_contained) {
            let info = &mut record.evals[*eval].environments[*arm];
            if has_results && info.image_digest.as_ref().is_some_and(|earlier| *earlier != image.digest) {
                return Err(resume::changed_since(&format!("the image of environment `{}`", info.name)).into());
            }
            let asked = sandbox_spec(&runner.plan.evals[*eval].arms[*arm].environment, image).limits;
            let limits = runner.lab.backend.grant(asked).await?;
            info.limits = Some(LimitsInfo { cpus: limits.cpus, memory_bytes: limits.memory, pids: limits.pids.into() });
            info.image_digest = Some(image.digest.clone());
        }
        Ok(())
    }
}

pub async fn prepare(runner: &Runner) -> Cells {
    let firsts = runner.plan.slots.iter().filter(|slot| slot.run == 1 && slot.case == 0);
    let work: Vec<_> =
        firsts.map(|slot| prepare_cell(runner, *slot).map(move |image| (*slot, image)).boxed()).collect();
    let mut results = stream::iter(work).buffered(runner.plan.jobs);

    let mut cells = Cells::default();
    while let Some((slot, result)) = results.next().await {
        match result {
            Ok(image) => drop(cells.images.insert((slot.eval, slot.harness, slot.arm), image)),
            Err(error) => {
                let Error { message, hint, .. } = Error::from_any(&error);
                let hint = hint.map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
                let reason = format!("environment `{}`: {message}{hint}", runner.plan.task(slot).environment().name);
                let reason = runner.archive.clean_text(&reason, &Aliases::default());
                cells.failures.entry((slot.eval, slot.harness)).or_insert(reason);
            }
        }
    }
    cells
}

async fn prepare_cell(runner: &Runner, slot: Slot) -> Result<Image> {
    let (lab, task) = (&runner.lab, runner.plan.task(slot));
    lab.composer.blueprint(task).await?;
    let image = lab.image(task).await?;
    lab.backend.baseline(&image, &sandbox_spec(task.environment(), &image)).await?;
    control::refuse_held_skills(&lab.backend, task, &image).await?;
    lab.probe(task, &image).await?;
    Ok(image)
}
