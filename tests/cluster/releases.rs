//! The PostgreSQL database of every earlier release must open, whole, in this build.

use runstead_store::PostgresLog;

use super::*;
use crate::fixtures::Release;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_releases_database_opens_whole() {
    for release in Release::all() {
        let server = Postgres::started();
        server.restore(&release.folder.join("postgresql.dump"));
        let mut node = Gateway::node_of(&server.url);
        release.unpack_for(&node);
        node.environment = vec![
            ("RUNSTEAD_VAULT_KEY", release.vault_key().into()),
            ("RUNSTEAD_TOKEN", node.owner_token().into()),
        ];
        node.start();
        release.check(&node).await;
        release.check_vault(PostgresLog::inspect(&server.url.parse().unwrap()).await.unwrap()).await;
    }
}
