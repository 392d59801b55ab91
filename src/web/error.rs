//! Why a request failed, as a page.

use std::fmt::Display;

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};

use super::attempts::TooManyAttempts;
use super::words;
use crate::manifest::InvalidManifest;
use crate::repository;
use crate::runner::WorkError;

pub(super) type Result<T, E = PageError> = std::result::Result<T, E>;

#[derive(Clone, Debug, Template)]
#[template(path = "error.html")]
pub(super) struct PageError {
    pub(super) status: StatusCode,
    pub(super) title: &'static str,
    pub(super) message: String,
}

impl PageError {
    pub(super) fn new(status: StatusCode, title: &'static str, message: impl Display) -> Self {
        Self { status, title, message: words::sentence(&format!("{message:#}")) }
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "That did not work", message)
    }

    pub(super) fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "Not found", message)
    }

    pub(super) fn failed(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "Something went wrong", message)
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().unwrap_or_default())).into_response()
    }
}

impl From<repository::Error> for PageError {
    fn from(error: repository::Error) -> Self {
        match error {
            repository::Error::Offline(_) => Self::new(StatusCode::CONFLICT, "This is in cold storage", error),
            repository::Error::Refused(_) | repository::Error::Declined(_) => Self::bad_request(error),
            repository::Error::Damage(_) => Self::new(StatusCode::BAD_GATEWAY, "The backup is damaged here", error),
            repository::Error::Store(_) => Self::new(StatusCode::BAD_GATEWAY, "The storage cannot be reached", error),
            _ => Self::failed(error),
        }
    }
}

impl From<WorkError> for PageError {
    fn from(error: WorkError) -> Self {
        Self::failed(error.message())
    }
}

impl From<InvalidManifest> for PageError {
    fn from(error: InvalidManifest) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "The settings do not allow that", error)
    }
}

impl From<TooManyAttempts> for PageError {
    fn from(error: TooManyAttempts) -> Self {
        let advice = format!("There were too many wrong tries. Try again in {}.", words::duration(error.wait));
        Self::new(StatusCode::TOO_MANY_REQUESTS, "Please wait", advice)
    }
}

impl From<anyhow::Error> for PageError {
    fn from(error: anyhow::Error) -> Self {
        Self::failed(error)
    }
}

impl From<std::io::Error> for PageError {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

impl From<askama::Error> for PageError {
    fn from(error: askama::Error) -> Self {
        Self::failed(error)
    }
}
