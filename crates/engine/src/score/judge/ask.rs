//! Puts one request to the judge's model, and asks again if the reply holds no valid verdict.

use anyhow::Result;
use evalctl_base::text::cut_middle;
use evalctl_gateway::model::Question;
use evalctl_gateway::{Client, Failure};
use evalctl_record::{Usage, Vote};

use crate::score::EvidenceStore;

/// How often one vote is asked for, while the replies hold no valid verdict.
const TRIES: usize = 2;
const WORDS_BYTES: usize = 2000;

/// The replies to one request, of which only the last can hold a verdict. Its vote lacks what the
/// verdict says.
pub(super) struct Replies<T> {
    pub verdict: Result<T, NoVerdict>,
    pub votes: Vec<Vote>,
    pub usage: Vec<Option<Usage>>,
}

/// Why the judge gave no verdict.
#[derive(Clone, Default)]
pub(super) struct NoVerdict {
    pub why: String,
    pub is_out_of_budget: bool,
}

/// The judge's own words, as the record keeps them.
pub(super) fn kept(words: &str, evidence_store: &dyn EvidenceStore) -> String {
    cut_middle(&evidence_store.redact(words), WORDS_BYTES)
}

/// A request as the record keeps it.
pub(super) fn transcribe(request: &Question) -> String {
    format!("{}\n\n{}", request.system, request.text)
}

/// `read` gives a reply's verdict, or says what is wrong with it.
pub(super) async fn ask_for_verdict<T>(
    client: &Client,
    request: &Question,
    read: impl Fn(&str) -> Result<T, String>,
    evidence_store: &dyn EvidenceStore,
) -> Result<Replies<T>> {
    let mut replies = Replies {
        verdict: Err(NoVerdict::default()),
        votes: Vec::new(),
        usage: Vec::new(),
    };
    while replies.verdict.is_err() && replies.votes.len() < TRIES {
        let reply = match client.ask(request).await {
            Ok(reply) => reply,
            // The client has already retried whatever was worth retrying.
            Err(failure) => {
                replies.verdict = Err(NoVerdict {
                    why: failure.to_string(),
                    is_out_of_budget: matches!(failure, Failure::Budget(_)),
                });
                break;
            }
        };
        let mut vote = Vote {
            reply: Some(evidence_store.keep(reply.raw.as_bytes())?),
            ..Vote::default()
        };
        let verdict = match reply.unfinished {
            Some(why) => Err(format!("its reply is unfinished ({why})")),
            None => read(&reply.text),
        };
        match verdict {
            Ok(verdict) => replies.verdict = Ok(verdict),
            Err(why) => {
                vote.error = Some(evidence_store.redact(&why));
                replies.verdict = Err(NoVerdict {
                    why,
                    is_out_of_budget: false,
                });
            }
        }
        replies.votes.push(vote);
        replies.usage.push(reply.usage);
    }
    Ok(replies)
}
