//! `evalctl label`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use console::{Key, Term, style};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use evalctl_engine::study::label::{self, Item};
use evalctl_record::store::{LATEST, Store, StoredRun, short_id};
use evalctl_record::{LabelAnswer, Record};
use evalctl_report::text::clean;
use evalctl_report::{self as report, View};
use evalctl_spec as spec;
use serde_json::{Value, json};

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run's id, a unique start of it, or `latest`
    #[arg(default_value = LATEST)]
    run: String,
    /// Take the labels from this CSV or JSON Lines file, and ask nothing
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let output = context.output;
    let store = Store::new(spec::load_project(&[], context.config.as_deref())?.root);
    let (stored, record) = store.find(&args.run, &|warning| output.warn(warning))?;
    let id = short_id(&record.run_id);
    if record.judged_checks().next().is_none() {
        let error = Error::new(
            Code::Usage,
            format!("the judge decided no check in run {id}"),
        );
        return Err(error
            .hint("name a run with `judge` checks; `evalctl history --runs` lists them")
            .into());
    }
    if stored.is_running() {
        let error = Error::new(Code::Record, format!("run {id} is still in progress"));
        return Err(error.hint("wait for it to end").into());
    }

    let is_at_terminal = std::io::stdin().is_terminal() && Term::stderr().is_term();
    if let Some(path) = &args.from {
        stored.add_labels(&label::from_file(path, &record)?)?;
    } else if is_at_terminal && !output.json {
        ask(&stored, &record, &store)?;
    } else if !output.json {
        output.note("Labels are asked for at a terminal. Elsewhere, --json lists the checks and --from takes the answers.");
    }

    let record = stored.load()?;
    if output.json {
        output.print_json(&as_json(&stored, &record)?)?;
    } else if record.agreement.is_empty() {
        output.print(&format!("Run {id} has no labels yet.\n"))?;
    } else {
        output.print(&report::results(&record, View::stdout()))?;
    }
    Ok(0)
}

/// Saves each answer as it is given.
fn ask(stored: &StoredRun, record: &Record, store: &Store) -> Result<()> {
    let terminal = Term::stderr();
    let sample = label::sample(record);
    let mut last_evidence = String::new();
    for (item, number) in sample.iter().zip(1..) {
        let (evidence, question) = item.evidence_and_question(stored)?;
        if evidence != last_evidence {
            terminal.write_line(&format!(
                "\n{}\n{}",
                style("─".repeat(60)).dim(),
                clean(&evidence)
            ))?;
            for (path, number) in copy_images(stored, item, store)?.iter().zip(1..) {
                terminal.write_line(&format!("Image {number}: {}", path.display()))?;
            }
            last_evidence = evidence;
        }
        let heading = format!("{number} of {}: {}", sample.len(), clean(&question));
        terminal.write_str(&format!(
            "\n{}\n[y]es, [n]o, [s]kip or [q]uit? ",
            style(heading).bold()
        ))?;
        let Some(answer) = read_answer(&terminal)? else {
            break;
        };
        terminal.write_line(&report::text::json_name(&answer))?;
        stored.add_labels(&[item.labelled(answer)])?;
    }
    let left = label::sample(&stored.load()?).len();
    if left > 0 {
        terminal.write_line(&format!(
            "\n`evalctl label` offers {} more.",
            plural(left, "check")
        ))?;
    }
    Ok(())
}

/// `None` is to quit.
fn read_answer(terminal: &Term) -> Result<Option<LabelAnswer>> {
    loop {
        return Ok(Some(match terminal.read_key_raw()? {
            Key::Char('y' | 'Y') => LabelAnswer::Yes,
            Key::Char('n' | 'N') => LabelAnswer::No,
            Key::Char('s' | 'S') => LabelAnswer::Skip,
            Key::Char('q' | 'Q') | Key::Escape | Key::CtrlC => return Ok(None),
            _ => continue,
        }));
    }
}

/// Stored files have no ending, so a viewer would not open them.
fn copy_images(stored: &StoredRun, item: &Item, store: &Store) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for image in item
        .check
        .judge
        .iter()
        .flat_map(|judgement| &judgement.images)
    {
        let folder = store.private_folder()?.join("labelling");
        std::fs::create_dir_all(&folder)?;
        let path = folder.join(format!("image-{}.png", paths.len() + 1));
        std::fs::write(&path, stored.bytes(&image.content)?)?;
        paths.push(path);
    }
    Ok(paths)
}

fn as_json(stored: &StoredRun, record: &Record) -> Result<Value> {
    let mut to_label = Vec::new();
    // A thinned record has its labels, but no evidence to label more by.
    for item in label::sample(record)
        .iter()
        .filter(|_| record.thinned_to.is_none())
    {
        let (evidence, question) = item.evidence_and_question(stored)?;
        to_label.push(
            json!({ "id": item.id, "question": question, "evidence": evidence, "label": null }),
        );
    }
    Ok(json!({
        "run_id": record.run_id,
        "verdict": record.verdict,
        "agreement": record.agreement,
        "judges_compared": record.judges_compared,
        "comparisons": record.comparisons,
        "to_label": to_label,
    }))
}
