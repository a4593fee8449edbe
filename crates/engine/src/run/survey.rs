//! Asks each arm's MCP servers for their tools before anything is spent.

use anyhow::Result;
use evalctl_gateway::Phase;
use evalctl_sandbox::Image;
use evalctl_spec::{CheckKind, Environment, Eval, Location, Problem, choices};

use super::sandboxes::{OpenSandbox, Sandboxes};
use crate::harness::{Kind, Variables};
use crate::mcp::{Place, Servers, Survey};
use crate::plan::PlannedAttempt;
use crate::score::stored::has_prelude;

/// Whether the attempt's servers are started at all.
pub fn runs_servers(planned: PlannedAttempt) -> bool {
    let has_calls = || planned.eval().solution_calls().next().is_some();
    match planned.harness().kind() {
        _ if planned.environment().mcp.is_empty() => false,
        Kind::Command | Kind::File => true,
        Kind::Solution => has_calls(),
        Kind::None => false,
    }
}

impl OpenSandbox {
    /// What the agent and its servers run with.
    pub fn agent_variables(&self, environment: &Environment) -> Variables {
        let mut variables = environment.env.clone();
        variables.extend(self.uplink.variables(Phase::Agent));
        variables
    }

    pub fn place<'a>(&'a self, variables: &'a Variables, eval: &Eval) -> Place<'a> {
        Place {
            sandbox: &self.sandbox,
            session: &self.uplink.session,
            proxy_port: self.uplink.port,
            variables,
            keep_servers: eval.keep_servers,
            redactor: &self.redactor,
            player: None,
        }
    }
}

impl Sandboxes {
    /// It is made once for each image and set of servers.
    pub async fn survey(&self, planned: PlannedAttempt<'_>, image: &Image) -> Result<Survey> {
        if !runs_servers(planned) {
            return Ok(Survey::default());
        }
        // A server may need what a case brings, so there only its attempts can show that it fails.
        let cases = &planned.eval().cases;
        let depends_on_case = cases
            .iter()
            .any(|it| has_prelude(it) || !it.files.is_empty());
        let Environment {
            mcp,
            env,
            allow,
            secrets,
            compose,
            services,
            ..
        } = planned.environment();
        let inputs = serde_json::json!([mcp, env, allow, secrets, compose, services]);
        let key = format!("{} {inputs} {depends_on_case}", image.id);
        let ask = async {
            match self.ask_servers(planned, image).await {
                Err(_) if depends_on_case => Ok(Survey::default()),
                // One bad moment of a remote server must not cost the whole eval.
                Err(_) => self.ask_servers(planned, image).await,
                surveyed => surveyed,
            }
        };
        self.surveys.get(&key, Box::pin(ask)).await
    }

    async fn ask_servers(&self, planned: PlannedAttempt<'_>, image: &Image) -> Result<Survey> {
        let open = self.open_for_checks(planned, image).await?;
        open.uplink.session.enter(Phase::Agent);
        let environment = planned.environment();
        let variables = open.agent_variables(environment);
        let survey =
            Servers::survey(&environment.mcp, open.place(&variables, planned.eval())).await;
        open.stop().await;
        let survey = survey?;
        for plugin in &environment.plugins {
            let mut without = environment.clone();
            without
                .mcp
                .retain(|it| !survey.left_out.contains_key(&it.name));
            anyhow::ensure!(
                !planned.harness().takes_none_of(plugin, &without),
                "nothing of the plugin `{}` can run: each of its MCP servers needs a login, such as OAuth",
                plugin.name
            );
        }
        Ok(survey)
    }
}

/// The first tool that the eval names and that no arm's server lists. One that only some release
/// has is what the comparison is about.
pub fn unlisted_tool(eval: &Eval, arms: &[(&Environment, Survey)]) -> Option<Problem> {
    let mut named: Vec<(&str, &str, &Location)> = Vec::new();
    for check in eval.checks() {
        if let CheckKind::Mcp(mcp) = &check.kind
            && let Some(tool) = &mcp.tool
        {
            named.push((&mcp.server, tool, &check.at));
        }
    }
    for call in eval.solution_calls() {
        named.push((&call.server, &call.tool, &call.at));
    }
    for server in arms.iter().flat_map(|(environment, _)| &environment.mcp) {
        let edited = server.edits.tools();
        named.extend(edited.map(|tool| (server.name.as_str(), tool.as_str(), &server.at)));
    }

    named.into_iter().find_map(|(server, tool, at)| {
        let mut listed = Vec::new();
        for (environment, survey) in arms {
            if environment.mcp.iter().any(|it| it.name == server) {
                listed.push(survey.tools.get(server)?);
            }
        }
        let mut tools = Vec::from_iter(listed.iter().copied().flatten().map(String::as_str));
        if listed.is_empty() || tools.contains(&tool) {
            return None;
        }
        tools.sort_unstable();
        tools.dedup();
        let problem = at.problem(format!("the MCP server `{server}` lists no tool `{tool}`"));
        Some(problem.hint(choices(tool, tools).unwrap_or_else(|| "it lists none at all".into())))
    })
}
