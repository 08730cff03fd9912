//! What each route asks of a token. A route that is not listed here is not served.

use runstead_proto::v1::Permission;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Requirement {
    Nothing,
    AnyToken,
    Permission(Permission),
}

pub fn requirement(path: &str) -> Option<Requirement> {
    let Some((service, method)) = path.strip_prefix("/runstead.v1.").and_then(|rest| rest.split_once('/'))
    else {
        return match path {
            "/healthz" | "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch" => {
                Some(Requirement::Nothing)
            }
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
            | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => Some(Requirement::AnyToken),
            "/metrics" => Some(Requirement::Permission(Permission::Read)),
            _ => None,
        };
    };
    let permission = match (service, method) {
        ("AdminService", "GetStatus") => return Some(Requirement::AnyToken),
        ("StreamService", "Subscribe" | "Get")
        | ("BlobService", "GetBlob")
        | ("InboxService", "ListInbox")
        | ("SearchService", "Discover" | "Scroll" | "Read" | "Browse")
        | ("SettingsService", "ListProfiles" | "ListConfig")
        | (
            "SessionService",
            "GetSession" | "GetPrompt" | "ListMessages" | "ListSessions" | "WatchSessions",
        ) => Permission::Read,
        ("BlobService", "PutBlob")
        | (
            "SessionService",
            "CreateSession" | "SetTitle" | "EndSession" | "ArchiveSession" | "ForkSession",
        )
        | (
            "SessionService",
            "BeginTurn" | "RenewTurn" | "EndTurn" | "InterruptTurn" | "TakeInput" | "Pipeline",
        )
        | ("SessionService", "AppendMessage" | "AppendReply" | "FinishReply" | "Rewind" | "Compact")
        | ("SessionService", "Ask" | "RequestApproval" | "SetTodos" | "ImportSession") => {
            Permission::WriteSessions
        }
        ("SessionService", "AnswerPrompt") => Permission::Answer,
        ("SettingsService", "CreateProfile" | "UpdateProfile" | "SetConfig") => Permission::ManageSettings,
        ("SettingsService", "CreateToken" | "RevokeToken" | "ListTokens") => Permission::ManageTokens,
        ("AdminService", "Verify" | "Backup" | "Purge" | "ImportRecords") => Permission::ManageStore,
        _ => return None,
    };
    Some(Requirement::Permission(permission))
}
