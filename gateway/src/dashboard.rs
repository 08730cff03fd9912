//! Serves the dashboard's files, which are compiled into the program, and `/sign-in`, which exchanges the
//! code in a sign-in link for a token.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use runstead_actors::Runtime;
use runstead_domain::Caller;
use runstead_proto::{
    Result,
    limits::KIB,
    token::secret_sha256,
    v1::{CreateTokenRequest, Error, Reason, Token},
};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::adapters::{refuse, reply};

/// The gateway prints a sign-in link when it starts. That may end up in a log file, so it expires.
const SIGN_IN_WITHIN: Duration = Duration::from_secs(3600);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const FILES: [(&str, &str, &str); 5] = [
    ("/", "text/html; charset=utf-8", include_str!("../web/dist/index.html")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("../web/dist/app.js")),
    ("/app.css", "text/css; charset=utf-8", include_str!("../web/dist/app.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../web/dist/icon.svg")),
    ("/licenses.txt", "text/plain; charset=utf-8", include_str!("../web/dist/licenses.txt")),
];

struct SignIn {
    runtime: Arc<Runtime>,
    code_sha256: String,
    started: Instant,
    /// The browser's token. It is created when the link is first used, so that an unused link leaves no
    /// token.
    secret: OnceCell<String>,
}

pub fn router<S: Clone + Send + Sync + 'static>(runtime: Arc<Runtime>, sign_in_code: &str) -> Router<S> {
    let state = SignIn {
        runtime,
        code_sha256: secret_sha256(sign_in_code),
        started: Instant::now(),
        secret: OnceCell::new(),
    };
    let mut router = Router::new()
        .route("/sign-in", post(sign_in).with_state(Arc::new(state)).layer(DefaultBodyLimit::max(KIB)));
    for (path, kind, content) in FILES {
        let tag = format!("\"{}\"", &runstead_proto::blob::sha256(content.as_bytes())[..16]);
        router =
            router.route(path, get(move |given: HeaderMap| async move { file(kind, content, &tag, &given) }));
    }
    router
}

fn file(kind: &str, content: &'static str, tag: &str, given: &HeaderMap) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, tag),
    ];
    if given.get(header::IF_NONE_MATCH).is_some_and(|own| own == tag) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, content).into_response()
}

fn expired() -> Error {
    Error::new(Reason::TokenInvalid, "this sign-in link has expired; `runstead dashboard` gives a new one")
}

async fn sign_in(State(state): State<Arc<SignIn>>, code: String) -> Response {
    if secret_sha256(&code) != state.code_sha256 || state.started.elapsed() > SIGN_IN_WITHIN {
        return refuse(expired());
    }
    match state.secret.get_or_try_init(|| create_token(&state.runtime)).await {
        Ok(secret) => reply(StatusCode::OK, &json!({"token": secret})),
        Err(error) => refuse(error),
    }
}

/// The link was printed for whoever started the gateway, so the token is made in the owner's name.
async fn create_token(runtime: &Runtime) -> Result<String> {
    let no_owner =
        || Error::new(Reason::TokenInvalid, "the owner's token is revoked, so its sign-in link is too");
    let owner = runtime.settings.current().owner().map(Caller::of).ok_or_else(no_owner)?;
    let secret = runstead_client::new_secret()?;
    let request = CreateTokenRequest { token: Some(Token::for_browser(&secret)), options: None };
    runtime.settings.create_token(&Arc::new(owner), request).await?;
    Ok(secret)
}
