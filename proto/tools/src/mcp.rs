//! The toolbox as an MCP server.

use futures::StreamExt;
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt, model::*, service::RequestContext,
    transport::async_rw::AsyncRwTransport,
};
use runstead_client::v1::{Error, Reason};
use runstead_proto::limits::{KIB, MIB};
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::{Toolbox, manual};

/// The largest attachment fits, in base64.
pub const MCP_MESSAGE_BYTES: usize = 36 * MIB;

const INSTRUCTIONS: &str = "Runstead keeps tasks, workflow runs, schedules and sessions, and they outlast you. \
    Each result is JSON; when `ok` is false, `next_action` says what to do. If you were started for a task, \
    read it with kanban_show, and end with kanban_complete, kanban_request_review or kanban_block. \
    The manual is among the resources, with the grammar of workflows at runstead://manual/graphs.";

impl Toolbox {
    /// Serves until standard input ends. Standard output carries only the protocol.
    pub async fn serve_stdio(self) -> runstead_client::Result<()> {
        self.desk().await?;
        let (mut checked, input) = tokio::io::duplex(64 * KIB);
        let bounded = async move {
            let mut lines = FramedRead::new(
                tokio::io::stdin(),
                AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), MCP_MESSAGE_BYTES),
            );
            while let Some(line) = lines.next().await {
                let line = line.map_err(|cause| {
                    Error::new(
                        Reason::TooLarge,
                        format!("a message cannot be read, or is over the limit of 36 MiB: {cause}"),
                    )
                })?;
                let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&line).trim_ascii();
                match serde_json::from_slice::<serde::de::IgnoredAny>(line) {
                    Ok(_) => drop((checked.write_all(line).await, checked.write_all(b"\n").await)),
                    Err(_) if line.is_empty() => {}
                    // rmcp would drop it, and leave the client waiting.
                    Err(cause) => {
                        let error = ErrorData::parse_error(format!("the line is not JSON: {cause}"), None);
                        let reply = serde_json::json!({"jsonrpc": "2.0", "id": null, "error": error});
                        drop(std::io::Write::write_all(
                            &mut std::io::stdout(),
                            format!("{reply}\n").as_bytes(),
                        ));
                    }
                }
            }
            Ok(())
        };
        let serving = async {
            match self.serve(AsyncRwTransport::new_server(input, tokio::io::stdout())).await {
                Ok(running) => drop(running.waiting().await),
                Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => {}
                Err(cause) => {
                    return Err(Error::invalid(format!("the client did not begin as MCP asks: {cause}")));
                }
            }
            Ok(())
        };
        tokio::try_join!(bounded, serving).map(drop)
    }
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
        let tool = |own: crate::Description| {
            Tool::new(own.name, own.description, own.input_schema)
                .with_annotations(ToolAnnotations::new().read_only(own.is_read_only))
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
        let called = context
            .ct
            .run_until_cancelled(self.call(&request.name, request.arguments.unwrap_or_default()))
            .await;
        let result = called.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))?;
        let content = vec![ContentBlock::text(result.to_string())];
        Ok(if result["ok"] == true {
            CallToolResult::success(content)
        } else {
            CallToolResult::error(content)
        }
        .into())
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
        Ok(ReadResourceResult::new(vec![
            ResourceContents::text(part.text, part.uri).with_mime_type("text/markdown"),
        ])
        .into())
    }
}
