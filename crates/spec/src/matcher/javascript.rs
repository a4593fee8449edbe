//! JavaScript's regular expressions.

use super::Search;

#[derive(Clone, Debug)]
pub struct JavaScript {
    regex: regress::Regex,
    is_sticky: bool,
    count: Option<u32>,
}

impl JavaScript {
    pub fn new(source: &str, flags: &str) -> Result<Self, String> {
        if !flags.chars().all(|flag| "dgimsuvy".contains(flag)) {
            return Err("invalid regular expression flags".to_owned());
        }
        Ok(Self {
            regex: regress::Regex::with_flags(source, flags).map_err(|error| error.to_string())?,
            is_sticky: flags.contains('y'),
            count: None,
        })
    }

    pub fn exactly(self, count: u32) -> Self {
        Self {
            count: Some(count),
            ..self
        }
    }

    pub fn find(&self, text: &str) -> Search {
        let mut matches = self.regex.find_iter(text).map(|found| found.range());
        let found = match self.count {
            Some(count) => (matches.count() == count as usize).then_some(0..text.len()),
            None => matches
                .next()
                .filter(|found| !self.is_sticky || found.start == 0),
        };
        found.map_or(Search::Absent, Search::Found)
    }
}
