//! Calls every RPC and MCP tool with every tier and scope of token. An RPC or a tool that is missing from
//! `DECLARED` fails the test.

use std::collections::{BTreeMap, BTreeSet};

use runstead_client::v1::Reason;
use serde_json::{Value, json};

use crate::{
    gateway::Gateway,
    helpers::reason,
    http::answer,
    mcp::Agent,
    probes::{call, methods},
};

/// Each entry has some kinds of token, and then the RPCs and tools that they may call. `TOOL.ACTION` is one
/// action of a tool.
const DECLARED: [(&str, &str); 13] = [
    ("worker read run limited operate owner", "GetStatus"),
    (
        "read run limited operate owner",
        "Subscribe Get ListEvents Trace GetBlob ListInbox Discover Scroll Read Browse ListProfiles ResolveToolsets ListConfig GetSession GetPrompt ListMessages
        ListSessions WatchSessions WatchListings GetBoard ListBoards ListWorkers GetTask ExplainTask ListTasks ListRuns ListComments
        ListTaskRecords ValidateWorkflow DiffWorkflow GetWorkflow AwaitWorkflow ListWorkflows GetNodeOutput ListItems ListGraphs GetGraph
        GetSchedule ListSchedules GetConnection ListCatalog ListServers ListConnectors ListTools
        kanban_show kanban_attachments session_search manage_connections.status cronjob_manage.list workflow.validate
        workflow.status workflow.wait workflow.list workflow.output workflow.inbox workflow.diff workflow.library",
    ),
    ("read limited operate owner", "kanban_list cockpit_status cockpit_config cockpit_profiles cockpit_workers cockpit_inspect_run cockpit_smoke cockpit_doctor"),
    ("read operate owner", "GetLogTail cockpit_log_tail"),
    (
        "run limited operate owner",
        "CreateSession SetTitle EndSession ArchiveSession ForkSession BeginTurn RenewTurn EndTurn InterruptTurn TakeInput Pipeline
        AppendMessage AppendReply FinishReply Rewind Compact Ask RequestApproval NoteToolProgress SetTodos ImportSession
        CreateTask UpdateTask UpdateTasks MoveTask DeleteTask SpecifyTask DecomposeTask LinkTask UnlinkTask CommentOnTask
        AttachFile DetachFile HeartbeatTask CompleteTask BlockTask UnblockTask RequestReview RequestChanges
        RunWorkflow SteerNode AmendWorkflow StopWorkflow ResumeWorkflow KillNode RetryNode CreateSchedule UpdateSchedule
        DismissWorkflow ReleaseSlot RunSchedule RemoveSchedule OpenConnection CallTool InterruptConnection WakeConnection AnswerInbox
        kanban_complete kanban_block kanban_request_review kanban_request_changes kanban_heartbeat kanban_comment kanban_create
        kanban_link kanban_attach kanban_attach_url clarify todo_list workflow.run workflow.steer workflow.amend workflow.stop
        workflow.resume workflow.kill workflow.retry manage_connections.install manage_connections.enable
        manage_connections.authorize manage_connections.connect manage_connections.reconnect cronjob_manage.create
        cronjob_manage.update cronjob_manage.pause cronjob_manage.resume cronjob_manage.run cronjob_manage.remove",
    ),
    ("limited operate owner", "kanban_unblock"),
    ("limited operate owner", "AnswerPrompt ReleaseGate AnswerConnection RetryTargets CompleteLogin DisableServer DisconnectServer"),
    ("operate owner", "CreateBoard UpdateBoard ImportTask"),
    // A worker may also upload, but only for a task.
    ("run limited operate owner", "PutBlob"),
    ("worker operate owner", "ClaimTask Work"),
    ("owner", "CreateProfile UpdateProfile SetConfig PreviewConfig SaveGraph RemoveGraph AddToCatalog RemoveFromCatalog"),
    ("owner", "CreateToken RevokeToken ListTokens Verify Backup Purge ImportRecords"),
    ("owner", "workflow.save cockpit_change_setting"),
];

fn allowed(who: &str, is_rpc: bool) -> BTreeSet<String> {
    let names = DECLARED
        .iter()
        .filter(|(holders, _)| holders.split(' ').any(|holder| holder == who))
        .flat_map(|(_, names)| names.split_whitespace());
    names.filter(|name| name.starts_with(char::is_uppercase) == is_rpc).map(str::to_owned).collect()
}

/// Checks which tools the agent may call. Each call has an argument that no tool accepts, so a call that
/// passes the permission check is still refused, and has no effect.
async fn check_tools(mut agent: Agent, expected: BTreeSet<String>, what: &str) {
    let names = |tool: Value| match tool["inputSchema"]["properties"]["action"]["enum"].as_array() {
        Some(actions) => {
            actions.iter().map(|action| format!("{}.{}", tool["name"], action).replace('"', "")).collect()
        }
        None => vec![tool["name"].as_str().unwrap().to_owned()],
    };
    assert_eq!(agent.tools().await.into_iter().flat_map(names).collect::<BTreeSet<_>>(), expected, "{what}");
    for name in allowed("owner", false) {
        let (tool, action) =
            name.split_once('.').map_or((&*name, None), |(tool, action)| (tool, Some(action)));
        let refusal = agent.try_call(tool, json!({"action": action, "stray": 1})).await;
        assert_eq!(
            refusal["error_code"],
            if expected.contains(&name) { "invalid_argument" } else { "permission_denied" },
            "{what} {name}"
        );
    }
}

#[tokio::test]
async fn every_rpc_and_tool_has_a_declared_tier_and_each_tier_and_scope_gets_exactly_its_own() {
    let gateway = Gateway::started();
    let token = |name: &str, flags: &[&str]| gateway.run(&[&["token", "create", name], flags].concat());
    let tokens = BTreeMap::from([
        ("nobody", "rst_wrong".to_owned()),
        ("worker", token("worker", &["--holder", "worker"])),
        ("read", token("read", &[])),
        ("run", gateway.run(&["task", "claim", &gateway.task("own", &[])])),
        ("limited", token("limited", &["--tier", "operate", "--profile", "default", "--board", "default"])),
        ("operate", token("operate", &["--tier", "operate"])),
        ("owner", gateway.owner_token()),
    ]);
    for (who, token) in &tokens {
        let mut admitted = BTreeSet::new();
        for method in methods() {
            let over_grpc = reason(call(&gateway, token, &method, &json!({})).await);
            assert_ne!(over_grpc, Some(Reason::Internal), "{}", method.name());
            let request = gateway.posting(
                token,
                &format!("/v1/{}/{}", method.parent_service().name(), method.name()),
                "{}",
            );
            let is_refused = matches!(over_grpc, Some(Reason::PermissionDenied | Reason::TokenInvalid));
            if is_refused {
                assert_eq!(
                    answer(request).await.1["error"]["reason"],
                    runstead_proto::word(over_grpc.unwrap()),
                    "{who} {}",
                    method.name()
                );
            } else {
                assert!(
                    ![401, 403, 500].contains(&request.send().await.unwrap().status().as_u16()),
                    "{who} {}",
                    method.name()
                );
                admitted.insert(method.name().to_owned());
            }
        }
        assert_eq!(admitted.symmetric_difference(&allowed(who, true)).collect::<Vec<_>>(), [""; 0], "{who}");
        assert!(*who != "owner" || admitted.len() == methods().len());
    }
    assert_eq!(answer(gateway.posting("rst_wrong", "/mcp", "")).await.0, 401);
    for (who, token) in tokens.iter().filter(|(who, _)| **who != "nobody") {
        for tier in [None, Some("read"), Some("operate"), Some("owner")] {
            let mut expected = &allowed(who, false)
                & &allowed(tier.unwrap_or(if *who == "run" { "operate" } else { "read" }), false);
            let flags: Vec<_> = tier.into_iter().flat_map(|tier| ["--tier", tier]).collect();
            check_tools(
                gateway.agent(token, &flags).await,
                expected.clone(),
                &format!("{who} at {tier:?} over stdio"),
            )
            .await;
            expected.remove("kanban_attach_url");
            let query = tier.map(|tier| format!("?tier={tier}")).unwrap_or_default();
            check_tools(gateway.http_agent(token, &query), expected, &format!("{who} at {tier:?} over HTTP"))
                .await;
        }
    }
}
