//! Tells the commands that shell source runs from the text that it only carries.

use std::collections::HashMap;
use std::ops::Range;

use super::pipelines::{Parts, Stage, Word};
use super::programs::{self, Role, base_name};

/// Scripts start scripts, and one may start itself.
const MAX_DEPTH: usize = 16;
const MAX_BYTES: usize = 4 << 20;

/// What one piece of source ran, with all the scripts that it started.
#[derive(Debug, Default)]
pub struct Ran {
    /// Each simple command, as it was typed and with its words decoded.
    pub commands: Vec<[Spelling; 2]>,
    /// Each script without the text that it carries, for what spans commands, such as `a && b`.
    pub scripts: Vec<String>,
    /// Text that may have run, or may only have been carried.
    pub unclear: Vec<String>,
    /// There was too much to read it all.
    pub is_partial: bool,
    bytes_read: usize,
}

/// One way to write a simple command.
#[derive(Debug)]
pub struct Spelling {
    pub text: String,
    /// Where the first word starts that is only carried, such as a commit's message.
    pub carried_from: usize,
}

/// Reads the sources that one agent ran, in their order.
#[derive(Default)]
pub struct CommandReader {
    /// The text that commands have put in files, by the file's name. A later command may run it.
    written: HashMap<String, String>,
}

impl CommandReader {
    pub fn read(&mut self, source: &str) -> Ran {
        let mut ran = Ran::default();
        self.add_script(source, 0, &mut ran);
        ran
    }

    fn add_script(&mut self, source: &str, depth: usize, ran: &mut Ran) {
        if depth > MAX_DEPTH || !ran.has_room_for(source) {
            ran.is_partial = true;
            return;
        }
        let parts = Parts::of(source);
        let mut carried = parts.texts;
        for range in parts.unclear {
            ran.add_unclear(&source[range.clone()]);
            carried.push(range);
        }
        for pipeline in &parts.pipelines {
            let mut piped = None;
            for stage in pipeline {
                if !ran.has_room_for(&source[stage.range.clone()]) {
                    return;
                }
                let words = programs::without_wrappers(&stage.words);
                let role = programs::role(words);
                let carried_words = carried_words(words, &role);
                ran.commands
                    .push(spellings(source, stage, words, &carried_words));
                carried.extend(
                    carried_words
                        .iter()
                        .map(|index| words[*index].range.clone()),
                );

                let input = stage.input.clone().or(piped.take());
                piped = self.follow(words, &role, input, depth, ran);
                if let Some(file) = &stage.output {
                    self.write(file, &piped.take().unwrap_or_default(), ran);
                }
            }
        }
        ran.scripts.push(without(source, carried));
    }

    /// Follows text into a command, and gives the text that the command prints, where that is known.
    fn follow(
        &mut self,
        words: &[Word],
        role: &Role,
        input: Option<String>,
        depth: usize,
        ran: &mut Ran,
    ) -> Option<String> {
        let (program, arguments) = words.split_first()?;
        let operands = || {
            arguments
                .iter()
                .map(|word| word.text.as_str())
                .filter(|word| !word.starts_with('-'))
        };
        match role {
            Role::Prints => {
                return Some(
                    operands()
                        .collect::<Vec<_>>()
                        .join(" ")
                        .replace("\\n", "\n"),
                );
            }
            Role::Handles => {
                let text = input.or_else(|| operands().find_map(|file| self.text_of(file)))?;
                if base_name(&program.text) == "tee" {
                    operands().for_each(|file| self.write(file, &text, ran));
                }
                return ran.has_room_for(&text).then_some(text);
            }
            Role::Shell { source, file } => {
                let given: Vec<_> = source
                    .iter()
                    .map(|index| words[*index].text.as_str())
                    .collect();
                let script = match given[..] {
                    [] => file
                        .and_then(|file| self.text_of(&words[file].text))
                        .or(input)?,
                    _ => given.join(" "),
                };
                // What a substitution prints is not known.
                if script.trim_start_matches('"').starts_with("$(") {
                    ran.add_unclear(&script);
                }
                self.add_script(&script, depth + 1, ran);
            }
            Role::Interpreter { source } => {
                let given = source.map(|index| words[index].text.clone());
                let in_file = operands().find_map(|file| self.text_of(file));
                for code in [given, in_file, input].into_iter().flatten() {
                    ran.add_unclear(&code);
                }
            }
            Role::Other => {
                ran.add_unclear(&input.unwrap_or_default());
                let script = self
                    .text_of(&program.text)
                    .filter(|_| program.text.contains('/'))?;
                let first_line = script.lines().next().unwrap_or_default();
                if first_line.starts_with("#!") && !first_line.contains("sh") {
                    ran.add_unclear(&script);
                } else {
                    self.add_script(&script, depth + 1, ran);
                }
            }
        }
        None
    }

    /// What is written again is added, so that no line that may be in the file is lost.
    fn write(&mut self, file: &str, text: &str, ran: &mut Ran) {
        if !text.is_empty() && ran.has_room_for(text) {
            let content = self.written.entry(base_name(file).to_owned()).or_default();
            content.extend([text, "\n"]);
        }
    }

    fn text_of(&self, file: &str) -> Option<String> {
        self.written.get(base_name(file)).cloned()
    }
}

impl Ran {
    fn has_room_for(&mut self, text: &str) -> bool {
        self.bytes_read += text.len();
        self.is_partial |= self.bytes_read > MAX_BYTES;
        self.bytes_read <= MAX_BYTES
    }

    fn add_unclear(&mut self, text: &str) {
        if !text.is_empty() && self.has_room_for(text) {
            self.unclear.push(text.to_owned());
        }
    }
}

/// The indexes of the words that are no part of the command itself, in order.
fn carried_words(words: &[Word], role: &Role) -> Vec<usize> {
    let mut carried = programs::prose(words);
    match role {
        Role::Prints => carried.extend(1..words.len()),
        Role::Shell { source, .. } => carried.extend(source),
        Role::Interpreter { source } => carried.extend(source),
        Role::Handles | Role::Other => {}
    }
    carried.sort_unstable();
    carried
}

fn spellings(source: &str, stage: &Stage, words: &[Word], carried: &[usize]) -> [Spelling; 2] {
    let first_carried = carried.first().copied().unwrap_or(words.len());
    let typed_end = words
        .get(first_carried)
        .map_or(stage.range.end, |word| word.range.start);
    let decoded: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
    [
        Spelling {
            text: source[stage.range.clone()].to_owned(),
            carried_from: typed_end - stage.range.start,
        },
        Spelling {
            text: decoded.join(" "),
            carried_from: decoded[..first_carried].join(" ").len(),
        },
    ]
}

/// `source` with an ellipsis in the place of each range.
fn without(source: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_by_key(|range| range.start);
    let mut left = String::new();
    let mut copied = 0;
    for range in ranges {
        if range.start >= copied {
            left.extend([&source[copied..range.start], "…"]);
        }
        copied = copied.max(range.end);
    }
    left + &source[copied..]
}
