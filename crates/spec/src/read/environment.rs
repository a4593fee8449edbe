//! Environments, and how one is laid over another: lists append, tables merge, and the rest
//! replaces.

use evalctl_base::tree::Tree;

use super::files::Secrecy;
use super::folders::Skip;
use super::paths::links_out_of;
use super::{
    Depth, Fields, Item, Reader, abridged, dockerfile, git, mcp, mocks, plugin, services, skill,
    untaken,
};
use crate::{
    CONFIG_FILE, Environment, ImageSource, Phase, Rule, Secret, Skill, choices, keys, units,
};

/// Docker refuses a lower memory limit, and a number this small is surely missing its unit.
const LEAST_MEMORY: u64 = 6 << 20;

/// An environment that more may still be laid over.
#[derive(Clone, Default)]
pub struct EnvironmentDraft {
    pub environment: Environment,
    /// The named environments that are in it already. None is laid twice, so no `setup` runs twice.
    extended: Vec<String>,
    /// Skills that were named again although the environment held them.
    repeated_skills: Vec<Skill>,
}

impl EnvironmentDraft {
    pub fn of(environment: Environment) -> Self {
        Self {
            environment,
            ..Self::default()
        }
    }

    /// Lays a table of environment keys, or a named environment, over this one.
    pub fn apply(&mut self, item: Item) {
        self.environment.at = item.at();
        self.layer(item, &mut Vec::new());
    }

    /// `extending` holds the named environments on the way here, to find a circle.
    fn layer(&mut self, item: Item, extending: &mut Vec<String>) {
        if item.node.scalar().is_some() {
            return self.extend(item, extending);
        }
        if let Some(fields) = item.table(&keys::ENVIRONMENT) {
            self.layer_keys(fields, extending);
        }
    }

    /// Lays the environment keys of a table over this one. The caller has checked its other keys.
    pub fn apply_keys(&mut self, fields: Fields) {
        self.environment.at = fields.item.at();
        self.layer_keys(fields, &mut Vec::new());
    }

    fn layer_keys(&mut self, fields: Fields, extending: &mut Vec<String>) {
        for name in fields.list("extends") {
            self.extend(name, extending);
        }
        self.read_container(fields);
        self.read_files_and_services(fields);
        self.read_variables_and_hosts(fields);
        self.read_rules_skills_and_servers(fields);
    }

    fn extend(&mut self, item: Item, extending: &mut Vec<String>) {
        let Some(name) = item.word() else { return };
        let Some((key, node)) = item.reader.named.get_key_value(&name) else {
            let hint =
                choices(&name, item.reader.named.keys().map(String::as_str)).unwrap_or_else(|| {
                    format!("add [environments.{name}] to {CONFIG_FILE}, or write the keys here")
                });
            return item.error(format!("there is no environment `{name}`"), hint);
        };
        if extending.contains(&name) {
            let circle = format!("{} extends {name}", extending.join(" extends "));
            return item.error(
                format!("environments extend each other in a circle: {circle}"),
                "remove one `extends`",
            );
        }
        if extending.len() > crate::syntax::MAX_DEPTH {
            return item.error(
                "environments extend each other too deeply",
                "shorten the chain",
            );
        }
        if !self.extended.contains(&name) {
            extending.push(name);
            self.layer(item.reader.item(node, key), extending);
            self.extended.extend(extending.pop());
        }
    }

    fn read_container(&mut self, fields: Fields) {
        let environment = &mut self.environment;
        let image = match (fields.get("image"), fields.get("dockerfile")) {
            (Some(_), Some(second)) => second.refuse(
                "both `image` and `dockerfile` are set",
                "keep one; a Dockerfile names its base in FROM",
            ),
            (Some(image), None) => image_name(image).map(ImageSource::Named),
            (None, Some(file)) => dockerfile::dockerfile(file).map(ImageSource::Dockerfile),
            (None, None) => None,
        };
        if let Some(image) = image {
            environment.image = image;
        }
        if let Some(path) = fields.get("workdir").and_then(workdir) {
            environment.workdir = Some(path);
        }
        if let Some(name) = fields.get("user").and_then(user) {
            environment.user = Some(name);
        }
        if let Some(fields) = fields.table("limits", &keys::LIMITS) {
            let limits = &mut environment.limits;
            limits.cpus = fields
                .get("cpus")
                .and_then(|cpus| cpus.number_in(0.01, 4096.0))
                .or(limits.cpus);
            limits.memory = fields.get("memory").and_then(memory).or(limits.memory);
            limits.disk = fields.get("disk").and_then(memory).or(limits.disk);
            limits.pids = fields.count("pids", 1).or(limits.pids);
        }
    }

    fn read_files_and_services(&mut self, fields: Fields) {
        if let Some(item) = fields.get("workspace") {
            self.workspace(item);
        }
        let environment = &mut self.environment;
        if let Some(files) = fields.get("files").map(|item| item.files(Secrecy::Visible)) {
            environment.files.mount("", &files.relative);
            environment.system_files.mount("", &files.absolute);
        }
        environment
            .setup
            .extend(fields.list("setup").into_iter().filter_map(Item::command));
        if let Some(compose) = fields.get("compose").and_then(services::compose) {
            environment.compose = Some(compose);
        }
        for service in fields
            .entries("services")
            .into_iter()
            .filter_map(services::service)
        {
            put(&mut environment.services, service, |a, b| a.name == b.name);
        }
    }

    fn workspace(&mut self, item: Item) -> Option<()> {
        let mut fields = None;
        if item.is_table() {
            fields = Some(item.table(&keys::WORKSPACE)?);
        }
        let exclude = fields
            .map(|fields| fields.globs("exclude"))
            .unwrap_or_default();
        let skip = Skip {
            key: exclude.patterns().join("\n"),
            test: &|path| exclude.is_match(path),
            gitignore: fields.is_none_or(follows_gitignore),
        };
        let environment = &mut self.environment;
        environment.setup_workspace = Tree::new();
        if let Some(fields) = fields
            && fields.any(&["git", "setup_ref"]).is_some()
        {
            fields.require("git", "`setup_ref` is a commit of a repository")?;
            if fields.get("setup_ref").is_some() {
                environment.setup_workspace = git::checkout_of(fields, "setup_ref", &skip)?.0;
            }
            let (tree, origin) = git::checkout(fields, &skip)?;
            refuse_dangling_links(item, &tree);
            environment.workspace = tree;
            environment.workspace_origin = Some(origin);
            environment.workspace_dir = None;
            return Some(());
        }
        let path = match fields {
            Some(fields) => local_path(fields)?,
            None => item,
        };
        let folder = path.host_folder()?;
        if item.reader.depth.get() != Depth::Outline {
            environment.workspace = item.reader.visible_folder(&folder, &item.at(), &skip)?;
            refuse_dangling_links(item, &environment.workspace);
            git::refuse_unfetched(item, &folder, &environment.workspace, &skip);
        }
        environment.workspace_origin = None;
        environment.workspace_dir = Some(folder);
        Some(())
    }

    fn read_variables_and_hosts(&mut self, fields: Fields) {
        let environment = &mut self.environment;
        environment.env.extend(fields.variables("env"));
        let is_proxy = |item: &Item| {
            ["http_proxy", "https_proxy", "all_proxy"].contains(&&*item.key.to_lowercase())
        };
        for item in fields.entries("env").into_iter().filter(is_proxy) {
            item.error(
                format!("`{}` has no effect", item.key),
                "remove it; the gateway is the only way out, and it uses the host's proxy",
            );
        }
        for secret in fields.entries("secrets").into_iter().filter_map(secret) {
            put(&mut environment.secrets, secret, |a, b| a.name == b.name);
        }
        for mock in fields
            .entries("mocks")
            .into_iter()
            .filter_map(mocks::host_mock)
        {
            put(&mut environment.mocks, mock, |a, b| a.host == b.host);
        }
        for host in fields.list("allow").into_iter().filter_map(host) {
            put(&mut environment.allow, host, String::eq);
        }
    }

    fn read_rules_skills_and_servers(&mut self, fields: Fields) {
        let environment = &mut self.environment;
        for item in fields.list("rules") {
            let Some((text, file)) = item.text_or_file(Secrecy::Visible) else {
                continue;
            };
            let name = file.unwrap_or_else(|| abridged(&text, 40));
            let name = untaken(&name, |name| {
                environment.rules.iter().any(|rule| rule.name == name)
            });
            let from = item
                .node
                .get("from")
                .map(|from| item.reader.item(from, "from"));
            environment.rules.push(Rule {
                name,
                text,
                in_workspace: None,
                source: from.and_then(Item::host_path),
            });
        }
        for whole in fields
            .list("plugins")
            .into_iter()
            .filter_map(plugin::plugin)
        {
            environment.add_plugin(whole);
        }
        // A skill may replace one from an earlier layer, but not one from this layer.
        let mut added: Vec<String> = Vec::new();
        for skill in fields.list("skills").into_iter().flat_map(skill::skills) {
            let held = environment
                .skills
                .iter()
                .find(|held| held.name == skill.name);
            if held.is_some_and(|held| held.files == skill.files) {
                self.repeated_skills.push(skill);
            } else if added.contains(&skill.name) {
                let problem = skill
                    .at
                    .problem(format!("two different skills are named `{}`", skill.name));
                fields
                    .item
                    .reader
                    .report(problem.hint("keep one, or rename the other"));
            } else {
                added.push(skill.name.clone());
                put(&mut environment.skills, skill, |a, b| a.name == b.name);
            }
        }
        let servers = fields
            .get("mcp")
            .map(|item| mcp::servers(item, &environment.mcp));
        for server in servers.unwrap_or_default() {
            put(&mut environment.mcp, server, |a, b| a.name == b.name);
        }
    }

    /// The environment as it stands, checked as a whole.
    pub fn finish(&self, reader: &Reader, name: &str) -> Environment {
        let mut environment = Environment {
            name: name.to_owned(),
            ..self.environment.clone()
        };
        mcp::finish(reader, &mut environment);
        mocks::finish(reader, &mut environment);
        refuse_shared_names(reader, &environment);
        if let Some(compose) = &mut environment.compose {
            compose.source_dir = environment.workspace_dir.clone();
            compose.root = Some(reader.root.clone());
            compose.hidden = reader.hidden.borrow().iter().cloned().collect();
            compose.hidden.extend(reader.config.clone());
            compose.hidden.sort();
        }
        for secret in environment
            .secrets
            .iter()
            .filter(|secret| environment.env.contains_key(&secret.name))
        {
            let problem = secret
                .at
                .problem(format!("`{}` is both a secret and in `env`", secret.name));
            reader.report(problem.hint("keep one of the two"));
        }
        environment.leave_to_mocks();
        environment
    }

    /// A copy of this control, for a variant to be laid over.
    pub fn start_variant(&self) -> Self {
        Self {
            repeated_skills: Vec::new(),
            ..self.clone()
        }
    }

    /// Refuses each skill that this variant names although the control has it already.
    pub fn refuse_repeated_skills(&self, reader: &Reader, control: &Environment) {
        for skill in &self.repeated_skills {
            if let Some(held) = control.skills.iter().find(|held| held.name == skill.name) {
                refuse_held_skill(
                    reader,
                    skill,
                    &format!("`skills`, at {}", held.at),
                    "remove it from there",
                );
            }
        }
    }
}

/// Checks and reports know a skill or a server by its name alone, whichever plugin brings it.
fn refuse_shared_names(reader: &Reader, environment: &Environment) {
    let skills = environment
        .skills
        .iter()
        .map(|it| ("skills", &it.name, &it.at));
    let servers = environment
        .mcp
        .iter()
        .map(|it| ("MCP servers", &it.name, &it.at));
    let mut seen = std::collections::HashSet::new();
    for (kind, name, at) in skills.chain(servers) {
        if !seen.insert((kind, name)) {
            let problem = at.problem(format!("two {kind} are named `{name}`"));
            reader
                .report(problem.hint("a plugin brings one of them; keep one, or rename the other"));
        }
    }
}

/// Whether a table leaves out what git ignores, as it does unless it says otherwise.
pub fn follows_gitignore(fields: Fields) -> bool {
    fields.get("gitignore").and_then(Item::bool).unwrap_or(true)
}

/// An absolute link may be meant for the sandbox's own files, so only relative ones count.
fn refuse_dangling_links(item: Item, workspace: &Tree) {
    let mut links = links_out_of(workspace);
    if let Some((path, _)) = links.find(|(_, target)| !target.starts_with('/')) {
        item.error(
            format!("the link `{path}` leads out of the workspace, and would dangle"),
            "links are never followed; copy in what it points at, or `exclude` it",
        );
    }
}

/// Refuses each skill that the variant adds and that the control's agent could find all the same.
pub fn check_new_skills(reader: &Reader, control: &Environment, variant: &Environment) {
    let mut places = vec![
        (
            &control.workspace,
            "its workspace",
            "move the skill, or leave it out with the workspace's `exclude`",
        ),
        (&control.files, "its `files`", "remove it from there"),
        (&control.system_files, "its `files`", "remove it from there"),
    ];
    if let ImageSource::Dockerfile(dockerfile) = &control.image {
        let fix = "move the skill, or list it in .dockerignore";
        places.push((&dockerfile.context, "its build context", fix));
    }
    let is_new = |skill: &&Skill| {
        !control
            .skills
            .iter()
            .any(|held| held.name == skill.name && held.files == skill.files)
    };
    for skill in variant.skills.iter().filter(is_new) {
        for (tree, place, fix) in &places {
            let mut found = tree
                .files()
                .filter(|(path, _)| skill::is_skill_file(path.rsplit('/').next().unwrap_or(path)));
            if let Some((path, _)) = found.find(|(_, content)| skill.is_in(content)) {
                refuse_held_skill(reader, skill, &format!("{place}, at `{path}`"), fix);
            }
        }
        if control.skills.iter().any(|held| held.name == skill.name) {
            let warning = skill.at.warning(format!(
                "this replaces the control's own version of `{}`",
                skill.name
            ));
            reader.report(
                warning
                    .hint("the run compares the two versions, and not the skill with its absence"),
            );
        }
    }
}

fn refuse_held_skill(reader: &Reader, skill: &Skill, place: &str, fix: &str) {
    let problem = skill.at.problem(format!(
        "the control already holds the skill `{}`, in {place}",
        skill.name
    ));
    reader.report(problem.hint(format!("both arms would have it; {fix}")));
}

/// Replaces the item that is the `same`, or else appends.
fn put<T>(items: &mut Vec<T>, item: T, same: impl Fn(&T, &T) -> bool) {
    match items.iter_mut().find(|held| same(held, &item)) {
        Some(held) => *held = item,
        None => items.push(item),
    }
}

/// The `path` of a table that has no `git`.
pub fn local_path(fields: Fields) -> Option<Item> {
    if let Some(reference) = fields.get("ref") {
        return reference.refuse(
            "`ref` needs `git`",
            "add git = \".\" for the repository that holds this file",
        );
    }
    fields.require(
        "path",
        "name a folder with `path`, or a repository with `git` and `ref`",
    )
}

/// The key of `item`, as a name that is safe in flags, tables and file names.
pub fn plain_name(item: Item) -> Option<String> {
    let name = item.key;
    if !name.starts_with(char::is_alphanumeric)
        || !name
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.+ ".contains(c))
    {
        return item.refuse(
            format!("`{}` cannot be a name", abridged(name, 40)),
            "use letters, digits, `-`, `_` and `.`",
        );
    }
    Some(name.to_owned())
}

pub fn image_name(item: Item) -> Option<String> {
    let name = item.word()?;
    let is_valid = name.starts_with(char::is_alphanumeric)
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    if is_valid {
        Some(name)
    } else {
        item.expected(
            "an image's name",
            "write one such as python:3.13, or use `dockerfile`",
        )
    }
}

pub fn workdir(item: Item) -> Option<String> {
    let path = item.sandbox_path(&item.word()?)?;
    if path.len() > 1 && path.starts_with('/') {
        Some(path)
    } else {
        item.expected("an absolute path below `/`", "write one such as /app")
    }
}

pub fn user(item: Item) -> Option<String> {
    let user = item.word()?;
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    if user.splitn(2, ':').all(is_part) {
        Some(user)
    } else {
        item.expected(
            "a name, `uid` or `uid:gid`",
            "write one such as node or 1000:1000",
        )
    }
}

fn memory(item: Item) -> Option<u64> {
    let bytes = units::parse_bytes(&item.word()?).filter(|bytes| *bytes >= LEAST_MEMORY);
    bytes.or_else(|| {
        item.expected(
            "a size of at least 6m",
            r#"write it with a unit, such as "512m" or "2g""#,
        )
    })
}

/// An entry of `allow` or of a secret's `hosts`.
pub fn host(item: Item) -> Option<String> {
    let text = item.word()?.to_lowercase();
    if text.contains("://")
        && let Ok(url) = url::Url::parse(&text)
        && let Some(host) = url.host_str()
    {
        return item.expected("a host, and not a URL", format!("write \"{host}\""));
    }
    if evalctl_base::host::HostRule::parse(&text).is_err() {
        return item.expected(
            "a host",
            r#"write "example.com", "example.com:8443", "*.example.com" or "*""#,
        );
    }
    Some(text)
}

fn secret(item: Item) -> Option<Secret> {
    let name = item.variable_name(item.key)?;
    if item.node.scalar().is_some() {
        return item.refuse(
            format!("`{}` must be a table", item.key),
            "write { from_env = \"HOST_VARIABLE\", hosts = [...] }",
        );
    }
    let fields = item.table(&keys::SECRET)?;
    let from_env = fields
        .get("from_env")
        .and_then(|from| from.variable_name(&from.word()?));
    let hosts = fields.list("hosts").into_iter().filter_map(secret_host);
    Some(Secret {
        from_env: from_env.unwrap_or_else(|| name.clone()),
        name,
        hosts: hosts.collect(),
        phases: phases(fields),
        at: item.at(),
    })
}

fn secret_host(item: Item) -> Option<String> {
    let host = host(item)?;
    if host.split(':').next() == Some("*") {
        return item.refuse("a secret cannot go to every host", "list its hosts");
    }
    Some(host)
}

/// Always in the order of an attempt, so that the order in the file changes no hash.
fn phases(secret: Fields) -> Vec<Phase> {
    const PHASES: [(&str, Phase); 3] = [
        ("setup", Phase::Setup),
        ("agent", Phase::Agent),
        ("checks", Phase::Checks),
    ];
    if let Some(written) = secret.get("phases")
        && written.list().is_empty()
    {
        written.error(
            "`phases` is empty",
            "list `setup`, `agent` or `checks`, or remove the key",
        );
    }
    let words = PHASES.map(|(word, _)| word);
    let listed: Vec<_> = secret
        .list("phases")
        .iter()
        .filter_map(|phase| phase.one_of(&words))
        .collect();
    let mut phases = Vec::new();
    for (word, phase) in PHASES {
        if listed.is_empty() || listed.contains(&word) {
            phases.push(phase);
        }
    }
    phases
}
