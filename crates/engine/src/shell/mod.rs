//! Reads shell source: the commands that an agent ran, and the scripts that users write.

mod commands;
mod pipelines;
mod programs;
mod strict;

pub use commands::{CommandReader, Ran, Spelling};
pub use strict::{strict, strict_check};
use tree_sitter::{Parser, Tree};

/// Whether a script holds a program in another language, or may not be valid itself.
pub fn holds_code(script: &str) -> bool {
    !CommandReader::default().read(script).unclear.is_empty()
        || parse(script).root_node().has_error()
}

/// Source that is not valid gives a tree with errors in it.
fn parse(source: &str) -> Tree {
    let mut parser = Parser::new();
    parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .expect("the grammar fits the parser's version");
    parser
        .parse(source, None)
        .expect("a parser with a language and no deadline gives a tree")
}
