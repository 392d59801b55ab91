//! A loopback HTTP server, and the requests of Azure and S3 that it sees.

use std::collections::HashMap;
use std::io;
use std::sync::LazyLock;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response};
use tokio::runtime::Runtime;
use tokio::task::{JoinHandle, JoinSet};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The servers have a runtime of their own, apart from that of the code under test.
pub static SERVERS: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A server, which stops when it is dropped.
pub struct Server {
    /// Such as `http://127.0.0.1:40000`.
    pub origin: String,
    task: JoinHandle<()>,
}

impl Server {
    /// An error from `handle` closes the connection with no response.
    pub fn start<F>(handle: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<Response<Body>>> + Send + 'static,
    {
        let _context = SERVERS.enter();
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(1024).unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let task = SERVERS.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                let stream = hyper_util::rt::TokioIo::new(stream);
                let service = hyper::service::service_fn(handle.clone());
                connections.spawn(hyper::server::conn::http1::Builder::new().serve_connection(stream, service));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { origin, task }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(io::Error::other).boxed_unsync()
}

pub fn streamed(pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync()
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::builder().status(status);
    for (name, value) in headers {
        response = response.header(*name, *value);
    }
    response.body(body.into()).unwrap()
}

pub fn refusal(status: u16, code: &str) -> Response<Bytes> {
    reply(status, &[("x-ms-error-code", code)], format!("<Error><Code>{code}</Code><Message>{code}</Message></Error>"))
}

/// One page of a listing, around its `<Blob>` elements.
pub fn listing(blobs: &str, next: &str) -> Response<Bytes> {
    let page = format!("<Blobs>{blobs}</Blobs><NextMarker>{}</NextMarker>", escaped(next));
    reply(200, &[], format!("<EnumerationResults ContainerName=\"container\">{page}</EnumerationResults>"))
}

pub fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Operation {
    CreateContainer,
    List,
    Head,
    Get,
    Put,
    PutBlock,
    PutBlockList,
    Delete,
    Copy,
    SetTier,
    SetMetadata,
    Lease,
    BeginUpload,
    AbortUpload,
    Restore,
    /// About a bucket's settings or its unfinished uploads.
    Inquire,
    Unknown,
}

impl Operation {
    pub fn is_write(self) -> bool {
        !matches!(self, Self::List | Self::Head | Self::Get | Self::Inquire)
    }
}

/// What a request asks for.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub operation: Operation,
    pub container: String,
    /// For a listing, its prefix. For a copy, its target.
    pub blob: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
}

impl Call {
    pub fn of(request: &Parts) -> Self {
        let query = url::form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes());
        let query: HashMap<_, _> = query.into_owned().collect();
        if request.headers.contains_key("x-amz-date") {
            return Self::of_s3(request, query);
        }
        let (container, blob) = container_and_blob(request.uri.path());
        let operation = match (request.method.as_str(), query.get("comp").map(String::as_str)) {
            ("GET", Some("list")) => Operation::List,
            ("PUT", None) if blob.is_empty() => Operation::CreateContainer,
            ("HEAD", None) => Operation::Head,
            ("GET", None) => Operation::Get,
            ("DELETE", None) => Operation::Delete,
            ("PUT", None) if request.headers.contains_key("x-ms-copy-source") => Operation::Copy,
            ("PUT", None) => Operation::Put,
            ("PUT", Some("block")) => Operation::PutBlock,
            ("PUT", Some("blocklist")) => Operation::PutBlockList,
            ("PUT", Some("tier")) => Operation::SetTier,
            ("PUT", Some("metadata")) => Operation::SetMetadata,
            ("PUT", Some("lease")) => Operation::Lease,
            _ => Operation::Unknown,
        };
        let blob = query.get("prefix").cloned().unwrap_or(blob);
        Self { method: request.method.to_string(), operation, container, blob, query, headers: request.headers.clone() }
    }

    /// The blob is named without the first folder of its key, which is the repository's prefix.
    fn of_s3(request: &Parts, query: HashMap<String, String>) -> Self {
        let (bucket, key) = container_and_blob(&format!("/no-account{}", request.uri.path()));
        let has = |name| query.contains_key(name);
        let operation = match request.method.as_str() {
            "GET" if has("list-type") => Operation::List,
            "GET" if key.is_empty() => Operation::Inquire,
            "GET" => Operation::Get,
            "HEAD" => Operation::Head,
            "PUT" if key.is_empty() => Operation::CreateContainer,
            "PUT" if has("uploadId") => Operation::PutBlock,
            "PUT" => Operation::Put,
            "POST" if has("uploads") => Operation::BeginUpload,
            "POST" if has("uploadId") => Operation::PutBlockList,
            "POST" if has("restore") => Operation::Restore,
            "DELETE" if has("uploadId") => Operation::AbortUpload,
            "DELETE" => Operation::Delete,
            _ => Operation::Unknown,
        };
        let (_prefix, blob) = query.get("prefix").unwrap_or(&key).split_once('/').unwrap_or_default();
        let blob = blob.to_owned();
        Self {
            method: request.method.to_string(),
            operation,
            container: bucket,
            blob,
            query,
            headers: request.headers.clone(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// The blob that a copy reads.
    pub fn source(&self) -> Option<String> {
        Some(container_and_blob(url::Url::parse(self.header("x-ms-copy-source")?).ok()?.path()).1)
    }
}

/// Splits a path of the form `/ACCOUNT/CONTAINER/BLOB`.
fn container_and_blob(path: &str) -> (String, String) {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let mut parts = path.splitn(4, '/').skip(2).map(str::to_owned);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}
