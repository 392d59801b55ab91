//! A request as a page sees it, and the way from axum to that page's function.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use askama::Template;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};

use super::app::App;
use super::error::{PageError, Result};
use crate::clock::Stop;
use crate::format::path::{TreePath, TreePathBuf, unescape};
use crate::manifest::Job;
use crate::monitor::Monitor;
use crate::runner::OpenManifest;

/// Room for a whole page of selected files with long paths.
const MAX_FORM_BYTES: usize = 4 << 20;

pub(super) type Handler = fn(&Request) -> Result<Response>;

#[derive(Clone)]
pub(super) struct Request {
    pub(super) app: Arc<App>,
    /// The manifest as it was when the request came.
    pub(super) open: Arc<OpenManifest>,
    pub(super) peer: IpAddr,
    pub(super) headers: HeaderMap,
    /// Its stop signal fires when the browser goes away.
    pub(super) monitor: Monitor,
    /// Those of the form, then those of the query.
    fields: Vec<(String, String)>,
}

impl Request {
    pub(super) fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn optional(&self, name: &str) -> Option<&str> {
        self.values(name).next()
    }

    pub(super) fn required(&self, name: &str) -> Result<&str> {
        self.optional(name).ok_or_else(|| PageError::bad_request(format!("the request lacks `{name}`")))
    }

    pub(super) fn parsed<T: FromStr>(&self, name: &str) -> Result<T> {
        self.required(name)?.parse().map_err(|_| PageError::bad_request(format!("the request's `{name}` is not valid")))
    }

    pub(super) fn job(&self) -> Result<&Job> {
        let name = self.required("job")?;
        self.open.manifest.job(name).map_err(|_| PageError::not_found(format!("there is no backup named “{name}”")))
    }

    /// A path in a snapshot. Without one, the request is about the root.
    pub(super) fn path(&self) -> TreePathBuf {
        tree_path(self.optional("path").unwrap_or_default())
    }

    /// The paths that were ticked, or else the folder that they could have been ticked in.
    pub(super) fn selection(&self) -> Vec<TreePathBuf> {
        let ticked: Vec<_> = self.values("path").map(tree_path).collect();
        if ticked.is_empty() { vec![tree_path(self.optional("folder").unwrap_or_default())] } else { ticked }
    }

    /// The same request, for work that goes on after its handler has returned.
    pub(super) fn detached(&self) -> (Self, StopOnDrop) {
        let (monitor, stopper) = new_monitor(&self.app);
        (Self { monitor, ..self.clone() }, stopper)
    }
}

/// A field holds a path percent-encoded, since its names may be any bytes.
fn tree_path(field: &str) -> TreePathBuf {
    let mut path = TreePathBuf::default();
    for name in TreePath::new(&unescape(field)).components().filter(|name| name != b".") {
        path.push(name);
    }
    path
}

pub(super) struct StopOnDrop(Stop);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}

fn new_monitor(app: &App) -> (Monitor, StopOnDrop) {
    let stop = app.stop.child();
    (app.monitor(stop.clone()), StopOnDrop(stop))
}

pub(super) async fn answer(
    handler: Handler,
    app: Arc<App>,
    peer: SocketAddr,
    http: axum::extract::Request,
) -> Result<Response> {
    let (head, body) = http.into_parts();
    let too_large = |_| PageError::new(StatusCode::PAYLOAD_TOO_LARGE, "That did not work", "the request is too large");
    let form = axum::body::to_bytes(body, MAX_FORM_BYTES).await.map_err(too_large)?;
    let query = head.uri.query().unwrap_or_default();
    let fields =
        [&form[..], query.as_bytes()].into_iter().flat_map(|text| url::form_urlencoded::parse(text).into_owned());
    let (monitor, _stopper) = new_monitor(&app);
    let request = Request {
        open: app.manifest(),
        app,
        peer: peer.ip(),
        headers: head.headers,
        monitor,
        fields: fields.collect(),
    };
    tokio::task::spawn_blocking(move || handler(&request)).await.map_err(PageError::failed)?
}

pub(super) fn page(template: &impl Template) -> Result<Response> {
    Ok(Html(template.render()?).into_response())
}

/// The page, with the status of an error that it shows.
pub(super) fn page_with_status(status: StatusCode, template: &impl Template) -> Result<Response> {
    Ok((status, page(template)?).into_response())
}

pub(super) fn redirect(link: &str) -> Result<Response> {
    Ok(Redirect::to(link).into_response())
}
