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
    /// Passed, failed and errored.
    counts: [usize; 3],
    spent: f64,
}

#[derive(Clone, Copy)]
enum Stream {
    Stdout,
    Stderr,
}

/// `stdout_is_taken` says that a template will fill standard output.
pub fn observer(output: Output, output_logs: bool, stdout_is_taken: bool) -> Observer {
    let progress = Mutex::new(Progress {
        output,
        steps: output_logs.then_some(if output.json || stdout_is_taken {
            Stream::Stderr
        } else {
            Stream::Stdout
        }),
        bars: crate::logging::bars().clone(),
        preparing: None,
        overall: None,
        running: HashMap::new(),
        total: 0,
        done: 0,
        counts: [0; 3],
        spent: 0.0,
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
                self.running
                    .get(&id)
                    .inspect(|bar| bar.set_prefix(phase.as_str()));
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
        self.preparing.take().inspect(|bar| bar.finish_and_clear());
        if done > 0 {
            self.line(&format!("Keeping {}", plural(done, "scored attempt")));
        }
        (self.total, self.done) = (total, done);
        let bar = self.spinner("{bar:24.cyan/dim} {pos}/{len} {elapsed:>4}  {wide_msg}");
        bar.set_length(total as u64);
        self.overall = Some(bar);
    }

    fn finish(&mut self, attempt: &Attempt, run: &StoredRun, will_retry: bool) {
        if let Some(bar) = self.running.remove(&attempt.id) {
            bar.finish_and_clear();
            self.bars.remove(&bar);
        }
        self.spent += [attempt.usage, attempt.judge_usage]
            .iter()
            .filter_map(|usage| usage.as_ref()?.usd)
            .sum::<f64>();
        if !will_retry {
            self.done += 1;
            let counted = [Outcome::Pass, Outcome::Fail, Outcome::Error]
                .iter()
                .position(|outcome| *outcome == attempt.outcome);
            counted
                .into_iter()
                .for_each(|index| self.counts[index] += 1);
        }

        let word = style(format!(
            "{:5}",
            if will_retry {
                "retry"
            } else {
                attempt.outcome.as_str()
            }
        ))
        .for_stderr();
        let word = match attempt.outcome {
            Outcome::Pass => word.green(),
            Outcome::Fail => word.red(),
            _ => word.yellow(),
        };
        let why = if attempt.outcome == Outcome::Pass {
            String::new()
        } else {
            format!(": {}", shorten(&one_line(&attempt.reason), 200))
        };
        let place = format!(
            "[{:width$}/{}]",
            self.done,
            self.total,
            width = self.total.to_string().len()
        );
        self.line(&format!(
            "{place} {word} #{} {} ({}){why}",
            attempt.id,
            label(attempt),
            duration(attempt.duration_seconds())
        ));

        let steps = |view| report::attempt_steps(run, attempt, view);
        match self.steps {
            // If standard output is gone, printing the result will say so.
            Some(Stream::Stdout) => drop(
                self.bars
                    .suspend(|| self.output.print(&steps(View::stdout()))),
            ),
            Some(Stream::Stderr) => self.line(&steps(View {
                color: console::colors_enabled_stderr(),
                ..View::stdout()
            })),
            None => {}
        }
    }

    fn update_overall(&self) {
        let Some(bar) = &self.overall else { return };
        let [passed, failed, errors] = self.counts;
        let errors = if errors > 0 {
            format!(", {}", plural(errors, "error"))
        } else {
            String::new()
        };
        let spent = if self.spent > 0.0 {
            format!(", {} spent", usd(self.spent))
        } else {
            String::new()
        };
        bar.set_position(self.done as u64);
        bar.set_message(format!("{passed} passed, {failed} failed{errors}{spent}"));
    }
}

fn label(attempt: &Attempt) -> String {
    let case = if attempt.case == DEFAULT_CASE {
        String::new()
    } else {
        format!(" / {}", attempt.case)
    };
    one_line(&format!(
        "{}{case} · {} · {} · run {}",
        attempt.eval, attempt.harness, attempt.environment, attempt.run
    ))
}
