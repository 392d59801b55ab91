//! Which function answers which address. Only a POST changes anything but a session.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodFilter, MethodRouter, on};

use super::app::App;
use super::assets::ASSETS;
use super::error::PageError;
use super::pages::{
    changes, download, dry_run, file, files, job, key, login, overview, preview, removal, restore, restores, run,
    search, settings, tree, usage,
};
use super::request::Handler;
use super::{guard, request};

pub(super) fn router(app: Arc<App>) -> Router {
    let mut router = Router::new()
        .route("/", get(overview::show))
        .route("/usage", get(usage::show))
        .route("/key", get(key::ask).merge(post(key::show)))
        .route("/job", get(job::show))
        .route("/job/run", post(job::run_now))
        .route("/job/stop", post(job::stop))
        .route("/job/history", get(run::show))
        .route("/job/dry-run", get(dry_run::show).merge(post(dry_run::start)))
        .route("/job/dry-run/stop", post(dry_run::stop))
        .route("/job/settings", get(settings::show).merge(post(settings::save)))
        .route("/job/removal", get(removal::show).merge(post(removal::confirm)))
        .route("/job/removal/cancel", post(removal::cancel))
        .route("/files", get(files::show))
        .route("/tree", get(tree::show))
        .route("/file", get(file::show))
        .route("/versions", get(file::versions))
        .route("/thumbnail", get(preview::image))
        .route("/text", get(preview::text))
        .route("/search", get(search::show))
        .route("/changes", get(changes::show))
        // These two take a POST as well, since a selection can be too long for an address.
        .route("/download", get(download::send).merge(post(download::send)))
        .route("/restore", get(restore::ask).merge(post(restore::ask)))
        .route("/restores", get(restores::show).merge(post(restore::start)))
        .route("/restores/cancel", post(restores::cancel))
        .route("/logout", post(login::log_out))
        .fallback(async || PageError::not_found("there is no such page"))
        .layer(from_fn_with_state(app.clone(), guard::require_login))
        // What follows needs no login.
        .route("/login", get(login::show).merge(post(login::submit)));
    for asset in ASSETS {
        router = router.route(asset.path, on(MethodFilter::GET, async move || asset));
    }
    router.layer(from_fn_with_state(app.clone(), guard::check_request)).with_state(app)
}

fn get(handler: Handler) -> MethodRouter<Arc<App>> {
    route(MethodFilter::GET, handler)
}

fn post(handler: Handler) -> MethodRouter<Arc<App>> {
    route(MethodFilter::POST, handler)
}

fn route(method: MethodFilter, handler: Handler) -> MethodRouter<Arc<App>> {
    on(method, move |State(app), ConnectInfo(peer): ConnectInfo<SocketAddr>, http: Request| {
        request::answer(handler, app, peer, http)
    })
}
