//! Charts as inline SVG. A series has a shape as well as a colour, and each point is a link.

use evalctl_record::Comparison;
use maud::{Markup, html};

use super::widgets::{Look, position};
use crate::text::points;

const SHAPES: [&str; 6] = [
    "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "M0-6L6 0 0 6-6 0z",
    "M-4.5-4.5h9v9h-9z",
    "M0-5.5L5.5 4.5h-11z",
    "M0 5.5L5.5-4.5h-11z",
    "M-2-6h4v4h4v4h-4v4h-4v-4h-4v-4h4z",
];

/// A figure at some place along a chart.
pub struct Point {
    /// From 0 at the left to 1 at the right.
    pub x: f64,
    /// From 0 at the bottom to 1 at the top.
    pub rate: f64,
    /// The ends of its interval, on the same scale.
    pub whisker: Option<[f64; 2]>,
    pub series: usize,
    /// Written beside it, if anything.
    pub label: String,
    /// All that it stands for, for a tooltip and a screen reader.
    pub title: String,
    pub href: String,
}

#[derive(Default)]
pub struct RateChart {
    pub label: String,
    pub series: Vec<String>,
    pub points: Vec<Point>,
    /// Lines between points, by their index.
    pub lines: Vec<(usize, usize)>,
    /// Places along the bottom, with their text.
    pub ticks: Vec<(f64, String)>,
    /// What the bottom, the middle and the top stand for, if not for pass rates.
    pub levels: Option<[String; 3]>,
    /// Where points stand in columns, the width of one. A click anywhere near a point then hits its
    /// own column, and never a neighbour.
    pub column: Option<f64>,
}

impl RateChart {
    pub fn draw(&self) -> Markup {
        let x = |point: &Point| position(point.x);
        let y = |point: &Point| position(1.0 - point.rate);
        let levels = self
            .levels
            .clone()
            .unwrap_or(["0%", "50%", "100%"].map(String::from));
        let labelled = Vec::from_iter(self.points.iter().filter(|it| !it.label.is_empty()));
        let is_near = |one: &Point, other: &Point| {
            (one.x - other.x).abs() < 0.35 && (one.rate - other.rate).abs() < 0.08
        };
        // Text near an edge grows inwards, so that it is not cut off.
        let anchor = |x: f64, edge: f64| match x {
            _ if x < edge => "start",
            _ if x > 1.0 - edge => "end",
            _ => "middle",
        };
        html! {
            .chart {
                svg role="group" aria-label=(self.label) {
                    @if self.levels.is_some() { line.grid x1="50%" x2="50%" y1="0" y2="100%" {} }
                    @for (rate, text) in [0.0, 0.5, 1.0].into_iter().zip(levels) {
                        line.grid x1="0" x2="100%" y1=(position(1.0 - rate))
                            y2=(position(1.0 - rate)) {}
                        text.axis x="-10" y=(position(1.0 - rate)) dy="4" text-anchor="end" {
                            (text)
                        }
                    }
                    @for (at, text) in &self.ticks {
                        text.axis x=(position(*at)) y="100%" dy="32"
                            text-anchor=(anchor(*at, 0.05)) { (text) }
                    }
                    @for &(from, to) in &self.lines {
                        @let from = &self.points[from];
                        @let to = &self.points[to];
                        line.join.(colour(to.series)) x1=(x(from)) y1=(y(from)) x2=(x(to))
                            y2=(y(to)) {}
                    }
                    @for point in &self.points {
                        @if let Some([low, high]) = point.whisker {
                            line.join.(colour(point.series)) x1=(x(point)) x2=(x(point))
                                y1=(position(1.0 - low)) y2=(position(1.0 - high)) {}
                        }
                        a href=(point.href) aria-label=(point.title) {
                            title { (point.title) }
                            svg x=(x(point)) y=(y(point)) {
                                @if let Some(width) = self.column {
                                    rect.target x={ "-" (position(width / 2.0)) } y="-11" width=(position(width)) height="22" {}
                                } @else { circle.target r="11" {} }
                                (shape(point.series))
                            }
                        }
                    }
                    @for (at, point) in labelled.iter().enumerate() {
                        // Labels that would overlap go one under another.
                        @let above = labelled[..at].iter().filter(|it| is_near(it, point)).count();
                        text.label x=(x(point)) y=(y(point)) dy=(18 + 13 * above)
                            text-anchor=(anchor(point.x, 0.25))
                            { (point.label) }
                    }
                }
            }
            ul.legend {
                @for (series, name) in self.series.iter().enumerate() {
                    @if self.points.iter().any(|it| it.series == series) { li { (key(series)) (name) } }
                }
            }
        }
    }
}

pub fn colour(series: usize) -> String {
    format!("series-{}", series % SHAPES.len())
}

fn shape(series: usize) -> Markup {
    html! { path.point.(colour(series)) d=(SHAPES[series % SHAPES.len()]) {} }
}

/// A series' shape, for a legend or a heading.
pub fn key(series: usize) -> Markup {
    html! { svg.key viewBox="-7 -7 14 14" aria-hidden="true" { (shape(series)) } }
}

/// How far either side of zero a forest plot of these comparisons must reach.
pub fn forest_reach<'a>(comparisons: impl Iterator<Item = &'a Comparison>) -> f64 {
    let mut furthest: f64 = 0.0;
    for comparison in comparisons {
        let [low, high] = comparison.interval.unwrap_or_default();
        furthest = furthest
            .max(low.abs())
            .max(high.abs())
            .max(comparison.margin);
    }
    [0.2, 0.4, 0.6]
        .into_iter()
        .find(|&reach| furthest <= reach)
        .unwrap_or(1.0)
}

pub fn forest_axis(reach: f64) -> Markup {
    let ticks = [
        (0.0, "start"),
        (0.25, "middle"),
        (0.5, "middle"),
        (0.75, "middle"),
        (1.0, "end"),
    ];
    html! {
        svg.forest-axis aria-hidden="true" {
            @for (at, anchor) in ticks {
                @let lift = (at * 2.0 - 1.0) * reach;
                text.axis x=(position(at)) y="12" text-anchor=(anchor) { (points(lift)) }
            }
        }
    }
}

/// One row of a forest plot: the interval and the lift, over the zero line and the band of no
/// effect.
pub fn forest_bar(comparison: &Comparison, reach: f64) -> Markup {
    let at = |lift: f64| position((lift / reach + 1.0) / 2.0);
    html! {
        svg.forest-bar.(Look::from(comparison.verdict).class) aria-hidden="true" {
            rect.margin x=(at(-comparison.margin)) width=(position(comparison.margin / reach))
                height="100%" {}
            line.zero x1="50%" x2="50%" y1="0" y2="100%" {}
            @if let Some((lift, [low, high])) = comparison.lift.zip(comparison.interval) {
                line.interval x1=(at(low)) x2=(at(high)) y1="50%" y2="50%" {}
                svg x=(at(lift)) y="50%" {
                    path.point
                        d=(if comparison.pooled { "M0-8L8 0 0 8-8 0z" } else { SHAPES[0] }) {}
                }
            }
        }
    }
}
