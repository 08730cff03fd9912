//! The gRPC methods, each with the options that the `.proto` files give it, such as the permissions that it
//! needs. The build script writes the list.

use crate::v1::*;

/// A method of one of the services. `rpc_options.proto` describes the options behind its fields.
#[derive(Debug)]
pub struct Method {
    /// As gRPC has it: `/runstead.v1.SERVICE/METHOD`.
    pub path: &'static str,
    /// A token needs one of these. Empty means that any token will do.
    pub permissions: &'static [Permission],
    pub run_token: RunTokenUse,
    /// Whether the client sends a stream of requests, and not just one.
    pub is_client_streaming: bool,
    pub needs_store: bool,
    pub is_safe_to_repeat: bool,
    pub needs_command_id: bool,
}

/// The request of a method.
pub trait Rpc: prost::Message + Clone + 'static {
    const METHOD: Method;

    /// `None` unless the request is a command.
    fn command_options(&mut self) -> Option<&mut Option<CommandOptions>> {
        None
    }
}

/// The request of a method that takes one message and returns one.
pub trait Unary: Rpc {
    type Reply: prost::Message + Default + 'static;
}

macro_rules! methods {
    ($($request:ident => $response:ident [$($unary:ident)?] [$($options:ident)?], $method:expr;)*) => {
        /// Every method of every service.
        pub const METHODS: &[Method] = &[$($request::METHOD),*];

        $(
            impl Rpc for $request {
                const METHOD: Method = $method;

                $(fn command_options(&mut self) -> Option<&mut Option<CommandOptions>> {
                    Some(&mut self.$options)
                })?
            }

            $(impl $unary for $request {
                type Reply = $response;
            })?
        )*
    };
}

include!(concat!(env!("OUT_DIR"), "/rpc.rs"));
