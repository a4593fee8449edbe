//! JavaScript's regular expressions, run by QuickJS. They backtrack, and an agent chooses the text,
//! so the engine must be one that can be stopped.

use std::sync::LazyLock;

use regex::Regex;
use rquickjs::context::intrinsic::{Eval, RegExp, RegExpCompiler};
use rquickjs::{CatchResultExt, CaughtError, Context, Function, Runtime};

use super::Search;

/// The engine asks whether to go on once in 10,000 steps. Counting these, and not seconds, gives
/// the same answer on a busy machine.
const MAX_PAUSES: usize = 10_000;
/// A long text gets more, so that one pass over it always fits.
const BYTES_PER_EXTRA_PAUSE: usize = 500;
const MAX_MEMORY_BYTES: usize = 1 << 30;

/// Gives the match's start and end in UTF-16 units, or nothing. The pattern and the text are only
/// ever arguments.
const SEARCH: &str = "(source, flags, count, text) => {
    const pattern = new RegExp(source, flags);
    if (count === undefined) {
        const found = pattern.exec(text);
        return found ? [found.index, found.index + found[0].length] : [];
    }
    const all = text.match(pattern.global ? pattern : new RegExp(source, flags + 'g')) ?? [];
    return all.length === count ? [0, text.length] : [];
}";

/// In a class such as `[\w-.-z]`, QuickJS takes `.-z` for a range, and Node does not.
static DISPUTED_RANGE: LazyLock<Regex> = LazyLock::new(|| {
    let member = r"(?:\\.|[^\]\\])";
    let pattern = format!(r"(?:^|[^\\])\[{member}*\\[dswDSW]-{member}-[^\]]");
    Regex::new(&pattern).expect("the pattern is valid")
});

#[derive(Clone, Debug)]
pub struct JavaScript {
    source: String,
    flags: String,
    count: Option<u32>,
}

impl JavaScript {
    pub fn new(source: &str, flags: &str) -> Result<Self, String> {
        if !flags.contains('v') && DISPUTED_RANGE.is_match(source) {
            return Err(
                r"engines differ on this class; write a dash that is no range as `\-`".into(),
            );
        }
        let pattern = Self {
            source: source.to_owned(),
            flags: flags.to_owned(),
            count: None,
        };
        pattern.search("", MAX_PAUSES)?;
        Ok(pattern)
    }

    pub fn exactly(self, count: u32) -> Self {
        Self {
            count: Some(count),
            ..self
        }
    }

    pub fn find(&self, text: &str) -> Search {
        match self
            .search(text, MAX_PAUSES + text.len() / BYTES_PER_EXTRA_PAUSE)
            .as_deref()
        {
            Ok([start, end]) => Search::Found(byte_offset(text, *start)..byte_offset(text, *end)),
            Ok(_) => Search::Absent,
            Err(_) => Search::GaveUp,
        }
    }

    /// A runtime cannot be shared between threads, and is quick to make.
    fn search(&self, text: &str, mut pauses_left: usize) -> Result<Vec<usize>, String> {
        let runtime = Runtime::new().map_err(|error| error.to_string())?;
        runtime.set_memory_limit(MAX_MEMORY_BYTES);
        runtime.set_interrupt_handler(Some(Box::new(move || {
            pauses_left = pauses_left.saturating_sub(1);
            pauses_left == 0
        })));
        let context = Context::custom::<(Eval, RegExpCompiler, RegExp)>(&runtime)
            .map_err(|error| error.to_string())?;
        context.with(|context| {
            let arguments = (self.source.as_str(), self.flags.as_str(), self.count, text);
            let found = context
                .eval(SEARCH)
                .and_then(|search: Function| search.call(arguments));
            found.catch(&context).map_err(|error| match error {
                CaughtError::Exception(thrown) => thrown.message().unwrap_or_default(),
                other => other.to_string(),
            })
        })
    }
}

fn byte_offset(text: &str, utf16_offset: usize) -> usize {
    let mut units = 0;
    for (offset, character) in text.char_indices() {
        if units >= utf16_offset {
            return offset;
        }
        units += character.len_utf16();
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    /// Pieces that dialects read differently, or refuse.
    const PIECES: &str = r"a ^ $ . \b \w+ \d \s \< \> [a&&b] [\w-.] [^] [] [[:alpha:]] \p{L} \A \z \h
        {,2} { ] (?=b) (?!a) (?<=a) (?<!é) (a|b)\1 (?<n>.)\k<n> (?i) (?P<n>a) + *? \u{e9} \u00e9 \x41
        \cJ \8 ß K 😀 \d-\d-\d";
    const TEXTS: [&str; 7] = [
        "",
        "aa b",
        "<div>\n",
        "a&b.-\r\nA",
        "é٣ 8",
        "😀\u{212a}{,2}]",
        "p{L}\u{a0}zhu",
    ];

    const IN_NODE: &str = "
        const [patterns, texts] = JSON.parse(require('fs').readFileSync(0, 'utf8'));
        console.log(JSON.stringify(patterns.map(([source, flags]) => {
            try { return texts.map(text => new RegExp(source, flags).test(text)); }
            catch { return null; }
        })));";

    #[test]
    fn patterns_mean_what_they_do_in_node() {
        let pieces: Vec<_> = PIECES.split_whitespace().collect();
        let all_flags = ["", "i", "ms", "u", "iu", "v", "y"];
        let mut patterns = Vec::new();
        for piece in &pieces {
            patterns.extend(all_flags.map(|flags| (piece.to_string(), flags)));
            for next in &pieces {
                patterns.push((
                    format!("{piece}{next}"),
                    all_flags[patterns.len() % all_flags.len()],
                ));
            }
        }
        let mut node = Command::new("node")
            .args(["-e", IN_NODE])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let input = serde_json::to_vec(&(&patterns, TEXTS)).unwrap();
        node.stdin.take().unwrap().write_all(&input).unwrap();
        let expected: Vec<Option<[bool; 7]>> =
            serde_json::from_slice(&node.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(expected.len(), patterns.len());

        let mut differences = Vec::new();
        for ((source, flags), expected) in patterns.iter().zip(expected) {
            let pattern = JavaScript::new(source, flags).ok();
            let found =
                pattern.map(|pattern| TEXTS.map(|text| pattern.find(text) != Search::Absent));
            // With the `v` flag QuickJS refuses more than Node does, and a refusal changes no meaning.
            let is_refused = found.is_none() && *flags == "v";
            if found != expected && !is_refused {
                differences.push(format!("/{source}/{flags}: {found:?}, not {expected:?}"));
            }
        }
        assert!(differences.is_empty(), "{differences:#?}");
    }

    #[test]
    fn a_match_is_placed_in_bytes_and_can_be_counted() {
        let pattern = JavaScript::new("b+", "").unwrap();
        assert_eq!(pattern.find("é😀bb"), Search::Found(6..8));
        let twice = pattern.exactly(2);
        assert_eq!(twice.find("b bb"), Search::Found(0..4));
        assert_eq!(twice.find("b b b"), Search::Absent);
    }

    #[test]
    fn a_class_that_engines_read_differently_is_refused() {
        assert!(JavaScript::new(r"[\w-.-z]", "").is_err());
        assert_eq!(
            JavaScript::new(r"[\w--a]", "v").unwrap().find("ab"),
            Search::Found(1..2)
        );
    }

    #[test]
    fn a_runaway_search_is_stopped() {
        let pattern = JavaScript::new("^(a+)+$", "").unwrap();
        assert!(pattern.search(&format!("{}!", "a".repeat(64)), 10).is_err());
        assert_eq!(pattern.search("aaaa", 10), Ok(vec![0, 4]));
    }
}
