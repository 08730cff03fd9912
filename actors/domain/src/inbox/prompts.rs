//! Turning a person's words into the answer to a session's prompt, which is an approval or some questions.

use runstead_proto::{Result, StreamName, v1::*};

use super::answers::permitted;
use crate::{
    Caller,
    session::{Command, SessionState},
};

pub fn answer_prompt(
    state: &SessionState,
    _: &StreamName,
    caller: &Caller,
    answer: AnswerInboxRequest,
) -> Result<Command> {
    let mut request = permitted(caller, AnswerPromptRequest::default())?;
    let prompt = state.open_prompts().find(|prompt| prompt.id == answer.item_id);
    match prompt.and_then(|prompt| prompt.kind.as_ref()) {
        Some(prompt::Kind::Clarify(clarify)) => request.answers = answers_to(clarify, &answer)?,
        Some(prompt::Kind::Approval(_)) => request.set_choice(approval_choice(&answer.words.join(" "))),
        // The session's rule refuses a prompt that is not open, and says who answered it or that it timed
        // out.
        None => {}
    }
    request.prompt_id = answer.item_id;
    request.skip = answer.skip;
    request.comment = answer.comment;
    Ok(Command::AnswerPrompt(request))
}

/// The choice that a word names. An unknown word becomes `Unspecified`, which the session refuses with a list
/// of the choices.
fn approval_choice(word: &str) -> ApprovalChoice {
    match word.trim().to_uppercase().as_str() {
        "Y" | "YES" => ApprovalChoice::Once,
        "N" | "NO" => ApprovalChoice::Deny,
        name => ApprovalChoice::from_str_name(&format!("APPROVAL_CHOICE_{name}"))
            .unwrap_or(ApprovalChoice::Unspecified),
    }
}

/// The words answer the question that is named, or else the open ones in order.
fn answers_to(clarify: &Clarify, answer: &AnswerInboxRequest) -> Result<Vec<Answer>> {
    if !answer.comment.is_empty() {
        return Err(Error::invalid("a comment goes with an approval, and this item asks a question"));
    }
    let words = &answer.words;
    if words.is_empty() {
        return Ok(Vec::new());
    }
    let is_meant = |question: &&Question| match answer.question_id.as_str() {
        "" => question.answer.is_empty(),
        id => question.id == id,
    };
    let questions: Vec<_> = clarify.questions.iter().filter(is_meant).collect();
    match questions[..] {
        [] => Err(Error::invalid(format!("this item has no question {:?}", answer.question_id))),
        [question] if question.multi_select || words.iter().all(|word| names_a_choice(question, word)) => {
            Ok(vec![answer_to(question, words, answer.verbatim)?])
        }
        // The words are a sentence that was typed without quotes.
        [question] => Ok(vec![answer_to(question, &[words.join(" ")], answer.verbatim)?]),
        _ if words.len() > questions.len() => Err(Error::invalid(format!(
            "{} questions are open; quote an answer that has spaces",
            questions.len()
        ))),
        _ => {
            let mut answers = Vec::new();
            for (question, word) in questions.iter().zip(words) {
                answers.push(answer_to(question, std::slice::from_ref(word), answer.verbatim)?);
            }
            Ok(answers)
        }
    }
}

fn answer_to(question: &Question, words: &[String], is_verbatim: bool) -> Result<Answer> {
    let mut values = Vec::new();
    for word in words {
        if !is_verbatim
            && takes_numbers(question)
            && let Some(numbers) = numbers_in(word)
        {
            for number in numbers {
                values.push(numbered_choice(question, number)?);
            }
        } else {
            values.push(word.clone());
        }
    }
    Ok(Answer { question_id: question.id.clone(), values })
}

/// The numbers in a word such as `2` or `1,3`.
fn numbers_in(word: &str) -> Option<Vec<usize>> {
    word.split(',').map(|piece| piece.trim().parse().ok()).collect()
}

/// The choice with this number, counting from 1. A number with no choice is refused and not taken as free
/// text, because it is probably a typing mistake and an answer cannot be changed.
fn numbered_choice(question: &Question, number: usize) -> Result<String> {
    let choice = number.checked_sub(1).and_then(|index| question.choices.get(index));
    choice.cloned().ok_or_else(|| {
        Error::invalid(format!(
            "there is no choice {number}; to answer with that number, use `runstead answer --verbatim`"
        ))
    })
}

/// Whether a number in an answer selects the choice at that position. It does not if any choice is itself a
/// number.
fn takes_numbers(question: &Question) -> bool {
    !question.choices.is_empty() && question.choices.iter().all(|choice| choice.parse::<f64>().is_err())
}

fn names_a_choice(question: &Question, word: &String) -> bool {
    question.choices.contains(word) || (takes_numbers(question) && word.parse::<usize>().is_ok())
}
