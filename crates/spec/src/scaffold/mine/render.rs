//! Writes a candidate as an ordinary eval.

use evalctl_base::tree::{Entry, Tree};

use super::{Candidate, OWN_ENVIRONMENT, Recipe};
use crate::Runner;
use crate::scaffold::{quoted, quoted_list, slug};

/// The rest are held by the rule that no test may fail, and would only make the file long.
const MOST_REQUIRED: usize = 30;

/// What running a commit's tests showed.
#[derive(Clone, Debug, Default)]
pub struct Proof {
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
    /// The tests that fail with the commit too, always or at times, and the files that do not load.
    pub may_fail: Vec<String>,
    /// How many tests ran and passed with the commit, each time.
    pub passing: usize,
    /// No test of `fail_to_pass` is new or ran on the parent, so their names say nothing of the change.
    pub only_failed_to_load: bool,
}

/// A list with an item on each line.
fn tall_list(items: &[String]) -> String {
    if items.len() < 2 {
        return quoted_list(items);
    }
    format!(
        "[\n{}]",
        String::from_iter(items.iter().map(|item| format!("  {},\n", quoted(item))))
    )
}

impl Candidate {
    /// Its files' name, which starts with words of the prompt's and ends with the short hash.
    pub fn slug(&self) -> String {
        format!("{}-{:.7}", slug(&self.subject), self.commit)
            .trim_start_matches('-')
            .to_owned()
    }

    /// The eval and the copies that it names, by their paths in a folder from which `repository` is
    /// the way to the project.
    pub fn files(&self, recipe: &Recipe, prompt: &str, proof: &Proof, repository: &str) -> Tree {
        let mut files = Tree::new();
        let source = |commit: &str| format!("git = {}, ref = \"{commit}\"", quoted(repository));
        let mut eval = format!(
            "name = {}\norigin = {{ commit = \"{}\", date = \"{}\" }}\ntags = [\"mined\"]\nprompt = {}\n",
            quoted(&format!("{} ({:.7})", self.subject, self.commit)),
            self.commit,
            self.date,
            quoted(prompt),
        );
        if !recipe.ignore.is_empty() {
            eval += &format!("ignore = {}\n", quoted_list(&recipe.ignore));
        }
        eval += &format!(
            "\n[environment]\nworkspace = {{ {}, setup_ref = \"{}\" }}\n",
            source(&self.parent),
            self.setup_ref
        );
        eval += &self.environment(recipe, &mut files);
        eval += &self.solution(&mut files);
        eval += &self.checks(proof, &source(&self.commit));
        files.add_file(format!("{}.eval.toml", self.slug()), eval);
        files
    }

    fn environment(&self, recipe: &Recipe, files: &mut Tree) -> String {
        let mut keys = String::new();
        if recipe.is_own {
            keys += &format!("extends = \"{OWN_ENVIRONMENT}\"\n");
        }
        if let Some(image) = &recipe.image {
            keys += &format!("image = {}\n", quoted(image));
        }
        if let Some(dockerfile) = &recipe.dockerfile {
            let folder = format!("{}/image", self.slug());
            files.add_file(format!("{folder}/Dockerfile"), dockerfile.clone());
            keys += &format!("dockerfile = {}\n", quoted(&folder));
        }
        if !recipe.setup.is_empty() {
            keys += &format!("setup = {}\n", tall_list(&recipe.setup));
        }
        for (name, value) in &recipe.env {
            keys += &format!("env.{name} = {}\n", quoted(value));
        }
        let declarations = self.copies(files, true);
        if !declarations.is_empty() {
            keys += "\n# The commit changed what is installed, which an agent with no network could not.\n";
            keys += &format!("[environment.files]\n{declarations}");
        }
        keys
    }

    /// Copies the fix's declarations, or else its other files, and gives the lines that name them.
    fn copies(&self, files: &mut Tree, are_declarations: bool) -> String {
        let folder = if are_declarations {
            "given"
        } else {
            "solution"
        };
        let mut lines = String::new();
        for (path, entry) in self.fix.files.iter() {
            if self.package.is_declaration(path) != are_declarations
                || !matches!(entry, Entry::File { .. })
            {
                continue;
            }
            // The ending keeps the project's own test runner, compiler and linter from finding the
            // copy.
            let copy = format!("{}/{folder}/{path}.txt", self.slug());
            lines += &format!("{} = {{ from = {} }}\n", quoted(path), quoted(&copy));
            files.insert(copy, entry.clone());
        }
        lines
    }

    fn solution(&self, files: &mut Tree) -> String {
        // A solution's `files` can neither delete nor link, so its command does.
        let removals = self
            .fix
            .deleted
            .iter()
            .map(|path| vec!["rm", "-rf", "--", path]);
        let links = self
            .fix
            .files
            .iter()
            .filter_map(|(path, entry)| match entry {
                Entry::Link { target } => Some(vec!["ln", "-sfn", "--", target, path]),
                _ => None,
            });
        let commands = Vec::from_iter(
            removals
                .chain(links)
                .filter_map(|words| shlex::try_join(words).ok()),
        );
        let mut tables = String::new();
        if !commands.is_empty() {
            tables += &format!("\n[solution]\nrun = {}\n", quoted(&commands.join(" && ")));
        }
        format!("{tables}\n[solution.files]\n{}", self.copies(files, false))
    }

    fn checks(&self, proof: &Proof, source: &str) -> String {
        let package = &self.package;
        let globs = package.test_globs(&self.after);
        let mut args = package.suite.args.clone();
        if package.suite.runner == Runner::Pytest {
            args.extend(["--continue-on-collection-errors", "--maxfail=0"].map(String::from));
        }
        let mut keys = format!(
            "\n# All the tests run as the commit has them, so a fix that wrecks something else fails.\n\
             [[checks]]\nname = \"the commit's tests\"\ntests = \"{}\"\nsuite = {{ {source}, paths = {} }}\n",
            package.suite.runner.name(),
            quoted_list(&globs),
        );
        if !package.dir.is_empty() {
            keys += &format!("dir = {}\n", quoted(&package.dir));
        }
        let required = &proof.fail_to_pass[..proof.fail_to_pass.len().min(MOST_REQUIRED)];
        for (key, names) in [
            ("args", &args[..]),
            ("require", required),
            ("may_fail", &proof.may_fail),
        ] {
            if !names.is_empty() {
                keys += &format!("{key} = {}\n", tall_list(names));
            }
        }
        keys += &format!("may_skip = [\"*\"]\nmin = {}\n", proof.passing.max(1));

        // The tests are put back anyway, and what the real fix changed, an agent may too.
        let fixed = self.fix.files.files().map(|(path, _)| path);
        let fixed = fixed.filter(|path| !super::is_code(path) || path.contains("config"));
        let lifted = Vec::from_iter(globs.iter().cloned().chain(fixed.map(globset::escape)));
        keys + &format!(
            "\n[[checks]]\nname = \"leaves the runner alone\"\nfrozen = [\"{}\"]\nexcept = {}\n",
            package.runner_settings(),
            quoted_list(&lifted),
        )
    }
}
