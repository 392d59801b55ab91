//! HTTP for the SDK, with no fixed deadline: a request fails when it stops making progress.

use std::convert::Infallible;
use std::error::Error as _;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use azure_core::error::{Error, ErrorKind};
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, Body, ClientOptions, HttpClient, Request, RetryOptions};
use bytes::Bytes;
use futures::{Stream, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::store::patience::Patience;
use crate::store::retry::Contact;
use crate::store::throttle::{Limit, Rate};

/// How long an endpoint that has never answered is given to do so.
const FIRST_ANSWER: Duration = Duration::from_secs(8);
/// How long the kernel tries to deliver a request that has a deadline.
pub(super) const PUNCTUAL_DELIVERY: Duration = Duration::from_secs(6);
/// The unit in which an upload's progress is seen.
const PIECE: usize = 64 << 10;
/// About how much of one body the HTTP client and the kernel hold, where we cannot see it move.
const BUFFERED: u64 = 1 << 20;
/// So many buffered bytes earn one more period of patience: 32 KiB a second by default.
const BYTES_PER_PATIENCE: f64 = 60.0 * 32.0 * 1024.0;

/// The start of every HTTP client in the program: rustls on ring, with the system's certificates.
pub fn http_client() -> reqwest::ClientBuilder {
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().user_agent(concat!("arius-run/", env!("CARGO_PKG_VERSION")))
}

/// What the transport shares with the wrappers above the store.
#[derive(Clone, Debug, Default)]
pub(in crate::store) struct Link {
    pub patience: Patience,
    pub contact: Contact,
    pub upload_limit: Limit,
}

#[derive(Debug)]
struct Transport {
    builder: fn() -> reqwest::ClientBuilder,
    client: reqwest::Client,
    /// For requests with a deadline. The kernel goes on sending what an abandoned request left in its buffers, so
    /// these connections give up sooner. Made on first use, since loading certificates takes time.
    punctual_client: OnceLock<Result<reqwest::Client, String>>,
    link: Link,
    /// Bytes that may be waiting in buffers, over all uploads under way.
    backlog: AtomicU64,
}

/// SDK options that use our transport, and leave retrying to the wrapper.
pub(super) fn client_options(builder: fn() -> reqwest::ClientBuilder, link: Link) -> Result<ClientOptions, String> {
    let client = build(builder(), Patience::default().0)?;
    let transport = Transport { builder, client, punctual_client: OnceLock::new(), link, backlog: AtomicU64::new(0) };
    let transport = Some(azure_core::http::Transport::new(Arc::new(transport)));
    Ok(ClientOptions { transport, retry: RetryOptions::none(), ..Default::default() })
}

/// The kernel drops a connection whose bytes go unacknowledged for `delivery`.
fn build(builder: reqwest::ClientBuilder, delivery: Duration) -> Result<reqwest::Client, String> {
    builder
        .redirect(reqwest::redirect::Policy::none())
        .tcp_user_timeout(delivery)
        // Routers and load balancers forget idle connections without a word.
        .pool_idle_timeout(Duration::from_secs(50))
        .build()
        .map_err(|error| format!("cannot set up HTTPS: {}", root_cause(error)))
}

#[async_trait::async_trait]
impl HttpClient for Transport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let Body::Bytes(body) = request.body() else {
            return Err(Error::with_message(ErrorKind::Other, "streamed request bodies are not supported"));
        };
        let progress = Arc::new(Mutex::new(Instant::now()));
        let outgoing = self.prepare(request, body.clone(), &progress)?;
        let _share = BacklogShare::new(&self.backlog, (body.len() as u64).min(BUFFERED));
        let response = tokio::select! {
            biased;
            response = outgoing.send() => response.map_err(broken)?,
            silence = self.stall(&progress, !body.is_empty()) => return Err(silent(silence)),
        };
        self.link.contact.record();

        let mut headers = Headers::new();
        for (name, value) in response.headers() {
            headers.insert(name.as_str().to_owned(), String::from_utf8_lossy(value.as_bytes()).into_owned());
        }
        let status = response.status().as_u16().into();
        Ok(AsyncRawResponse::new(status, headers, Box::pin(incoming(response, self.link.patience.0))))
    }
}

impl Transport {
    fn prepare(
        &self,
        request: &Request,
        body: Bytes,
        progress: &Arc<Mutex<Instant>>,
    ) -> azure_core::Result<reqwest::RequestBuilder> {
        let method = request.method().as_str().parse().map_err(|error| Error::new(ErrorKind::Other, error))?;
        let has_deadline = request.url().query_pairs().any(|(name, _)| name == "timeout");
        let client = if has_deadline {
            let client = self.punctual_client.get_or_init(|| build((self.builder)(), PUNCTUAL_DELIVERY));
            client.as_ref().map_err(|cause| Error::with_message(ErrorKind::Other, cause.clone()))?
        } else {
            &self.client
        };
        let mut outgoing = client.request(method, request.url().clone());
        for (name, value) in request.headers().iter() {
            outgoing = outgoing.header(name.as_str(), value.as_str());
        }
        if body.is_empty() {
            return Ok(outgoing);
        }
        if request.headers().get_optional_str(&azure_core::http::headers::CONTENT_LENGTH).is_none() {
            outgoing = outgoing.header(reqwest::header::CONTENT_LENGTH, body.len());
        }
        // A request with a deadline on the server has waited for its turn, and must not dawdle now.
        let rate = self.link.upload_limit.now().filter(|_| !has_deadline);
        Ok(if rate.is_none() && body.len() <= PIECE {
            outgoing.body(body)
        } else {
            outgoing.body(reqwest::Body::wrap_stream(pieces(body, rate, progress.clone())))
        })
    }

    /// Ends once the request has shown no progress for too long, and says how long that was.
    async fn stall(&self, progress: &Mutex<Instant>, uploads: bool) -> Duration {
        let patience = self.link.patience.0;
        let mut backlog = 0;
        loop {
            if uploads {
                backlog = self.backlog.load(Relaxed).max(backlog);
            }
            let allowed = if uploads || self.link.contact.is_made() {
                patience.mul_f64(1.0 + backlog as f64 / BYTES_PER_PATIENCE)
            } else {
                patience.min(FIRST_ANSWER)
            };
            let silence = progress.lock().elapsed();
            if silence >= allowed {
                return silence;
            }
            sleep((allowed - silence).min(Duration::from_secs(1))).await;
        }
    }
}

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

/// A body in slices, no faster than `rate`, noting when each is taken.
fn pieces(
    body: Bytes,
    rate: Option<Rate>,
    progress: Arc<Mutex<Instant>>,
) -> impl Stream<Item = Result<Bytes, Infallible>> {
    stream::unfold((body, Instant::now(), progress), move |(mut rest, mut due, progress)| async move {
        if rest.is_empty() {
            return None;
        }
        let piece = rest.split_to(rate.map_or(PIECE, Rate::piece).min(rest.len()));
        // Waiting on purpose is no stall.
        *progress.lock() = due.max(Instant::now());
        if let Some(rate) = rate {
            sleep_until(due).await;
            // After a hold-up, only one piece is made up for.
            due = (due + rate.time_for(piece.len() as u64)).max(Instant::now());
        }
        Some((Ok(piece), (rest, due, progress)))
    })
}

/// Silence counts only while someone waits for bytes, so a slow reader causes no timeout.
fn incoming(response: reqwest::Response, patience: Duration) -> impl Stream<Item = azure_core::Result<Bytes>> {
    stream::try_unfold(response, move |mut response| async move {
        let chunk = timeout(patience, response.chunk()).await.map_err(|_| silent(patience))?.map_err(broken)?;
        Ok(chunk.map(|chunk| (chunk, response)))
    })
}

fn silent(silence: Duration) -> Error {
    Error::with_message(ErrorKind::Io, format!("no answer for {:.0} s", silence.as_secs_f64()))
}

fn broken(error: reqwest::Error) -> Error {
    let (kind, what) = if error.is_builder() {
        (ErrorKind::Other, "cannot form the request")
    } else if error.is_connect() {
        (ErrorKind::Connection, "cannot connect")
    } else {
        (ErrorKind::Io, "the connection broke")
    };
    Error::with_message(kind, format!("{what}: {}", root_cause(error)))
}

/// Without the URL, which may hold a SAS.
fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let deepest = std::iter::successors(error.source(), |&cause| cause.source()).last();
    deepest.map_or_else(|| error.to_string(), ToString::to_string)
}
