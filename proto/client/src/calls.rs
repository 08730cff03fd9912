//! How the client sends a unary call, from what the contract says of its method.

use std::any::Any;

use runstead_proto::{rpc::Unary, v1::*};

/// A request for [`crate::Client::call`].
pub trait Call: prost::Message + Clone + 'static {
    type Response: prost::Message + Default + 'static;
    #[doc(hidden)]
    const PATH: &'static str;
    #[doc(hidden)]
    const IS_REPEATABLE: bool;

    /// Gives a command an id if it has none, so that it is safe to send again.
    #[doc(hidden)]
    fn prepare(&mut self);

    /// The messages that the request carries, and where their blobs belong.
    #[doc(hidden)]
    fn messages(&mut self) -> Option<(blob_scope::Kind, &mut [Message])>;
}

impl<R: Unary> Call for R {
    type Response = R::Reply;
    const PATH: &'static str = R::METHOD.path;
    const IS_REPEATABLE: bool = R::METHOD.is_safe_to_repeat;

    fn prepare(&mut self) {
        if !R::METHOD.needs_command_id {
            return;
        }
        let Some(options) = self.command_options() else { return };
        let options = options.get_or_insert_default();
        if options.command_id.is_empty() {
            // The gateway stores each command's outcome under its id. Ids that rise with time keep those
            // entries side by side in the store.
            options.command_id = uuid::Uuid::now_v7().simple().to_string();
        }
    }

    fn messages(&mut self) -> Option<(blob_scope::Kind, &mut [Message])> {
        carried_messages(self)
    }
}

fn carried_messages(request: &mut dyn Any) -> Option<(blob_scope::Kind, &mut [Message])> {
    let in_session = |id: &str| blob_scope::Kind::Stream(format!("session/{id}"));
    if request.is::<AppendMessageRequest>() {
        let request: &mut AppendMessageRequest = request.downcast_mut()?;
        return Some((in_session(&request.session_id), request.message.as_mut_slice()));
    }
    if request.is::<FinishReplyRequest>() {
        let request: &mut FinishReplyRequest = request.downcast_mut()?;
        return Some((in_session(&request.session_id), request.message.as_mut_slice()));
    }
    if request.is::<CompactRequest>() {
        let request: &mut CompactRequest = request.downcast_mut()?;
        return Some((in_session(&request.session_id), request.summary.as_mut_slice()));
    }
    let request: &mut ImportSessionRequest = request.downcast_mut()?;
    let profile = request.session.as_ref()?.profile.clone();
    Some((blob_scope::Kind::Profile(profile), &mut request.messages))
}

impl crate::Client {
    /// Creates a token and returns its secret, which is made here and never sent.
    pub async fn create_token(&self, token: Token) -> crate::Result<String> {
        let secret = crate::new_secret()?;
        let token = Token { secret_sha256: runstead_proto::token::secret_sha256(&secret), ..token };
        self.call(CreateTokenRequest { token: Some(token), options: None }).await.map(|_| secret)
    }
}
