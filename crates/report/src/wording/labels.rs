//! How the judge compares with a person's labels, in words.

use evalctl_base::text::plural;
use evalctl_record::{Agreement, Attempt, CheckResult, JudgesCompared, Label, Record};

use crate::text::percent;

pub fn agreement(arm: &Agreement) -> String {
    let [low, high] = arm.interval.map(percent);
    let mut text = format!(
        "agrees with {} of {} (95% interval {low} to {high})",
        arm.agreed,
        plural(arm.labelled as usize, "label"),
    );
    for (count, how) in [(arm.too_kind, "passed"), (arm.too_harsh, "failed")] {
        if count > 0 {
            text += &format!("; it wrongly {how} {count}");
        }
    }
    text
}

pub fn judges_compared(compared: &JudgesCompared) -> String {
    let which = match (
        compared.is_clear,
        compared.agreed.cmp(&compared.earlier_agreed),
    ) {
        (_, std::cmp::Ordering::Equal) => "they agree equally well",
        (true, std::cmp::Ordering::Greater) => "the new judge agrees better",
        (true, std::cmp::Ordering::Less) => "the earlier judge agreed better",
        (false, _) => "so few labels cannot tell which is better",
    };
    format!(
        "of the same {}, {} agrees with {}, and {} agreed with {} before: {which}",
        plural(compared.labelled as usize, "label"),
        compared.judge,
        compared.agreed,
        compared.earlier_judge,
        compared.earlier_agreed,
    )
}

/// `None` for a check with no yes or no from a person.
pub fn label_remark(record: &Record, attempt: &Attempt, check: &CheckResult) -> Option<String> {
    let agrees = Label::agrees(&record.labels, attempt, check)?;
    let answer = if check.judge_said_yes()? == agrees {
        "yes"
    } else {
        "no"
    };
    let judge = if agrees { "agrees" } else { "disagrees" };
    Some(format!("It is labelled {answer}, so the judge {judge}."))
}
