//! Records made from strings of outcomes.

use evalctl_record::stats::{self, Schedule, Slot, Slots};
use evalctl_record::{
    Attempt, CONTROL, CaseInfo, CheckResult, Comparison, EnvironmentInfo, EvalInfo, Outcome,
    Record, RunState,
};

pub fn outcome(letter: char) -> Outcome {
    match letter {
        'P' => Outcome::Pass,
        'f' => Outcome::Fail,
        'E' => Outcome::Error,
        's' => Outcome::Skipped,
        'c' => Outcome::Cancelled,
        _ => panic!("no outcome is written {letter}"),
    }
}

/// `passed` passes and then failures, `of` in all.
pub fn counts(passed: usize, of: usize) -> String {
    "P".repeat(passed) + &"f".repeat(of - passed)
}

pub fn check(name: &str, letter: char) -> CheckResult {
    CheckResult {
        name: name.into(),
        turn: 1,
        outcome: outcome(letter),
        ..Default::default()
    }
}

/// One eval, from rows of harness, environment, case and a letter for each run.
pub fn record(rows: &[(&str, &str, &str, &str)]) -> Record {
    let mut eval = EvalInfo {
        name: "median".into(),
        compared: true,
        margin: 0.1,
        ..Default::default()
    };
    let mut attempts = Vec::new();
    for &(harness, environment, case, letters) in rows {
        if !eval.harnesses.iter().any(|known| known == harness) {
            eval.harnesses.push(harness.into());
        }
        if !eval
            .environments
            .iter()
            .any(|known| known.name == environment)
        {
            eval.environments.push(EnvironmentInfo {
                name: environment.into(),
                ..Default::default()
            });
        }
        if !eval.cases.iter().any(|known| known.name == case) {
            eval.cases.push(CaseInfo {
                name: case.into(),
                ..Default::default()
            });
        }
        eval.runs = eval.runs.max(letters.len() as u32);
        for (run, letter) in (1..).zip(letters.chars()) {
            attempts.push(Attempt {
                id: attempts.len() as u32 + 1,
                eval: eval.name.clone(),
                case: case.into(),
                harness: harness.into(),
                environment: environment.into(),
                run,
                outcome: outcome(letter),
                ..Default::default()
            });
        }
    }
    Record {
        state: RunState::Finished,
        evals: vec![eval],
        attempts,
        ..Default::default()
    }
}

/// One case on one harness.
pub fn pair(control: &str, variant: &str) -> Record {
    record(&[
        ("agent", CONTROL, "one", control),
        ("agent", "with-skill", "one", variant),
    ])
}

/// One eval for each record, named "task 0" and so on.
pub fn joined(records: impl IntoIterator<Item = Record>) -> Record {
    let mut all = Record {
        state: RunState::Finished,
        ..Record::default()
    };
    for mut one in records {
        let name = format!("task {}", all.evals.len());
        for attempt in one.attempts {
            all.attempts.push(Attempt {
                id: all.attempts.len() as u32 + 1,
                eval: name.clone(),
                ..attempt
            });
        }
        all.evals.push(EvalInfo {
            name,
            ..one.evals.remove(0)
        });
    }
    all
}

/// The attempt that `script` has for a slot.
pub fn scripted(script: &Record, slot: Slot) -> Attempt {
    let blank = Slots::of(script).blank(slot);
    let is_due = |it: &&Attempt| {
        (&it.eval, &it.case, it.arm(), it.run) == (&blank.eval, &blank.case, blank.arm(), blank.run)
    };
    Attempt {
        id: slot.id,
        ..script.attempts.iter().find(is_due).unwrap().clone()
    }
}

/// Runs the attempts of `script` that `--until-clear` asks for, in waves of `settings.jobs`.
pub fn until_clear(mut script: Record) -> Record {
    script.settings.until_clear = true;
    let mut schedule = Schedule::new(&script, Vec::new());
    loop {
        let wave: Vec<_> = std::iter::from_fn(|| schedule.next())
            .take(script.settings.jobs.max(1) as usize)
            .collect();
        if wave.is_empty() {
            break;
        }
        for slot in wave {
            schedule.finish(slot, scripted(&script, slot));
        }
    }
    script.attempts = schedule.into_attempts();
    concluded(script)
}

pub fn concluded(mut record: Record) -> Record {
    record.tally();
    stats::conclude(&mut record);
    record
}

pub fn comparison(record: Record) -> Comparison {
    concluded(record).comparisons.remove(0)
}

#[track_caller]
pub fn assert_near(found: [f64; 2], expected: [f64; 2]) {
    assert!(
        (0..2).all(|end| (found[end] - expected[end]).abs() < 6e-5),
        "{found:?} is not {expected:?}"
    );
}
