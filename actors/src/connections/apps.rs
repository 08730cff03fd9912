//! Managed connectors: minting their links, and watching their accounts.

use std::time::Duration;

use futures::future::try_join_all;
use runstead_connectors::managed::{Account, Service};
use runstead_domain::{
    Caller,
    connection::{Report, Try},
};
use runstead_proto::{CONNECTORS_SERVER, Result, StreamName, time::micros, v1::*};
use tokio::time::Instant;

use super::Reports;
use crate::{
    Runtime,
    cluster::Errand,
    effects::settled,
    now,
    servers::{Live, refusal},
};

const READ_EVERY: Duration = Duration::from_secs(1);

fn service(live: &Live) -> Result<&Service> {
    live.link.service().ok_or_else(|| {
        Error::new(Reason::WrongState, format!("{CONNECTORS_SERVER} is not a service of managed connectors"))
    })
}

fn report_of(account: Account) -> Option<Report> {
    Some(match account {
        Account::Pending => return None,
        Account::Initiated { url, id } => Report::Link { url, account_id: id },
        Account::Active => Report::Connected { tools: Vec::new(), discovery_error: String::new() },
        Account::Failed(cause) => Report::Failed(cause),
        Account::Expired => Report::Expired,
    })
}

fn for_each(targets: &[&Target], report: &Report) -> Reports {
    targets.iter().map(|target| (Try::of(target), report.clone())).collect()
}

impl Runtime {
    pub async fn list_connectors(
        &self,
        caller: &Caller,
        request: ListConnectorsRequest,
    ) -> Result<ListConnectorsResponse> {
        let profile = caller.profile(&request.profile, &self.settings())?;
        self.connectors_of(&StreamName::server(&profile, CONNECTORS_SERVER)?).await
    }

    pub(crate) async fn connectors_of(&self, server: &StreamName) -> Result<ListConnectorsResponse> {
        if let Some(listed) = self.elsewhere(server.as_str(), || Errand::ListConnectors).await? {
            return Ok(listed);
        }
        let live = self.link(server).await?;
        Ok(ListConnectorsResponse {
            connectors: service(&live)?
                .list()
                .await
                .map_err(|trouble| refusal(CONNECTORS_SERVER, trouble))?,
        })
    }

    pub(crate) async fn mint(
        &self,
        source: &StreamName,
        server: &StreamName,
        targets: &[Target],
    ) -> Result<Reports> {
        let errand = || Errand::Mint { source: source.clone(), targets: targets.into() };
        if let Some(reports) = self.elsewhere(server.as_str(), errand).await? {
            return Ok(reports);
        }
        let all: Vec<_> = targets.iter().collect();
        Ok(settled(self.try_to_mint(source, server, &all).await)?
            .unwrap_or_else(|refusal| for_each(&all, &Report::Failed(refusal.message))))
    }

    /// The intent is logged first, so that a crash cannot lead to a second mint.
    async fn try_to_mint(
        &self,
        source: &StreamName,
        server: &StreamName,
        targets: &[&Target],
    ) -> Result<Reports> {
        let connection = self.connection(source).await?;
        if targets.iter().any(|target| connection.target(&target.name).is_some_and(|now| now.committed)) {
            return Err(Error::new(
                Reason::ServerFailed,
                "the gateway stopped while it was getting a link, so nothing is known of that one",
            ));
        }
        let (live, failed) = (self.link(server).await?, |trouble| refusal(CONNECTORS_SERVER, trouble));
        let is_checked = |target: &Target| {
            target.action() == ConnectionAction::Reconnect && !connection.force && target.attempt == 1
        };
        let listed = if targets.iter().any(|target| is_checked(target)) {
            service(&live)?.list().await.map_err(failed)?
        } else {
            Vec::new()
        };
        let is_connected = |target: &&Target| {
            is_checked(target) && listed.iter().any(|app| app.name == target.name && app.connected)
        };
        let (connected, unconnected): (Vec<_>, Vec<_>) = targets.iter().copied().partition(is_connected);
        let mut reports =
            report_of(Account::Active).map(|report| for_each(&connected, &report)).unwrap_or_default();
        let now = self.report(source, for_each(&unconnected, &Report::Committing)).await?;
        let wanted =
            unconnected.into_iter().filter(|target| now.target(&target.name).is_some_and(Target::is_live));
        let (anew, first): (Vec<_>, Vec<_>) =
            wanted.partition(|target| target.action() == ConnectionAction::Reconnect || target.attempt > 1);
        for (group, reinitiate) in
            [(first, false), (anew, true)].into_iter().filter(|(group, _)| !group.is_empty())
        {
            match service(&live)?
                .mint(&Vec::from_iter(group.iter().map(|target| &*target.name)), reinitiate, source.id())
                .await
            {
                Ok(accounts) => reports.extend(
                    group
                        .iter()
                        .zip(accounts)
                        .filter_map(|(target, account)| Some((Try::of(target), report_of(account)?))),
                ),
                Err(trouble) => reports.extend(for_each(&group, &Report::Failed(trouble.to_string()))),
            }
        }
        Ok(reports)
    }

    /// Any frame or wake brings the next round forward, but not past the principal's pace.
    pub(crate) async fn watch_accounts(&self, source: &StreamName) -> Result<()> {
        let mut news = self.hub.join(source);
        loop {
            let (connection, started) = (self.connection(source).await?, Instant::now());
            if connection.is_settled() {
                return Ok(());
            }
            let watched =
                connection.targets.iter().filter(|target| target.is_live() && !target.account_id.is_empty());
            try_join_all(watched.map(|target| self.read_account(source, &connection, target))).await?;
            drop(tokio::time::timeout_at(started + READ_EVERY, news.next()).await);
        }
    }

    pub(crate) async fn read_account(
        &self,
        source: &StreamName,
        connection: &Connection,
        target: &Target,
    ) -> Result<()> {
        let server = StreamName::server(&connection.profile, CONNECTORS_SERVER)?;
        let errand = || Errand::ReadAccount {
            source: source.clone(),
            connection: connection.clone().into(),
            target: target.clone().into(),
        };
        if let Some(()) = self.elsewhere(server.as_str(), errand).await? {
            return Ok(());
        }
        let live = match settled(self.link(&server).await)? {
            Ok(live) => live,
            // The service may only be away for a moment.
            Err(error) if matches!(error.reason(), Reason::ServerFailed | Reason::ServerTimedOut) => {
                return Ok(());
            }
            Err(error) => {
                return self
                    .report(source, for_each(&[target], &Report::Failed(error.message)))
                    .await
                    .map(drop);
            }
        };
        service(&live)?.turn().await;
        if self.connection(source).await?.target(&target.name).is_none_or(|now| !now.is_live()) {
            return Ok(());
        }
        let time_left = Duration::from_micros((micros(connection.deadline) - now()).max(0) as u64);
        match report_of(service(&live)?.account(&target.account_id, time_left).await) {
            Some(report) => self.report(source, for_each(&[target], &report)).await.map(drop),
            None => Ok(()),
        }
    }
}
