use anyhow::Result;
use runstead_client::v1::GetStatusRequest;

use crate::{
    home::connect,
    output::{Output, facts, object, word},
    when,
};

pub async fn run(output: Output) -> Result<()> {
    let status = connect().await?.call(GetStatusRequest {}).await?;
    let state = if status.write_problem.is_empty() { "serving" } else { "read_only" };
    let mut json = object(&status);
    json.shift_insert(0, "status".to_owned(), state.into());
    let token = status.token.unwrap_or_default();
    let count = |pick: fn(&runstead_client::v1::Load) -> u64| {
        status.load.as_ref().map(|load| pick(load).to_string()).unwrap_or_default()
    };
    Ok(output.show(json, || {
        facts(&[
            ("status", state.to_owned()),
            ("problem", status.write_problem.clone()),
            ("version", status.version.clone()),
            ("started", when::show(status.started_at)),
            ("log", status.log_id.clone()),
            ("sessions", count(|load| load.session_count)),
            ("workers", count(|load| load.worker_count)),
            ("loaded actors", count(|load| load.loaded_actor_count)),
            ("subscriptions", count(|load| load.subscription_count)),
            ("your token", format!("{} ({})", token.name, word(token.holder()))),
            ("permissions", token.permissions().map(word).collect::<Vec<_>>().join(", ")),
            ("limited to", token.profiles.join(", ")),
            ("on boards", token.boards.join(", ")),
        ])
    })?)
}
