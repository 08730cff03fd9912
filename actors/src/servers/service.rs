//! A profile's installed servers: listing, disabling and disconnecting them, and using their tools.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::future::join_all;
use prost::Message as _;
use runstead_connectors::ConnectorError;
use runstead_domain::{
    Caller, catalog,
    server::{
        Command,
        tools::{name_prefix, unknown},
    },
    session, settings,
};
use runstead_engine::{blobs, error::corrupt, now, page, records};
use runstead_proto::{CONNECTORS_SERVER, Result, StreamName, v1::*};

use super::{CallTool, RefreshTools, Servers, calls::parse_arguments, refusal};
use crate::{sessions::SessionService, settings::SettingsService};

#[derive(Clone)]
pub struct ToolService {
    pub(crate) servers: Arc<Servers>,
    /// The catalog is part of the settings.
    pub(crate) settings: SettingsService,
    /// A call to an untrusted server presents an approval, which is looked up in its session.
    pub(crate) sessions: SessionService,
}

struct Installed {
    stream: StreamName,
    server: Server,
}

impl ToolService {
    fn server_stream(&self, caller: &Caller, profile: &str, name: &str) -> Result<StreamName> {
        catalog::check_name(name)?;
        StreamName::server(&caller.profile(profile, &self.settings.current())?, name)
    }

    async fn installed(&self, caller: &Caller, profile: &str) -> Result<Vec<Installed>> {
        let profile = caller.profile(profile, &self.settings.current())?;
        let mut all = Vec::new();
        for stream in records::streams_under(&*self.servers.log, &format!("server/{profile}.")).await? {
            let mut server = self.servers.state(&stream).await?.server().clone();
            // An attempt has the login link of an operation that not everyone who sees the server may see.
            server.attempt = None;
            server.attempt_ids.clear();
            if server.config.is_some() {
                all.push(Installed { stream, server });
            }
        }
        Ok(all)
    }

    pub async fn list_servers(
        &self,
        caller: &Caller,
        request: ListServersRequest,
    ) -> Result<ListServersResponse> {
        let all = self
            .installed(caller, &request.profile)
            .await?
            .into_iter()
            .map(|installed| installed.server)
            .collect();
        let (servers, next_page_token) =
            page::by_name("servers", &request.page_token, all, |server| &server.name).await?;
        Ok(ListServersResponse { servers, next_page_token })
    }

    pub async fn list_connectors(
        &self,
        caller: &Caller,
        request: ListConnectorsRequest,
    ) -> Result<ListConnectorsResponse> {
        let profile = caller.profile(&request.profile, &self.settings.current())?;
        self.servers.list_connectors(&StreamName::server(&profile, CONNECTORS_SERVER)?).await
    }

    pub async fn disable_server(
        &self,
        caller: &Arc<Caller>,
        request: DisableServerRequest,
    ) -> Result<DisableServerResponse> {
        let stream = self.server_stream(caller, &request.profile, &request.name)?;
        self.servers.actors.command(&stream, caller, request, Command::Disable).await
    }

    pub async fn disconnect_server(
        &self,
        caller: &Arc<Caller>,
        request: DisconnectServerRequest,
    ) -> Result<DisconnectServerResponse> {
        let stream = self.server_stream(caller, &request.profile, &request.name)?;
        let before = self.servers.state(&stream).await?;
        let response = self.servers.actors.command(&stream, caller, request, Command::Disconnect).await?;
        // If the command came a second time, the server may have been installed again since.
        let after = self.servers.state(&stream).await?;
        self.servers.remove_dropped_secrets(&before, &after).await?;
        Ok(response)
    }

    async fn saved_tools(&self, server: &Server) -> Result<Vec<Tool>> {
        let Some(blob) = &server.tools else { return Ok(Vec::new()) };
        let bytes =
            blobs::get(&*self.servers.log, &settings::blob_scope(&server.profile), &blob.sha256).await?;
        Ok(ToolListing::decode(bytes).map_err(|cause| corrupt("a list of tools", cause))?.tools)
    }

    /// The server's stored tools. The server is asked first if `refresh` is set, or if it has never been
    /// asked.
    async fn tools_of(&self, Installed { stream, server }: &Installed, refresh: bool) -> Result<Vec<Tool>> {
        let was_never_asked = server.tools.is_none() && server.discovery_error.is_empty();
        if !refresh && !was_never_asked {
            return self.saved_tools(server).await;
        }
        self.servers.refresh_tools(stream, RefreshTools { server: server.clone() }).await?;
        self.saved_tools(self.servers.state(stream).await?.server()).await
    }

    pub async fn list_tools(&self, caller: &Caller, request: ListToolsRequest) -> Result<ListToolsResponse> {
        let mut servers = self.installed(caller, &request.profile).await?;
        if !request.server.is_empty() {
            let stream = self.server_stream(caller, &request.profile, &request.server)?;
            self.servers.state(&stream).await?.usable(&stream)?;
            servers.retain(|installed| installed.stream == stream);
        }
        servers.retain(|installed| installed.server.status() == ServerStatus::Enabled);
        let refresh = request.refresh && request.page_token.is_empty();
        let mut reads = Vec::new();
        for installed in &servers {
            reads.push(self.tools_of(installed, refresh));
        }
        let mut all = Vec::new();
        for tools in join_all(reads).await {
            all.extend(tools?);
        }
        // Two servers' names can differ only in `-` and `_`, and then a call goes to the first.
        let mut seen = HashSet::new();
        all.retain(|tool| seen.insert(tool.name.clone()));
        let (tools, next_page_token) =
            page::by_name("tools", &request.page_token, all, |tool| &tool.name).await?;
        Ok(ListToolsResponse { tools, next_page_token })
    }

    pub async fn call_tool(
        &self,
        caller: &Arc<Caller>,
        request: CallToolRequest,
    ) -> Result<CallToolResponse> {
        let limit_ms = if request.timeout_ms == 0 { u32::MAX } else { request.timeout_ms };
        let limit = Duration::from_millis(limit_ms.into());
        let late = |_| refusal(&request.name, ConnectorError::TimedOut(limit));
        tokio::time::timeout(limit, self.call_without_limit(caller, &request)).await.map_err(late)?
    }

    async fn call_without_limit(
        &self,
        caller: &Arc<Caller>,
        request: &CallToolRequest,
    ) -> Result<CallToolResponse> {
        parse_arguments(&request.arguments_json)?;
        let (Installed { stream, server }, tool) = self.find_tool(caller, request).await?;
        if tool.needs_approval && !self.is_approved(caller, &server, request).await? {
            caller.require_person(&format!("call {}, since {} is not trusted", tool.name, server.name))?;
        }
        let call =
            CallTool { server, own_name: tool.own_name, arguments_json: request.arguments_json.clone() };
        self.servers.call_tool(&stream, call).await
    }

    async fn find_tool(&self, caller: &Caller, request: &CallToolRequest) -> Result<(Installed, Tool)> {
        let mut candidates = self.installed(caller, &request.profile).await?;
        candidates.retain(|installed| request.name.starts_with(&name_prefix(&installed.server.name)));
        candidates.sort_by_key(|installed| installed.server.status() != ServerStatus::Enabled);
        for installed in candidates {
            self.servers.state(&installed.stream).await?.usable(&installed.stream)?;
            let tools = self.tools_of(&installed, installed.server.tools.is_none()).await?;
            if let Some(tool) = tools.into_iter().find(|tool| tool.name == request.name) {
                return Ok((installed, tool));
            }
        }
        let mut known = Vec::new();
        for installed in self.installed(caller, &request.profile).await? {
            known.extend(self.saved_tools(&installed.server).await?);
        }
        Err(unknown(&request.name, &known))
    }

    /// Whether the request names an approval of this very call, in a session of the server's profile.
    async fn is_approved(
        &self,
        caller: &Arc<Caller>,
        server: &Server,
        request: &CallToolRequest,
    ) -> Result<bool> {
        if request.approval_id.is_empty() {
            return Ok(false);
        }
        let session =
            self.sessions.actors.visible(&StreamName::session(&request.session_id)?, caller).await?;
        let asked = GetPromptRequest {
            session_id: request.session_id.clone(),
            prompt_id: request.approval_id.clone(),
            wait: false,
        };
        let Some(prompt) = self.sessions.get_prompt(caller, asked).await?.prompt else { return Ok(false) };
        let action = format!("{} {}", request.name, request.arguments_json);
        Ok(session.state.session().profile == server.profile && session::approves(&prompt, &action, now()))
    }
}
