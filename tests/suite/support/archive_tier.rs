//! What Azure's Archive tier does and Azurite's does not, for the proxy to add.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use hyper::{HeaderMap, Method, Response};
use parking_lot::Mutex;

use super::container::Container;
use super::mock_azure::wire::{Call, Operation, escaped, refusal, reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rehydration {
    Copying,
    InPlace,
    CopyFailed,
}

/// A copy or a change of tier out of Archive stays pending until the test ends it, and an archived blob cannot be
/// changed. Behind the proxy the work is done at once; only its answers say otherwise.
pub struct ArchiveTier {
    upstream: Container,
    enabled: AtomicBool,
    rehydrations: Mutex<BTreeMap<String, Rehydration>>,
    /// The blobs whose latest rehydration has high priority.
    high_priority: Mutex<BTreeSet<String>>,
}

const PENDING: &str = "rehydrate-pending-to-hot";

impl ArchiveTier {
    pub fn new(upstream: &Container) -> Self {
        Self {
            upstream: upstream.clone(),
            enabled: AtomicBool::new(false),
            rehydrations: Mutex::default(),
            high_priority: Mutex::default(),
        }
    }

    pub fn enable(&self) {
        self.enabled.store(true, Relaxed);
    }

    pub fn pending(&self) -> Vec<String> {
        self.names("", |state| state != Rehydration::CopyFailed)
    }

    pub fn release(&self, prefix: &str) -> usize {
        let names = self.names(prefix, |state| state != Rehydration::CopyFailed);
        for name in &names {
            self.rehydrations.lock().remove(name);
        }
        names.len()
    }

    /// A failed copy leaves an empty blob, with the copy's metadata.
    pub async fn fail_copies(&self, prefix: &str) -> usize {
        let names = self.names(prefix, |state| state == Rehydration::Copying);
        for name in &names {
            let old = self.properties(name).await;
            let old = old.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
            let mut headers: Vec<_> = old.filter(|(name, _)| name.starts_with("x-ms-meta-")).collect();
            headers.push(("x-ms-blob-type", "BlockBlob"));
            self.upstream.send(Method::PUT, name, "", &headers).await.error_for_status().unwrap();
            self.rehydrations.lock().insert(name.clone(), Rehydration::CopyFailed);
        }
        names.len()
    }

    /// Answers `call`, by way of `forward` where Azure would act on it.
    pub async fn intercept(
        &self,
        call: &Call,
        forward: impl Future<Output = io::Result<Response<Bytes>>>,
    ) -> io::Result<Response<Bytes>> {
        use Operation::{Copy, Delete, Get, Head, List, Put, PutBlock, PutBlockList, SetMetadata, SetTier};
        if !self.enabled.load(Relaxed) {
            return forward.await;
        }
        let state = self.rehydrations.lock().get(&call.blob).copied();
        let is_pending = matches!(state, Some(Rehydration::Copying | Rehydration::InPlace));
        let changes = matches!(call.operation, Put | PutBlock | PutBlockList | SetMetadata | Copy);
        let to_online = call.header("x-ms-access-tier") != Some("Archive");
        let is_high_priority = call.header("x-ms-rehydrate-priority") == Some("High");
        let started = match call.operation {
            // The priority can be raised, and not lowered.
            SetTier if is_pending && to_online => {
                if is_high_priority {
                    self.high_priority.lock().insert(call.blob.clone());
                }
                return Ok(reply(202, &[], ""));
            }
            Copy if state == Some(Rehydration::Copying) => return Ok(refusal(409, "PendingCopyOperation")),
            Get | SetTier if is_pending => return Ok(refusal(409, "BlobBeingRehydrated")),
            _ if changes && (is_pending || self.is_archived(&call.blob).await) => {
                return Ok(refusal(409, "BlobArchived"));
            }
            Copy if self.is_archived(&call.source().unwrap_or_default()).await => Some(Rehydration::Copying),
            SetTier if to_online && self.is_archived(&call.blob).await => Some(Rehydration::InPlace),
            _ => None,
        };

        let mut response = forward.await?;
        let mut rehydrations = self.rehydrations.lock();
        match (call.operation, started, state) {
            _ if !response.status().is_success() => {}
            (_, Some(started), _) => {
                rehydrations.insert(call.blob.clone(), started);
                if is_high_priority {
                    self.high_priority.lock().insert(call.blob.clone());
                } else {
                    self.high_priority.lock().remove(&call.blob);
                }
            }
            (Put | PutBlockList | Copy | Delete, ..) => {
                rehydrations.remove(&call.blob);
            }
            (Head, _, Some(state)) => {
                for (header, _, value) in overrides(state) {
                    response.headers_mut().insert(*header, value.parse().unwrap());
                }
                if is_pending {
                    let priority = if self.high_priority.lock().contains(&call.blob) { "High" } else { "Standard" };
                    response.headers_mut().insert("x-ms-rehydrate-priority", priority.parse().unwrap());
                }
            }
            (List, ..) => {
                response = response.map(|page| with_overrides(&String::from_utf8_lossy(&page), &rehydrations).into())
            }
            _ => {}
        }
        Ok(response)
    }

    fn names(&self, prefix: &str, wanted: impl Fn(Rehydration) -> bool) -> Vec<String> {
        let rehydrations = self.rehydrations.lock();
        let matching = rehydrations.iter().filter(|(name, state)| name.starts_with(prefix) && wanted(**state));
        matching.map(|(name, _)| name.clone()).collect()
    }

    async fn properties(&self, name: &str) -> HeaderMap {
        self.upstream.send(Method::HEAD, name, "", &[]).await.headers().clone()
    }

    async fn is_archived(&self, name: &str) -> bool {
        self.properties(name).await.get("x-ms-access-tier").is_some_and(|tier| tier == "Archive")
    }
}

/// The header, the listing's element and the value of each property that differs from the truth.
fn overrides(state: Rehydration) -> &'static [(&'static str, &'static str, &'static str)] {
    const TIER: (&str, &str, &str) = ("x-ms-access-tier", "AccessTier", "Archive");
    const STATUS: (&str, &str, &str) = ("x-ms-archive-status", "ArchiveStatus", PENDING);
    match state {
        Rehydration::Copying => &[TIER, STATUS, ("x-ms-copy-status", "CopyStatus", "pending")],
        Rehydration::InPlace => &[TIER, STATUS],
        Rehydration::CopyFailed => &[("x-ms-copy-status", "CopyStatus", "failed")],
    }
}

fn with_overrides(page: &str, rehydrations: &BTreeMap<String, Rehydration>) -> String {
    let states: BTreeMap<_, _> = rehydrations.iter().map(|(name, state)| (escaped(name), *state)).collect();
    let mut edited = String::new();
    for entry in page.split_inclusive("</Blob>") {
        let mut entry = entry.to_owned();
        let name = entry.split_once("<Name>").and_then(|(_, rest)| rest.split('<').next());
        if let Some(&state) = name.and_then(|name| states.get(name)) {
            for (_, element, value) in overrides(state) {
                set_property(&mut entry, element, value);
            }
        }
        edited.push_str(&entry);
    }
    edited
}

fn set_property(entry: &mut String, element: &str, value: &str) {
    let open = format!("<{element}>");
    let close = format!("</{element}>");
    if let Some(start) = entry.find(&open)
        && let Some(end) = entry.find(&close)
    {
        entry.replace_range(start..end + close.len(), "");
    }
    *entry = entry.replace("</Properties>", &format!("{open}{value}{close}</Properties>"));
}
