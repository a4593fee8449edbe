//! `evalctl.toml`, and the settings that evals share with it.

use std::path::PathBuf;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};

use super::environment::plain_name;
use super::shipped::ShippedFiles;
use super::{Fields, Item};
use crate::{
    AnalysisSettings, Budget, CommandHarness, DockerSettings, FILES_DIR, Filter, Gate,
    JudgeSettings, KubernetesSettings, Measure, Price, Profile, Project, ProviderSettings,
    RunSettings, SandboxKind, choices, discover, keys,
};

/// Far above real use: more is surely a slip, and would plan more attempts than fit in memory.
const MAX_RUNS: u32 = 100_000;

/// Programs whose next word is a script.
const INTERPRETERS: [&str; 12] = [
    "python", "python3", "node", "sh", "bash", "ruby", "perl", "php", "bun", "tsx", "run", "exec",
];

pub fn project(fields: Fields) -> Project {
    let docker = fields.table("docker", &keys::DOCKER).map(docker);
    let kubernetes = fields
        .table("kubernetes", &keys::KUBERNETES)
        .map(kubernetes);
    let profiles = named(fields, "profiles", profile);
    let judge_table = fields.table("judge", &keys::JUDGE);
    Project {
        include: fields
            .list("include")
            .into_iter()
            .flat_map(included)
            .collect(),
        settings: run_settings(fields),
        sandbox: fields.get("sandbox").and_then(sandbox),
        jobs: fields.count("jobs", 1),
        budget: budget(fields.table("budget", &keys::BUDGET)),
        suite: fields.flag("suite"),
        cache_days: fields
            .get("cache_days")
            .and_then(|days| days.number_in(0.0, 36_500.0)),
        gate: gate(fields),
        docker: docker.unwrap_or_default(),
        kubernetes: kubernetes.unwrap_or_default(),
        judge: judge_table.map(judge).unwrap_or_default(),
        judge_at: judge_table
            .and_then(|table| table.get("model"))
            .map(Item::at)
            .unwrap_or_default(),
        analysis: AnalysisSettings {
            model: fields.table("analysis", &keys::ANALYSIS).and_then(model),
        },
        providers: named(fields, "providers", provider),
        prices: fields
            .entries("prices")
            .into_iter()
            .filter_map(|item| Some((item.key.to_owned(), price(item)?)))
            .collect(),
        harnesses: named(fields, "harnesses", command_harness),
        ci_profile: ci_profile(fields, &profiles),
        profiles,
        environments: fields
            .entries("environments")
            .into_iter()
            .filter_map(plain_name)
            .collect(),
        ..Project::default()
    }
}

fn named<T>(fields: Fields, key: &str, read: fn(Item) -> Option<T>) -> IndexMap<String, T> {
    fields
        .entries(key)
        .into_iter()
        .filter_map(|item| Some((plain_name(item)?, read(item)?)))
        .collect()
}

/// A folder, a file, or all that a glob matches.
fn included(item: Item) -> Vec<PathBuf> {
    let Some(written) = item.word() else {
        return Vec::new();
    };
    if !written.contains(['*', '?', '{']) {
        return item
            .reader
            .resolve(&written, &item.at())
            .into_iter()
            .collect();
    }
    let Some(globs) = item.globs() else {
        return Vec::new();
    };
    let top = item.at().dir().to_owned();
    let mut found: Vec<_> = discover::search(item.reader, &top)
        .iter()
        .map(|found| found.path().to_owned())
        .collect();
    found.retain(|path| {
        super::paths::relative(path, &top).is_some_and(|path| globs.is_match(&path))
    });
    if found.is_empty() {
        item.error(
            format!("`{written}` matches no eval"),
            "globs start at this file's folder; `**` crosses folders",
        );
    }
    found
}

pub fn run_settings(fields: Fields) -> RunSettings {
    let attempt = budget(fields.table("attempt_budget", &keys::ATTEMPT_BUDGET));
    let runs = |item: Item| match item.count(1)? {
        runs if runs > MAX_RUNS => {
            item.expected(&format!("at most {MAX_RUNS}"), "check for a digit too many")
        }
        runs => Some(runs),
    };
    let timeout = match (fields.duration("timeout"), attempt.time) {
        (Some(timeout), Some(budgeted)) => Some(timeout.min(budgeted)),
        (timeout, budgeted) => timeout.or(budgeted),
    };
    RunSettings {
        harness: fields
            .get("harness")
            .map(super::harness::choices)
            .unwrap_or_default(),
        runs: fields.get("runs").and_then(runs),
        timeout,
        attempt_budget: Budget {
            attempts: None,
            time: None,
            ..attempt
        },
        retries: fields.count::<u8>("retries", 0).map(u32::from),
    }
}

fn budget(fields: Option<Fields>) -> Budget {
    let Some(fields) = fields else {
        return Budget::default();
    };
    Budget {
        attempts: fields.count("attempts", 1),
        tokens: fields.count("tokens", 1),
        usd: fields.get("usd").and_then(Item::positive),
        time: fields.duration("time"),
        is_default: false,
    }
}

/// The `gate` of an eval or of the project.
pub fn gate(owner: Fields) -> Gate {
    let Some(fields) = owner.table("gate", &keys::GATE) else {
        return Gate::default();
    };
    Gate {
        min_pass_rate: fields.get("min_pass_rate").and_then(Item::fraction),
        min_lift: fields
            .get("min_lift")
            .and_then(|lift| lift.number_in(-1.0, 1.0)),
        max_loss: fields.get("max_loss").and_then(Item::fraction),
        margin: fields.get("margin").and_then(Item::fraction),
    }
}

pub fn measure(item: Item) -> Option<Measure> {
    match item.one_of(&["pass", "score"])? {
        "pass" => Some(Measure::Pass),
        _ => Some(Measure::Score),
    }
}

fn sandbox(item: Item) -> Option<SandboxKind> {
    Some(
        match item.one_of(&["docker", "local", "auto", "kubernetes"])? {
            "docker" => SandboxKind::Docker,
            "local" => SandboxKind::Local,
            "auto" => SandboxKind::Auto,
            _ => SandboxKind::Kubernetes,
        },
    )
}

fn docker(fields: Fields) -> DockerSettings {
    if let Some(context) = fields.get("context")
        && fields.get("host").is_some()
    {
        context.error(
            "both `host` and `context` are set",
            "keep the one that names the engine to use",
        );
    }
    DockerSettings {
        host: fields.word("host"),
        context: fields.word("context"),
        build_network: fields.word("build_network"),
        platform: fields.get("platform").and_then(platform),
    }
}

fn platform(item: Item) -> Option<String> {
    let text = item.word()?;
    let is_part = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match text.strip_prefix("linux/") {
        Some(rest) if rest.splitn(2, '/').all(is_part) => Some(text),
        _ => item.expected(
            "a Linux platform",
            "write \"linux/amd64\" or \"linux/arm64\"",
        ),
    }
}

fn kubernetes(fields: Fields) -> KubernetesSettings {
    KubernetesSettings {
        context: fields.word("context"),
        namespace: fields.word("namespace"),
        registry: fields.word("registry"),
        image_pull_secret: fields.word("image_pull_secret"),
        allow_open_network: fields.flag("allow_open_network"),
    }
}

pub fn judge(fields: Fields) -> JudgeSettings {
    JudgeSettings {
        model: model(fields),
        threshold: fields.get("threshold").and_then(Item::fraction),
        votes: fields.count::<u8>("votes", 1).map(u32::from),
    }
}

pub(super) fn model(fields: Fields) -> Option<String> {
    let item = fields.get("model")?;
    let model = item.word()?;
    let has_both = model
        .split_once('/')
        .is_some_and(|(provider, name)| !provider.is_empty() && !name.is_empty());
    if has_both {
        Some(model)
    } else {
        item.expected("`provider/model`", format!("write it as PROVIDER/{model}"))
    }
}

pub fn is_loopback(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn provider(item: Item) -> Option<ProviderSettings> {
    let fields = item.table(&keys::PROVIDER)?;

    Some(ProviderSettings {
        key_env: fields
            .get("key_env")
            .and_then(|name| name.variable_name(&name.word()?)),
        base_url: fields.get("base_url").and_then(base_url),
        api: fields.word("api"),
        header: fields.word("header"),
        at: item.at(),
    })
}

fn base_url(item: Item) -> Option<String> {
    let text = item.word()?;
    let not_a_url = || item.expected("a URL", "write one such as https://api.example.com");
    let Ok(url) = url::Url::parse(&text) else {
        return not_a_url();
    };
    if !url.username().is_empty() || url.query().is_some() || url.fragment().is_some() {
        return item.refuse(
            "`base_url` cannot hold a login or a query",
            "name the key's variable in `key_env`",
        );
    }
    match url.scheme() {
        "https" => Some(text),
        "http" if is_loopback(&url) => Some(text),
        "http" => item.refuse(
            "plain HTTP would show the key to the network",
            "use https, or an address on loopback",
        ),
        _ => not_a_url(),
    }
}

fn price(item: Item) -> Option<Price> {
    // TOML reads an unquoted `gpt-4.1` as a table `gpt-4` that holds a table `1`.
    if let Some(part) = item.entries().into_iter().find(|part| part.is_table()) {
        let hint = format!(
            "a name with a dot needs quotes: [prices.\"{}.{}\"]",
            item.key, part.key
        );
        return part.refuse(format!("unknown key `{}` in a price", part.key), hint);
    }
    let fields = item.table(&keys::PRICE)?;
    let amount = |item: Item| item.number_in(0.0, f64::INFINITY);
    let [input, output] = ["input", "output"].map(|key| {
        fields
            .require(key, "give it in USD for a million tokens")
            .and_then(amount)
    });
    let [cache_read, cache_write, cache_write_1h] =
        ["cache_read", "cache_write", "cache_write_1h"].map(|key| fields.get(key).and_then(amount));
    Some(Price {
        input: input?,
        output: output?,
        cache_read,
        cache_write,
        cache_write_1h,
    })
}

fn command_harness(item: Item) -> Option<CommandHarness> {
    let fields = item.table(&keys::COMMAND_HARNESS)?;
    let mut shipped = ShippedFiles::default();
    for file in fields.list("files") {
        shipped.add_listed(file);
    }
    let command = fields.require("command", "give the command that runs the agent")?;
    Some(CommandHarness {
        command: with_scripts_shipped(command, &mut shipped)?,
        files: shipped.tree,
        providers: fields.words("providers"),
        env: fields.variables("env"),
        acp: fields.flag("acp"),
        description: fields.word("description"),
        at: item.at(),
    })
}

/// Rewrites each word that names a script of the project, or one of the harness's `files`, to where
/// it will be.
pub(super) fn with_scripts_shipped(item: Item, shipped: &mut ShippedFiles) -> Option<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""[^"]*"|'[^']*'|[^\s;|&<>()]+|[;|&<>(\n]"#).expect("a valid regex")
    });
    let command = item.command()?;
    let at = item.at();
    // The last word that was not an option.
    let mut previous = ";".to_owned();
    let rewrite = |found: &Captures| {
        let word = found[0].trim_matches(['"', '\'']);
        let starts_command = [";", "|", "&", "(", "\n"].contains(&&*previous);
        let is_script = INTERPRETERS.contains(&&*previous) || starts_command && word.contains('/');
        let is_listed = shipped.tree.get(word.trim_start_matches("./")).is_some();
        let is_relative = word.starts_with("./") || word.starts_with("../");
        // After `>` comes a file that the command writes in the workspace.
        let is_ours = (is_script || is_listed || is_relative) && previous != ">";
        if !word.starts_with('-') {
            previous = word.to_owned();
        }
        if is_ours
            && !word.starts_with('/')
            && at.dir().join(word).is_file()
            && let Some(path) = item.reader.resolve(word, &at)
            && let Some(below) = shipped.add(item.reader, &path, &at)
            && let Ok(quoted) = shlex::try_quote(&below)
        {
            return format!("{FILES_DIR}/{quoted}");
        }
        found[0].to_owned()
    };
    Some(WORD.replace_all(&command, rewrite).into_owned())
}

fn profile(item: Item) -> Option<Profile> {
    let fields = item.table(&keys::PROFILE)?;
    let switch = |key| fields.get(key).and_then(Item::bool);
    Some(Profile {
        settings: run_settings(fields),
        filter: Filter {
            names: fields.words("filter"),
            tags: fields.words("tags"),
        },
        env: fields.words("env"),
        budget: budget(fields.table("budget", &keys::BUDGET)),
        compare: switch("compare"),
        variants: switch("variants"),
        record: fields.get("record").and_then(how_much_to_record),
        until_clear: switch("until_clear"),
        fail_fast: switch("fail_fast"),
        jobs: fields.count("jobs", 1),
        sandbox: fields.get("sandbox").and_then(sandbox),
        at: item.at(),
    })
}

fn ci_profile(fields: Fields, profiles: &IndexMap<String, Profile>) -> Option<String> {
    let Some(item) = fields.get("ci_profile") else {
        return profiles.get_key_value("ci").map(|(name, _)| name.clone());
    };
    let name = item.word()?;
    if profiles.contains_key(&name) {
        return Some(name);
    }
    let hint = choices(&name, profiles.keys().map(String::as_str))
        .unwrap_or_else(|| format!("add [profiles.{name}]"));
    item.refuse(format!("there is no profile `{name}`"), hint)
}

/// `true` is all of it, and `false` is `None`.
fn how_much_to_record(item: Item) -> Option<&'static str> {
    match item.node.to_json().as_bool() {
        Some(is_on) => is_on.then_some("all"),
        None => item.one_of(&["results", "failures", "all"]),
    }
}
