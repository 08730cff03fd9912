//! The permissions that each route requires of a token. A route that is not listed here is not served by
//! `http.rs`.

use std::{collections::HashMap, sync::LazyLock};

use runstead_proto::{
    rpc::{METHODS, Method, Rpc},
    v1::{GetLogTailRequest, GetStatusRequest},
};

pub enum Requirement {
    /// It needs no token.
    Nothing,
    Token(&'static Method),
}

const OPEN_PATHS: [&str; 4] =
    [crate::CALLBACK_PATH, "/healthz", "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"];

/// The routes that are not in the `.proto` files. Each needs the permissions of the method most like it.
const OTHER_ROUTES: &[Method] = &[
    Method { path: "/metrics", ..GetLogTailRequest::METHOD },
    Method {
        path: "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        is_client_streaming: true,
        ..GetStatusRequest::METHOD
    },
    Method {
        path: "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        is_client_streaming: true,
        ..GetStatusRequest::METHOD
    },
];

static BY_PATH: LazyLock<HashMap<&str, &Method>> =
    LazyLock::new(|| METHODS.iter().chain(OTHER_ROUTES).map(|method| (method.path, method)).collect());

/// Returns `None` for an unknown route.
pub fn requirement(path: &str) -> Option<Requirement> {
    match BY_PATH.get(path) {
        Some(method) => Some(Requirement::Token(method)),
        None if OPEN_PATHS.contains(&path) => Some(Requirement::Nothing),
        None => None,
    }
}
