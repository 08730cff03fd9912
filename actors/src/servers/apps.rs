//! Managed connectors: apps whose accounts a hosted service keeps. That service is itself a server of the
//! profile. Runstead has it create an account with a login link, and then watches the account.

use std::{sync::Arc, time::Duration};

use borsh::{BorshDeserialize, BorshSerialize};
use futures::future::try_join_all;
use runstead_connectors::managed::{Account, Service};
use runstead_domain::connection::{Report, Try};
use runstead_engine::{cluster::NodeRequest, error::retry_on_failure, now};
use runstead_proto::{CONNECTORS_SERVER, Result, StreamName, time::micros, v1::*};
use tokio::time::Instant;

use super::{OpenLink, Servers, refusal};
use crate::operations::{Operations, Reports};

const READ_EVERY: Duration = Duration::from_secs(1);

#[derive(BorshSerialize, BorshDeserialize)]
pub struct ListConnectors;

impl NodeRequest for ListConnectors {
    const NAME: &'static str = "list connectors";
    type Answer = ListConnectorsResponse;
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct CreateAccounts {
    pub operation: StreamName,
    pub targets: Vec<Target>,
}

impl NodeRequest for CreateAccounts {
    const NAME: &'static str = "create accounts";
    type Answer = Reports;
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct ReadAccount {
    operation: StreamName,
    target: Target,
}

impl NodeRequest for ReadAccount {
    const NAME: &'static str = "read account";
    type Answer = ();
}

fn service(open: &OpenLink) -> Result<&Service> {
    let other_kind = || {
        Error::new(Reason::WrongState, format!("{CONNECTORS_SERVER} is not a service of managed connectors"))
    };
    open.link.service().ok_or_else(other_kind)
}

async fn list(open: &OpenLink) -> Result<Vec<Connector>> {
    service(open)?.list().await.map_err(|error| refusal(CONNECTORS_SERVER, error))
}

fn connected() -> Report {
    Report::Connected { tools: Vec::new(), discovery_error: String::new() }
}

/// `None` while there is nothing new to say.
fn report_of(account: Account) -> Option<Report> {
    match account {
        Account::Pending => None,
        Account::Initiated { url, id } => Some(Report::Link { url, account_id: id }),
        Account::Active => Some(connected()),
        Account::Failed(cause) => Some(Report::Failed(cause)),
        Account::Expired => Some(Report::Expired),
    }
}

fn same_for_each(targets: &[Target], report: &Report) -> Reports {
    targets.iter().map(|target| (Try::of(target), report.clone())).collect()
}

impl Servers {
    pub async fn list_connectors(self: &Arc<Self>, server: &StreamName) -> Result<ListConnectorsResponse> {
        if let Some(listed) = self.cluster.ask_owner(server.as_str(), &ListConnectors).await? {
            return Ok(listed);
        }
        Ok(ListConnectorsResponse { connectors: list(&*self.link(server).await?).await? })
    }
}

/// In each of its methods, `server` is the stream of the hosted service.
#[derive(Clone)]
pub struct Apps {
    pub servers: Arc<Servers>,
    pub operations: Operations,
}

impl Apps {
    /// `Err` means that it should be tried again.
    pub async fn create_accounts(&self, server: &StreamName, request: CreateAccounts) -> Result<Reports> {
        if let Some(reports) = self.servers.cluster.ask_owner(server.as_str(), &request).await? {
            return Ok(reports);
        }
        match retry_on_failure(self.try_to_create(server, &request).await)? {
            Ok(reports) => Ok(reports),
            Err(refusal) => Ok(same_for_each(&request.targets, &Report::Failed(refusal.message))),
        }
    }

    /// Has the service create the accounts. The intent is stored first, so that a retry after a crash does
    /// not create a second account.
    async fn try_to_create(
        &self,
        server: &StreamName,
        CreateAccounts { operation, targets }: &CreateAccounts,
    ) -> Result<Reports> {
        let before = self.operations.get(operation).await?;
        if targets.iter().any(|target| before.target(&target.name).is_some_and(|now| now.committed)) {
            let message = "the gateway stopped while it was getting a link, so nothing is known of that one";
            return Err(Error::new(Reason::ServerFailed, message));
        }
        let open = self.servers.link(server).await?;
        let (still_connected, mut wanted) = split_off_connected(&open, targets, before.force).await?;
        let mut reports = same_for_each(&still_connected, &connected());

        let after = self.operations.report(operation, same_for_each(&wanted, &Report::Committing)).await?;
        wanted.retain(|target| after.target(&target.name).is_some_and(Target::is_live));
        let has_had_account =
            |target: &Target| target.action() == ConnectionAction::Reconnect || target.attempt > 1;
        let (again, first): (Vec<_>, Vec<_>) = wanted.into_iter().partition(has_had_account);
        reports.extend(create(service(&open)?, &first, false, operation).await);
        reports.extend(create(service(&open)?, &again, true, operation).await);
        Ok(reports)
    }

    /// Reads the accounts until the operation settles. Any news of it brings the next round forward.
    pub async fn watch_accounts(&self, stream: &StreamName) -> Result<()> {
        let mut news = self.operations.actors.listen(stream);
        loop {
            let operation = self.operations.get(stream).await?;
            if operation.is_settled() {
                return Ok(());
            }
            let next_round = Instant::now() + READ_EVERY;
            let server = StreamName::server(&operation.profile, CONNECTORS_SERVER)?;
            let mut reads = Vec::new();
            for target in operation.targets {
                if target.is_live() && !target.account_id.is_empty() {
                    reads.push(self.read_account(&server, ReadAccount { operation: stream.clone(), target }));
                }
            }
            try_join_all(reads).await?;
            tokio::time::timeout_at(next_round, news.next()).await.ok();
        }
    }

    /// Reports to the operation if the account has changed.
    pub async fn read_account(&self, server: &StreamName, request: ReadAccount) -> Result<()> {
        if self.servers.cluster.ask_owner(server.as_str(), &request).await?.is_some() {
            return Ok(());
        }
        let report = match retry_on_failure(self.servers.link(server).await)? {
            Ok(open) => self.ask_service(service(&open)?, &request).await?,
            // The service may only be away for a moment.
            Err(error) if matches!(error.reason(), Reason::ServerFailed | Reason::ServerTimedOut) => None,
            Err(error) => Some(Report::Failed(error.message)),
        };
        if let Some(report) = report {
            self.operations.report(&request.operation, vec![(Try::of(&request.target), report)]).await?;
        }
        Ok(())
    }

    async fn ask_service(
        &self,
        service: &Service,
        ReadAccount { operation, target }: &ReadAccount,
    ) -> Result<Option<Report>> {
        service.wait_for_rate_limit().await;
        // The wait for the rate limit can be long, so the target may no longer be wanted.
        let operation = self.operations.get(operation).await?;
        if operation.target(&target.name).is_none_or(|now| !now.is_live()) {
            return Ok(None);
        }
        let time_left = Duration::from_micros((micros(operation.deadline) - now()).max(0) as u64);
        Ok(report_of(service.account(&target.account_id, time_left).await))
    }
}

/// Returns the targets that need no new account, and the others. An app is reconnected only if it has to
/// be, unless that is forced or retried.
async fn split_off_connected(
    open: &OpenLink,
    targets: &[Target],
    force: bool,
) -> Result<(Vec<Target>, Vec<Target>)> {
    let may_be_connected =
        |target: &Target| target.action() == ConnectionAction::Reconnect && !force && target.attempt == 1;
    let mut apps = Vec::new();
    if targets.iter().any(may_be_connected) {
        apps = list(open).await?;
    }
    let is_connected = |target: &Target| {
        may_be_connected(target) && apps.iter().any(|app| app.name == target.name && app.connected)
    };
    Ok(targets.iter().cloned().partition(is_connected))
}

async fn create(
    service: &Service,
    targets: &[Target],
    replaces_account: bool,
    operation: &StreamName,
) -> Reports {
    if targets.is_empty() {
        return Reports::new();
    }
    let names: Vec<_> = targets.iter().map(|target| &*target.name).collect();
    let accounts = match service.create_accounts(&names, replaces_account, operation.id()).await {
        Ok(accounts) => accounts,
        Err(error) => return same_for_each(targets, &Report::Failed(error.to_string())),
    };
    let mut reports = Reports::new();
    for (target, account) in targets.iter().zip(accounts) {
        if let Some(report) = report_of(account) {
            reports.push((Try::of(target), report));
        }
    }
    reports
}
