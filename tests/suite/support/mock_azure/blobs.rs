//! The mock server's containers, and its answer to each request.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::Response;
use hyper::header::HeaderName;

use super::wire::{Call, Operation, escaped, listing, reply};

/// A status and an error code.
type Refusal = (u16, &'static str);
type Answer = Result<Response<Bytes>, Refusal>;

const NO_BLOB: Refusal = (404, "BlobNotFound");
const ARCHIVED: Refusal = (409, "BlobArchived");

#[derive(Default)]
pub struct Account {
    containers: HashMap<String, Container>,
    pub page_size: Option<usize>,
    /// Overrides Azure's limit of 100,000.
    pub most_uncommitted_blocks: Option<usize>,
    pub keeps_versions: bool,
    /// A general-purpose v1 account has no tiers.
    pub is_v1: bool,
}

#[derive(Default)]
struct Container {
    blobs: BTreeMap<String, Blob>,
    /// Uncommitted blocks, by blob and block id.
    staged: HashMap<String, HashMap<String, Bytes>>,
    writes: u64,
}

struct Blob {
    body: Bytes,
    etag: String,
    modified: String,
    tier: String,
    md5: Option<String>,
    metadata: Vec<(String, String)>,
    lease: Option<Lease>,
}

struct Lease {
    id: String,
    until: Instant,
}

impl Account {
    pub fn answer(&mut self, call: &Call, body: Bytes) -> Answer {
        if call.operation == Operation::CreateContainer {
            if self.containers.contains_key(&call.container) {
                return Err((409, "ContainerAlreadyExists"));
            }
            self.containers.insert(call.container.clone(), Container::default());
            return Ok(reply(201, &[], ""));
        }
        let container = self.containers.get_mut(&call.container).ok_or((404, "ContainerNotFound"))?;
        if self.is_v1 && call.header("x-ms-access-tier").is_some() {
            return Err((400, "BlobAccessTierNotSupportedForAccountType"));
        }
        let uncommitted = container.staged.get(&call.blob).map_or(0, HashMap::len);
        if call.operation == Operation::PutBlock && uncommitted >= self.most_uncommitted_blocks.unwrap_or(100_000) {
            return Err((409, "BlockCountExceedsLimit"));
        }
        if call.operation == Operation::List {
            return Ok(container.list(call, self.page_size.unwrap_or(5000)));
        }
        let mut response = container.answer(call, body)?;
        if self.keeps_versions && response.headers().contains_key("etag") {
            response.headers_mut().insert("x-ms-version-id", "2027-01-01T00:00:00.0000000Z".parse().unwrap());
        }
        Ok(response)
    }

    pub fn expire_leases(&mut self) {
        let blobs = self.containers.values_mut().flat_map(|container| container.blobs.values_mut());
        for lease in blobs.filter_map(|blob| blob.lease.as_mut()) {
            lease.until = Instant::now();
        }
    }
}

impl Container {
    fn answer(&mut self, call: &Call, body: Bytes) -> Answer {
        check(call, self.blobs.get(&call.blob))?;
        let existing = self.blobs.get_mut(&call.blob).ok_or(NO_BLOB);
        match call.operation {
            Operation::Head => Ok(existing?.describe(200, Bytes::new())),
            Operation::Get => existing?.read(call),
            Operation::Lease => existing?.lease(call),
            Operation::Put => Ok(self.write(call, body, 201)),
            Operation::PutBlock => {
                let id = call.parameter("blockid").ok_or((400, "MissingRequiredQueryParameter"))?;
                self.staged.entry(call.blob.clone()).or_default().insert(id.to_owned(), body);
                Ok(reply(201, &[], ""))
            }
            Operation::PutBlockList => {
                let list = String::from_utf8_lossy(&body);
                let ids = list.split("<Latest>").skip(1).filter_map(|rest| rest.split('<').next());
                let blocks: Option<Vec<&[u8]>> =
                    ids.map(|id| Some(&self.staged.get(&call.blob)?.get(id)?[..])).collect();
                let body = blocks.ok_or((400, "InvalidBlockList"))?.concat();
                Ok(self.write(call, body.into(), 201))
            }
            Operation::Copy => {
                let body = call.source().and_then(|source| self.blobs.get(&source)).ok_or(NO_BLOB)?.body.clone();
                Ok(self.write(call, body, 202))
            }
            Operation::SetMetadata => {
                let blob = existing?;
                self.writes += 1;
                blob.metadata = metadata(call);
                blob.etag = format!("0x{:X}", self.writes);
                blob.modified = now();
                Ok(blob.acknowledge(200))
            }
            Operation::SetTier => {
                existing?.tier = call.header("x-ms-access-tier").ok_or((400, "MissingRequiredHeader"))?.to_owned();
                Ok(reply(200, &[], ""))
            }
            Operation::Delete => {
                let had_blocks = self.staged.remove(&call.blob).is_some();
                let had_blob = self.blobs.remove(&call.blob).is_some();
                if had_blocks || had_blob { Ok(reply(202, &[], "")) } else { Err(NO_BLOB) }
            }
            _ => Err((400, "UnsupportedQueryParameter")),
        }
    }

    fn write(&mut self, call: &Call, body: Bytes, status: u16) -> Response<Bytes> {
        self.staged.remove(&call.blob);
        self.writes += 1;
        let blob = Blob {
            body,
            etag: format!("0x{:X}", self.writes),
            modified: now(),
            tier: call.header("x-ms-access-tier").unwrap_or("Hot").to_owned(),
            md5: call.header("x-ms-blob-content-md5").map(str::to_owned),
            metadata: metadata(call),
            lease: self.blobs.remove(&call.blob).and_then(|old| old.lease).filter(Lease::is_active),
        };
        self.blobs.entry(call.blob.clone()).or_insert(blob).acknowledge(status)
    }

    /// The marker is the last name of the page before, as on Azurite.
    fn list(&self, call: &Call, page_size: usize) -> Response<Bytes> {
        let prefix = call.blob.as_str();
        let marker = call.parameter("marker").unwrap_or("");
        let most = call.parameter("maxresults").and_then(|most| most.parse().ok()).unwrap_or(page_size);
        let blobs = self.blobs.range(prefix.max(marker).to_owned()..).filter(|(name, _)| *name != marker);
        let mut blobs = blobs.take_while(|(name, _)| name.starts_with(prefix));
        let page: Vec<_> = blobs.by_ref().take(most).collect();
        let next = match page.last() {
            Some((name, _)) if blobs.next().is_some() => name.as_str(),
            _ => "",
        };
        listing(&page.iter().map(|(name, blob)| blob.element(name)).collect::<String>(), next)
    }
}

/// Refuses a request that its conditions, the blob's tier or a lease forbid.
fn check(call: &Call, blob: Option<&Blob>) -> Result<(), Refusal> {
    use Operation::{Copy, Delete, Get, Put, PutBlock, PutBlockList, SetMetadata};
    let expected = call.header("if-match").map(|etag| etag.trim_matches('"'));
    let Some(blob) = blob else {
        let replaces = matches!(call.operation, Put | PutBlockList);
        return if replaces && expected.is_some() { Err((412, "ConditionNotMet")) } else { Ok(()) };
    };
    let changes = matches!(call.operation, Put | PutBlock | PutBlockList | Copy | SetMetadata);
    if expected.is_some_and(|expected| expected != blob.etag) {
        return Err((412, "ConditionNotMet"));
    }
    if call.header("if-none-match") == Some("*") {
        return Err((409, "BlobAlreadyExists"));
    }
    if blob.tier == "Archive" && (changes || matches!(call.operation, Get | Operation::Lease)) {
        return Err(ARCHIVED);
    }
    let holder = blob.lease.as_ref().filter(|lease| lease.is_active()).map(|lease| lease.id.as_str());
    match call.header("x-ms-lease-id") {
        id if id == holder || !(changes || call.operation == Delete) => Ok(()),
        None => Err((412, "LeaseIdMissing")),
        Some(_) if holder.is_none() => Err((412, "LeaseNotPresentWithBlobOperation")),
        Some(_) => Err((412, "LeaseIdMismatchWithBlobOperation")),
    }
}

impl Blob {
    fn acknowledge(&self, status: u16) -> Response<Bytes> {
        reply(status, &[("etag", &format!("\"{}\"", self.etag)), ("last-modified", &self.modified)], "")
    }

    fn describe(&self, status: u16, body: Bytes) -> Response<Bytes> {
        let length = if body.is_empty() { self.body.len() } else { body.len() };
        let mut response = self.acknowledge(status).map(|_| body);
        let headers = response.headers_mut();
        headers.insert("content-length", length.into());
        headers.insert("x-ms-access-tier", self.tier.parse().unwrap());
        if let Some(md5) = self.md5.as_ref().filter(|_| status == 200) {
            headers.insert("content-md5", md5.parse().unwrap());
        }
        for (key, value) in &self.metadata {
            headers.insert(HeaderName::try_from(format!("x-ms-meta-{key}")).unwrap(), value.parse().unwrap());
        }
        response
    }

    fn read(&self, call: &Call) -> Answer {
        let range = call.header("x-ms-range").or(call.header("range"));
        let Some((first, last)) = range.and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) else {
            return Ok(self.describe(200, self.body.clone()));
        };
        let size = self.body.len();
        let first = first.parse().ok().filter(|first| *first < size).ok_or((416, "InvalidRange"))?;
        let last = last.parse().unwrap_or(usize::MAX).min(size - 1);
        let mut response = self.describe(206, self.body.slice(first..=last));
        response.headers_mut().insert("content-range", format!("bytes {first}-{last}/{size}").parse().unwrap());
        Ok(response)
    }

    fn lease(&mut self, call: &Call) -> Answer {
        let id = call.header("x-ms-lease-id").or(call.header("x-ms-proposed-lease-id")).unwrap_or("").to_owned();
        let is_ours = self.lease.as_ref().is_some_and(|lease| lease.id == id);
        let is_taken = self.lease.as_ref().is_some_and(Lease::is_active);
        let seconds = call.header("x-ms-lease-duration").and_then(|seconds| seconds.parse().ok()).unwrap_or(30);
        let granted = Some(Lease { id, until: Instant::now() + Duration::from_secs(seconds) });
        let (status, lease) = match call.header("x-ms-lease-action") {
            Some("acquire") if is_taken && !is_ours => return Err((409, "LeaseAlreadyPresent")),
            Some("acquire") => (201, granted),
            Some("renew") if is_ours => (200, granted),
            Some("release") if is_ours => (200, None),
            Some("break") => (202, None),
            _ => return Err((409, "LeaseIdMismatchWithLeaseOperation")),
        };
        self.lease = lease;
        Ok(self.acknowledge(status))
    }

    fn element(&self, name: &str) -> String {
        let Self { etag, modified, tier, .. } = self;
        let name = escaped(name);
        let size = self.body.len();
        let metadata: String =
            self.metadata.iter().map(|(key, text)| format!("<{key}>{}</{key}>", escaped(text))).collect();
        format!(
            "<Blob><Name>{name}</Name><Properties><Last-Modified>{modified}</Last-Modified><Etag>{etag}</Etag>\
             <Content-Length>{size}</Content-Length><AccessTier>{tier}</AccessTier></Properties>\
             <Metadata>{metadata}</Metadata></Blob>"
        )
    }
}

impl Lease {
    fn is_active(&self) -> bool {
        Instant::now() < self.until
    }
}

fn metadata(call: &Call) -> Vec<(String, String)> {
    let pairs = call.headers.iter().map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())));
    pairs.filter_map(|(name, value)| Some((name.strip_prefix("x-ms-meta-")?.to_owned(), value.into_owned()))).collect()
}

fn now() -> String {
    azure_core::time::to_rfc7231(&azure_core::time::OffsetDateTime::now_utc())
}
