//! Answering the inbox through its one call, and following it without polling.

use futures::TryStreamExt;
use runstead_client::{
    Client,
    stubs::stream_service_client::StreamServiceClient,
    v1::{answer_inbox_response::Answered, watch_listings_response::Page, *},
};
use serde_json::json;

use crate::{gateway::Gateway, helpers::*};

async fn only_item(client: &Client) -> InboxItem {
    let mut items = client.call(ListInboxRequest::default()).await.unwrap().items;
    assert_eq!(items.len(), 1, "{items:?}");
    items.remove(0)
}

fn answer(item: &InboxItem, words: &[&str]) -> AnswerInboxRequest {
    AnswerInboxRequest {
        stream: item.stream.clone(),
        item_id: item.id.clone(),
        words: words.iter().map(|word| word.to_string()).collect(),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_late_answer_does_not_land_on_the_next_hold() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let id = gateway.task("held", &["--blocked"]);
    let first_hold = only_item(&client).await;
    client.call(answer(&first_hold, &["go"])).await.unwrap();
    gateway.run(&["task", "block", &id, "Wait again"]);

    assert_eq!(reason(client.call(answer(&first_hold, &["go"])).await), Some(Reason::NotFound));
    assert_ne!(only_item(&client).await.id, first_hold.id);
}

#[tokio::test]
async fn a_task_whose_parent_was_abandoned_is_not_released_by_a_no() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    for (word, status) in [("release", TaskStatus::Ready), ("archive", TaskStatus::Archived)] {
        let parent = gateway.task("parent", &[]);
        gateway.task("child", &["--parent", &parent]);
        gateway.run(&["task", "archive", &parent]);
        let item = only_item(&client).await;
        assert_eq!(item.choices, ["release", "archive"]);
        for refused in [answer(&item, &["no"]), AnswerInboxRequest { skip: true, ..answer(&item, &[]) }] {
            assert_eq!(reason(client.call(refused).await), Some(Reason::InvalidArgument));
        }
        let answered = client.call(answer(&item, &[word])).await.unwrap().answered;
        assert!(matches!(&answered, Some(Answered::Task(task)) if task.status() == status), "{answered:?}");
    }
}

#[tokio::test]
async fn an_answer_needs_the_permission_of_the_call_that_it_stands_for() {
    let gateway = Gateway::started();
    let owner = gateway.client().await;
    let token =
        gateway.run(&["token", "create", "tasks", "--holder", "person", "--permission", "write_tasks"]);
    let writes_tasks = gateway.client_with(&token).await;
    let graph = json!({"nodes": [{"id": "ask", "type": "gate", "options": ["ship", "wait"]}]});
    let workflow = gateway.launch(&graph, &[]);

    let gate = only_item(&owner).await;
    assert_eq!(gate.choices, ["ship", "wait"]);
    assert_eq!(reason(writes_tasks.call(answer(&gate, &["2"])).await), Some(Reason::PermissionDenied));
    let literal = AnswerInboxRequest { verbatim: true, ..answer(&gate, &["2"]) };
    assert_eq!(reason(owner.call(literal).await), Some(Reason::InvalidArgument));
    owner.call(answer(&gate, &["2"])).await.unwrap();
    assert!(gateway.node_output(&workflow, "ask").to_string().contains("wait"));

    gateway.task("held", &["--blocked"]);
    writes_tasks.call(answer(&only_item(&owner).await, &["go"])).await.unwrap();
}

#[tokio::test]
async fn a_watcher_is_sent_each_listing_and_then_only_the_pages_that_change() {
    let gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "chat"]);
    let request = WatchListingsRequest {
        inbox: Some(ListInboxRequest::default()),
        sessions: Some(ListSessionsRequest { except_source: "task".into(), ..Default::default() }),
        ..Default::default()
    };
    let mut stub = StreamServiceClient::new(gateway.channel().await);
    let mut pages = stub.watch_listings(bearing(&gateway.owner_token(), request)).await.unwrap().into_inner();
    let mut next_page = async || pages.try_next().await.unwrap().unwrap().page.unwrap();
    assert!(matches!(next_page().await, Page::Inbox(inbox) if inbox.items.is_empty()));
    assert!(matches!(next_page().await, Page::Sessions(listing) if listing.sessions.len() == 1));

    // This session is left out of the listing, so the next page is the inbox's.
    let excluded = CreateSessionRequest { source: "task".into(), ..Default::default() };
    gateway.client().await.call(excluded).await.unwrap();
    gateway.task("held", &["--blocked"]);
    assert!(matches!(next_page().await, Page::Inbox(inbox) if inbox.items[0].title == "held"));

    gateway.run(&["session", "new", "--id", "later"]);
    assert!(matches!(next_page().await, Page::Sessions(listing) if listing.sessions.len() == 2));
}

#[tokio::test]
async fn one_call_carries_a_stream_and_the_workers_which_are_in_no_log() {
    let gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "chat"]);
    let request = WatchListingsRequest {
        workers: Some(ListWorkersRequest::default()),
        streams: Some(subscription("chat", None, false)),
        ..Default::default()
    };
    let mut pages = gateway.client().await.watch_listings(request);
    let mut wait_for = async |is_awaited: fn(Page) -> bool| {
        while !is_awaited(pages.try_next().await.unwrap().unwrap().page.unwrap()) {}
    };
    wait_for(|page| matches!(page, Page::Workers(listing) if listing.workers.is_empty())).await;
    let _worker = gateway.worker(&[], "true");
    wait_for(|page| matches!(page, Page::Workers(listing) if listing.workers.len() == 1)).await;

    gateway.run(&["session", "append", "chat", "--role", "user", "Hello"]);
    wait_for(|page| matches!(page, Page::Streams(piece) if frames(piece.clone()).iter().any(|record| holds(record, "Hello")))).await;
}
