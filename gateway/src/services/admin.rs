use runstead_client::stubs::admin_service_server::AdminService;
use runstead_proto::v1::*;
use tonic::{Request, Response, async_trait};

use super::{Answer, Answers, Services, answer, open};
use crate::status::status;

#[async_trait]
impl AdminService for Services {
    type VerifyStream = Answers<VerifyResponse>;
    type BackupStream = Answers<BackupResponse>;

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        let caller = open(request)?.0.caller;
        let permissions = caller.permissions().iter().map(|permission| i32::from(*permission)).collect();
        let of_run = || Token {
            name: caller.author.name.clone(),
            holder: caller.author.holder,
            profiles: caller.profiles().into(),
            boards: caller.boards().into(),
            ..Token::default()
        };
        let token = self.runtime.settings().tokens().get(&caller.author.name).cloned().unwrap_or_else(of_run);
        Ok(Response::new(GetStatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            log_id: self.runtime.log_id(),
            started_at: Some(self.started_at),
            token: Some(Token { permissions, ..token }),
            write_problem: self.runtime.write_problem().map(|problem| problem.message).unwrap_or_default(),
            task: caller.run().map(|run| run.task.clone()),
            load: if caller.is_limited() || self.runtime.require_store().is_err() {
                None
            } else {
                Some(self.runtime.load().await.map_err(status)?)
            },
            confinement: Some(self.runtime.confinement()),
            cluster: self.runtime.cluster().filter(|_| !caller.is_limited()),
        }))
    }

    async fn get_log_tail(&self, request: Request<GetLogTailRequest>) -> Answer<GetLogTailResponse> {
        let allowed = open(request)?.0.caller.require_unlimited("the gateway's logs");
        answer(allowed.map(|()| GetLogTailResponse { lines: self.log_tail.lines() }))
    }

    async fn verify(&self, request: Request<VerifyRequest>) -> Answer<Self::VerifyStream> {
        Ok(Response::new(open(request)?.0.guard(self.runtime.verify())))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Answer<Self::BackupStream> {
        Ok(Response::new(open(request)?.0.guard(self.runtime.backup())))
    }

    async fn purge(&self, request: Request<PurgeRequest>) -> Answer<PurgeResponse> {
        answer(self.runtime.purge(&request.get_ref().stream).await)
    }

    async fn import_records(&self, request: Request<ImportRecordsRequest>) -> Answer<ImportRecordsResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.import_records(access.caller, request).await)
    }
}
