//! Listing and calling the tools of a profile's servers.

use std::time::Duration;

use futures::future::join_all;
use prost::Message as _;
use runstead_connectors::Trouble;
use runstead_domain::{
    Caller,
    server::{
        Command, ServerState,
        tools::{name_prefix, unknown},
    },
    session::{self, SessionState},
    settings,
};
use runstead_proto::{Result, StreamName, v1::*};
use serde_json::{Map, Value};

use crate::{Runtime, blobs, cluster::Errand, effects::settled, error::corrupt, projection::page_of};

fn arguments(json: &str) -> Result<Map<String, Value>> {
    let text = Some(json.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    serde_json::from_str(text).map_err(|cause| {
        Error::invalid(format!(
            "the arguments are not a JSON object, at line {}, column {}",
            cause.line(),
            cause.column()
        ))
    })
}

impl Runtime {
    async fn saved_tools(&self, server: &Server) -> Result<Vec<Tool>> {
        let Some(blob) = &server.tools else { return Ok(Vec::new()) };
        let bytes = blobs::get(&*self.log, &settings::blob_scope(&server.profile), &blob.sha256).await?;
        Ok(ToolListing::decode(bytes).map_err(|cause| corrupt("a list of tools", cause))?.tools)
    }

    /// A server that cannot be asked keeps its last list, and has the reason as its `discovery_error`.
    pub(crate) async fn refresh_tools(&self, stream: &StreamName, server: &Server) -> Result<()> {
        if let Some(()) =
            self.elsewhere(stream.as_str(), || Errand::RefreshTools(server.clone().into())).await?
        {
            return Ok(());
        }
        let listed = async { self.list_tools_of(stream, server, &*self.link(stream).await?).await };
        let Err(refusal) = settled(listed.await)? else { return Ok(()) };
        let list = Command::List {
            revision: server.revision,
            protocol_version: String::new(),
            tools: Err(refusal.message),
        };
        self.order::<ServerState>(stream, list).await.map(drop)
    }

    /// Waits for the tools of a server that has only just been saved.
    async fn tools_of(&self, stream: &StreamName, server: &Server, refresh: bool) -> Result<Vec<Tool>> {
        if refresh || (server.tools.is_none() && server.discovery_error.is_empty()) {
            self.refresh_tools(stream, server).await?;
            return self.saved_tools(self.server(stream).await?.server()).await;
        }
        self.saved_tools(server).await
    }

    pub async fn list_tools(&self, caller: &Caller, request: ListToolsRequest) -> Result<ListToolsResponse> {
        let mut servers = self.installed(caller, &request.profile).await?;
        if !request.server.is_empty() {
            let stream = self.server_stream(caller, &request.profile, &request.server)?;
            self.server(&stream).await?.usable(&stream)?;
            servers.retain(|(own, _)| *own == stream);
        }
        servers.retain(|(_, server)| server.status() == ServerStatus::Enabled);
        let refresh = request.refresh && request.page_token.is_empty();
        let lists =
            join_all(servers.iter().map(|(stream, server)| self.tools_of(stream, server, refresh))).await;
        let mut all = lists.into_iter().collect::<Result<Vec<_>>>()?.concat();
        // Two servers' names can differ only in `-` and `_`, and then a call goes to the first.
        let mut seen = std::collections::HashSet::new();
        all.retain(|tool| seen.insert(tool.name.clone()));
        let (tools, next_page_token) = page_of("tools", &request.page_token, all, |tool| &tool.name).await?;
        Ok(ListToolsResponse { tools, next_page_token })
    }

    async fn find_tool(
        &self,
        caller: &Caller,
        request: &CallToolRequest,
    ) -> Result<(StreamName, Server, Tool)> {
        let mut servers = self.installed(caller, &request.profile).await?;
        servers.retain(|(_, server)| request.name.starts_with(&name_prefix(&server.name)));
        servers.sort_by_key(|(_, server)| server.status() != ServerStatus::Enabled);
        for (stream, server) in servers {
            self.server(&stream).await?.usable(&stream)?;
            let tools = self.tools_of(&stream, &server, server.tools.is_none()).await?;
            if let Some(tool) = tools.into_iter().find(|tool| tool.name == request.name) {
                return Ok((stream, server, tool));
            }
        }
        let mut known = Vec::new();
        for (_, server) in self.installed(caller, &request.profile).await? {
            known.extend(self.saved_tools(&server).await?);
        }
        Err(unknown(&request.name, &known))
    }

    pub async fn call_tool(&self, caller: &Caller, request: CallToolRequest) -> Result<CallToolResponse> {
        let limit =
            Duration::from_millis(if request.timeout_ms == 0 { u32::MAX } else { request.timeout_ms }.into());
        let late = |_| Err(super::refusal(&request.name, Trouble::TimedOut(limit)));
        tokio::time::timeout(limit, self.call_without_limit(caller, &request)).await.unwrap_or_else(late)
    }

    async fn is_approved(&self, caller: &Caller, server: &Server, request: &CallToolRequest) -> Result<bool> {
        if request.approval_id.is_empty() {
            return Ok(false);
        }
        let (session_id, prompt_id) = (request.session_id.clone(), request.approval_id.clone());
        let session = self.state::<SessionState>(&StreamName::session(&session_id)?, caller, None).await?;
        let is_own = session.state.session().profile == server.profile;
        let read = self
            .get_prompt(caller.clone().into(), GetPromptRequest { session_id, prompt_id, wait: false })
            .await?;
        let action = format!("{} {}", request.name, request.arguments_json);
        Ok(is_own && session::approves(&read.prompt.unwrap_or_default(), &action, crate::now()))
    }

    async fn call_without_limit(
        &self,
        caller: &Caller,
        request: &CallToolRequest,
    ) -> Result<CallToolResponse> {
        arguments(&request.arguments_json)?;
        let (stream, server, tool) = self.find_tool(caller, request).await?;
        if tool.needs_approval && !self.is_approved(caller, &server, request).await? {
            caller.require_person(&format!("call {}, since {} is not trusted", tool.name, server.name))?;
        }
        self.call_on_station(&stream, &server, &tool.own_name, &request.arguments_json).await
    }

    pub(crate) async fn call_on_station(
        &self,
        stream: &StreamName,
        server: &Server,
        own_name: &str,
        arguments_json: &str,
    ) -> Result<CallToolResponse> {
        let errand = || Errand::CallTool {
            server: server.clone().into(),
            own_name: own_name.into(),
            arguments_json: arguments_json.into(),
        };
        if let Some(response) = self.elsewhere(stream.as_str(), errand).await? {
            return Ok(response);
        }
        let arguments = arguments(arguments_json)?;
        let call = async || {
            let live = self.link(stream).await?;
            let outcome =
                self.with_token(stream, &live, || live.link.call(own_name, arguments.clone())).await?;
            *live.used_at.lock() = tokio::time::Instant::now();
            if outcome.as_ref().is_err_and(|trouble| *trouble == Trouble::SessionLost) {
                self.stations
                    .of(stream)
                    .live
                    .lock()
                    .await
                    .take_if(|kept| std::sync::Arc::ptr_eq(kept, &live));
            } else if live.link.has_other_tools() {
                self.refresh_tools(stream, server).await?;
            }
            Ok::<_, Error>(outcome)
        };
        // Any other failure may have come after the tool ran, so only this one is sent again.
        let outcome = match call().await? {
            Err(Trouble::SessionLost) => call().await?,
            outcome => outcome,
        };
        self.stations.of(stream).note(&server.name, &outcome);
        outcome.map_err(|trouble| Self::explain(server, trouble))
    }
}
