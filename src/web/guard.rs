//! The checks that come before any page, and the headers that every response gets.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

use super::app::App;
use super::error::{PageError, Result};
use crate::platform;

/// A page's own header wins over one of these.
const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, browsers would not tell us the origin of our own forms.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub(super) async fn check_request(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let mut response = match check_host_and_origin(&app, &request) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub(super) async fn require_login(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    if app.login.has_session(request.headers()) {
        next.run(request).await
    } else {
        Redirect::to("/login").into_response()
    }
}

fn check_host_and_origin(app: &App, request: &Request) -> Result<()> {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if !host.parse::<Authority>().is_ok_and(|authority| is_our_name(app, authority.host())) {
        let advice = "To reach the pages by this name, add it to `hosts` in the manifest's [web] table.";
        return Err(PageError::new(StatusCode::MISDIRECTED_REQUEST, "This server does not go by that name", advice));
    }
    let only_reads = [Method::GET, Method::HEAD].contains(request.method());
    let is_allowed = match origin_of(request.headers()) {
        Some(origin) => origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host)),
        None => only_reads && !request.headers().contains_key(ORIGIN),
    };
    if !is_allowed || is_embedded_elsewhere(request.headers()) {
        let advice = "Nothing was changed. If a proxy stands in front of this server, it must pass on the Host header.";
        return Err(PageError::new(StatusCode::FORBIDDEN, "That request came from another site", advice));
    }
    Ok(())
}

/// Another site may link to a page, but not load one as an image or in a frame. Such requests have no `Origin`.
fn is_embedded_elsewhere(headers: &HeaderMap) -> bool {
    let is_foreign = headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site" || site == "same-site");
    is_foreign && headers.get("sec-fetch-dest").is_some_and(|destination| destination != "document")
}

pub(super) fn origin_of(headers: &HeaderMap) -> Option<&str> {
    headers.get(ORIGIN)?.to_str().ok()
}

/// Any site can point a name of its own at this machine, so only known names pass. No site owns a bare address.
fn is_our_name(app: &App, name: &str) -> bool {
    let name = match url::Host::parse(name.trim_end_matches('.')) {
        Ok(url::Host::Domain(name)) => name,
        Ok(url::Host::Ipv4(_) | url::Host::Ipv6(_)) => return true,
        Err(_) => return false,
    };
    let machine = platform::host_name().to_lowercase();
    let is_listed = app.manifest().manifest.web.as_ref().is_some_and(|web| web.hosts.contains(&name));
    is_listed || name == "localhost" || name == machine || name == format!("{machine}.local")
}
