//! Flags that several commands share, which say what profile, board and session something belongs to.

use anyhow::Result;
use runstead_client::{Client, v1::Origin};

use crate::ids;

#[derive(clap::Args)]
#[command(next_help_heading = "Whose it is")]
pub struct OriginFlags {
    /// The profile for the work that names none [default: the token's, or default]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The board whose workers do the work [default: the token's, or default]
    #[arg(long, value_name = "NAME", env = "RUNSTEAD_BOARD", hide_env = true)]
    board: Option<String>,
    /// Its agents see only this tenant's work
    #[arg(long)]
    tenant: Option<String>,
    /// The session to tell when it holds or ends
    #[arg(long, value_name = "ID", env = "RUNSTEAD_SESSION", hide_env = true)]
    session: Option<String>,
}

impl OriginFlags {
    pub async fn origin(self, client: &Client) -> Result<Option<Origin>> {
        Ok(Some(Origin {
            profile: self.profile.unwrap_or_default(),
            board: self.board.unwrap_or_default(),
            tenant: self.tenant.unwrap_or_default(),
            session_id: ids::session_if_any(client, self.session).await?,
            ..Origin::default()
        }))
    }
}

#[derive(clap::Args)]
pub struct InProfile {
    /// The profile to act for [default: the token's, or default]
    #[arg(long = "profile", value_name = "NAME", default_value = "", hide_default_value = true)]
    pub profile: String,
}
