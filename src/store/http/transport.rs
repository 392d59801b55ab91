//! HTTP with no fixed deadline: a request fails when it stops making progress.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, stream};
use parking_lot::Mutex;
use reqwest::Method;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use url::Url;

use crate::platform;
use crate::store::retry::ServerAnswered;
use crate::store::throttle::{Limit, Rate};
use crate::store::{Timeouts, build_http_client};

/// How long an endpoint that has never answered is given to do so.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// How long the kernel tries to deliver a fenced request.
pub(in crate::store) const FENCED_DELIVERY_TIMEOUT: Duration = Duration::from_secs(6);
/// A body is handed over in slices of this size, so that its progress can be seen.
const SLICE_SIZE: usize = 64 << 10;
/// The HTTP client and the kernel buffer about this much of one body, where we cannot see it move.
const MAX_BUFFERED: u64 = 1 << 20;
/// Buffered bytes extend an upload's timeout, assuming this many are sent per timeout: 32 KiB a second by default.
const BYTES_PER_TIMEOUT: f64 = 60.0 * 32.0 * 1024.0;

/// How a pool reaches its server.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) enum ConnectionMode {
    Https,
    /// It loads no certificates, which takes time.
    PlainHttp,
    /// It ignores the proxy that the environment names.
    NoProxy,
}

/// HTTP connections, which outlive an operation.
#[derive(Debug)]
pub(in crate::store) struct Pool {
    mode: ConnectionMode,
    client: reqwest::Client,
    /// The kernel goes on sending what an abandoned request left in its buffers, so fenced requests use connections
    /// that give up sooner. This client is made on first use, since loading certificates takes time.
    fenced_client: OnceLock<Result<reqwest::Client, String>>,
    /// How many bytes may be waiting in buffers, over all uploads under way.
    backlog: AtomicU64,
}

impl Pool {
    pub(in crate::store) fn new(mode: ConnectionMode) -> Result<Self, String> {
        let client = build_client(mode, Timeouts::default().silence())?;
        Ok(Self { mode, client, fenced_client: OnceLock::new(), backlog: AtomicU64::new(0) })
    }

    fn fenced_client(&self) -> Result<&reqwest::Client, TransportError> {
        let client = self.fenced_client.get_or_init(|| build_client(self.mode, FENCED_DELIVERY_TIMEOUT));
        client.as_ref().map_err(|cause| TransportError::Unformed(cause.clone()))
    }
}

/// The kernel drops a connection whose bytes go unacknowledged for `delivery_timeout`.
fn build_client(mode: ConnectionMode, delivery_timeout: Duration) -> Result<reqwest::Client, String> {
    let configure = |builder: reqwest::ClientBuilder| {
        let builder = match mode {
            ConnectionMode::Https => builder,
            ConnectionMode::PlainHttp => builder.tls_certs_only([]),
            ConnectionMode::NoProxy => builder.no_proxy(),
        };
        // Routers and load balancers drop idle connections without telling either end.
        let builder = builder.pool_idle_timeout(Duration::from_secs(50));
        platform::limit_delivery(builder, delivery_timeout).redirect(reqwest::redirect::Policy::none())
    };
    build_http_client(configure).map_err(|error| format!("cannot set up HTTPS: {}", root_cause(error)))
}

pub(in crate::store) struct Request {
    pub(in crate::store) method: Method,
    pub(in crate::store) url: Url,
    /// The names are in lower case.
    pub(in crate::store) headers: Vec<(String, String)>,
    pub(in crate::store) body: Bytes,
    /// It must reach the server soon or never.
    pub(in crate::store) is_fenced: bool,
}

/// Why a request got no whole answer. The text holds no URL.
#[derive(Debug, thiserror::Error)]
pub(in crate::store) enum TransportError {
    /// Trying again would not help.
    #[error("cannot form the request: {0}")]
    Unformed(String),
    #[error("cannot connect: {0}")]
    Unconnected(String),
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("no answer for {:.0} s", .0.as_secs_f64())]
    Silent(Duration),
}

/// One operation's use of a pool.
#[derive(Clone, Debug)]
pub(in crate::store) struct Transport {
    pub(in crate::store) pool: Arc<Pool>,
    pub(in crate::store) timeouts: Timeouts,
    pub(in crate::store) server_answered: ServerAnswered,
    pub(in crate::store) upload_limit: Limit,
}

/// When a request last made progress.
type LastProgress = Arc<Mutex<Instant>>;

impl Transport {
    /// Returns once the response's headers have come.
    pub(in crate::store) async fn send(&self, request: Request) -> Result<reqwest::Response, TransportError> {
        let body = request.body.clone();
        let last_progress = Arc::new(Mutex::new(Instant::now()));
        let outgoing = self.prepare(request, &last_progress)?;
        let buffered = (body.len() as u64).min(MAX_BUFFERED);
        let _share = BacklogShare::new(&self.pool.backlog, buffered);
        let response = tokio::select! {
            biased;
            response = outgoing.send() => response.map_err(connection_error)?,
            silence = self.wait_for_stall(&last_progress, &body) => return Err(TransportError::Silent(silence)),
        };
        self.server_answered.set();
        Ok(response)
    }

    /// Silence counts only while someone waits for bytes, so a slow reader causes no timeout.
    pub(in crate::store) fn body_of(
        &self,
        response: reqwest::Response,
    ) -> impl Stream<Item = Result<Bytes, TransportError>> + use<> {
        let limit = self.timeouts.silence();
        stream::try_unfold(response, move |mut response| async move {
            match timeout(limit, response.chunk()).await {
                Ok(Ok(Some(bytes))) => Ok(Some((bytes, response))),
                Ok(Ok(None)) => Ok(None),
                Ok(Err(error)) => Err(connection_error(error)),
                Err(_) => Err(TransportError::Silent(limit)),
            }
        })
    }

    fn prepare(
        &self,
        request: Request,
        last_progress: &LastProgress,
    ) -> Result<reqwest::RequestBuilder, TransportError> {
        let Request { method, url, headers, body, is_fenced } = request;
        let client = if is_fenced { self.pool.fenced_client()? } else { &self.pool.client };
        let mut outgoing = client.request(method, url);
        for (name, value) in &headers {
            outgoing = outgoing.header(name, value);
        }
        if body.is_empty() {
            return Ok(outgoing);
        }
        if !headers.iter().any(|(name, _)| name == "content-length") {
            outgoing = outgoing.header("content-length", body.len());
        }

        // A fenced request has already waited for its time slot. It goes at full speed, to meet its deadline.
        let rate = if is_fenced { None } else { self.upload_limit.current_rate() };
        if rate.is_none() && body.len() <= SLICE_SIZE {
            return Ok(outgoing.body(body));
        }
        let body = RequestBody { rest: body, rate, next_due: Instant::now(), last_progress: last_progress.clone() };
        Ok(outgoing.body(reqwest::Body::wrap_stream(body.into_stream())))
    }

    /// Ends once the request has shown no progress for too long, and says how long that was.
    async fn wait_for_stall(&self, last_progress: &LastProgress, body: &Bytes) -> Duration {
        let limit = self.timeouts.silence();
        let mut peak_backlog = 0;
        loop {
            let allowed = if !body.is_empty() {
                peak_backlog = self.pool.backlog.load(Relaxed).max(peak_backlog);
                limit.mul_f64(1.0 + peak_backlog as f64 / BYTES_PER_TIMEOUT)
            } else if self.server_answered.is_set() {
                limit
            } else {
                limit.min(FIRST_ANSWER_TIMEOUT)
            };
            let silence = last_progress.lock().elapsed();
            if silence >= allowed {
                return silence;
            }
            sleep((allowed - silence).min(Duration::from_secs(1))).await;
        }
    }
}

/// Counts one request's bytes in the backlog until it is dropped.
struct BacklogShare<'a> {
    backlog: &'a AtomicU64,
    bytes: u64,
}

impl<'a> BacklogShare<'a> {
    fn new(backlog: &'a AtomicU64, bytes: u64) -> Self {
        backlog.fetch_add(bytes, Relaxed);
        Self { backlog, bytes }
    }
}

impl Drop for BacklogShare<'_> {
    fn drop(&mut self) {
        self.backlog.fetch_sub(self.bytes, Relaxed);
    }
}

/// A body that goes out in slices, no faster than `rate`. Each slice that is taken counts as progress.
struct RequestBody {
    rest: Bytes,
    rate: Option<Rate>,
    next_due: Instant,
    last_progress: LastProgress,
}

impl RequestBody {
    async fn next_slice(&mut self) -> Option<Bytes> {
        if self.rest.is_empty() {
            return None;
        }
        let size = self.rate.map_or(SLICE_SIZE, Rate::slice_size);
        let slice = self.rest.split_to(size.min(self.rest.len()));
        // The wait for the limit must not count as a stall.
        *self.last_progress.lock() = self.next_due.max(Instant::now());
        if let Some(rate) = self.rate {
            sleep_until(self.next_due).await;
            // After a delay, only one slice is sent early to catch up.
            let due = self.next_due + rate.time_for(slice.len() as u64);
            self.next_due = due.max(Instant::now());
        }
        Some(slice)
    }

    fn into_stream(self) -> impl Stream<Item = Result<Bytes, Infallible>> {
        stream::unfold(self, |mut body| async move {
            let slice = body.next_slice().await?;
            Some((Ok(slice), body))
        })
    }
}

fn connection_error(error: reqwest::Error) -> TransportError {
    if error.is_builder() {
        TransportError::Unformed(root_cause(error))
    } else if error.is_connect() {
        TransportError::Unconnected(root_cause(error))
    } else {
        TransportError::Broken(root_cause(error))
    }
}

/// The text leaves out the URL, which may hold a SAS.
fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
