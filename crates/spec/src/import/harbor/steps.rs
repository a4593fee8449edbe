//! A task's steps as turns: instruction, health check, verifier and oracle. A plain task is one
//! step.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use evalctl_base::tree::{Entry, Tree};

use super::separate::is_separate;
use super::{HarborTask, NO_ARTIFACTS, section};
use crate::read::environment::user;
use crate::read::{Fields, Item};
use crate::{Check, CheckKind, Environment, Phase, Prelude, RewardCheck, Solution, Turn};

const AGENT_KEYS: [&str; 4] = ["timeout_sec", "user", "network_mode", "allowed_hosts"];
const VERIFIER_KEYS: [&str; 13] = [
    "type",
    "service",
    "judge",
    "sandbox",
    "sandbox_mode",
    "timeout_sec",
    "env",
    "user",
    "network_mode",
    "allowed_hosts",
    "environment_mode",
    "environment",
    "collect",
];
const VERIFIER_TIMEOUT: Duration = Duration::from_secs(600);

/// One step's folder and tables. In each list the step's own table comes last, and wins.
struct Step<'a> {
    name: Option<String>,
    folder: PathBuf,
    own: Option<Fields<'a>>,
    agent: Vec<Fields<'a>>,
    verifier: Vec<Fields<'a>>,
}

impl Step<'_> {
    /// Names are folders, which some systems do not tell apart by case.
    fn has_name_of(&self, other: &Step) -> bool {
        match (&self.name, &other.name) {
            (Some(own), Some(other)) => own.eq_ignore_ascii_case(other),
            _ => false,
        }
    }
}

fn last<'a>(tables: &[Fields<'a>], key: &str) -> Option<Item<'a>> {
    tables.iter().rev().find_map(|fields| fields.get(key))
}

impl<'a> HarborTask<'a> {
    pub fn turns(self, control: &mut Environment) -> Vec<Turn> {
        let listed = self.top.list("steps");
        let steps: Vec<_> = match &listed[..] {
            [] => vec![self.step(None, self.folder.to_owned(), None)],
            _ => listed
                .iter()
                .filter_map(|item| self.named_step(*item))
                .collect(),
        };
        let strategy = self
            .top
            .get("multi_step_reward_strategy")
            .and_then(|item| item.one_of(&["mean", "final"]));
        let mut turns = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            if steps[..index].iter().any(|other| other.has_name_of(step)) {
                step.own
                    .unwrap_or(self.top)
                    .item
                    .error("another step has this name", "give each step its own");
            }
            self.name_unsupported(step, control);
            let mut check = self.verifier(step, control);
            // With the `final` strategy, only the last step's reward counts.
            check.advisory = strategy == Some("final") && index + 1 < steps.len();
            turns.push(Turn {
                prompt: self.instruction(&step.folder).map(Into::into),
                prelude: self.prelude(step, index),
                new_conversation: index > 0,
                timeout: last(&step.agent, "timeout_sec").and_then(Item::duration),
                solution: self.oracle(step),
                at: check.at.clone(),
                checks: vec![check],
                change: None,
            });
        }
        turns
    }

    fn step(self, name: Option<String>, folder: PathBuf, own: Option<Fields<'a>>) -> Step<'a> {
        let tables = |key, known: &[&str]| {
            [Some(self.top), own]
                .into_iter()
                .filter_map(|owner| section(owner?, key, known))
                .collect()
        };
        Step {
            name,
            folder,
            own,
            agent: tables("agent", &AGENT_KEYS),
            verifier: tables("verifier", &VERIFIER_KEYS),
        }
    }

    fn named_step(self, item: Item<'a>) -> Option<Step<'a>> {
        let fields = item.open_table()?;
        fields.warn_of_others(
            "a step",
            &[
                "name",
                "agent",
                "verifier",
                "healthcheck",
                "artifacts",
                "min_reward",
            ],
        );
        let written = fields.require("name", "name the step's folder under steps/")?;
        let name = written.word()?;
        if name.contains(['/', '\\']) || name.starts_with('.') {
            return written.expected("one folder's name", "name the step's folder under steps/");
        }
        let folder = self.import.required_child(
            self.folder,
            &format!("steps/{name}"),
            "each step has a folder with its instruction.md",
        )?;
        Some(self.step(Some(name), folder, Some(fields)))
    }

    fn name_unsupported(self, step: &Step, control: &Environment) {
        let import = self.import;
        // These two keys are BenchFlow's.
        for (key, usual) in [("type", "test-script"), ("service", "main")] {
            if let Some(item) =
                last(&step.verifier, key).filter(|it| it.node.scalar() != Some(usual))
            {
                import.cannot_honour(
                    &item.at(),
                    format!("a verifier whose `{key}` is not `{usual}`"),
                );
            }
        }
        let Some(own) = step.own else { return };
        let [agent, verifier] =
            ["agent", "verifier"].map(|key| own.get(key).and_then(Item::open_table));
        let gathers = own
            .get("artifacts")
            .or(verifier.and_then(|it| it.get("collect")));
        if control.verifier.is_none() {
            import.without_effect(own, &[("artifacts", NO_ARTIFACTS)]);
        } else if let Some(item) = gathers {
            import.cannot_honour(&item.at(), "other artifacts for one step");
        }
        if let Some(verifier) = verifier
            && (is_separate(verifier)
                || verifier.get("environment_mode").is_some() && control.verifier.is_some())
        {
            import.cannot_honour(
                &verifier.item.at(),
                "another verifier's environment for one step",
            );
        }
        if let Some(item) = agent
            .and_then(|agent| agent.get("user"))
            .filter(|item| user(*item) != control.user)
        {
            import.cannot_honour(&item.at(), "another agent user for one step");
        }
        let checks_allow = control.checks_allow.as_ref().unwrap_or(&control.allow);
        for (fields, allowed) in [(agent, &control.allow), (verifier, checks_allow)] {
            if let Some(fields) = fields
                && let Some(hosts) = self.network(fields)
                && hosts != *allowed
            {
                import.cannot_honour(&fields.item.at(), "another network for one step");
            }
        }
    }

    /// Less the canary lines that keep a benchmark out of training data.
    fn instruction(self, folder: &Path) -> Option<String> {
        if let Some(prompt) = self
            .prompt
            .filter(|it| folder == self.folder && !it.is_empty())
        {
            return Some(prompt.to_owned());
        }
        let path = self.import.required_child(
            folder,
            "instruction.md",
            "it holds what the agent is asked",
        )?;
        let source = self.import.reader.source(&path)?;
        let is_canary = |line: &&str| {
            let line = line.trim().to_lowercase();
            line.contains("canary")
                && (line.starts_with('#') || line.starts_with("<!--") && line.ends_with("-->"))
        };
        let lines = source
            .text
            .split_inclusive('\n')
            .skip_while(is_canary)
            .skip_while(|line| line.trim().is_empty());
        let prompt: String = lines.collect();
        if prompt.is_empty() {
            self.import.reader.report(
                self.import
                    .reader
                    .place(&path)
                    .problem("the instruction is empty")
                    .hint("say what to do"),
            );
        }
        Some(prompt)
    }

    fn prelude(self, step: &Step, index: usize) -> Prelude {
        let mut prelude = Prelude::default();
        if step.own.is_some()
            && let Some(folder) = self.import.child(&step.folder, "workdir")
        {
            let files = self
                .import
                .reader
                .whole_folder(&folder, &self.top.item.at());
            prelude.files = files.unwrap_or_default();
        }
        // The environment's health check runs once, before the first step's setup.
        if index == 0 {
            prelude
                .commands
                .extend(self.environment_table().and_then(healthcheck));
        }
        if prelude.files.file("setup.sh").is_some() {
            prelude.commands.push("bash ./setup.sh".to_owned());
        }
        prelude.commands.extend(step.own.and_then(healthcheck));
        prelude
    }

    /// A folder less what its `.harborignore` names, with its script made executable.
    fn scripts(self, folder: &Path, name: &str, script: &str) -> Tree {
        let Some(folder) = self.import.child(folder, name) else {
            return Tree::new();
        };
        let mut tree = self
            .import
            .reader
            .whole_folder(&folder, &self.top.item.at())
            .unwrap_or_default();
        let mut rules = ignore::gitignore::GitignoreBuilder::new("");
        let reader = self.import.reader;
        let read = |name: &str, bytes: &[u8]| {
            reader.source_of(reader.display(&folder.join(name)), &folder, bytes)
        };
        let ignored = tree
            .file(".harborignore")
            .and_then(|bytes| read(".harborignore", bytes))
            .unwrap_or_default();
        for line in ignored.text.lines() {
            // Git skips a pattern that it cannot read, too.
            let _ = rules.add_line(None, line);
        }
        if let Ok(rules) = rules.build() {
            tree.retain(|path, entry| {
                !rules
                    .matched_path_or_any_parents(path, *entry == Entry::Folder)
                    .is_ignore()
            });
        }
        if let Some(mut content) = tree.file(script).cloned() {
            // A script saved with Windows line ends would not even start.
            let has_crlf = content
                .split(|byte| *byte == b'\n')
                .next()
                .is_some_and(|first| first.ends_with(b"\r"));
            if has_crlf && let Some(source) = read(script, &content) {
                content = source.text.clone().into();
            }
            tree.add_script(script, content);
        }
        tree
    }

    fn verifier(self, step: &Step, control: &mut Environment) -> Check {
        let folder = self.folder_name("verifier", "tests");
        let mut files = self.scripts(self.folder, folder, "test.sh");
        if step.own.is_some() {
            files.mount("", &self.scripts(&step.folder, "tests", "test.sh"));
        }
        if self.has_verifier_image(control) {
            files = Tree::new();
        } else if files.file("test.sh").is_none() {
            let problem = self
                .import
                .reader
                .place(&step.folder)
                .problem(format!("`{folder}/test.sh` is missing"));
            self.import
                .reader
                .report(problem.hint("it writes the reward to /logs/verifier/reward.txt"));
        }
        let written = step.own.and_then(|own| own.get("min_reward"));
        let min_reward = written.map(min_reward).unwrap_or_default();
        let reward = RewardCheck {
            files,
            user: last(&step.verifier, "user")
                .and_then(user)
                .or_else(|| self.image_user(control)),
            env: step
                .verifier
                .iter()
                .flat_map(|fields| self.variables(*fields, &[Phase::Checks], &mut control.secrets))
                .collect(),
            timeout: last(&step.verifier, "timeout_sec")
                .and_then(Item::duration)
                .unwrap_or(VERIFIER_TIMEOUT),
            min_reward,
            in_verifier_folder: folder == "verifier",
        };
        let name = step
            .name
            .as_ref()
            .map_or("reward".into(), |name| format!("reward: {name}"));
        Check {
            at: step.own.unwrap_or(self.top).item.at(),
            whole_attempt: false,
            ..Check::new(name, CheckKind::Reward(reward))
        }
    }

    /// The verifier does not follow the agent's `user`. It stays the image's, which only the
    /// Dockerfile can tell here.
    fn image_user(self, control: &Environment) -> Option<String> {
        control
            .user
            .as_ref()
            .filter(|_| control.verifier.is_none())?;
        let instruction = self
            .last_stage()
            .into_iter()
            .rfind(|instruction| instruction.keyword == "USER");
        match instruction {
            // A name that holds a build variable cannot be known here.
            Some(user) if !user.arguments.contains('$') => Some(user.arguments),
            _ => Some("root".into()),
        }
    }

    fn oracle(self, step: &Step) -> Option<Solution> {
        let folder = self.folder_name("oracle", "solution");
        let own = self.scripts(&step.folder, "solution", "solve.sh");
        let files = if own.is_empty() {
            self.scripts(self.folder, folder, "solve.sh")
        } else {
            own
        };
        files.file("solve.sh")?;
        let mut from_host = Vec::new();
        let mut env = BTreeMap::from([("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned())]);
        if let Some(fields) = section(
            self.top,
            self.key_name("oracle", "solution"),
            &["env", "timeout_sec"],
        ) {
            env.extend(self.variables(fields, &[], &mut from_host));
        }
        for secret in from_host {
            let warning = secret.at.warning(format!(
                "the oracle does not get the host's `{}`",
                secret.from_env
            ));
            self.import.reader.report(
                warning.hint("only [environment.env] and [verifier.env] can take host variables"),
            );
        }
        let assignments: Vec<_> = env
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let script = format!("/{folder}/solve.sh");
        let words = ["env"]
            .into_iter()
            .chain(assignments.iter().map(String::as_str))
            .chain(["bash", "-c", &script]);
        let mut solution = Solution {
            run: shlex::try_join(words).ok().map(Into::into),
            ..Solution::default()
        };
        solution.system_files.mount(folder, &files);
        Some(solution)
    }
}

/// A table of bounds by reward, or one number for the reward named `reward`.
fn min_reward(item: Item) -> BTreeMap<String, f64> {
    let mut bounds = BTreeMap::new();
    if item.is_table() {
        for entry in item.entries() {
            if let Some(least) = entry.number() {
                bounds.insert(entry.key.to_owned(), least);
            }
        }
    } else if let Some(least) = item.number() {
        bounds.insert("reward".to_owned(), least);
    }
    bounds
}

/// A shell command that polls as Docker does: failures count only after the start period.
fn healthcheck(owner: Fields) -> Option<String> {
    let known = [
        "command",
        "interval_sec",
        "timeout_sec",
        "start_period_sec",
        "start_interval_sec",
        "retries",
    ];
    let fields = section(owner, "healthcheck", &known)?;
    let seconds = |key, default| {
        fields
            .get(key)
            .and_then(|item| item.number_in(0.0, 86_400.0))
            .unwrap_or(default)
    };
    let command = fields
        .require("command", "give a command that exits 0 once all is up")?
        .command()?;
    Some(format!(
        "lenient_until=$(($(date +%s) + {grace})); tries={retries}\n\
         until now=$(date +%s); timeout {timeout} bash -c {command}; do\n  \
           if [ \"$now\" -lt \"$lenient_until\" ]; then sleep {start_interval}; continue; fi\n  \
           tries=$((tries - 1)); [ \"$tries\" -gt 0 ] || \
             {{ echo 'the health check failed' >&2; exit 1; }}\n  \
           sleep {interval}\n\
         done",
        grace = seconds("start_period_sec", 0.0).ceil(),
        retries = fields.count::<u32>("retries", 0).unwrap_or(3),
        timeout = seconds("timeout_sec", 30.0),
        command = shlex::try_quote(&command).ok()?,
        start_interval = seconds("start_interval_sec", 5.0),
        interval = seconds("interval_sec", 5.0),
    ))
}
