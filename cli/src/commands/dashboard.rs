use anyhow::{Context, Result};
use runstead_client::v1::*;
use serde_json::json;

use crate::{
    home::{Home, connect},
    output::{self, Output, harmless},
};

pub async fn run(output: Output) -> Result<()> {
    let (home, client, secret) = (Home::find()?, connect().await?, runstead_client::new_secret()?);
    let token = Token::for_browser(&secret);
    client.call(CreateTokenRequest { token: Some(token.clone()), options: None }).await?;
    let own_url = home.config()?.public_url.filter(|_| std::env::var_os("RUNSTEAD_ADDR").is_none());
    let url = own_url.or(home.address().map(|address| address.url)).context("the gateway has stopped")?;
    let url = url.split(',').next().unwrap_or_default().trim();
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
