//! The recovery key, as a sheet to print. It is shown only to someone who knows the passphrase.

use std::time::Instant;

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;

use crate::manifest::RepositorySpec;
use crate::repository::open::keys;
use crate::repository::{self, CacheMode, Repository};
use crate::runner::WorkError;
use crate::store::Secret;
use crate::web::error::{PageError, Result};
use crate::web::request::{Request, page, page_with_status};
use crate::web::words;

#[derive(Template)]
#[template(path = "key_question.html")]
struct Question<'a> {
    repository: &'a str,
    error: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "key_sheet.html")]
struct Sheet<'a> {
    repository: &'a str,
    place: String,
    host: &'a str,
    jobs: String,
    date: String,
    key: &'a str,
}

pub(in crate::web) fn ask(request: &Request) -> Result<Response> {
    page(&Question { repository: &encrypted_repository(request)?.name, error: None })
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let spec = encrypted_repository(request)?;
    let manifest = &request.open.manifest;
    let mut options = spec.options(&manifest.state_dir, &request.monitor.stop).map_err(WorkError::from)?;
    // The repository is opened afresh with what was typed, so the key comes from that and from nothing that we hold.
    options.passphrase = Some(Secret::new(request.required("passphrase")?));
    let attempt = request.app.attempts.begin(request.peer, Instant::now())?;
    let key = match Repository::new(options)?.read(CacheMode::Uncached, &request.monitor) {
        Err(repository::Error::Passphrase(_)) => {
            let question = Question { repository: &spec.name, error: Some("That is not the passphrase.") };
            return page_with_status(StatusCode::FORBIDDEN, &question);
        }
        reader => keys::export(&*reader?)?,
    };
    request.app.attempts.forgive(attempt);
    let jobs = manifest.jobs.iter().filter(|job| job.repositories.iter().any(|listed| listed.name == spec.name));
    page(&Sheet {
        jobs: jobs.map(|job| format!("“{}”", job.name)).collect::<Vec<_>>().join(", "),
        repository: &spec.name,
        place: spec.place.to_string(),
        host: &manifest.host,
        date: words::date(request.app.clock.now()),
        key: key.expose(),
    })
}

fn encrypted_repository(request: &Request) -> Result<&RepositorySpec> {
    let spec = request.open.manifest.repository(request.required("repository")?)?;
    if spec.passphrase.is_none() {
        return Err(PageError::not_found("this storage is not encrypted, so it has no recovery key"));
    }
    Ok(spec)
}
