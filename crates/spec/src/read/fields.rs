//! A table's keys, and the hints for those that do not belong in it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Item, Vars, abridged};
use crate::keys::{self, Table};
use crate::syntax::Entry;
use crate::{Globs, choices, nearest};

/// A table's entries.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub item: Item<'a>,
    entries: &'a [Entry],
    /// Null means absent, as it does in data and in other tools' files.
    lenient: bool,
}

impl<'a> Fields<'a> {
    pub(super) fn new(item: Item<'a>, entries: &'a [Entry]) -> Self {
        Self {
            item,
            entries,
            lenient: false,
        }
    }

    pub fn lenient(self) -> Self {
        Self {
            lenient: true,
            ..self
        }
    }

    pub fn with_vars(self, vars: Option<&'a Vars>) -> Self {
        Self {
            item: self.item.with_vars(vars),
            ..self
        }
    }

    fn child(self, entry: &'a Entry) -> Option<Item<'a>> {
        let item = Item {
            node: &entry.node,
            key: &entry.key,
            ..self.item
        };
        if self.lenient && item.is_null() {
            return None;
        }
        Some(item)
    }

    pub fn items(self) -> Vec<Item<'a>> {
        self.entries
            .iter()
            .filter_map(|entry| self.child(entry))
            .collect()
    }

    pub fn get(self, key: &str) -> Option<Item<'a>> {
        self.child(self.entries.iter().find(|entry| entry.key == key)?)
    }

    /// The first of these keys that is there.
    pub fn any(self, keys: &[&str]) -> Option<Item<'a>> {
        keys.iter().find_map(|key| self.get(key))
    }

    pub fn require(self, key: &str, hint: &str) -> Option<Item<'a>> {
        self.get(key)
            .or_else(|| self.item.refuse(format!("`{key}` is missing"), hint))
    }

    pub fn word(self, key: &str) -> Option<String> {
        self.get(key)?.word()
    }

    pub fn flag(self, key: &str) -> bool {
        self.get(key).and_then(Item::bool).unwrap_or(false)
    }

    pub fn count<T: TryFrom<u64>>(self, key: &str, least: u64) -> Option<T> {
        self.get(key)?.count(least)
    }

    pub fn duration(self, key: &str) -> Option<Duration> {
        self.get(key)?.duration()
    }

    pub fn list(self, key: &str) -> Vec<Item<'a>> {
        self.get(key).map(Item::list).unwrap_or_default()
    }

    pub fn words(self, key: &str) -> Vec<String> {
        self.get(key).map(Item::words).unwrap_or_default()
    }

    pub fn globs(self, key: &str) -> Globs {
        self.get(key)
            .filter(|item| !item.list().is_empty())
            .and_then(Item::globs)
            .unwrap_or_default()
    }

    pub fn entries(self, key: &str) -> Vec<Item<'a>> {
        self.get(key).map(Item::entries).unwrap_or_default()
    }

    pub fn variables(self, key: &str) -> BTreeMap<String, String> {
        self.get(key).map(Item::variables).unwrap_or_default()
    }

    pub fn table(self, key: &str, table: &Table) -> Option<Self> {
        self.get(key)?.table(table)
    }

    fn others(self, known: &[&str]) -> Vec<&'a Entry> {
        self.entries
            .iter()
            .filter(|entry| !known.contains(&entry.key.as_str()))
            .collect()
    }

    /// Reports each key that is not `known`, with the likely fix.
    pub fn refuse_others(self, noun: &str, known: &[&str]) {
        self.refuse_others_with_hints(noun, known, &[]);
    }

    /// Like [`Self::refuse_others`], where `hints` has the fix for some of the unknown keys.
    pub fn refuse_others_with_hints(self, noun: &str, known: &[&str], hints: &[(&str, &str)]) {
        for entry in self.others(known) {
            let problem = entry.at.problem(format!(
                "unknown key `{}` in {noun}",
                abridged(&entry.key, 60)
            ));
            let hint = match hints.iter().find(|(key, _)| *key == entry.key) {
                Some((_, hint)) => (*hint).to_owned(),
                None => fix_for(&entry.key, known),
            };
            self.item.reader.report(problem.hint(hint));
        }
    }

    /// Names each key of another tool's file that has no effect here.
    pub fn warn_of_others(self, noun: &str, known: &[&str]) {
        for entry in self.others(known) {
            let mut warning = entry.at.warning(format!(
                "`{}` in {noun} has no effect",
                abridged(&entry.key, 60)
            ));
            warning.hint = nearest(&entry.key, known.iter().copied())
                .map(|key| format!("did you mean `{key}`?"));
            self.item.reader.report(warning);
        }
    }

    /// Whether `key` is there, or a slip for it that has been reported, so that its absence needs
    /// no second message.
    pub fn has_or_misspells(self, key: &str) -> bool {
        self.entries
            .iter()
            .any(|entry| nearest(&entry.key, [key]).is_some() || synonym(&entry.key) == Some(key))
    }
}

/// Our key for what another tool calls `typed`.
pub fn synonym(typed: &str) -> Option<&'static str> {
    keys::SYNONYMS
        .iter()
        .find(|(other, _)| *other == typed)
        .map(|(_, ours)| *ours)
}

/// The hint for an unknown key: the key that was likely meant, or where this one belongs.
fn fix_for(typed: &str, known: &[&str]) -> String {
    let slip = nearest(typed, known.iter().copied());
    let home = keys::HOMES
        .iter()
        .find(|(table, _)| table.has(typed))
        .map(|(_, advice)| *advice);
    let meant = synonym(typed).filter(|ours| known.contains(ours)).or(slip);
    match (meant, home) {
        (Some(key), Some(home)) => format!("did you mean `{key}`? If not, {home}"),
        (Some(key), None) => format!("did you mean `{key}`?"),
        (None, Some(home)) => home.to_owned(),
        (None, None) => choices(typed, known.iter().copied()).unwrap_or_else(|| "remove it".into()),
    }
}
