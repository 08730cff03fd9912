//! A command that is sent again under its command id gets its first reply, whatever has happened since.
//!
//! The commands are taken from the contract's descriptor, so the test fails until a new one is in `script`.

mod script;

use std::collections::{BTreeSet, HashMap};

use prost_reflect::MethodDescriptor;
use runstead_proto::{rpc::METHODS, v1::Permission};
use serde_json::{Value, json};

use crate::{gateway::Gateway, http::answer, probes::methods};

/// The calls that need more than the permission to read and yet have no command id, and why that is safe.
const WITHOUT_COMMAND_ID: [(&str, &str); 13] = [
    ("GetStatus", "it changes nothing"),
    ("ListTokens", "it changes nothing"),
    ("PreviewConfig", "it changes nothing"),
    ("Verify", "it changes nothing"),
    ("Backup", "it changes nothing"),
    ("WakeConnection", "it only brings a read forward"),
    ("PutBlob", "a blob's name is the hash of its content"),
    ("Purge", "a stream can be purged only once"),
    ("ImportRecords", "records that are there already are passed over"),
    ("CompleteLogin", "a login's state can be used only once"),
    ("CallTool", "the contract marks it as unsafe to repeat, so no client does"),
    ("Pipeline", "a repeat is recognised by its producer and counter"),
    ("Work", "a verdict names its run, which ends only once"),
];

/// The fields that describe the present, and so are not stored with a reply.
const LIVE_FIELDS: [(&str, &str); 5] = [
    ("CreateTask", "warning"),
    ("ClaimTask", "prompt"),
    ("OpenConnection", "connection"),
    ("ForkSession", "session"),
    // A secret is never stored, so only the first reply has it.
    ("CreateToken", "secret"),
];

struct SentCommand {
    method: String,
    token: String,
    request: Value,
    first_reply: Value,
}

/// Sends commands, and keeps each with its first reply.
struct Sender {
    gateway: Gateway,
    methods: HashMap<String, MethodDescriptor>,
    sent: Vec<SentCommand>,
}

impl Sender {
    fn new(gateway: Gateway) -> Self {
        let methods = methods().into_iter().map(|method| (method.name().to_owned(), method)).collect();
        Self { gateway, methods, sent: Vec::new() }
    }

    async fn call(&self, token: &str, method: &str, request: &Value) -> Value {
        let path = format!("/v1/{}/{method}", self.methods[method].parent_service().name());
        let (status, reply) = answer(self.gateway.posting(token, &path, request)).await;
        assert_eq!(status, 200, "{method} {request} gave {reply}");
        reply
    }

    /// Sends a command under a new id, and at once again. It gives the first reply.
    async fn send(&mut self, method: &str, request: Value) -> Value {
        self.send_as(self.gateway.owner_token(), method, request).await
    }

    async fn send_as(&mut self, token: String, method: &str, mut request: Value) -> Value {
        request["options"] = json!({"command_id": format!("command-{}", self.sent.len())});
        let first_reply = self.call(&token, method, &request).await;
        assert_eq!(first_reply["receipt"]["repeat"], false, "{method}");
        let command =
            SentCommand { method: method.to_owned(), token, request, first_reply: first_reply.clone() };
        self.repeat(&command).await;
        self.sent.push(command);
        first_reply
    }

    async fn repeat(&self, SentCommand { method, token, request, first_reply }: &SentCommand) {
        let reply = self.call(token, method, request).await;
        assert_eq!(reply["receipt"]["repeat"], true, "{method} {request} was decided again");
        assert_eq!(
            stored_part(method, reply),
            stored_part(method, first_reply.clone()),
            "{method} {request}"
        );
    }
}

/// A reply without what may differ in a repeat.
fn stored_part(method: &str, mut reply: Value) -> Value {
    reply["receipt"]["repeat"].take();
    reply["receipt"]["position"].take();
    // A fork's receipt is taken after its messages have been copied, and so follows its later records.
    if method == "ForkSession" {
        reply["receipt"]["seq"].take();
    }
    for (with_live_field, field) in LIVE_FIELDS {
        if method == with_live_field {
            reply[field].take();
        }
    }
    reply
}

fn has_command_id(method: &MethodDescriptor) -> bool {
    method.input().get_field_by_name("options").is_some()
}

#[tokio::test]
async fn every_command_gets_its_first_reply_after_what_it_referred_to_is_gone() {
    let mut sender = script::send_every_command().await;
    let commands: BTreeSet<_> =
        sender.methods.values().filter(|method| has_command_id(method)).map(|method| method.name()).collect();
    let sent: BTreeSet<_> = sender.sent.iter().map(|command| command.method.as_str()).collect();
    assert_eq!(Vec::from_iter(commands.difference(&sent)), [&""; 0], "add these to the script");

    sender.gateway.stop();
    sender.gateway.start();
    let before = sender.gateway.json(&["verify"]);
    for command in &sender.sent {
        sender.repeat(command).await;
    }
    assert_eq!(sender.gateway.json(&["verify"]), before, "a repeat wrote a record");
}

#[test]
fn every_call_that_may_write_has_a_command_id_or_a_reason_to_need_none() {
    let mut without_id = BTreeSet::new();
    for method in methods() {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        let permissions = METHODS.iter().find(|declared| declared.path == path).unwrap().permissions;
        if !has_command_id(&method) && permissions != [Permission::Read] {
            without_id.insert(method.name().to_owned());
        }
    }
    assert_eq!(without_id, WITHOUT_COMMAND_ID.iter().map(|(name, _)| name.to_string()).collect());
}
