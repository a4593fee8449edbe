//! The share of code that tests covered, from the usual kinds of coverage file.

use std::collections::HashMap;

use serde_json::Value;

/// Reads coverage.py's JSON, Istanbul's summary, LCOV, Cobertura XML or a Go profile. `None` when nothing was measured.
pub fn coverage_percent(bytes: &[u8]) -> Option<f64> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let percent = if text.starts_with('{') {
        let value: Value = serde_json::from_str(text).ok()?;
        value["totals"]["percent_covered"].as_f64().or(value["total"]["lines"]["pct"].as_f64())?
    } else if text.starts_with('<') {
        let rate = text.split_once("line-rate=")?.1.split(['"', '\'']).nth(1)?;
        rate.parse::<f64>().ok()? * 100.0
    } else if text.starts_with("mode:") {
        go_profile(text)
    } else {
        let sum = |key: &str| -> f64 {
            text.lines().filter_map(|line| line.strip_prefix(key)?.trim().parse::<f64>().ok()).sum()
        };
        100.0 * sum("LH:") / sum("LF:")
    };
    (0.0..=100.0).contains(&percent).then_some(percent)
}

/// A block is listed once for each package whose tests could have reached it.
fn go_profile(text: &str) -> f64 {
    let mut blocks: HashMap<&str, (f64, bool)> = HashMap::new();
    for line in text.lines().skip(1) {
        if let [hits, statements, block] = line.rsplitn(3, ' ').collect::<Vec<_>>()[..] {
            blocks.entry(block).or_insert((statements.parse().unwrap_or(0.0), false)).1 |= hits != "0";
        }
    }
    let covered: f64 = blocks.values().filter(|(_, hit)| *hit).map(|(statements, _)| statements).sum();
    100.0 * covered / blocks.values().map(|(statements, _)| statements).sum::<f64>()
}
