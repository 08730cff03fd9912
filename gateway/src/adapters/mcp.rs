//! Serves `/mcp`, which offers Runstead's tools over MCP's streamable HTTP transport. It keeps no MCP
//! session, so clients need not initialise again after the gateway restarts.

use axum::{
    extract::{Request, State},
    response::Response,
};
use runstead_client::Client;
use runstead_proto::{Result, v1::*};
use runstead_tools::{Scope, Toolbox};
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
    // `require_own_host` has checked the `Host` header already.
    toolbox.serve_http(request).await
}
