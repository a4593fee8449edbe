//! Stages a turn's solution, and applies it: directly for the `solution` harness, or through the
//! agent's shell tool in a rehearsal.

use std::fmt::Write;

use anyhow::Result;
use evalctl_base::tree::{Entry, Tree};
use evalctl_gateway::model::scripted::OUTPUT_FENCE;
use evalctl_sandbox::{Command, Role, Sandbox};
use evalctl_spec::Solution;

/// In the agent's home, which is not in the diff.
const FOLDER: &str = ".evalctl/solution";

pub(super) const REHEARSAL_COMMAND: &str = "sh ~/.evalctl/solution/rehearse.sh";

/// Uploads the solution in place of an earlier turn's, and returns the command that applies it.
pub(super) async fn stage(sandbox: &Sandbox, solution: &Solution) -> Result<Command> {
    let folder = format!("{}/{FOLDER}", sandbox.paths().home);
    let apply = format!("{folder}/apply.sh");
    let mut tree = Tree::new();
    tree.mount("files", &solution.files);
    let script = solution.run.as_deref().unwrap_or_default();
    tree.add_file("run.sh", crate::shell::strict(script));
    tree.add_file(
        "apply.sh",
        apply_script(&folder, &sandbox.paths().workspace, &solution.files)?,
    );
    tree.add_file("rehearse.sh", rehearsal_script(solution));
    if let Some(reply) = &solution.reply {
        tree.add_file("reply", reply.clone());
    }
    if !solution.system_files.is_empty() {
        sandbox
            .put("/", &solution.system_files, Role::Setup)
            .await?;
    }
    sandbox.remove(std::slice::from_ref(&folder)).await?;
    sandbox.put(&folder, &tree, Role::Agent).await?;
    Ok(Command::new(Role::Agent, ["sh", &apply]))
}

/// Applies the solution, then prints its final message for the scripted model to repeat.
fn rehearsal_script(solution: &Solution) -> String {
    let [open, close] = OUTPUT_FENCE;
    let message = if solution.reply.is_some() {
        "reply"
    } else {
        "output"
    };
    format!(
        "cd ~/{FOLDER}\nsh apply.sh > output\nstatus=$?\n\
         echo '{open}'\ncat {message}\necho\necho '{close}'\nexit $status\n"
    )
}

fn apply_script(folder: &str, workspace: &str, files: &Tree) -> Result<String> {
    let mut script = format!(
        "set -e\ncd {}\nstaged={}\n",
        quote(workspace)?,
        quote(folder)?
    );
    for (path, entry) in files.iter() {
        let target = quote(&format!("./{path}"))?;
        let parent = quote(&format!(
            "./{}",
            path.rsplit_once('/').map_or("", |(parent, _)| parent)
        ))?;
        match entry {
            Entry::Folder => writeln!(script, "mkdir -p {target}")?,
            // A file that is there keeps its mode, as it would when an agent edits it.
            Entry::File { executable, .. } => {
                writeln!(
                    script,
                    "mkdir -p {parent}\n[ ! -L {target} ] || rm {target}"
                )?;
                writeln!(script, "cp -f \"$staged/files\"/{target} {target}")?;
                if *executable {
                    writeln!(script, "chmod +x {target}")?;
                }
            }
            Entry::Link { target: to } => {
                writeln!(
                    script,
                    "mkdir -p {parent}\nrm -rf {target}\nln -s -- {} {target}",
                    quote(to)?
                )?;
            }
        }
    }
    script.push_str("exec \"$(command -v bash || echo sh)\" \"$staged/run.sh\" </dev/null\n");
    Ok(script)
}

fn quote(text: &str) -> Result<String> {
    Ok(shlex::try_quote(text)?.into_owned())
}
