//! Shows a run's events: live bars on a terminal, and plain lines elsewhere.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use console::style;
use evalctl_base::text::{plural, shorten};
use evalctl_engine::run::{Event, Observer};
use evalctl_record::store::StoredRun;
use evalctl_record::{Attempt, Outcome};
use evalctl_report::text::{clean, duration, one_line, usd};
use evalctl_report::{self as report, View};
use evalctl_spec::DEFAULT_CASE;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::Output;

const REASON_CHARACTERS: usize = 200;
const TICK: Duration = Duration::from_millis(120);

struct Progress {
    output: Output,
    /// Where each attempt's steps go, if anywhere.
    steps: Option<Stream>,
    /// Hidden when standard error is no terminal.
    bars: MultiProgress,
    preparing: Option<ProgressBar>,
    overall: Option<ProgressBar>,
    running: HashMap<u32, ProgressBar>,
    total: usize,
    done: usize,
    reused: usize,
    passed: usize,
    failed: usize,
    errors: usize,
    spent_usd: f64,
}

#[derive(Clone, Copy)]
enum Stream {
    Stdout,
    Stderr,
}

/// `stdout_is_taken` says that a template will fill standard output.
pub fn observer(output: Output, output_logs: bool, stdout_is_taken: bool) -> Observer {
    let steps = if !output_logs {
        None
    } else if output.json || stdout_is_taken {
        Some(Stream::Stderr)
    } else {
        Some(Stream::Stdout)
    };
    let progress = Mutex::new(Progress {
        output,
        steps,
        bars: crate::logging::bars().clone(),
        preparing: None,
        overall: None,
        running: HashMap::new(),
        total: 0,
        done: 0,
        reused: 0,
        passed: 0,
        failed: 0,
        errors: 0,
        spent_usd: 0.0,
    });
    Arc::new(move |event| {
        progress
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .show(event)
    })
}

impl Progress {
    fn show(&mut self, event: Event) {
        match event {
            Event::Step(step) => {
                (self.reused, self.passed, self.failed, self.errors) = (0, 0, 0, 0);
                self.line(&style(step).bold().for_stderr().to_string());
            }
            Event::Preparing(step) => {
                self.line(&format!("Preparing: {}", one_line(step)));
                self.preparing().set_message("");
            }
            // Without a terminal, a build's lines are the only sign of life for minutes.
            Event::Detail(line) if self.bars.is_hidden() || self.output.verbosity > 0 => {
                self.line(&format!("  {}", one_line(line)))
            }
            Event::Detail(line) => self.preparing().set_message(one_line(line)),
            Event::Warning(warning) => self.bars.suspend(|| self.output.warn(&clean(warning))),
            Event::Reused { count } => {
                self.reused = count;
                self.line(&format!("Reusing {}", plural(count, "stored attempt")));
            }
            Event::Ready { total, done } => self.begin(total, done),
            Event::Started(attempt) => {
                log::info!("attempt {} started: {}", attempt.id, label(attempt));
                let bar = self
                    .spinner("  {spinner:.cyan} {elapsed:>4} {prefix:8.dim} {wide_msg}")
                    .with_prefix("start")
                    .with_message(label(attempt));
                self.running.insert(attempt.id, bar);
            }
            Event::Phase { id, phase } => {
                log::info!("attempt {id}: {}", phase.as_str());
                if let Some(bar) = self.running.get(&id) {
                    bar.set_prefix(phase.as_str());
                }
            }
            Event::Finished {
                attempt,
                run,
                will_retry,
            } => self.finish(attempt, run, will_retry),
            Event::Dropped { count, reason } => {
                self.done += count;
                self.line(&format!(
                    "{} will not run: {}",
                    plural(count, "attempt"),
                    clean(reason)
                ));
            }
            Event::Done => {
                let bars = self
                    .running
                    .drain()
                    .map(|(_, bar)| bar)
                    .chain(self.overall.take())
                    .chain(self.preparing.take());
                bars.for_each(|bar| bar.finish_and_clear());
                self.line("");
            }
        }
        self.update_overall();
    }

    fn line(&self, text: &str) {
        self.bars.suspend(|| self.output.note(text));
    }

    fn spinner(&self, template: &str) -> ProgressBar {
        let style = ProgressStyle::with_template(template)
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = self
            .bars
            .add(ProgressBar::new_spinner().with_style(style.progress_chars("━╸─")));
        if !self.bars.is_hidden() {
            bar.enable_steady_tick(TICK);
        }
        bar
    }

    fn preparing(&mut self) -> &ProgressBar {
        let bar = self.preparing.take().unwrap_or_else(|| {
            self.spinner("{spinner:.cyan} Preparing {elapsed:>4} {wide_msg:.dim}")
        });
        self.preparing.insert(bar)
    }

    fn begin(&mut self, total: usize, done: usize) {
        if let Some(bar) = self.preparing.take() {
            bar.finish_and_clear();
        }
        if done > self.reused {
            self.line(&format!(
                "Keeping {}",
                plural(done - self.reused, "scored attempt")
            ));
        }
        self.total = total;
        self.done = done;
        let bar = self.spinner("{bar:24.cyan/dim} {pos}/{len} {elapsed:>4}  {wide_msg}");
        bar.set_length(total as u64);
        self.overall = Some(bar);
    }

    fn finish(&mut self, attempt: &Attempt, run: &StoredRun, will_retry: bool) {
        if let Some(bar) = self.running.remove(&attempt.id) {
            bar.finish_and_clear();
            self.bars.remove(&bar);
        }
        for usage in [attempt.usage, attempt.judge_usage, attempt.stand_in_usage]
            .into_iter()
            .flatten()
        {
            self.spent_usd += usage.usd.unwrap_or(0.0);
        }
        if !will_retry {
            self.done += 1;
            match attempt.outcome {
                Outcome::Pass => self.passed += 1,
                Outcome::Fail => self.failed += 1,
                Outcome::Error => self.errors += 1,
                Outcome::Skipped | Outcome::Cancelled => {}
            }
        }
        let width = self.total.to_string().len();
        self.line(&format!(
            "[{:width$}/{}] {}",
            self.done,
            self.total,
            describe_ended(attempt, will_retry)
        ));
        self.show_steps(attempt, run);
    }

    fn show_steps(&self, attempt: &Attempt, run: &StoredRun) {
        match self.steps {
            Some(Stream::Stdout) => {
                let steps = report::attempt_steps(run, attempt, View::stdout());
                // If standard output is gone, printing the result will say so.
                let _ = self.bars.suspend(|| self.output.print(&steps));
            }
            Some(Stream::Stderr) => {
                let view = View {
                    color: console::colors_enabled_stderr(),
                    ..View::stdout()
                };
                self.line(&report::attempt_steps(run, attempt, view));
            }
            None => {}
        }
    }

    fn update_overall(&self) {
        let Some(bar) = &self.overall else { return };
        let mut message = format!("{} passed, {} failed", self.passed, self.failed);
        if self.errors > 0 {
            message += &format!(", {}", plural(self.errors, "error"));
        }
        if self.spent_usd > 0.0 {
            message += &format!(", {} spent", usd(self.spent_usd));
        }
        bar.set_position(self.done as u64);
        bar.set_message(message);
    }
}

fn describe_ended(attempt: &Attempt, will_retry: bool) -> String {
    let word = if will_retry {
        "retry"
    } else {
        attempt.outcome.as_str()
    };
    let word = style(format!("{word:5}")).for_stderr();
    let word = match attempt.outcome {
        Outcome::Pass => word.green(),
        Outcome::Fail => word.red(),
        _ => word.yellow(),
    };
    let mut text = format!(
        "{word} #{} {} ({})",
        attempt.id,
        label(attempt),
        duration(attempt.duration_seconds())
    );
    if attempt.outcome != Outcome::Pass {
        text += &format!(
            ": {}",
            shorten(&one_line(&attempt.reason), REASON_CHARACTERS)
        );
    }
    text
}

fn label(attempt: &Attempt) -> String {
    let mut task = attempt.eval.clone();
    if attempt.case != DEFAULT_CASE {
        task += &format!(" / {}", attempt.case);
    }
    one_line(&format!(
        "{task} · {} · {} · run {}",
        attempt.harness, attempt.environment, attempt.run
    ))
}
