//! Forged cursors and page tokens. Each has a right checksum, or none would get past that.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use runstead_proto::v1::subscription::Start;

use super::*;
use runstead_engine::{
    cursor,
    simulation::{below, pick, random_u64, seed},
};

fn noise(length: usize) -> Vec<u8> {
    let word = || pick([0, 1, 2, 3, u64::MAX, i64::MAX as u64, random_u64()]).unwrap().to_be_bytes();
    std::iter::repeat_with(word).flatten().take(length).collect()
}

/// Keeps the start of a real one.
fn forged(subject: &str, real: &str) -> String {
    let mut bytes = BASE64.decode(real).unwrap();
    let length = bytes.len() - 4;
    bytes.truncate(below(length) + 1);
    bytes.extend(noise(pick([length - bytes.len(), below(40)]).unwrap()));
    bytes.extend(crc32fast::hash(&[subject.as_bytes(), &bytes].concat()).to_be_bytes());
    BASE64.encode(bytes)
}

#[test]
fn a_forged_cursor_is_refused_or_leads_somewhere_real() {
    actix::System::new().block_on(async {
        seed(1);
        let fixture = Fixture::new().await;
        for text in ["one", "two", "three"] {
            fixture.run(append(text)).await.unwrap();
        }
        let real = fixture.subscribe(None, false).await.unwrap().try_next().await.unwrap().unwrap().cursor;
        let Fixture { runtime, caller, .. } = &fixture;
        let mut taken_kinds = 0;
        for _ in 0..3000 {
            let token =
                |listing: &str| cursor::page_token(listing, &noise(pick([8, 16, below(40)]).unwrap()));
            let subscribing = async {
                let start = Start::Cursor(forged(fixture.stream.as_str(), &real));
                fixture.subscribe(Some(start), false).await?.map_ok(records).try_concat().await
            };
            let position = forged("the journal", &cursor::position(fixture.log.id(), 1));
            let messages = ListMessagesRequest {
                session_id: "s".into(),
                page_token: token("the active messages of session/s"),
                ..Default::default()
            };
            let sessions = ListSessionsRequest { page_token: token("sessions"), ..Default::default() };
            let inbox = ListInboxRequest { page_token: token("the inbox"), ..Default::default() };
            let runs = ListWorkflowsRequest { page_token: token("workflow runs"), ..Default::default() };
            let schedules = ListSchedulesRequest { page_token: token("schedules"), ..Default::default() };
            let outcomes = [
                subscribing.await.map(|records| assert!(records.len() <= 3)),
                cursor::resolve_position(&*fixture.log, &position)
                    .await
                    .map(|at| assert!(at <= *fixture.log.position().borrow())),
                runtime
                    .session
                    .list_messages(caller, messages)
                    .await
                    .map(|page| assert!(page.messages.len() <= 3)),
                runtime.session.list_sessions(caller, sessions).await.map(|_page| ()),
                runtime.inbox.list_inbox(caller, inbox).await.map(|_page| ()),
                runtime.workflow.list_workflows(caller, runs).await.map(|_page| ()),
                runtime.schedule.list_schedules(caller, schedules).await.map(|_page| ()),
            ];
            for (kind, outcome) in outcomes.into_iter().enumerate() {
                assert!(!outcome.as_ref().is_err_and(Error::is_failure), "{outcome:?}");
                taken_kinds |= u8::from(outcome.is_ok()) << kind;
            }
        }
        assert_eq!(taken_kinds, 0b111_1111, "some kind never got past its checksum");
    });
}
