//! Logging in and out.

use std::time::Instant;

use askama::Template;
use axum::http::StatusCode;
use axum::http::header::SET_COOKIE;
use axum::response::{IntoResponse, Response};

use crate::web::error::{PageError, Result};
use crate::web::guard::origin_of;
use crate::web::login::Transport;
use crate::web::request::{Request, page, page_with_status, redirect};

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage {
    has_password: bool,
    error: Option<String>,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let login = &request.app.login;
    if login.has_session(&request.headers) {
        return redirect("/");
    }
    let has_password = login.token().is_none();
    match request.optional("token") {
        // A password is never taken from an address, which histories and logs keep.
        Some(token) if !has_password => log_in(request, token, "That link is not the current one."),
        _ => page(&LoginPage { has_password, error: None }),
    }
}

pub(in crate::web) fn submit(request: &Request) -> Result<Response> {
    log_in(request, request.required("password")?, "That is not the password.")
}

pub(in crate::web) fn log_out(request: &Request) -> Result<Response> {
    let cookie = request.app.login.log_out(&request.headers);
    Ok(([(SET_COOKIE, cookie)], redirect("/login")?).into_response())
}

fn log_in(request: &Request, secret: &str, refusal: &str) -> Result<Response> {
    let app = &request.app;
    let refuse = |status, error| {
        page_with_status(status, &LoginPage { has_password: app.login.token().is_none(), error: Some(error) })
    };
    let attempt = match app.attempts.begin(request.peer, Instant::now()).map_err(PageError::from) {
        Ok(attempt) => attempt,
        Err(error) => return refuse(error.status, error.message),
    };
    let is_tls = origin_of(&request.headers).is_some_and(|origin| origin.starts_with("https://"));
    let transport = if is_tls { Transport::Tls } else { Transport::Plain };
    let Some(cookie) = app.login.log_in(secret, transport) else {
        app.notice(format!("a login from {} failed", request.peer));
        return refuse(StatusCode::FORBIDDEN, refusal.to_owned());
    };
    app.attempts.forgive(attempt);
    Ok(([(SET_COOKIE, cookie)], redirect("/")?).into_response())
}
