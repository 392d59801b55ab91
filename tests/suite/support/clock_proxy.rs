//! What time does to a container: its clock moves on, and lifecycle rules archive blobs.

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use azure_core::time::{Duration, OffsetDateTime, to_rfc7231};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Request, Response};

use super::container::Container;
use super::mock_azure::wire::{self, Body, SERVERS, Server};

/// A proxy for a container that puts the store's clock ahead, so that every blob seems older.
pub struct ClockProxy {
    through: Container,
    days: Arc<AtomicI64>,
    _server: Server,
}

impl Deref for ClockProxy {
    type Target = Container;

    fn deref(&self) -> &Container {
        &self.through
    }
}

impl ClockProxy {
    pub fn in_front_of(upstream: &Container) -> Self {
        let days = Arc::new(AtomicI64::new(0));
        let served = upstream.clone();
        let shared = days.clone();
        let server = Server::start(move |request| relay(served.clone(), shared.load(Relaxed), request));
        Self { through: upstream.via(&server.origin), days, _server: server }
    }

    pub fn set_day(&self, day: i64) {
        self.days.store(day, Relaxed);
    }
}

async fn relay(upstream: Container, days: i64, request: Request<Incoming>) -> io::Result<Response<Body>> {
    let (request, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let (origin, _) = upstream.endpoint.rsplit_once('/').unwrap();
    let outgoing = upstream.client().request(request.method, format!("{origin}{}", request.uri));
    let answer = outgoing.headers(request.headers).body(body).send().await.map_err(io::Error::other)?;
    let status = answer.status();
    let mut headers = answer.headers().clone();
    headers.remove("transfer-encoding");
    headers.insert("date", to_rfc7231(&(OffsetDateTime::now_utc() + Duration::days(days))).parse().unwrap());
    let mut response = Response::new(wire::whole(answer.bytes().await.map_err(io::Error::other)?));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}

impl Container {
    /// Changes a blob's tier as a lifecycle rule or a person would, without the program knowing.
    pub fn move_to_tier(&self, blob: &str, tier: &str) {
        let headers = [("x-ms-access-tier", tier)];
        SERVERS.block_on(self.send(Method::PUT, blob, "comp=tier", &headers)).error_for_status().unwrap();
    }
}
