use runstead_client::stubs::{
    connection_service_server::ConnectionService, tool_service_server::ToolService,
};
use runstead_domain::{
    connection::{self, ConnectionState},
    settings,
};
use runstead_proto::{Command, StreamName, v1::*};
use tonic::Request;

use super::{Answer, Services, answer, open, service};
use crate::status::status;

impl Services {
    async fn tell_connection<C: Command>(
        &self,
        request: Request<C>,
        id: fn(&C) -> &str,
        order: fn(C) -> connection::Command,
    ) -> Answer<C::Response> {
        let (access, command) = open(request)?;
        let stream = StreamName::connection(id(&command)).map_err(status)?;
        answer(self.runtime.command::<ConnectionState, C>(&stream, access.caller, command, order).await)
    }
}

service! {
    ConnectionService
    commands by tell_connection(connection_id) {
        retry_targets: RetryTargetsRequest as connection::Command::Retry,
        interrupt_connection: InterruptConnectionRequest as connection::Command::Interrupt,
    }
    operations {
        open_connection: OpenConnectionRequest,
        answer_connection: AnswerConnectionRequest,
    }
    queries {
        get_connection: GetConnectionRequest => GetConnectionResponse,
        wake_connection: WakeConnectionRequest => WakeConnectionResponse,
        complete_login: CompleteLoginRequest => CompleteLoginResponse,
    }
}

service! {
    ToolService
    operations {
        add_to_catalog: AddToCatalogRequest,
        disable_server: DisableServerRequest,
        disconnect_server: DisconnectServerRequest,
    }
    queries {
        list_catalog: ListCatalogRequest => ListCatalogResponse,
        list_servers: ListServersRequest => ListServersResponse,
        list_connectors: ListConnectorsRequest => ListConnectorsResponse,
        list_tools: ListToolsRequest => ListToolsResponse,
        call_tool: CallToolRequest => CallToolResponse,
    }

    async fn remove_from_catalog(&self, request: Request<RemoveFromCatalogRequest>) -> Answer<RemoveFromCatalogResponse> {
        self.change(request, settings::Command::RemoveFromCatalog).await
    }
}
