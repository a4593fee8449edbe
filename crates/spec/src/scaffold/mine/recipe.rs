//! The environments in which a commit's tests may run, from the one that the project declares most
//! plainly to the stock image.

use evalctl_base::tree::Tree;
use serde_json::Value;

use super::Candidate;
use super::package::joined;
use crate::read::paths::without_dots;
use crate::scaffold::detect::text;
use crate::syntax::Syntax;
use crate::{Instruction, Runner};

/// The name of the environment in `evalctl.toml` that is used in place of any of these.
pub const OWN_ENVIRONMENT: &str = "mine";

/// Outside the workspace, so that what is built there is no part of an agent's changes.
const CACHE: &str = "/opt/cache";

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// Where it comes from, for a message. Recipes of one name start from the same image.
    pub name: String,
    pub(super) is_own: bool,
    pub(super) image: Option<String>,
    pub(super) dockerfile: Option<String>,
    pub(super) setup: Vec<String>,
    pub(super) env: Vec<(&'static str, String)>,
    pub(super) ignore: Vec<String>,
}

impl Recipe {
    /// The user's own.
    pub fn own() -> Self {
        Self {
            name: format!("[environments.{OWN_ENVIRONMENT}]"),
            is_own: true,
            ..Self::default()
        }
    }
}

impl Candidate {
    /// The local sandbox takes no image, and has this machine's own compilers.
    pub fn recipes(&self, is_local: bool) -> Vec<Recipe> {
        let plain = self.installation(is_local);
        if is_local {
            return vec![plain];
        }
        let suite = &self.package.suite;
        let from_image = |image: &String| Recipe {
            name: format!("the image {image}"),
            image: Some(image.clone()),
            ..plain.clone()
        };
        let from_file = |path: &str| {
            Some(Recipe {
                name: path.to_owned(),
                dockerfile: Some(without_sources(&text(&self.after, path))?),
                ..plain.clone()
            })
        };
        let mut recipes = Vec::new();
        match devcontainer(&self.after) {
            Some(Container::Image(image)) => recipes.push(from_image(&image)),
            Some(Container::Dockerfile(path)) => recipes.extend(from_file(&path)),
            None => {}
        }
        recipes.extend(
            from_file(&joined(&self.package.dir, "Dockerfile")).or_else(|| from_file("Dockerfile")),
        );
        recipes.extend(suite.image.iter().map(from_image));

        let mut stock = plain.clone();
        let compiler = match suite.runner {
            Runner::Go => Some("golang-go"),
            // Debian keeps this one current, for its browsers.
            Runner::Cargo => Some("cargo-web pkg-config"),
            _ => None,
        };
        if let Some(packages) = compiler {
            let install = format!(
                "apt-get update -qq && apt-get install -y -qq --no-install-recommends {packages}"
            );
            stock.setup.insert(0, install);
        }
        recipes.push(stock);
        recipes
    }

    fn installation(&self, is_local: bool) -> Recipe {
        let package = &self.package;
        let mut recipe = Recipe {
            name: if is_local {
                "this machine's tools"
            } else {
                "the stock image"
            }
            .into(),
            setup: package.suite.setup.clone(),
            env: package.suite.env.clone(),
            ..Recipe::default()
        };
        let share = format!("mkdir -p {CACHE} && chmod -R a+rwX {CACHE}");
        // Building once here spares every attempt that time. It may fail, as the tests may.
        match (&package.suite.runner, is_local) {
            (Runner::Cargo, true) => {
                recipe.env.push(("CARGO_HOME", "target/home".into()));
                recipe.ignore.push(joined(&package.dir, "target"));
            }
            (Runner::Cargo, false) => {
                recipe.env.push(("CARGO_HOME", format!("{CACHE}/cargo")));
                recipe
                    .env
                    .push(("CARGO_TARGET_DIR", format!("{CACHE}/target")));
                // Debug information would make the image several times as large.
                recipe.env.push(("CARGO_PROFILE_DEV_DEBUG", "0".into()));
                recipe.env.push(("CARGO_INCREMENTAL", "0".into()));
                recipe
                    .setup
                    .push("RUSTC_BOOTSTRAP=1 cargo test --workspace --no-run || true".into());
                recipe.setup.push(share);
            }
            (Runner::Go, true) => recipe.setup = vec!["go mod vendor".into()],
            (Runner::Go, false) => {
                recipe.env.push(("GOMODCACHE", format!("{CACHE}/modules")));
                recipe.env.push(("GOCACHE", format!("{CACHE}/build")));
                recipe
                    .setup
                    .extend(["go test -run '^$' ./... || true".into(), share]);
            }
            (Runner::Pytest, _) => {}
            _ => {
                recipe.setup.extend(self.without_later_release());
                recipe.ignore.push("**/node_modules".into());
            }
        }
        if let Ok(dir) = shlex::try_quote(&package.install_dir)
            && !package.install_dir.is_empty()
        {
            for command in &mut recipe.setup {
                *command = format!("cd {dir} && {{ {command}; }}");
            }
        }
        recipe
    }

    /// With no lock file, some tool may bring a later release of the package itself, fix and all.
    fn without_later_release(&self) -> Option<String> {
        let package = &self.package;
        let manifest: Value = text(&self.after, &joined(&package.dir, "package.json"))
            .parse()
            .ok()?;
        if package.suite.setup != ["npm install"] || package.dir != package.install_dir {
            return None;
        }
        let copies = format!("*node_modules/{}", manifest["name"].as_str()?);
        Some(format!(
            r#"find . -type d -path {} -prune -exec sh -c 'rm -rf "$1" && ln -s "$PWD" "$1"' sh {{}} ';'"#,
            shlex::try_quote(&copies).ok()?
        ))
    }
}

enum Container {
    Image(String),
    /// By its path in the repository.
    Dockerfile(String),
}

fn devcontainer(tree: &Tree) -> Option<Container> {
    let places = [
        (".devcontainer", "devcontainer.json"),
        ("", ".devcontainer.json"),
    ];
    places.into_iter().find_map(|(folder, name)| {
        let reader = crate::read::Reader::default();
        let source =
            reader.source_of(name.into(), "".as_ref(), tree.file(&joined(folder, name))?)?;
        let settings = reader.parse(&source, Syntax::JsonWithComments)?.to_json();
        if let Some(image) = settings["image"].as_str() {
            return Some(Container::Image(image.to_owned()));
        }
        let file = settings["build"]["dockerfile"]
            .as_str()
            .or(settings["dockerFile"].as_str())?;
        let path = without_dots(joined(folder, file).as_ref());
        Some(Container::Dockerfile(path.to_str()?.replace('\\', "/")))
    })
}

/// A Dockerfile up to where it first takes in the project's files, which could hold any later fix.
fn without_sources(dockerfile: &str) -> Option<String> {
    let mut kept = String::new();
    let mut stages = 0;
    for instruction in Instruction::all_in(dockerfile) {
        stages += usize::from(instruction.keyword == "FROM");
        let takes_files = match instruction.keyword.as_str() {
            "COPY" | "ADD" => !instruction.arguments.contains("--from="),
            "RUN" => instruction.arguments.contains("--mount="),
            _ => false,
        };
        // A later stage is for shipping, and has no compiler.
        if takes_files || stages > 1 {
            break;
        }
        kept += &format!("{}\n", instruction.text.trim_end());
    }
    (stages > 0).then_some(kept)
}
