//! What an attempt's MCP servers and mocked hosts saw, call by call.

use anyhow::Result;

use super::{AttemptWriter, MOST_EVENTS, SHORT_EXCERPT};
use crate::page::{Tone, plain, span};
use crate::sections::server::overview;
use crate::wording;

impl AttemptWriter<'_> {
    pub(super) fn servers(&mut self) -> Result<()> {
        for server in &self.attempt.servers {
            let facts = overview(server).unwrap_or_default();
            self.page
                .say(2, &[span(&server.name, Tone::Accent), plain(facts)]);
            self.calls(&server.calls)?;
            for exit in &server.exits {
                self.page.say(4, &[span(format!("it {exit}"), Tone::Bad)]);
            }
            if let Some(gap) = &server.gap {
                self.page.say(4, &[span(gap, Tone::Unsure)]);
            }
            if self.full {
                let definitions = crate::definitions::load(self.run, server)?;
                self.page.say(4, &[span("definitions", Tone::Strong)]);
                self.page
                    .verbatim(6, &crate::definitions::as_text(&definitions), Tone::Faint);
            }
        }
        Ok(())
    }

    pub(super) fn mocks(&mut self) -> Result<()> {
        for mock in &self.attempt.mocks {
            let requests = evalctl_base::text::plural(mock.requests as usize, "request");
            self.page
                .say(2, &[span(&mock.host, Tone::Accent), plain(requests)]);
            self.calls(&mock.calls)?;
        }
        Ok(())
    }

    fn calls(&mut self, stored: &Option<evalctl_record::Blob>) -> Result<()> {
        let calls = self.run.calls(stored)?;
        let most = self.limit(MOST_EVENTS);
        for call in calls.iter().take(most) {
            let tone = if call.error.is_some() {
                Tone::Bad
            } else {
                Tone::Strong
            };
            let title = span(wording::call_title(call), tone);
            self.page
                .say(4, &[title, span(wording::call_facts(call), Tone::Faint)]);
            if call.kind != evalctl_record::CallKind::Resource && !call.arguments.is_null() {
                self.excerpt(6, &call.arguments.to_string(), SHORT_EXCERPT, Tone::Plain);
            }
            for remark in wording::call_remarks(call) {
                self.excerpt(6, &remark, SHORT_EXCERPT, Tone::Unsure);
            }
            let answer = call.error.as_ref().unwrap_or(&call.result);
            self.excerpt(6, answer, SHORT_EXCERPT, Tone::Faint);
        }
        self.cut_note(4, calls.len().saturating_sub(most), "call");
        Ok(())
    }
}
