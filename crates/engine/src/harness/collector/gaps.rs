//! The places where an agent's output lacks events, and where those of its own log belong.

use evalctl_base::text::cut_middle;
use evalctl_record::transcript::EventKind;

use super::LONGEST_NAME;
use crate::harness::event_log::Place;

/// Further gaps count as one, which nothing fills.
const MOST_GAPS: usize = 1000;

struct Gap {
    id: Option<String>,
    text: String,
    place: Place,
}

#[derive(Default)]
pub(in crate::harness) struct Gaps {
    open: Vec<Gap>,
    /// Where events go, while the agent's log is read.
    place: Option<Place>,
    /// The first time that the log gave, in seconds.
    first_time: Option<f64>,
}

impl Gaps {
    pub(super) fn open(&mut self, id: Option<String>, text: &str, place: Place) {
        let (id, text) = if self.open.len() < MOST_GAPS {
            let id = id.map(|id| cut_middle(&id, LONGEST_NAME));
            (id, cut_middle(text, LONGEST_NAME))
        } else {
            (None, "too much was left unreported".to_owned())
        };
        if !self.open.iter().any(|gap| gap.id == id && gap.text == text) {
            self.open.push(Gap { id, text, place });
        }
    }

    pub fn fill(&mut self, id: &str) {
        self.open.retain(|gap| gap.id.as_deref() != Some(id));
    }

    /// The gaps that the agent's log could fill.
    pub fn ids(&self) -> Vec<String> {
        self.open.iter().filter_map(|gap| gap.id.clone()).collect()
    }

    /// The sandbox's clock is not the host's, so the log's first time is taken to be that of the
    /// first gap.
    pub(super) fn move_to(&mut self, id: Option<&str>, seconds: Option<f64>) {
        let named = |gap: &&Gap| gap.id.is_some() && (id.is_none() || gap.id.as_deref() == id);
        let Some(mut place) = self.open.iter().find(named).map(|gap| gap.place) else {
            return;
        };
        if let Some(seconds) = seconds {
            let later = seconds - *self.first_time.get_or_insert(seconds);
            place.at_ms = place.at_ms.saturating_add((later * 1000.0).round() as u64);
        }
        self.place = Some(place);
    }

    pub(super) fn place(&self) -> Option<Place> {
        self.place
    }

    pub(super) fn into_events(self) -> impl Iterator<Item = (Place, EventKind)> {
        let event = |Gap { place, text, .. }| (place, EventKind::Gap { text });
        self.open.into_iter().map(event)
    }
}
