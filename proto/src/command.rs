//! What the requests that change a stream have in common. The build script writes their list.

use crate::v1::*;

/// A request that changes a stream, at most once per command id.
pub trait Command: prost::Name + Clone + Default + 'static {
    type Response: prost::Message + Default + 'static;

    /// Empty if it has none.
    fn command_id(&self) -> &str;
    fn expected_seq(&self) -> Option<u64>;
    fn options_mut(&mut self) -> &mut Option<CommandOptions>;
    fn receipt_mut(response: &mut Self::Response) -> &mut Option<Receipt>;
}

/// A command that `SessionService.Pipeline` takes.
pub trait Pipelined: Command {
    fn session_id(&self) -> &str;
    fn wrap(self) -> pipelined_command::Command;
    fn wrap_reply(response: Self::Response) -> pipelined_reply::Reply;
    fn unwrap_reply(reply: pipelined_reply::Reply) -> crate::Result<Self::Response>;
}

macro_rules! commands {
    ($($request:ident => $response:ident $(as $variant:ident)?,)*) => {$(
        impl Command for $request {
            type Response = $response;

            fn command_id(&self) -> &str {
                self.options.as_ref().map_or("", |options| &options.command_id)
            }

            fn expected_seq(&self) -> Option<u64> {
                self.options.as_ref()?.expected_seq
            }

            fn options_mut(&mut self) -> &mut Option<CommandOptions> {
                &mut self.options
            }

            fn receipt_mut(response: &mut $response) -> &mut Option<Receipt> {
                &mut response.receipt
            }
        }

        $(impl Pipelined for $request {
            fn session_id(&self) -> &str {
                &self.session_id
            }

            fn wrap(self) -> pipelined_command::Command {
                pipelined_command::Command::$variant(self)
            }

            fn wrap_reply(response: $response) -> pipelined_reply::Reply {
                pipelined_reply::Reply::$variant(response)
            }

            fn unwrap_reply(reply: pipelined_reply::Reply) -> crate::Result<$response> {
                match reply {
                    pipelined_reply::Reply::$variant(response) => Ok(response),
                    pipelined_reply::Reply::Error(error) => Err(error),
                    _ => Err(Error::new(Reason::Internal, "the gateway answered with another command's reply")),
                }
            }
        })?
    )*};
}

include!(concat!(env!("OUT_DIR"), "/command.rs"));
