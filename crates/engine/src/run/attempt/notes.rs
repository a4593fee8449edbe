//! Gathers what a try shows as it goes, so that all of it is recorded however the try ends.

use std::sync::Arc;

use evalctl_base::text::shorten;
use evalctl_gateway::Session;
use evalctl_record::{
    self as record, Attempt, Cause, Exposure, Log, Outcome, Stop, ToolUse, Usage, stats, transcript,
};
use evalctl_sandbox::{Change, Changes};
use jiff::Timestamp;

use super::clock::{self, Clock};
use super::turn::TakenTurn;
use super::unscored::Unscored;
use super::{exposure, servers};
use crate::mcp::{SeenServer, Servers};
use crate::mock::Mocks;
use crate::plan::PlannedAttempt;
use crate::run::ActiveRun;
use crate::run::archive::{Aliases, Archive, describe_cut};
use crate::score::{Graded, Patch};
use crate::stand_in::Bill;

/// The record keeps this much of a reply, and an ellipsis. The transcript has all of it.
const REPLY_CHARACTERS: usize = 300;

pub struct Notes<'a> {
    pub clock: Clock<'a>,
    pub bill: Arc<Bill>,
    run: &'a ActiveRun,
    mocks: Mocks,
    archive: &'a Archive,
    planned: PlannedAttempt<'a>,
    aliases: Aliases,
    entry: Attempt,
    events: Vec<transcript::Event>,
    /// Those of the latest turn.
    changes: Changes,
    /// How the latest turn was cut short or went wrong, in words.
    problem: Option<String>,
    stderr: String,
    /// Each service's name and output.
    service_logs: Vec<(String, String)>,
    servers: Arc<Servers>,
}

impl<'a> Notes<'a> {
    pub fn begin(run: &'a ActiveRun, planned: PlannedAttempt<'a>, entry: Attempt) -> Self {
        Self {
            clock: Clock::start(planned.slot.id, run.runtime.observer()),
            bill: Arc::default(),
            run,
            mocks: Mocks::default(),
            archive: &run.archive,
            planned,
            aliases: Aliases::default(),
            entry: Attempt {
                started: Some(Timestamp::now()),
                ..entry
            },
            events: Vec::new(),
            changes: Changes::default(),
            problem: None,
            stderr: String::new(),
            service_logs: Vec::new(),
            servers: Arc::default(),
        }
    }

    /// The try's entry in the record, so far.
    pub fn entry(&self) -> &Attempt {
        &self.entry
    }

    /// Whether a limit of the attempt's own ended the agent, so that it gets no further turn.
    pub fn was_cut_short(&self) -> bool {
        crate::run::regrade::was_cut_short(&self.entry)
    }

    /// All that these servers see until the try ends goes into its entry.
    pub fn watch(&mut self, servers: Arc<Servers>) {
        self.servers = servers;
    }

    /// The same for mocked hosts.
    pub fn watch_mocks(&mut self, mocks: Mocks) {
        self.mocks = mocks;
    }

    /// The simulated user has answered the latest turn.
    pub fn mark_answered(&mut self) {
        if let Some(turn) = self.entry.turns.last_mut() {
            turn.answered = true;
        }
    }

    pub fn seen_servers(&self) -> Vec<SeenServer> {
        self.servers.seen()
    }

    pub fn use_aliases(&mut self, aliases: Aliases) {
        self.aliases = aliases;
    }

    /// Text must be cleaned before it is cut, since half a secret would no longer be found.
    pub fn clean_text(&self, text: &str) -> String {
        self.archive.clean_text(text, &self.aliases)
    }

    pub fn add_turn(
        &mut self,
        turn: &TakenTurn,
        tools: Option<Vec<ToolUse>>,
        exposure: Vec<Exposure>,
    ) {
        let output = &turn.output;
        self.archive
            .trace(self.entry.id, "agent.stdout", &output.stdout);
        self.archive
            .trace(self.entry.id, "agent.stderr", &output.stderr);
        self.events.extend_from_slice(&output.events);
        self.stderr.push_str(&output.stderr);

        let mut stop = Stop::Cancelled;
        if let Ok(ending) = &turn.ending {
            stop = ending.stop;
            self.problem = ending.problem.clone();
        }
        let reply = self.clean_text(output.reply.as_deref().unwrap_or_default());
        self.entry.turns.push(record::Turn {
            stop,
            exit_code: output.exit_code,
            reply: shorten(&reply, REPLY_CHARACTERS + 1),
            usage: turn.usage,
            ..record::Turn::default()
        });
        self.entry.stop = Some(stop);
        self.entry.tools = tools;
        self.entry.exposure = exposure;
    }

    pub fn add_problem(&mut self, problem: String) {
        self.problem = Some(problem);
    }

    /// Stores the latest turn's changes. It blocks.
    pub fn add_changes(&mut self, changes: &Changes, delivered: &[Change]) {
        self.changes = changes.clone();
        if let Some(turn) = self.entry.turns.last_mut() {
            turn.changes = self.archive.put_changes(&changes.files);
            turn.delivered = self.archive.put_changes(delivered);
            turn.cut = describe_cut(changes);
            turn.write_order = changes.write_order.clone();
        }
    }

    pub fn add_traffic(&mut self, session: &Session) {
        let entry = &mut self.entry;
        entry.traffic = session.traffic();
        entry.served_models = entry.traffic.served_models();
        entry.waiting_seconds = clock::seconds(session.waited());
        if self.planned.calls_model() {
            // Where the gateway could not meter every call, the agent's own report is all that
            // there is.
            let by_turns = || Usage::total(entry.turns.iter().map(|turn| turn.usage));
            entry.usage = entry.traffic.usage().or_else(by_turns);
        }
    }

    /// Call it after [`Self::add_traffic`].
    pub fn add_sidecar_traffic(&mut self, session: &Session) {
        self.entry.traffic.hosts.extend(session.traffic().hosts);
    }

    /// Call it after [`Notes::add_traffic`]. It blocks.
    pub fn add_mismatches(&mut self, session: &Session, had_a_reply: bool) {
        self.entry.mismatches =
            exposure::mismatches(self.planned, session, &self.entry, had_a_reply);
    }

    pub fn add_service_logs(&mut self, logs: Vec<(String, String)>) {
        self.service_logs = logs;
    }

    /// Completes the entry and saves it, with its transcript, diff and logs. It blocks.
    pub fn save(mut self, graded: Result<Graded, Unscored>, host_fault: Option<String>) -> Attempt {
        match graded {
            Ok(graded) => self.add_grades(graded),
            Err(unscored) => {
                self.entry.outcome = unscored.outcome();
                self.entry.cause = Some(unscored.cause);
                self.entry.reason = unscored.reason;
            }
        }
        // What the judge used stays on record, though the try is void.
        if let Some(reason) = host_fault
            && self.entry.outcome != Outcome::Cancelled
        {
            self.entry.outcome = Outcome::Error;
            self.entry.cause = Some(Cause::Host);
            self.entry.reason = reason;
            self.entry.idle = false;
        }
        self.entry.score = stats::score_of(&self.entry);
        self.entry.stand_in_usage = self.bill.usage();
        self.store_evidence();
        for (path, exchanges) in [self.mocks.take_recorded(), self.servers.take_recorded()].concat()
        {
            self.run.add_to_recording(&path, exchanges);
        }

        let mut entry = self.entry;
        entry.phases = self.clock.finish();
        // The last turn's changes are the attempt's, and are stored only there.
        if let Some(last_turn) = entry.turns.last_mut() {
            entry.changes = std::mem::take(&mut last_turn.changes);
        }
        let entry = self
            .archive
            .clean(&entry, &self.aliases)
            .unwrap_or_else(|error| {
                // Only a secret that spells one of the record's own words, such as `pass`, can
                // cause this.
                let reason =
                    format!("the attempt could not be stored without revealing a secret: {error}");
                let reason = self.archive.clean_text(&reason, &self.aliases);
                Attempt {
                    usage: entry.usage,
                    ..self.planned.error_entry(Cause::Setup, reason)
                }
            });
        self.archive.save(&entry);
        entry
    }

    fn add_grades(&mut self, graded: Graded) {
        let entry = &mut self.entry;
        entry.outcome = graded.outcome;
        entry.cause = graded.cause;
        entry.reason = graded.reason;
        entry.checks = graded.checks;
        entry.judge_usage = graded.judge_usage;
        if let Some(problem) = &self.problem {
            entry.reason += &format!("; {problem}");
        }
        entry.idle = self.planned.calls_model()
            && entry.outcome == Outcome::Fail
            && entry.tool_calls().unwrap_or(0) == 0
            && self.changes.all().next().is_none();
    }

    fn store_evidence(&mut self) {
        for seen in self.servers.seen() {
            servers::store(&mut self.entry, &seen, self.archive, &self.aliases);
            self.entry.idle &= seen.calls.is_empty();
        }
        for seen in self.mocks.seen() {
            self.entry
                .mocks
                .push(servers::of_host(seen, self.archive, &self.aliases));
        }
        if !self.events.is_empty() {
            self.entry.transcript = self.archive.put_lines(&self.events, &self.aliases);
        }
        if self.changes.all().next().is_some() {
            self.entry.diff = self
                .archive
                .put_text(&Patch::of(&self.changes).text, &self.aliases);
        }

        // Logs are kept only where they may explain something.
        let mut logs = Vec::new();
        if self.entry.outcome != Outcome::Pass {
            logs.extend(
                self.service_logs
                    .iter()
                    .map(|(service, output)| (format!("service {service}"), output)),
            );
        }
        let ended_badly =
            self.entry.stop != Some(Stop::Finished) || self.entry.outcome == Outcome::Error;
        if ended_badly && !self.stderr.trim().is_empty() {
            logs.push(("agent stderr".to_owned(), &self.stderr));
        }
        for (name, text) in logs {
            if let Some(content) = self.archive.put_text(text, &self.aliases) {
                self.entry.logs.push(Log { name, content });
            }
        }
    }
}
