//! Lines over time, for as many runs as a year has.

use jiff::Timestamp;
use maud::{Markup, html};

use super::charts::{colour, key};
use super::widgets::position;

/// The lines are drawn in a square of this side, which is then stretched to fit.
const SIDE: f64 = 1000.0;

pub struct Line {
    pub name: String,
    pub series: usize,
    /// Oldest first.
    pub points: Vec<(Timestamp, f64)>,
}

pub struct TimeChart {
    pub label: String,
    pub lines: Vec<Line>,
    /// The values at the bottom and the top; by default 0 and the highest.
    pub range: Option<[f64; 2]>,
    pub show: fn(f64) -> String,
    /// Moments at which something changed, each in words.
    pub marks: Vec<(Timestamp, String)>,
}

impl TimeChart {
    pub fn draw(&self) -> Markup {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let times = || points().map(|point| point.0);
        let (first, last) = times().min().zip(times().max()).unwrap_or_default();
        let highest = points().map(|point| point.1).fold(0.0, f64::max);
        let [bottom, top] = self
            .range
            .unwrap_or([0.0, if highest > 0.0 { highest } else { 1.0 }]);
        let x = |time: Timestamp| match last.duration_since(first).as_secs_f64() {
            0.0 => 0.5,
            whole => time.duration_since(first).as_secs_f64() / whole,
        };
        let y = |value: f64| (top - value) / (top - bottom);
        let path = |line: &Line| {
            let corner = |(time, value): &(Timestamp, f64)| {
                format!("{:.0},{:.0}", x(*time) * SIDE, y(*value) * SIDE)
            };
            // A line of one point is drawn as its round end alone.
            Vec::from_iter(line.points.iter().take(1).chain(&line.points).map(corner)).join(" ")
        };
        html! {
            .chart { svg role="img" aria-label=(self.label) {
                @for value in [bottom, (bottom + top) / 2.0, top] {
                    line.grid x1="0" x2="100%" y1=(position(y(value))) y2=(position(y(value))) {}
                    text.axis x="-10" y=(position(y(value))) dy="4" text-anchor="end" { ((self.show)(value)) }
                }
                @for (time, anchor) in [(first, "start"), (last, "end")] {
                    text.axis x=(position(x(time))) y="100%" dy="32" text-anchor=(anchor) { (time.strftime("%b %-d")) }
                }
                @for (time, words) in self.marks.iter().filter(|it| (first..=last).contains(&it.0)) {
                    line.change x1=(position(x(*time))) x2=(position(x(*time))) y1="0" y2="100%" { title { (words) } }
                }
                svg viewBox=(format!("0 0 {SIDE} {SIDE}")) preserveAspectRatio="none" {
                    @for line in &self.lines { polyline.course.(colour(line.series)) points=(path(line)) {} }
                }
            } }
            ul.legend { @for line in &self.lines {
                li {
                    (key(line.series)) (line.name)
                    @if let Some((_, value)) = line.points.last() { span.faint { " last " ((self.show)(*value)) } }
                }
            } }
        }
    }
}
