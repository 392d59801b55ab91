//! A fast, in-memory mock of the part of Blob Storage that we use, behind a link of any speed.
//!
//! It checks neither signatures nor checksums, and rehydrates at once. It needs nothing outside this folder, so a
//! benchmark can include it with `#[path]`.

mod blobs;
pub mod wire;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::{Request, Response};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use blobs::Account;
use wire::{Body, Call, Operation, Server};

/// The network between the program and the mock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Network {
    /// Added to every request.
    pub latency: Duration,
    /// In each direction, shared by all requests. Only bodies count.
    pub bits_per_second: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub requests: BTreeMap<Operation, u64>,
    pub bytes_up: u64,
    pub bytes_down: u64,
}

/// A server, which runs until its last clone is dropped.
#[derive(Clone)]
pub struct MockAzure {
    state: Arc<State>,
    server: Arc<Server>,
}

struct State {
    latency: Duration,
    up: Option<Link>,
    down: Option<Link>,
    account: Mutex<Account>,
    traffic: Mutex<Traffic>,
}

impl MockAzure {
    pub fn start() -> Self {
        Self::behind(Network::default())
    }

    pub fn behind(Network { latency, bits_per_second }: Network) -> Self {
        let state = Arc::new(State {
            latency,
            up: bits_per_second.map(Link::new),
            down: bits_per_second.map(Link::new),
            account: Mutex::default(),
            traffic: Mutex::default(),
        });
        let served = state.clone();
        Self { state, server: Arc::new(Server::start(move |request| served.clone().handle(request))) }
    }

    /// The account's URL. Any key will do.
    pub fn endpoint(&self) -> String {
        format!("{}/devstoreaccount1", self.server.origin)
    }

    /// The traffic since the last call.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.state.traffic.lock())
    }

    /// Lets every lease run out now. Unlike a broken lease, it can be renewed until someone else takes it.
    pub fn expire_leases(&self) {
        self.state.account.lock().expire_leases();
    }

    /// Allows this many uncommitted blocks under one name, in place of 100,000.
    pub fn limit_uncommitted_blocks(&self, blocks: usize) {
        self.state.account.lock().most_uncommitted_blocks = Some(blocks);
    }

    /// From now on blobs show a version id. No previous version is kept.
    pub fn enable_versioning(&self) {
        self.state.account.lock().keeps_versions = true;
    }

    /// From now on it refuses every tier, as a general-purpose v1 account does.
    pub fn become_v1_account(&self) {
        self.state.account.lock().is_v1 = true;
    }

    /// Lists this many blobs a page, in place of 5,000.
    pub fn set_page_size(&self, blobs: usize) {
        self.state.account.lock().page_size = Some(blobs);
    }
}

impl State {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let (parts, mut incoming) = request.into_parts();
        let call = Call::of(&parts);
        let mut body = Vec::with_capacity(incoming.size_hint().lower() as usize);
        while let Some(frame) = incoming.frame().await {
            let piece = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
            if let Some(lane) = &self.up {
                lane.carry(piece.len()).await;
            }
            body.extend_from_slice(&piece);
        }
        let bytes_up = body.len() as u64;
        let answer = self.account.lock().answer(&call, body.into());
        let mut response = answer.unwrap_or_else(|(status, code)| wire::refusal(status, code));
        {
            let mut traffic = self.traffic.lock();
            *traffic.requests.entry(call.operation).or_default() += 1;
            traffic.bytes_up += bytes_up;
            traffic.bytes_down += response.body().len() as u64;
        }
        if !self.latency.is_zero() {
            sleep(self.latency).await;
        }
        if self.down.is_none() || response.body().is_empty() {
            return Ok(response.map(wire::whole));
        }
        let length = response.body().len();
        response.headers_mut().insert("content-length", length.into());
        Ok(response.map(|body| self.trickle(body)))
    }

    fn trickle(self: Arc<Self>, body: Bytes) -> Body {
        wire::streamed(futures::stream::unfold((self, body), |(state, mut rest)| async move {
            if rest.is_empty() {
                return None;
            }
            let piece = rest.split_to(rest.len().min(64 << 10));
            state.down.as_ref()?.carry(piece.len()).await;
            Some((Ok(piece), (state, rest)))
        }))
    }
}

/// One direction of a network of limited speed.
struct Link {
    bits_per_second: u64,
    free_at: Mutex<Instant>,
}

impl Link {
    /// Timers fire late, which must not leave the link idle.
    const SLACK: Duration = Duration::from_millis(3);

    fn new(bits_per_second: u64) -> Self {
        Self { bits_per_second, free_at: Mutex::new(Instant::now()) }
    }

    async fn carry(&self, bytes: usize) {
        let done = {
            let mut free_at = self.free_at.lock();
            let time = Duration::from_secs_f64(bytes as f64 * 8.0 / self.bits_per_second as f64);
            *free_at = (Instant::now() - Self::SLACK).max(*free_at) + time;
            *free_at
        };
        sleep_until(done).await;
    }
}
