//! The share of code that tests covered, from the usual kinds of coverage file.

use std::collections::{HashMap, HashSet};

use evalctl_base::text::decode;
use quick_xml::Reader;
use quick_xml::events::Event;
use serde::Deserialize;

/// Reads coverage.py's JSON, Istanbul's summary, LCOV, Cobertura XML or a Go profile. `None` when
/// nothing was measured.
pub fn coverage_percent(bytes: &[u8]) -> Option<f64> {
    let text = decode(bytes);
    let text = text.trim_start();
    // A user's own command may write any of these to the one path that it is given.
    let percent = if text.starts_with('{') {
        json_summary(text)?
    } else if text.starts_with('<') {
        cobertura(text)?
    } else if text.starts_with("mode:") {
        go_profile(text)
    } else {
        lcov(text)
    };
    // With nothing measured, the share is 0 / 0, which is in no range.
    if (0.0..=100.0).contains(&percent) {
        Some(percent)
    } else {
        None
    }
}

/// coverage.py writes `totals`, and Istanbul writes `total`.
#[derive(Deserialize)]
struct JsonSummary {
    totals: Option<PythonTotals>,
    total: Option<IstanbulTotal>,
}

#[derive(Deserialize)]
struct PythonTotals {
    percent_covered: f64,
}

#[derive(Deserialize)]
struct IstanbulTotal {
    lines: IstanbulShare,
}

#[derive(Deserialize)]
struct IstanbulShare {
    pct: f64,
}

fn json_summary(text: &str) -> Option<f64> {
    let summary: JsonSummary = serde_json::from_str(text).ok()?;
    match summary.totals {
        Some(totals) => Some(totals.percent_covered),
        None => Some(summary.total?.lines.pct),
    }
}

/// The root element has the rate of the whole project. Packages and classes have rates of their
/// own.
fn cobertura(text: &str) -> Option<f64> {
    let mut reader = Reader::from_str(text);
    let root = loop {
        match reader.read_event().ok()? {
            Event::Start(element) | Event::Empty(element) => break element,
            Event::Eof => return None,
            _ => {}
        }
    };
    let attribute = root.try_get_attribute("line-rate").ok()??;
    let rate: f64 = decode(&attribute.value).trim().parse().ok()?;
    Some(100.0 * rate)
}

/// Each source file has a line for the lines that were found, and one for those that were hit.
fn lcov(text: &str) -> f64 {
    let sum = |key: &str| -> f64 {
        text.lines()
            .filter_map(|line| line.strip_prefix(key)?.trim().parse::<f64>().ok())
            .sum()
    };
    100.0 * sum("LH:") / sum("LF:")
}

/// A block is listed once for each package whose tests could have reached it.
fn go_profile(text: &str) -> f64 {
    let mut statements_by_block: HashMap<&str, f64> = HashMap::new();
    let mut hit_blocks = HashSet::new();
    for line in text.lines().skip(1) {
        if let [hits, statements, block] = line.rsplitn(3, ' ').collect::<Vec<_>>()[..] {
            statements_by_block
                .entry(block)
                .or_insert(statements.parse().unwrap_or(0.0));
            if hits != "0" {
                hit_blocks.insert(block);
            }
        }
    }
    let covered: f64 = hit_blocks
        .iter()
        .map(|block| statements_by_block[block])
        .sum();
    100.0 * covered / statements_by_block.values().sum::<f64>()
}
