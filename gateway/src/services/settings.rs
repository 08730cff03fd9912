use std::{collections::BTreeMap, ops::Bound};

use runstead_actors::Identity;
use runstead_client::stubs::settings_service_server::SettingsService;
use runstead_domain::settings::Command as Order;
use runstead_proto::{Command, StreamName, limits::PAGE_BYTES, token::secret_sha256, v1::*};
use tonic::{Request, Response, async_trait};

use super::{Answer, Services, answer, open};
use crate::status::status;

impl Services {
    pub(super) async fn change<C: Command>(
        &self,
        request: Request<C>,
        order: impl FnOnce(C) -> Order,
    ) -> Answer<C::Response> {
        let (access, mut command) = open(request)?;
        let identity = Identity::unary(&access.caller, &mut command).map_err(status)?;
        let expected_seq = command.expected_seq();
        let request = runstead_actors::Request::new(order(command), identity, expected_seq);
        self.acknowledge::<C>(
            &StreamName::settings(),
            self.runtime.change_settings(access.caller, request).await,
        )
    }
}

/// The wanted items after the name `after`, and the name that the next page starts after.
fn page<T: prost::Message + Clone>(
    items: &BTreeMap<String, T>,
    after: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> (Vec<T>, String) {
    let (mut page, mut size_bytes) = (Vec::new(), 0);
    for (name, item) in
        items.range::<str, _>((Bound::Excluded(after), Bound::Unbounded)).filter(|(name, _)| is_wanted(name))
    {
        size_bytes += item.encoded_len();
        page.push(item.clone());
        if size_bytes >= PAGE_BYTES {
            return (page, name.clone());
        }
    }
    (page, String::new())
}

#[async_trait]
impl SettingsService for Services {
    async fn create_profile(&self, request: Request<CreateProfileRequest>) -> Answer<CreateProfileResponse> {
        self.change(request, Order::CreateProfile).await
    }

    async fn update_profile(&self, request: Request<UpdateProfileRequest>) -> Answer<UpdateProfileResponse> {
        self.change(request, Order::UpdateProfile).await
    }

    async fn list_profiles(&self, request: Request<ListProfilesRequest>) -> Answer<ListProfilesResponse> {
        let (access, request) = open(request)?;
        let (profiles, next_page_token) =
            page(self.runtime.settings().profiles(), &request.page_token, |name| access.caller.sees(name));
        Ok(Response::new(ListProfilesResponse { profiles, next_page_token }))
    }

    async fn resolve_toolsets(
        &self,
        request: Request<ResolveToolsetsRequest>,
    ) -> Answer<ResolveToolsetsResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.settings().resolve_toolsets(&access.caller, &request))
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Answer<CreateTokenResponse> {
        let needs_secret =
            request.get_ref().token.as_ref().is_some_and(|token| token.secret_sha256.is_empty());
        let secret = needs_secret.then(runstead_client::new_secret).transpose().map_err(status)?;
        // The hash goes in after the command's identity is taken, so that a retry is recognised.
        let order = |mut request: CreateTokenRequest| {
            if let Some((token, secret)) = request.token.as_mut().zip(secret.as_ref()) {
                token.secret_sha256 = secret_sha256(secret);
            }
            Order::CreateToken(request)
        };
        let response = self.change(request, order).await?.into_inner();
        let is_repeat = response.receipt.as_ref().is_some_and(|receipt| receipt.repeat);
        Ok(Response::new(CreateTokenResponse {
            secret: secret.filter(|_| !is_repeat).unwrap_or_default(),
            ..response
        }))
    }

    async fn revoke_token(&self, request: Request<RevokeTokenRequest>) -> Answer<RevokeTokenResponse> {
        self.change(request, Order::RevokeToken).await
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Answer<ListTokensResponse> {
        let (tokens, next_page_token) =
            page(self.runtime.settings().tokens(), &request.get_ref().page_token, |_| true);
        Ok(Response::new(ListTokensResponse { tokens, next_page_token }))
    }

    async fn set_config(&self, request: Request<SetConfigRequest>) -> Answer<SetConfigResponse> {
        self.change(request, Order::SetConfig).await
    }

    async fn preview_config(&self, request: Request<PreviewConfigRequest>) -> Answer<PreviewConfigResponse> {
        answer(self.runtime.preview_config(request.into_inner()).await)
    }

    async fn list_config(&self, _: Request<ListConfigRequest>) -> Answer<ListConfigResponse> {
        Ok(Response::new(ListConfigResponse { entries: self.runtime.settings().config_entries() }))
    }
}
