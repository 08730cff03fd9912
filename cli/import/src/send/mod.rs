//! Turns the items that were read from a source into calls to the gateway, and counts their outcomes in the
//! report.

mod conversations;
mod profiles;
mod records;
mod tasks;

use conversations::SessionIds;
use futures::{StreamExt, stream::FuturesOrdered};
use profiles::Profiles;
use records::ExportSender;
use runstead_client::{
    Client, Result,
    v1::{Error, Reason},
};
use tasks::TaskSender;
use tokio::{sync::mpsc, task::JoinError};

use crate::{Conversation, Destination, Item, Located, Report};

/// How many sessions or tasks are sent at once, so that their commits share syncs.
const IN_FLIGHT: usize = 16;

/// What became of one session.
#[derive(Default)]
struct Outcome {
    /// Where the session is in the source.
    location: String,
    is_new: bool,
    message_count: u64,
    new_message_count: u64,
    newly_hidden_count: u64,
    error: Option<Error>,
}

impl Outcome {
    fn failed(location: String, error: Error) -> Self {
        Self { location, error: Some(error), ..Self::default() }
    }

    /// The outcome of a spawned send, which may have panicked.
    fn of_joined(joined: Result<Self, JoinError>) -> Self {
        joined.unwrap_or_else(|cause| {
            Self::failed(String::new(), Error::new(Reason::Internal, cause.to_string()))
        })
    }
}

impl Report {
    /// Counts one session. It returns an error, which ends the import, if the gateway failed or the token is
    /// invalid, since every other session would then fail too.
    fn add(&mut self, outcome: Outcome) -> Result<()> {
        if outcome.error.is_none() || outcome.message_count > 0 {
            self.session_count += 1;
        }
        if outcome.is_new {
            self.new_session_count += 1;
        }
        self.message_count += outcome.message_count;
        self.new_message_count += outcome.new_message_count;
        self.newly_hidden_count += outcome.newly_hidden_count;
        let Some(error) = outcome.error else { return Ok(()) };
        if error.is_failure() || error.reason() == Reason::TokenInvalid {
            let message = format!(
                "{error} (after {} new messages; import again to add the rest)",
                self.new_message_count
            );
            return Err(Error { message, ..error });
        }
        if error.reason() == Reason::Purged {
            self.purged_count += 1;
        } else {
            self.problems.push((outcome.location, error.message));
        }
        Ok(())
    }
}

/// Sends each item until the reader closes `items`, and returns the report.
pub async fn send_all(
    client: &Client,
    mut items: mpsc::Receiver<Located>,
    Destination { profile, board }: Destination<'_>,
    mut on_progress: impl FnMut(&Report),
) -> Result<Report> {
    let mut report = Report::default();
    let mut profiles = Profiles::load(client).await?;
    let mut session_ids = SessionIds::default();
    let mut sessions_in_flight = FuturesOrdered::new();
    let mut exports = ExportSender::default();
    let mut tasks = TaskSender::new(board);
    while let Some(Located { location, item }) = items.recv().await {
        match item {
            Item::Problem(cause) => report.problems.push((location, cause)),
            Item::Note(note) => report.notes.push((location, note)),
            Item::Task(task) => tasks.add(client, &mut profiles, task, &mut report).await?,
            Item::Export(line) => exports.add(client, &mut profiles, location, line, &mut report).await?,
            Item::Conversation(mut conversation) => {
                report.ignored_fields.append(&mut conversation.ignored_fields);
                match set_profile_and_id(client, &mut conversation, profile, &mut profiles, &mut session_ids)
                    .await
                {
                    Ok(()) => {
                        let send = conversations::send(client.clone(), location, conversation);
                        sessions_in_flight.push_back(tokio::spawn(send));
                    }
                    Err(error) => report.add(Outcome::failed(location, error))?,
                }
            }
        }
        if sessions_in_flight.len() >= IN_FLIGHT
            && let Some(joined) = sessions_in_flight.next().await
        {
            report.add(Outcome::of_joined(joined))?;
        }
        on_progress(&report);
    }
    while let Some(joined) = sessions_in_flight.next().await {
        report.add(Outcome::of_joined(joined))?;
        on_progress(&report);
    }
    tasks.finish(&mut report).await?;
    exports.finish(client, &mut report).await?;
    Ok(report)
}

/// `chosen_profile` is the caller's choice, which overrides the profile that the source names.
async fn set_profile_and_id(
    client: &Client,
    conversation: &mut Conversation,
    chosen_profile: Option<&str>,
    profiles: &mut Profiles<'_>,
    session_ids: &mut SessionIds,
) -> Result<()> {
    let profile = profiles.ensure(chosen_profile.unwrap_or(&conversation.session.profile)).await?;
    let id_prefix = profiles.id_prefix(&profile);
    conversation.session.profile = profile;
    session_ids.assign(client, conversation, &id_prefix).await
}
