//! Makes sure, when the gateway starts, that the store has an owner's token, and that the data folder's
//! `owner.token` file holds it for local commands.

use std::time::Duration;

use anyhow::{Result, bail};
use runstead_actors::Runtime;
use runstead_proto::token::secret_sha256;
use tokio::time::{Instant, sleep};

use crate::{destination::write_private, home::Home};

/// How long storing the owner's token is retried. The node that owns the settings' shard may be starting too,
/// or may have just been lost.
const INSTALL_WITHIN: Duration = Duration::from_secs(30);
const ADVISED_TOKEN_BYTES: usize = 32;

fn is_owners(runtime: &Runtime, secret: &str) -> bool {
    runtime.settings.current().owner().is_some_and(|owner| owner.secret_sha256 == secret_sha256(secret))
}

/// Installs the owner's token for the data folder's own store. Whoever can start the gateway on this folder
/// owns it, so a lost or revoked token is replaced. The file is written before the store: after a crash
/// between the two, the next start only makes another token.
pub async fn install_own(home: &Home, runtime: &Runtime) -> Result<()> {
    if home.owner_token().is_ok_and(|secret| is_owners(runtime, &secret)) {
        return Ok(());
    }
    let secret = runstead_client::new_secret()?;
    write_private(&home.token_file(), &format!("{secret}\n"))?;
    Ok(runtime.settings.install_owner(secret_sha256(&secret)).await?)
}

/// Installs the owner's token for a PostgreSQL store. `RUNSTEAD_TOKEN` becomes that token only on the
/// database's first node, or when there is no owner, so a node with a wrong token locks nobody out. A secret
/// that the store has known before is never installed, so a restart brings no revoked token back.
pub async fn install_shared(home: &Home, runtime: &Runtime, is_first_node: bool) -> Result<()> {
    let has_owner = runtime.settings.current().owner().is_some();
    let secret = match std::env::var_os("RUNSTEAD_TOKEN") {
        Some(_) => home.token()?.trim().to_owned(),
        None if has_owner => return Ok(()),
        None => bail!(
            "the store has no owner yet, so RUNSTEAD_TOKEN must give its token; `echo rst_$(openssl rand -hex 32)` makes one"
        ),
    };
    if (is_first_node || !has_owner) && !runtime.settings.has_known_secret(&secret_sha256(&secret)).await? {
        if secret.len() < ADVISED_TOKEN_BYTES {
            tracing::warn!(
                "RUNSTEAD_TOKEN is short enough to guess; `echo rst_$(openssl rand -hex 32)` makes a better one"
            );
        }
        let deadline = Instant::now() + INSTALL_WITHIN;
        while let Err(error) = runtime.settings.install_owner(secret_sha256(&secret)).await {
            if !error.is_transient() || Instant::now() > deadline {
                return Err(error.into());
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
    if is_owners(runtime, &secret) {
        return write_private(&home.token_file(), &format!("{secret}\n"));
    }
    tracing::warn!("RUNSTEAD_TOKEN is not the owner's token, and this node does not use it");
    Ok(())
}
