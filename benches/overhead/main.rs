//! What evalctl adds to the work of an attempt, as ratios within one run. `docs/performance.md` has
//! the method.
//!
//! `cargo bench --bench overhead [-- PART...]` prints the figures, and fails if one misses its
//! goal. The parts are `loop`, `files`, `agent`, `scale` and `peers`; all but the last run by
//! default.

mod bare;
mod peers;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use bare::Bare;
use support::Project;

const ATTEMPTS: usize = 20;
const JOBS: usize = 4;
const ROUNDS: usize = 5;
/// One turn is short, and its time varies by a quarter.
const AGENT_ROUNDS: usize = 31;
const WRITE: &str = "echo hello > out.txt";
const CHECK: &str = "grep -q hello out.txt";
const AGENT: &str = "claude-code:claude-sonnet-5";

/// 50,000 files in 500 packages, and two sources.
const INSTALL: &str = "mkdir -p src; echo a > src/a.js; echo b > src/b.js
for package in $(seq 500); do
  mkdir -p node_modules/$package/lib
  for file in $(seq 100); do echo $package $file > node_modules/$package/lib/$file.js; done
done";

fn project(solution: &str, rest: &str) -> Project {
    let project = Project::new();
    project.write(
        "a.eval.toml",
        format!("prompt = 'Write.'\nsolution = '{solution}'\n[[checks]]\nrun = '{CHECK}'\n{rest}"),
    );
    project
}

fn evalctl(project: &Project, attempts: usize, jobs: usize, harness: &str) -> Command {
    let mut command = project.command(&[
        "run",
        "--runs",
        &attempts.to_string(),
        "--jobs",
        &jobs.to_string(),
        "--harness",
        harness,
    ]);
    command.args((harness == AGENT).then_some("--rehearse"));
    command
}

/// Runs a command that must succeed. Returns its time, and its peak memory in bytes where the
/// system tells.
fn measure(command: &mut Command) -> (Duration, u64) {
    let (log, started) = (tempfile::NamedTempFile::new().unwrap(), Instant::now());
    let mut child = command
        .stdout(Stdio::null())
        .stderr(log.reopen().unwrap())
        .spawn()
        .unwrap();
    let status = format!("/proc/{}/status", child.id());
    let watcher = std::thread::spawn(move || {
        let read = || {
            let text = std::fs::read_to_string(&status).ok()?;
            std::thread::sleep(Duration::from_millis(100));
            text.lines().find_map(|line| {
                line.strip_prefix("VmHWM:")?
                    .trim_end_matches("kB")
                    .trim()
                    .parse::<u64>()
                    .ok()
            })
        };
        std::iter::from_fn(read).last().unwrap_or(0) * 1024
    });
    let (passed, time) = (child.wait().unwrap().success(), started.elapsed());
    assert!(
        passed,
        "{command:?} failed:\n{}",
        std::fs::read_to_string(log.path()).unwrap()
    );
    (time, watcher.join().unwrap())
}

/// The median times of two pieces of work, taken in turns after one round that warms the caches.
fn race(
    count: usize,
    mut ours: impl FnMut() -> Duration,
    mut theirs: impl FnMut() -> Duration,
) -> [Duration; 2] {
    let rounds: Vec<[Duration; 2]> = (0..=count).map(|_| [ours(), theirs()]).skip(1).collect();
    [0, 1].map(|side| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[side]).collect();
        times.sort();
        times[count / 2]
    })
}

fn report(work: &str, [ours, theirs]: [Duration; 2], goal: f64) -> bool {
    let ratio = ours.div_duration_f64(theirs);
    println!("{work}: {ours:.2?} against {theirs:.2?}, {ratio:.2} times (goal: at most {goal})");
    ratio <= goal
}

fn against_the_bare_loop(bare: &Bare) -> bool {
    let empty = project(WRITE, "");
    let ours = || measure(&mut evalctl(&empty, ATTEMPTS, JOBS, "solution")).0;
    report(
        "evalctl against the bare Engine API loop",
        race(ROUNDS, ours, || bare.attempts()),
        1.0,
    )
}

fn with_many_files() -> bool {
    let rest = format!(
        "[[checks]]\nchanged = ['src/a.js', 'src/b.js', 'out.txt']\nonly = true\n[environment]\nsetup = ['''{INSTALL}''']"
    );
    let (full, empty) = (
        project(
            &format!("{WRITE}; echo edit | tee -a src/a.js src/b.js"),
            &rest,
        ),
        project(WRITE, ""),
    );
    let time = |project| measure(&mut evalctl(project, ATTEMPTS, JOBS, "solution")).0;
    report(
        "50,000 files against an empty workspace",
        race(ROUNDS, || time(&full), || time(&empty)),
        2.5,
    )
}

fn with_a_real_agent(bare: &Bare) -> bool {
    let project = project(WRITE, "");
    let rehearsal = || evalctl(&project, 1, 1, AGENT);
    measure(&mut rehearsal());
    let image = bare.image_used_by(&mut rehearsal());
    let times = race(
        AGENT_ROUNDS,
        || measure(&mut rehearsal()).0,
        || bare.agent_turn(&project, &image),
    );
    report("a rehearsed attempt against plain docker run", times, 1.25)
}

fn at_scale() -> bool {
    let project = project(WRITE, "");
    let [_, (few, _), (many, memory)] =
        [1, 200, 2000].map(|attempts| measure(&mut evalctl(&project, attempts, JOBS, "solution")));
    println!(
        "peak memory of 2,000 attempts: {} MB (goal: under 100)",
        memory / 1_000_000
    );
    report("2,000 attempts against 200", [many, few], 11.0) && memory < 100_000_000
}

fn main() -> ExitCode {
    let mut parts: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    if parts.is_empty() {
        parts = ["loop", "files", "agent", "scale"].map(String::from).into();
    }
    let bare = Bare::connect();
    let met = parts.iter().map(|part| match part.as_str() {
        "loop" => against_the_bare_loop(&bare),
        "files" => with_many_files(),
        "agent" => with_a_real_agent(&bare),
        "scale" => at_scale(),
        "peers" => peers::compare(&bare),
        other => panic!("there is no part named {other}"),
    });
    if met.filter(|met| !met).count() == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
