//! What each part of a file adds, from attempts that each had only some of the parts.

mod edits;
mod fit;
mod sections;

pub use edits::EditEffects;
pub use sections::{SectionEffect, section_effects, smallest_named};

use crate::Draw;

/// A draw, and what came of it.
#[derive(Clone, Debug)]
pub struct Trial {
    pub draw: Draw,
    /// From 0 to 1; `None` for an attempt that was lost.
    pub value: Option<f64>,
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
    if count > 0.0 { sum / count } else { 0.0 }
}
