//! Serving a `Toolbox` over MCP: its tools, and the manual as resources.

use std::{io::Write, sync::Arc};

use axum::response::{IntoResponse, Response};
use futures::{StreamExt, future::BoxFuture};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::*,
    service::RequestContext,
    transport::{
        StreamableHttpServerConfig, StreamableHttpService, async_rw::AsyncRwTransport,
        streamable_http_server::session::never::NeverSessionManager,
    },
};
use runstead_client::v1::{Error, Reason};
use runstead_proto::limits::{KIB, MIB};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::{Toolbox, manual};

/// The limit on one MCP message. It leaves room for the largest attachment, in base64.
const MCP_MESSAGE_BYTES: usize = 36 * MIB;

const INSTRUCTIONS: &str = "Runstead keeps tasks, workflow runs, schedules and sessions, and they outlast you. \
    Each result is JSON; when `ok` is false, `next_action` says what to do. If you were started for a task, \
    read it with kanban_show, and end with kanban_complete, kanban_request_review or kanban_block. \
    The manual is among the resources, with the grammar of workflows at runstead://manual/graphs.";

impl Toolbox {
    /// Serves until standard input ends. Standard output carries only the protocol.
    pub async fn serve_stdio(self) -> runstead_client::Result<()> {
        self.context().await?;
        let (to_server, server_input) = tokio::io::duplex(64 * KIB);
        tokio::try_join!(forward_json_lines(to_server), self.serve_from(server_input))?;
        Ok(())
    }

    /// Answers one request of the streamable HTTP transport, with no MCP session. The caller must have checked
    /// the `Host` header. The future is boxed so that rmcp's server is compiled only in this crate.
    pub fn serve_http(self, request: axum::extract::Request) -> BoxFuture<'static, Response> {
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(MCP_MESSAGE_BYTES);
        let sessions = Arc::new(NeverSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(self.clone()), sessions, config);
        Box::pin(async move { service.handle(request).await.into_response() })
    }

    async fn serve_from(self, input: DuplexStream) -> runstead_client::Result<()> {
        match self.serve(AsyncRwTransport::new_server(input, tokio::io::stdout())).await {
            Ok(running) => {
                // However the session ends, no client is left to tell.
                running.waiting().await.ok();
                Ok(())
            }
            Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(Error::invalid(format!("the client did not begin as MCP asks: {cause}"))),
        }
    }
}

/// Passes the lines of standard input on to the server, and refuses one that is too long. A line that is
/// not JSON is answered here, because rmcp would drop it and leave the client waiting.
async fn forward_json_lines(mut to_server: DuplexStream) -> runstead_client::Result<()> {
    let codec = AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), MCP_MESSAGE_BYTES);
    let mut lines = FramedRead::new(tokio::io::stdin(), codec);
    while let Some(line) = lines.next().await {
        let line = line.map_err(|cause| {
            let message = format!("a message cannot be read, or is over the limit of 36 MiB: {cause}");
            Error::new(Reason::TooLarge, message)
        })?;
        let text = match runstead_proto::text::decode("the line", &line) {
            Ok(text) => text,
            Err(error) => {
                reply_with_parse_error(error.message);
                continue;
            }
        };
        let text = text.trim_ascii();
        if text.is_empty() {
            continue;
        }
        if let Err(cause) = serde_json::from_str::<serde::de::IgnoredAny>(text) {
            reply_with_parse_error(format!("the line is not JSON: {cause}"));
            continue;
        }
        // These fail only if the server has ended, which `serve_from` reports.
        to_server.write_all(text.as_bytes()).await.ok();
        to_server.write_all(b"\n").await.ok();
    }
    Ok(())
}

fn reply_with_parse_error(message: String) {
    let error = ErrorData::parse_error(message, None);
    let reply = serde_json::json!({"jsonrpc": "2.0", "id": null, "error": error});
    // If the client has closed its end, it needs no reply.
    std::io::stdout().write_all(format!("{reply}\n").as_bytes()).ok();
}

impl ServerHandler for Toolbox {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_resources().build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("runstead", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |offered: crate::Description| {
            Tool::new(offered.name, offered.description, offered.input_schema)
                .with_annotations(ToolAnnotations::new().read_only(offered.is_read_only))
        };
        let listed = self.list().await.map_err(|error| ErrorData::internal_error(error.message, None))?;
        Ok(ListToolsResult::with_all_items(listed.into_iter().map(tool).collect()))
    }

    /// The result is text alone, since some clients show a model both that and the structured form.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = self.call(&request.name, request.arguments.unwrap_or_default());
        let Some(result) = context.ct.run_until_cancelled(call).await else {
            return Err(ErrorData::internal_error("the call was cancelled", None));
        };
        let content = vec![ContentBlock::text(result.to_string())];
        let result = if result["ok"] == true {
            CallToolResult::success(content)
        } else {
            CallToolResult::error(content)
        };
        Ok(result.into())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let resource =
            |part: manual::Part| Resource::new(part.uri, part.title).with_mime_type("text/markdown");
        Ok(ListResourcesResult::with_all_items(manual::parts().map(resource).collect()))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let part = manual::parts().find(|part| part.uri == request.uri);
        let part = part.ok_or_else(|| {
            ErrorData::resource_not_found("the manual has no such page; list the resources", None)
        })?;
        let contents = ResourceContents::text(part.text, part.uri).with_mime_type("text/markdown");
        Ok(ReadResourceResult::new(vec![contents]).into())
    }
}
