//! Finds keys and secrets by value, also in the forms that JSON, URLs, base64, hex and UTF-16 give
//! them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use evalctl_base::secrets::cuts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// Anything shorter occurs in all text.
const SHORTEST_VALUE: usize = 4;
/// A shorter encoding, or line of a longer value, could occur by chance.
const SHORTEST_FRAGMENT: usize = 10;
/// Fewer bytes of a value, beside a cut, give nothing away.
const SHORTEST_PIECE: usize = 3;
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// Scrubs a fixed set of values. It is cheap to clone, and the default one scrubs nothing.
#[derive(Clone, Default)]
pub struct Redactor(Option<Arc<Forms>>);

struct Forms {
    texts: Vec<Vec<u8>>,
    finder: AhoCorasick,
}

impl fmt::Debug for Redactor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Redactor")
    }
}

impl Redactor {
    /// What stands in for a value.
    pub const MARK: &str = "[redacted]";

    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Redactor {
        let values = values
            .into_iter()
            .filter(|value| value.len() >= SHORTEST_VALUE);
        let texts: Vec<Vec<u8>> = values
            .flat_map(forms_of)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        if texts.is_empty() {
            return Redactor(None);
        }
        let finder = AhoCorasick::new(&texts)
            .expect("variables are far smaller than the automaton's limits");
        Redactor(Some(Arc::new(Forms { texts, finder })))
    }

    pub fn holds_secret(&self, bytes: &[u8]) -> bool {
        self.0
            .as_ref()
            .is_some_and(|forms| forms.finder.is_match(bytes))
    }

    /// `text` with each value replaced by `[redacted]`, and each piece of one that a cut left. It is
    /// borrowed when nothing was found.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut found = self.find(text.as_bytes());
        found.extend(self.find_at_cuts(text));
        match Self::replace(text.as_bytes(), joined(found)) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(bytes) => Cow::Owned(String::from_utf8_lossy(&bytes).into_owned()),
        }
    }

    /// Like [`Redactor::redact`], for content that was not cut, and need not be text.
    pub fn redact_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        Self::replace(bytes, self.find(bytes))
    }

    fn replace(bytes: &[u8], found: Vec<Range<usize>>) -> Cow<'_, [u8]> {
        if found.is_empty() {
            return Cow::Borrowed(bytes);
        }
        let mut clean = Vec::with_capacity(bytes.len());
        let mut copied = 0;
        for range in found {
            clean.extend_from_slice(&bytes[copied..range.start]);
            let value = &bytes[range.clone()];
            if value.contains(&0) {
                // This is UTF-16, in which the mark would garble what follows. Stars keep each
                // character in its place.
                clean.extend(value.iter().map(|&byte| if byte == 0 { 0 } else { b'*' }));
            } else {
                clean.extend_from_slice(Self::MARK.as_bytes());
            }
            copied = range.end;
        }
        clean.extend_from_slice(&bytes[copied..]);
        Cow::Owned(clean)
    }

    /// Redacts every string in `value`, and leaves its shape and field names alone.
    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(clean) = self.redact(text) {
                    *text = clean;
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.redact_json(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    self.redact_json(field);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn scrubber(&self) -> StreamScrubber {
        StreamScrubber {
            redactor: self.clone(),
            tail: Vec::new(),
            held: Vec::new(),
        }
    }

    /// The ranges that hold a value, in order, with overlapping ones joined.
    fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let Some(forms) = self.0.as_ref().filter(|forms| forms.finder.is_match(bytes)) else {
            return Vec::new();
        };
        let hits = forms.finder.find_overlapping_iter(bytes);
        joined(hits.map(|hit| hit.range()).collect())
    }

    /// The starts of values that end at a cut, and the ends of those that start at one. Output is cut
    /// where no value is known, such as while it is read, so the pieces are found here.
    fn find_at_cuts(&self, text: &str) -> Vec<Range<usize>> {
        let Some(forms) = &self.0 else {
            return Vec::new();
        };
        let bytes = text.as_bytes();
        let cuts = cuts(text);
        let mut found = Vec::new();
        for cut in &cuts {
            let start = self.unfinished(&bytes[..cut.start]);
            if start >= SHORTEST_PIECE {
                found.push(cut.start - start..cut.start);
            }
            let rest = &bytes[cut.end..];
            // Text that was cut twice may hold only the middle of a value.
            let later = cuts.iter().filter(|later| later.start > cut.end);
            let between = later
                .map(|later| cut.end..later.start)
                .min_by_key(Range::len);
            for form in &forms.texts {
                if let Some(between) = &between
                    && (SHORTEST_PIECE..form.len()).contains(&between.len())
                    && memchr::memmem::find(form, &bytes[between.clone()]).is_some()
                {
                    found.push(between.clone());
                }
                let mut ends = (SHORTEST_PIECE..form.len()).rev();
                if let Some(length) =
                    ends.find(|length| rest.starts_with(&form[form.len() - length..]))
                {
                    found.push(cut.end..cut.end + length);
                }
            }
        }
        found
    }

    /// The length of the longest end of `bytes` with which a value starts.
    fn unfinished(&self, bytes: &[u8]) -> usize {
        let Some(forms) = &self.0 else {
            return 0;
        };
        let mut longest = 0;
        for text in &forms.texts {
            // A whole value is found elsewhere, so the window is one byte shorter than it.
            let window = &bytes[bytes.len().saturating_sub(text.len() - 1)..];
            let mut starts = memchr::memchr_iter(text[0], window);
            if let Some(start) = starts.find(|&start| text.starts_with(&window[start..])) {
                longest = longest.max(window.len() - start);
            }
        }
        longest
    }
}

/// The ranges in order, with overlapping ones joined.
fn joined(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    ranges
}

/// The text as it stands between the quotes of a JSON string.
fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Writes all that is not ASCII as `\uXXXX`, as Python's JSON does.
fn ascii_escaped(text: &str) -> String {
    let mut ascii = String::new();
    for unit in text.encode_utf16() {
        if unit < 128 {
            ascii.push(char::from(unit as u8));
        } else {
            ascii += &format!("\\u{unit:04x}");
        }
    }
    ascii
}

/// Every form in which `value` is searched for.
fn forms_of(value: &str) -> Vec<Vec<u8>> {
    let escaped = json_escaped(value);
    let ascii = ascii_escaped(&escaped);
    let url = utf8_percent_encode(value, URL_ESCAPED).to_string();
    let mut forms = vec![
        value.to_owned(),
        json_escaped(&escaped),
        escaped.replace('/', "\\/"),
        escaped,
        ascii,
        url,
    ];

    let mut fragments = vec![hex::encode(value), hex::encode_upper(value)];
    // A value of many lines may be shown a line at a time. The markers of a PEM file are no secret.
    fragments.extend(
        value
            .lines()
            .map(|line| line.trim().to_owned())
            .filter(|line| !line.starts_with("-----")),
    );
    // Base64 depends on where in its input the value starts. Characters that mix in neighbouring
    // bytes are left out.
    for offset in 0..3_usize {
        let shifted = [&[0; 2][..offset], value.as_bytes()].concat();
        // Each character holds six bits.
        let start = (offset * 8).div_ceil(6);
        let end = shifted.len() * 8 / 6;
        for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            fragments.push(engine.encode(&shifted)[start..end].to_owned());
        }
    }
    forms.extend(
        fragments
            .into_iter()
            .filter(|fragment| fragment.len() >= SHORTEST_FRAGMENT),
    );

    let mut forms: Vec<Vec<u8>> = forms.into_iter().map(String::into_bytes).collect();
    // Output that is stored as UTF-16 is decoded when it is shown.
    forms.push(value.encode_utf16().flat_map(u16::to_le_bytes).collect());
    forms.push(value.encode_utf16().flat_map(u16::to_be_bytes).collect());
    forms
}

/// Overwrites values in a stream with `*`, also across chunks. Lengths stay the same, so framing
/// survives.
pub(crate) struct StreamScrubber {
    redactor: Redactor,
    /// The last input, as it came, which may be the start of a value.
    tail: Vec<u8>,
    /// The end of `tail` that has not been passed on, scrubbed as far as is known.
    held: Vec<u8>,
}

impl StreamScrubber {
    /// The bytes that can be passed on now.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        // The search covers the whole tail, though its first bytes may have been passed on already.
        let sent = self.tail.len() - self.held.len();
        let input = [&self.tail, chunk].concat();
        let mut output = [&self.held, chunk].concat();
        for range in self.redactor.find(&input) {
            output[range.start.saturating_sub(sent)..range.end.saturating_sub(sent)].fill(b'*');
        }
        let unfinished = self.redactor.unfinished(&input);
        self.tail = input[input.len() - unfinished..].to_vec();
        // A binary message may end in a value's first bytes by chance, and holding those back would
        // stall it.
        let hold = if unfinished < SHORTEST_VALUE {
            0
        } else {
            unfinished.min(output.len())
        };
        self.held = output.split_off(output.len() - hold);
        output
    }

    /// What was held back when the stream ended.
    pub fn finish(&mut self) -> Vec<u8> {
        self.tail.clear();
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "made-up/k\"ey+\u{e9}=0123456789";

    #[test]
    fn encoded_forms_are_found() {
        let redactor = Redactor::new([KEY]);
        let json = Value::from(KEY).to_string();
        let nested = Value::from(json.clone()).to_string();
        let mut forms = vec![
            json,
            nested,
            hex::encode(KEY),
            "made-up%2Fk%22ey%2B%C3%A9%3D0123456789".into(),
        ];
        forms.extend(
            ["", "u:", "user:", "abcd"]
                .map(|before| STANDARD_NO_PAD.encode(format!("{before}{KEY}\n"))),
        );
        for form in forms {
            assert!(redactor.holds_secret(form.as_bytes()), "{form}");
            assert!(
                !redactor.holds_secret(redactor.redact(&form).as_bytes()),
                "{form}"
            );
        }
        assert!(matches!(redactor.redact("made-up"), Cow::Borrowed(_)));
    }

    #[test]
    fn utf16_loses_the_value_and_stays_readable() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = "\u{feff}key=made-up, and more"
                .encode_utf16()
                .flat_map(to_bytes)
                .collect();
            let clean = Redactor::new(["made-up"]).redact_bytes(&bytes);
            assert_eq!(evalctl_base::text::decode(&clean), "key=*******, and more");
        }
    }

    #[test]
    fn no_piece_of_a_value_is_left_beside_a_cut() {
        use evalctl_base::text::{cut_middle, shorten};
        let secret = "Hh72kQ90aaLw31xZ-made-up";
        let redactor = Redactor::new([secret]);
        let log = format!("{secret} ").repeat(4);
        for size in 8..70 {
            let cut = cut_middle(&log, size);
            let in_one_line = cut.replace('\n', " ");
            for text in [
                format!("{cut:?}"),
                in_one_line,
                shorten(&cut, size),
                shorten(&log, size),
                cut,
            ] {
                let clean = redactor.redact(&text);
                let mut pieces = (0..=secret.len() - 3).map(|at| &secret[at..at + 3]);
                assert!(
                    !pieces.any(|piece| clean.contains(piece)),
                    "{text:?} gave {clean:?}"
                );
            }
        }
        assert_eq!(redactor.redact("well… so"), "well… so");
    }

    #[test]
    fn json_stays_valid() {
        let text = serde_json::json!({ "error": format!("bad key {KEY}!") }).to_string();
        assert_eq!(
            Redactor::new([KEY]).redact(&text),
            r#"{"error":"bad key [redacted]!"}"#
        );
    }

    #[test]
    fn overlapping_values_leave_nothing() {
        assert_eq!(
            Redactor::new(["abcdef", "defghi"]).redact("<abcdefghi>"),
            "<[redacted]>"
        );
    }

    #[test]
    fn an_event_is_never_held_back() {
        let mut scrubber = Redactor::new([KEY]).scrubber();
        for event in ["data: made-up\n\n", "binary ma"] {
            assert_eq!(scrubber.push(event.as_bytes()), event.as_bytes());
        }
    }

    proptest::proptest! {
        #[test]
        fn a_stream_is_scrubbed_however_it_is_split(size in 1..40_usize, before in "[a-z-]{0,9}") {
            let text = format!("{before} {KEY} made-up/k {KEY}");
            let mut scrubber = Redactor::new([KEY]).scrubber();
            let chunks = text.as_bytes().chunks(size);
            let mut output: Vec<u8> = chunks.flat_map(|chunk| scrubber.push(chunk)).collect();
            output.extend(scrubber.finish());
            proptest::prop_assert_eq!(output.len(), text.len());
            let output = String::from_utf8(output).unwrap();
            let kept = format!("{before} ");
            proptest::prop_assert!(output.starts_with(&kept) && output.contains(" made-up/k "));
            proptest::prop_assert!(output.matches('*').count() >= 2 * (KEY.len() - 3));
        }
    }
}
