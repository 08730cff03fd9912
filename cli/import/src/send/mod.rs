//! Turning what was read into calls.

mod cards;
mod conversations;
mod records;

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream::FuturesOrdered};
use runstead_client::{
    Client, Result,
    v1::{CreateProfileRequest, Error, GetStatusRequest, ListProfilesRequest, Reason},
};
use tokio::sync::mpsc;

use crate::{Destination, Item, Placed, Report};

/// Sessions or tasks sent at once, so that their commits share syncs.
const IN_FLIGHT: usize = 16;

/// What became of one session.
#[derive(Default)]
struct Outcome {
    place: String,
    is_new: bool,
    message_count: u64,
    new_message_count: u64,
    newly_hidden_count: u64,
    error: Option<Error>,
}

impl Report {
    /// Fails if the session's error would be every other session's too.
    fn add(&mut self, outcome: Outcome) -> Result<()> {
        self.session_count += u64::from(outcome.error.is_none() || outcome.message_count > 0);
        self.new_session_count += u64::from(outcome.is_new);
        self.message_count += outcome.message_count;
        self.new_message_count += outcome.new_message_count;
        self.newly_hidden_count += outcome.newly_hidden_count;
        match outcome.error {
            Some(error) if error.is_failure() || error.reason() == Reason::TokenInvalid => {
                let message = format!(
                    "{error} (after {} new messages; import again to add the rest)",
                    self.new_message_count
                );
                return Err(Error { message, ..error });
            }
            Some(error) if error.reason() == Reason::Purged => self.purged_count += 1,
            Some(error) => self.problems.push((outcome.place, error.message)),
            None => {}
        }
        Ok(())
    }
}

pub async fn send_all(
    client: &Client,
    mut items: mpsc::Receiver<Placed>,
    Destination { profile, board }: Destination<'_>,
    mut on_progress: impl FnMut(&Report),
) -> Result<Report> {
    let (mut report, mut profiles) = (Report::default(), Profiles::load(client).await?);
    let (mut in_flight, mut ids, mut export) =
        (FuturesOrdered::new(), conversations::Ids::default(), records::Export::default());
    let mut cards = cards::Cards::new(board);
    while let Some(Placed { place, item }) = items.recv().await {
        match item {
            Item::Problem(cause) => report.problems.push((place, cause)),
            Item::Note(note) => report.notes.push((place, note)),
            Item::Card(card) => cards.take(client, &mut profiles, card, &mut report).await?,
            Item::Export(line) => export.take(client, &mut profiles, place, line, &mut report).await?,
            Item::Conversation(mut conversation) => {
                report.ignored_fields.append(&mut conversation.ignored_fields);
                let prepared = async {
                    conversation.session.profile =
                        profiles.ensure(profile.unwrap_or(&conversation.session.profile)).await?;
                    let id_prefix = profiles.id_prefix(&conversation.session.profile);
                    ids.assign(client, &mut conversation, &id_prefix).await
                };
                match prepared.await {
                    Ok(()) => in_flight.push_back(tokio::spawn(conversations::send(
                        client.clone(),
                        place,
                        conversation,
                    ))),
                    Err(error) => report.add(Outcome { place, error: Some(error), ..Outcome::default() })?,
                }
            }
        }
        if in_flight.len() >= IN_FLIGHT {
            in_flight.next().await.map_or(Ok(()), |outcome| report.add(joined(outcome)))?;
        }
        on_progress(&report);
    }
    while let Some(outcome) = in_flight.next().await {
        report.add(joined(outcome))?;
        on_progress(&report);
    }
    cards.finish(&mut report).await?;
    export.finish(client, &mut report).await?;
    Ok(report)
}

fn joined(outcome: Result<Outcome, tokio::task::JoinError>) -> Outcome {
    outcome.unwrap_or_else(|cause| Outcome {
        error: Some(Error::new(Reason::Internal, cause.to_string())),
        ..Outcome::default()
    })
}

/// The profiles that the import can use. One that a source names is created if need be.
struct Profiles<'a> {
    client: &'a Client,
    known: HashSet<String>,
    /// Those that the token is limited to.
    limit: Vec<String>,
}

impl<'a> Profiles<'a> {
    async fn load(client: &'a Client) -> Result<Self> {
        let limit = client.call(GetStatusRequest {}).await?.token.unwrap_or_default().profiles;
        let known =
            client.list(ListProfilesRequest::default()).map_ok(|profile| profile.name).try_collect().await?;
        Ok(Self { client, known, limit })
    }

    /// No name means the token's only profile, or `default`.
    async fn ensure(&mut self, name: &str) -> Result<String> {
        let name = match (name, &self.limit[..]) {
            ("", [only]) => only,
            ("", _) => "default",
            _ => name,
        };
        if !self.known.contains(name) {
            let created = self
                .client
                .call(CreateProfileRequest { name: name.to_owned(), ..CreateProfileRequest::default() })
                .await;
            match created {
                Err(error) if error.reason() != Reason::AlreadyExists => {
                    return Err(Error {
                        message: format!("the profile {name:?} cannot be created: {error}"),
                        ..error
                    });
                }
                _ => self.known.insert(name.to_owned()),
            };
        }
        Ok(name.to_owned())
    }

    /// A limited token's ids must begin with their profile.
    fn id_prefix(&self, profile: &str) -> String {
        if self.limit.is_empty() { String::new() } else { format!("{profile}.") }
    }
}
