//! The words for what the statistics found. Each thing is worded by one function here, and every
//! report calls it, so no two reports can disagree.

mod attempt;
mod comparison;
mod effort;
mod headline;
mod labels;
mod names;
mod run;
mod server;
mod study;
mod trend;

pub use attempt::{check_remarks, check_scoring, reuse_remark, score_remark, shows_scores};
pub use comparison::{
    PROVISIONAL, WITHHELD, case_lifts, comparison_note, interval_range, measure_name, qualifiers,
    stopping_remark, terms, verdict_label, verdict_word,
};
pub use effort::{EffortWords, effort_claims, effort_note};
pub use headline::{eval_headline, headline_of, leading, run_headline};
pub use labels::{agreement, judges_compared, label_remark};
pub use names::ArmNames;
pub use run::{
    caveats, is_provisional, overall_diagnoses, overall_notes, run_tags, status, test_counts,
    totals,
};
pub use server::{call_facts, call_remarks, call_title, servers_left_out};
pub use study::StudyWords;
pub use trend::decline;
