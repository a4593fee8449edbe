//! A cell's course over many runs, in words.

use evalctl_base::text::plural;
use evalctl_record::LiftMeasure;
use evalctl_record::store::short_id;
use evalctl_record::trend::Decline;

use crate::text::percent;

pub fn decline(decline: &Decline) -> String {
    let measure = match decline.measure {
        LiftMeasure::Pass => "pass rate",
        LiftMeasure::Score => "score",
    };
    let recent = match decline.recent_runs {
        1 => "in this run".to_owned(),
        count => format!("over the last {count} runs"),
    };
    format!(
        "its {measure} is {} {recent}, below the {} of {} up to {} (run {})",
        percent(decline.now),
        percent(decline.level),
        plural(decline.level_runs, "run"),
        decline.level_timestamp.strftime("%Y-%m-%d"),
        short_id(&decline.level_run_id)
    )
}
