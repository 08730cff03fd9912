//! Serves `/mcp`, which offers Runstead's tools over MCP's streamable HTTP transport. It keeps no MCP
//! session, so clients need not initialise again after the gateway restarts.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use rmcp::transport::{
    StreamableHttpServerConfig, StreamableHttpService,
    streamable_http_server::session::never::NeverSessionManager,
};
use runstead_client::Client;
use runstead_proto::{Result, v1::*};
use runstead_tools::{MCP_MESSAGE_BYTES, Scope, Toolbox};
use tonic::service::Routes;

use super::refuse;
use crate::access::secret;

/// Reads the URL's query, which selects the tools' tier, board, profile and session.
fn scope(query: &str) -> Result<Scope> {
    let mut scope = Scope::default();
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "tier" => {
                let tier = Tier::from_str_name(&format!("TIER_{}", value.to_uppercase()))
                    .filter(|tier| *tier != Tier::Unspecified);
                scope.tier = tier
                    .ok_or_else(|| Error::invalid("the tier is read, operate or owner").with_value(value))?;
            }
            "board" => scope.board = value.into_owned(),
            "profile" => scope.profile = value.into_owned(),
            "session" => scope.session_id = value.into_owned(),
            _ => {
                return Err(Error::invalid(format!(
                    "/mcp takes tier, board, profile and session, and not {name:?}"
                ))
                .with_value(name));
            }
        }
    }
    Ok(scope)
}

pub async fn serve(State(routes): State<Routes>, request: Request) -> Response {
    let toolbox = || {
        Ok(Toolbox::new(
            &Client::in_process(routes, secret(request.headers())?)?,
            scope(request.uri().query().unwrap_or_default())?,
        ))
    };
    let toolbox = match toolbox() {
        Ok(toolbox) => toolbox,
        Err(refusal) => return refuse(refusal),
    };
    // `require_own_host` has checked the `Host` header already, so rmcp's own check is turned off.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MCP_MESSAGE_BYTES);
    let sessions = Arc::new(NeverSessionManager::default());
    StreamableHttpService::new(move || Ok(toolbox.clone()), sessions, config)
        .handle(request)
        .await
        .into_response()
}
