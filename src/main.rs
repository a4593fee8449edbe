//! The command line. Each command has a file, which parses, calls, prints, and returns the exit
//! code.

mod ai_help;
mod analyze;
mod clean;
mod compare;
mod completions;
mod doctor;
mod flags;
mod help;
mod history;
mod init;
mod label;
mod list;
mod logging;
mod mine;
mod open_files;
mod output;
mod projects;
mod query;
mod record;
mod report;
mod rescore;
mod run;
mod runtime;
mod schema;
mod services;
mod show;
mod skill;
mod studio;
mod trust;
mod validate;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use evalctl_base::error::{Code, Error};
use evalctl_base::trust::Trust;
pub use output::Output;

/// Tells whether a skill, rule file, plugin or MCP server makes coding agents better.
#[derive(Debug, Parser)]
#[command(
    name = "evalctl",
    version,
    arg_required_else_help = true,
    help_template = help::overview(),
    max_term_width = 120
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Use this settings file, instead of the nearest evalctl.toml
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        help_heading = "Global options"
    )]
    config: Option<PathBuf>,
    /// Let the project reach past its sandbox, as its files ask [env: EVALCTL_TRUST=1]
    #[arg(long, global = true, help_heading = "Global options")]
    trust: bool,
    /// Print one JSON document on standard output, also on errors
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    /// Say more on standard error; twice for debug detail
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Global options")]
    verbose: u8,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run evals, and say whether each variant helped
    #[command(after_help = "Example: evalctl run --try AGENTS.md --until-clear --budget-usd 10")]
    Run(Box<run::Args>),
    /// Find which part of a file does the work, and trim the rest
    #[command(after_help = "Example: evalctl ablate AGENTS.md --budget-usd 50")]
    Ablate(Box<run::study::Args>),
    /// Make a file better, and prove that on cases that the search never saw
    #[command(after_help = "Example: evalctl improve skills/api --budget-usd 50")]
    Improve(Box<run::study::ImproveArgs>),
    /// Find tasks in the git history, prove each, and write them as evals
    #[command(after_help = "Example: evalctl mine --commits 300")]
    Mine(Box<mine::Args>),
    /// Write a working project, or have a model write evals for a file
    #[command(after_help = "Example: evalctl init skills/api")]
    Init(Box<init::Args>),
    /// Report every problem in the evals, without running them
    #[command(after_help = "Example: evalctl validate evals")]
    Validate(Box<validate::Args>),
    /// List evals, and what they can use
    #[command(after_help = "Example: evalctl list")]
    List(Box<list::Args>),
    /// Check this machine, and name the fix for each problem
    #[command(after_help = "Example: evalctl doctor --harness codex")]
    Doctor(Box<doctor::Args>),
    /// Remove what evalctl left behind
    #[command(after_help = "Example: evalctl clean")]
    Clean(Box<clean::Args>),
    /// Prove that the checks tell good work from none and from cheats
    #[command(after_help = "Example: evalctl verify evals/median.eval.toml")]
    Verify(Box<verify::Args>),
    /// Grade a stored run again, without running an agent
    #[command(after_help = "Example: evalctl rescore latest")]
    Rescore(Box<rescore::Args>),
    /// Answer some of the judge's questions yourself, to see how far it can be trusted
    #[command(after_help = "Example: evalctl label latest")]
    Label(Box<label::Args>),
    /// Show a run, or one of its attempts
    #[command(after_help = "Example: evalctl show latest 3")]
    Show(Box<show::Args>),
    /// Copy a run to .history/, to be committed
    #[command(after_help = "Example: evalctl record latest")]
    Record(Box<record::Args>),
    /// Show each eval's results over recent runs
    #[command(after_help = "Example: evalctl history --since 30d")]
    History(Box<history::Args>),
    /// Compare two runs, or two arms of one run
    #[command(after_help = "Example: evalctl compare latest --arms control with-skill")]
    Compare(Box<compare::Args>),
    /// Run read-only SQL over all records
    #[command(after_help = "Example: evalctl query 'select * from lift'")]
    Query(Box<query::Args>),
    /// Render a run with a template
    #[command(after_help = "Example: evalctl report --template html --out run.html")]
    Report(Box<report::Args>),
    /// Ask a model to explain a run, and check its claims
    #[command(after_help = "Example: evalctl analyze latest --save")]
    Analyze(Box<analyze::Args>),
    /// Browse the records in a web browser
    #[command(after_help = "Example: evalctl studio build --out site")]
    Studio(Box<studio::Args>),
    /// Test a skill folder with and without itself
    #[command(after_help = "Example: evalctl skill skills/api --harness claude-code")]
    Skill(Box<skill::Args>),
    /// Look at an eval's Compose services
    #[command(after_help = "Example: evalctl services status")]
    Services(Box<services::Args>),
    /// Print a JSON Schema, for editors
    #[command(after_help = "Example: evalctl schema eval")]
    Schema(Box<schema::Args>),
    /// Describe the whole tool, for a coding agent
    #[command(after_help = "Example: evalctl ai-help")]
    AiHelp(Box<ai_help::Args>),
    /// Print a shell's completion script
    #[command(after_help = "Example: evalctl completions bash")]
    Completions(Box<completions::Args>),
}

/// What the global options say.
#[derive(Debug)]
pub struct Context {
    pub config: Option<PathBuf>,
    pub output: Output,
    pub trust: Trust,
}

/// Runs the command line with this process's arguments.
fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse_usage(&error),
    };
    let context = Context {
        config: cli.config,
        trust: trust::of_user(cli.trust),
        output: Output {
            json: cli.json,
            verbosity: cli.verbose,
            collected: None,
        },
    };
    logging::start(cli.verbose);
    open_files::raise_limit();
    evalctl_base::tls::provider();

    let result = tokio::runtime::Runtime::new()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| {
            let result = runtime.block_on(dispatch(cli.command, &context));
            // A blocked name lookup or read must not hold the exit.
            runtime.shutdown_background();
            result
        });
    ExitCode::from(result.unwrap_or_else(|error| {
        context.output.fail(&Error::from_any(&error));
        2
    }))
}

fn refuse_usage(error: &clap::Error) -> ExitCode {
    let json = std::env::args_os()
        .take_while(|arg| arg != "--")
        .any(|arg| arg == "--json");
    if !(json && error.use_stderr()) {
        error.exit();
    }
    let output = Output {
        json,
        ..Output::default()
    };
    output.fail(
        &Error::new(Code::Usage, error.to_string())
            .hint("`evalctl ai-help` describes every command"),
    );
    ExitCode::from(2)
}

async fn dispatch(command: Command, context: &Context) -> anyhow::Result<u8> {
    match command {
        Command::Run(args) => run::run(*args, context).await,
        Command::Ablate(args) => run::study::ablate(*args, context).await,
        Command::Improve(args) => run::study::improve(*args, context).await,
        Command::Mine(args) => mine::run(*args, context).await,
        Command::Init(args) => init::run(*args, context).await,
        Command::Validate(args) => validate::run(*args, context).await,
        Command::List(args) => list::run(*args, context).await,
        Command::Doctor(args) => doctor::run(*args, context).await,
        Command::Clean(args) => clean::run(*args, context).await,
        Command::Verify(args) => verify::run(*args, context).await,
        Command::Rescore(args) => rescore::run(*args, context).await,
        Command::Label(args) => label::run(*args, context),
        Command::Show(args) => show::run(*args, context).await,
        Command::Record(args) => record::run(*args, context).await,
        Command::History(args) => history::run(*args, context).await,
        Command::Compare(args) => compare::run(*args, context).await,
        Command::Query(args) => query::run(*args, context).await,
        Command::Report(args) => report::run(*args, context).await,
        Command::Analyze(args) => analyze::run(*args, context).await,
        Command::Studio(args) => studio::run(*args, context).await,
        Command::Skill(args) => skill::run(*args, context).await,
        Command::Services(args) => services::run(*args, context).await,
        Command::Schema(args) => schema::run(*args, context).await,
        Command::AiHelp(args) => ai_help::run(*args, context).await,
        Command::Completions(args) => completions::run(*args, context).await,
    }
}
