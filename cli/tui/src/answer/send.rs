//! Sending what a person chose and typed as the answer to an inbox item. The gateway decides what it means.

use runstead_client::{
    Client, Result,
    v1::{answer_inbox_response::Answered, inbox_item::Kind, *},
};

use super::question::{ItemQuestion, TypedText};

/// `chosen` holds positions in the item's [`ItemQuestion::choices`], and `typed` is the text that the
/// person wrote. It returns the item again if that has further questions.
pub async fn send_answer(
    client: Client,
    item: InboxItem,
    chosen: Vec<usize>,
    typed: String,
) -> Result<Option<InboxItem>> {
    let reply = client.call(request(&item, &chosen, typed)).await?;
    match reply.answered {
        Some(Answered::Prompt(prompt)) if prompt.status() == PromptStatus::Open => {
            Ok(Some(InboxItem { kind: Some(Kind::Prompt(prompt)), ..item }))
        }
        _ => Ok(None),
    }
}

fn request(item: &InboxItem, chosen: &[usize], typed: String) -> AnswerInboxRequest {
    let question = ItemQuestion::of(item);
    let mut request = AnswerInboxRequest {
        stream: item.stream.clone(),
        item_id: item.id.clone(),
        words: chosen.iter().filter_map(|position| question.choices.get(*position).cloned()).collect(),
        question_id: question.question_id,
        ..Default::default()
    };
    match question.typed_text {
        TypedText::OwnWords => {
            // The choices are not numbered here, so a typed number means itself.
            request.verbatim = true;
            if !typed.is_empty() {
                request.words.push(typed);
            }
        }
        TypedText::Remark => request.comment = typed,
        TypedText::GateAnswer => {
            request.verbatim = true;
            request.other = chosen.contains(&item.choices.len());
            if request.other || !typed.is_empty() {
                request.words = vec![typed];
            }
        }
        TypedText::UnblockAnswer => {
            request.skip = typed.is_empty();
            request.words = vec![typed];
        }
        TypedText::Changes => {
            if !typed.is_empty() {
                request.words = vec!["changes".to_owned(), typed];
            }
        }
    }
    request
}
