//! `runstead dashboard`: makes a token for a browser, and prints a link that signs in with it.

use anyhow::{Context, Result};
use runstead_client::v1::*;
use serde_json::json;

use crate::{
    home::{Home, connect},
    output::{self, Output, harmless},
};

pub async fn run(output: Output) -> Result<()> {
    let home = Home::find()?;
    let client = connect().await?;
    let secret = runstead_client::new_secret()?;
    let token = Token::for_browser(&secret);
    client.call(CreateTokenRequest { token: Some(token.clone()), options: None }).await?;
    let url = match home.config()?.public_url {
        Some(url) if std::env::var_os("RUNSTEAD_ADDR").is_none() => url,
        _ => home.address().context("the gateway has stopped")?.url,
    };
    // RUNSTEAD_ADDR may list several gateways.
    let url = url.split(',').next().unwrap_or(&url).trim();
    let scheme = if url.contains("://") { "" } else { "http://" };
    let link = format!("{scheme}{}/#token={secret}", url.trim_end_matches('/'));
    output.show(json!({"id": token.name, "dashboard": link}), || harmless(&link).into_owned())?;
    if output::is_terminal() {
        output.remark(&format!(
            "Whoever has this link can act as you, until `runstead token revoke {}`.",
            token.name
        ))?;
    }
    Ok(())
}
