//! Takes shell source apart into pipelines of simple commands, with their words decoded.

use std::ops::Range;

use tree_sitter::Node;

use super::parse;

/// One piece of source, taken apart. Ranges are in its bytes.
#[derive(Default)]
pub struct Parts {
    pub pipelines: Vec<Vec<Stage>>,
    /// Comments, and what here-documents hold.
    pub texts: Vec<Range<usize>>,
    /// What may or may not run: the phrases that variables are set to, and what could not be parsed.
    pub unclear: Vec<Range<usize>>,
}

/// A simple command.
#[derive(Default)]
pub struct Stage {
    pub range: Range<usize>,
    pub words: Vec<Word>,
    /// Its here-document or here-string.
    pub input: Option<String>,
    /// The file that its standard output goes to.
    pub output: Option<String>,
}

pub struct Word {
    pub range: Range<usize>,
    /// Without quotes and escapes. Variables and substitutions stay as they are written.
    pub text: String,
}

impl Parts {
    pub fn of(source: &str) -> Self {
        let tree = parse(source);
        let mut parts = Self::default();
        let mut scripts = vec![tree.root_node()];
        while let Some(script) = scripts.pop() {
            let inner = parts.add_script(script, source);
            scripts.extend(inner);
        }
        parts
    }

    /// Gives the substitutions in `script`, which are scripts of their own. An agent chooses how deep
    /// the tree is, so this does not recurse.
    fn add_script<'t>(&mut self, script: Node<'t>, source: &str) -> Vec<Node<'t>> {
        let mut substitutions = Vec::new();
        let mut is_piped = false;
        let mut waiting = children_last_first(script);
        while let Some(node) = waiting.pop() {
            match node.kind() {
                "command_substitution" | "process_substitution" => {
                    substitutions.push(node);
                    continue;
                }
                "ERROR" => {
                    self.add_unparsed(node, source);
                    continue;
                }
                "|" | "|&" => is_piped = true,
                "command" => self.add_command(node, source, std::mem::take(&mut is_piped)),
                "file_redirect" | "heredoc_redirect" | "herestring_redirect" => {
                    self.add_redirect(node, source)
                }
                "comment" => self.texts.push(node.byte_range()),
                "variable_assignment" => {
                    let value = node
                        .child_by_field_name("value")
                        .map(|value| value.byte_range());
                    let is_phrase = |range: &Range<usize>| {
                        let written = &source[range.clone()];
                        written.contains(char::is_whitespace) && !written.contains("$(")
                    };
                    self.unclear.extend(value.filter(is_phrase));
                }
                _ => {}
            }
            waiting.extend(children_last_first(node));
        }
        if script.is_error() {
            self.add_unparsed(script, source);
        }
        substitutions
    }

    /// The parser finds its feet again by the next line at the earliest.
    fn add_unparsed(&mut self, node: Node, source: &str) {
        let line_end = source[node.end_byte()..]
            .find('\n')
            .map_or(source.len(), |rest| node.end_byte() + rest);
        self.unclear.push(node.start_byte()..line_end);
    }

    fn add_command(&mut self, command: Node, source: &str, is_piped: bool) {
        let mut nodes: Vec<_> = command.child_by_field_name("name").into_iter().collect();
        nodes.extend(command.children_by_field_name("argument", &mut command.walk()));
        let stage = Stage {
            range: command.byte_range(),
            words: nodes
                .into_iter()
                .map(|node| Word::of(node, source))
                .collect(),
            ..Stage::default()
        };
        match self.pipelines.last_mut() {
            Some(pipeline) if is_piped => pipeline.push(stage),
            _ => self.pipelines.push(vec![stage]),
        }
    }

    /// A redirection belongs to the command before it, wherever the grammar hangs it.
    fn add_redirect(&mut self, redirect: Node, source: &str) {
        let children = children_last_first(redirect);
        let mut input = None;
        let mut output = None;
        if let Some(body) = children.iter().find(|node| node.kind() == "heredoc_body") {
            self.texts.push(body.byte_range());
            input = Some(source[body.byte_range()].to_owned());
        } else if redirect.kind() == "herestring_redirect"
            && let Some(word) = children.first()
        {
            self.texts.push(word.byte_range());
            input = Some(Word::of(*word, source).text);
        } else if source[redirect.byte_range()]
            .trim_start_matches(['1', '&'])
            .starts_with('>')
        {
            let file = redirect.child_by_field_name("destination");
            output = file.map(|file| Word::of(file, source).text);
        }
        if let Some(stage) = self
            .pipelines
            .last_mut()
            .and_then(|pipeline| pipeline.last_mut())
        {
            if redirect.kind() == "file_redirect" && is_beside(&stage.range, redirect, source) {
                stage.range.end = redirect.end_byte();
            }
            stage.input = input.or(stage.input.take());
            stage.output = output.or(stage.output.take());
        }
    }
}

impl Word {
    fn of(node: Node, source: &str) -> Self {
        let written = &source[node.byte_range()];
        let text = match (written.strip_prefix("$'"), shlex::split(written).as_deref()) {
            (Some(rest), _) => rest.strip_suffix('\'').unwrap_or(rest).replace("\\n", "\n"),
            (None, Some([only])) => only.clone(),
            (None, _) => written.to_owned(),
        };
        Self {
            range: node.byte_range(),
            text,
        }
    }
}

/// Whether only blanks lie between a command and the redirection that follows it.
fn is_beside(command: &Range<usize>, redirect: Node, source: &str) -> bool {
    source
        .get(command.end..redirect.start_byte())
        .is_some_and(|between| between.trim().is_empty())
}

fn children_last_first(node: Node) -> Vec<Node> {
    let mut children: Vec<_> = node.children(&mut node.walk()).collect();
    children.reverse();
    children
}
