//! A loopback proxy in front of a container, which records requests and injects faults.

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Request, Response};
use parking_lot::Mutex;

use super::archive_tier::ArchiveTier;
use super::container::{Container, LOCK_BLOB, S3_LOCK_FOLDER};
pub use super::mock_azure::wire::Operation;
use super::mock_azure::wire::{self, Body, Call, SERVERS, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Answers with this status and error code. The request goes no further.
    Answer(u16, &'static str),
    /// Closes the connection. The request goes no further.
    Reset,
    /// Never answers. The request goes no further.
    Stall,
    /// The request takes effect, and then the connection closes.
    LoseResponse,
    /// Sends half of a download or a listing, and closes the connection.
    CutBody,
    /// Sends half of a download or a listing, and then nothing.
    StallBody,
    /// Answers a listing with no blobs, and a marker.
    EmptyPage,
    /// Flips a bit of an upload.
    Corrupt,
    /// Passes a write on without its condition. Only a server that checks no signature takes that.
    IgnoreCondition,
    /// Answers 202. The request goes no further.
    Accept,
    /// Adds a header to the answer.
    AddHeader(&'static str, &'static str),
    /// Breaks the lease, and then passes the request on.
    BreakLease,
    /// As `BreakLease`, but another writer also takes the lock and releases it.
    StealLease,
}

impl Fault {
    pub const ERROR_500: Self = Self::Answer(500, "InternalError");
    pub const BUSY_503: Self = Self::Answer(503, "ServerBusy");
    /// The program does not retry this.
    pub const REFUSED: Self = Self::Answer(403, "AuthorizationFailure");
    /// The faults that a run should ride out and that need no timeout.
    pub const TRANSIENT: &[Self] =
        &[Self::ERROR_500, Self::BUSY_503, Self::Reset, Self::LoseResponse, Self::CutBody, Self::EmptyPage];

    fn applies_to(self, seen: &LoggedRequest) -> bool {
        match self {
            Self::CutBody | Self::StallBody => matches!(seen.operation, Operation::Get | Operation::List),
            // S3's markers are opaque, so none can be made up.
            Self::EmptyPage => seen.operation == Operation::List && seen.parameter("list-type").is_none(),
            Self::Corrupt => seen.bytes_up > 0,
            _ => true,
        }
    }
}

/// A request that reached the proxy. It also has the fields of a [`Call`]: `method`, `operation` and `blob`.
#[derive(Clone, Debug)]
pub struct LoggedRequest {
    call: Call,
    pub bytes_up: usize,
    /// Zero until the request is answered.
    pub bytes_down: usize,
    pub fault: Option<Fault>,
}

impl Deref for LoggedRequest {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}

impl LoggedRequest {
    /// Renewals come with time, so counts of requests should leave the lock out.
    pub fn is_about_lock(&self) -> bool {
        self.blob == LOCK_BLOB || self.blob.starts_with(S3_LOCK_FOLDER)
    }
}

type Rule = Box<dyn FnMut(&LoggedRequest) -> Option<Fault> + Send>;

/// A running proxy. It derefs to the container as reached through the proxy, for `toml`, `options` and `store`.
pub struct Proxy {
    through: Container,
    state: Arc<State>,
    _server: Server,
}

struct State {
    upstream: Container,
    rules: Mutex<Vec<Rule>>,
    log: Mutex<Vec<Arc<Mutex<LoggedRequest>>>>,
    fired: AtomicUsize,
    archive_tier: ArchiveTier,
}

impl Deref for Proxy {
    type Target = Container;

    fn deref(&self) -> &Container {
        &self.through
    }
}

impl Proxy {
    pub(super) fn start(upstream: &Container) -> Self {
        let state = Arc::new(State {
            upstream: upstream.clone(),
            rules: Mutex::default(),
            log: Mutex::default(),
            fired: AtomicUsize::new(0),
            archive_tier: ArchiveTier::new(upstream),
        });
        let served = state.clone();
        let server = Server::start(move |request| served.clone().handle(request));
        Self { through: upstream.via(&server.origin), state, _server: server }
    }

    /// Adds a rule. The first rule that gives a fault which fits the request wins.
    pub fn inject(&self, rule: impl FnMut(&LoggedRequest) -> Option<Fault> + Send + 'static) {
        self.state.rules.lock().push(Box::new(rule));
    }

    /// Hits the next `count` requests that match.
    pub fn times(&self, mut count: usize, fault: Fault, matches: impl Fn(&LoggedRequest) -> bool + Send + 'static) {
        self.inject(move |seen| {
            if count == 0 || !fault.applies_to(seen) || !matches(seen) {
                return None;
            }
            count -= 1;
            Some(fault)
        });
    }

    pub fn once(&self, fault: Fault, operation: Operation) {
        self.times(1, fault, move |seen| seen.operation == operation);
    }

    /// Hits each request with this probability, with one of the `faults` that fit it.
    pub fn at_random(&self, seed: u64, probability: f64, faults: &[Fault]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let faults = faults.to_vec();
        self.inject(move |seen| {
            let fitting: Vec<_> = faults.iter().copied().filter(|fault| fault.applies_to(seen)).collect();
            random.choice(fitting).filter(|_| random.f64() < probability)
        });
    }

    /// Removes every rule.
    pub fn heal(&self) {
        self.state.rules.lock().clear();
    }

    /// How many faults have fired.
    pub fn fired(&self) -> usize {
        self.state.fired.load(Relaxed)
    }

    /// Returns the requests in order of arrival.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.state.log.lock().iter().map(|seen| seen.lock().clone()).collect()
    }

    /// How many such requests named a blob under `prefix`. The lock's are left out.
    pub fn count(&self, operation: Operation, prefix: &str) -> usize {
        let counts = |seen: &&LoggedRequest| {
            seen.operation == operation && seen.blob.starts_with(prefix) && !seen.is_about_lock()
        };
        self.requests().iter().filter(counts).count()
    }

    pub fn forget_requests(&self) {
        self.state.log.lock().clear();
    }

    /// From now on the Archive tier behaves as Azure's does: see [`ArchiveTier`].
    pub fn like_azure(self) -> Self {
        self.state.archive_tier.enable();
        self
    }

    /// The blobs that are being rehydrated: the targets of copies, and those whose tier was set.
    pub fn pending(&self) -> Vec<String> {
        self.state.archive_tier.pending()
    }

    /// Completes the pending rehydrations under `prefix`, and says how many there were.
    pub fn release(&self, prefix: &str) -> usize {
        self.state.archive_tier.release(prefix)
    }

    /// Fails the pending copies under `prefix`, and says how many there were.
    pub fn fail_copies(&self, prefix: &str) -> usize {
        SERVERS.block_on(self.state.archive_tier.fail_copies(prefix))
    }
}

impl State {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let (mut parts, body) = request.into_parts();
        let mut body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let call = Call::of(&parts);
        let mut seen = LoggedRequest { call: call.clone(), bytes_up: body.len(), bytes_down: 0, fault: None };
        let fault = self.choose_fault(&seen);
        seen.fault = fault;
        let seen = Arc::new(Mutex::new(seen));
        self.log.lock().push(seen.clone());
        if fault.is_some() {
            self.fired.fetch_add(1, Relaxed);
        }

        match fault {
            Some(Fault::Answer(status, code)) => return Ok(wire::refusal(status, code).map(wire::whole)),
            Some(Fault::Reset) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::Stall) => std::future::pending().await,
            // Both servers take a blob name as a marker, and "!" sorts before every name in a repository.
            Some(Fault::EmptyPage) => {
                return Ok(wire::listing("", call.parameter("marker").unwrap_or("!")).map(wire::whole));
            }
            Some(Fault::Corrupt) => body = [&[body[0] ^ 1], &body[1..]].concat().into(),
            Some(Fault::IgnoreCondition) => {
                parts.headers.remove("if-match");
                parts.headers.remove("if-none-match");
            }
            Some(Fault::Accept) => return Ok(wire::reply(202, &[], "").map(wire::whole)),
            Some(Fault::BreakLease) => self.break_lease().await?,
            Some(Fault::StealLease) => self.steal_lease().await?,
            _ => {}
        }
        let mut response = self.archive_tier.intercept(&call, self.forward(parts, body)).await?;
        if let Some(Fault::AddHeader(name, value)) = fault {
            response.headers_mut().insert(name, value.parse().unwrap());
        }
        seen.lock().bytes_down = response.body().len();
        match fault {
            Some(Fault::LoseResponse) => Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::CutBody) => Ok(cut_in_half(response, Duration::from_millis(10))),
            Some(Fault::StallBody) => Ok(cut_in_half(response, Duration::from_secs(86_400))),
            _ => Ok(response.map(wire::whole)),
        }
    }

    fn choose_fault(&self, seen: &LoggedRequest) -> Option<Fault> {
        for rule in self.rules.lock().iter_mut() {
            if let Some(fault) = rule(seen)
                && fault.applies_to(seen)
            {
                return Some(fault);
            }
        }
        None
    }

    /// The signature covers the path and the headers, so they pass unchanged.
    async fn forward(&self, request: Parts, body: Bytes) -> io::Result<Response<Bytes>> {
        let origin = self.upstream.origin();
        let is_head = request.method == hyper::Method::HEAD;
        let outgoing = self.upstream.client().request(request.method, format!("{origin}{}", request.uri));
        let answer = outgoing.headers(request.headers).body(body).send().await.map_err(io::Error::other)?;
        let status = answer.status();
        let mut headers = answer.headers().clone();
        headers.remove("transfer-encoding");
        if !is_head {
            headers.remove("content-length");
        }
        let mut response = Response::new(answer.bytes().await.map_err(io::Error::other)?);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }

    async fn break_lease(&self) -> io::Result<()> {
        let upstream = self.upstream.clone();
        Ok(tokio::task::spawn_blocking(move || upstream.break_lease()).await?)
    }

    async fn steal_lease(&self) -> io::Result<()> {
        self.break_lease().await?;
        let thief = self.upstream.store();
        let take_and_release = move || -> io::Result<()> {
            thief.try_lock()?;
            thief.unlock();
            Ok(())
        };
        tokio::task::spawn_blocking(take_and_release).await?
    }
}

/// Promises the whole body, sends half, and breaks after `delay`.
fn cut_in_half(mut response: Response<Bytes>, delay: Duration) -> Response<Body> {
    let length = response.body().len();
    response.headers_mut().insert("content-length", length.into());
    let broken = stream::once(async move {
        tokio::time::sleep(delay).await;
        Err(io::ErrorKind::ConnectionReset.into())
    });
    response.map(|body| wire::streamed(stream::iter([Ok(body.slice(..length / 2))]).chain(broken)))
}
