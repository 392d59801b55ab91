//! Puts a backend and its wrappers together.

use std::sync::Arc;

use super::azure::{AzureStore, Link};
use super::counting::Counting;
use super::folder::FolderStore;
use super::layer::Layer;
use super::patience::Patience;
use super::retry::{Contact, Retry};
use super::throttle::{Limit, Throttle};
use super::{Location, Result, Store, StoreOptions};
use crate::monitor::Monitor;

/// Makes no request. The store counts on `monitor`, and obeys its stop signal.
pub fn open(options: &StoreOptions, monitor: &Monitor) -> Result<Arc<dyn Store>> {
    open_with(options, monitor, Patience::from_environment()?)
}

pub fn open_with(options: &StoreOptions, monitor: &Monitor, patience: Patience) -> Result<Arc<dyn Store>> {
    let up = Limit { timetable: options.upload_limit.clone(), clock: monitor.clock };
    let down = Limit { timetable: options.download_limit.clone(), clock: monitor.clock };
    let contact = Contact::default();
    let backend: Arc<dyn Store> = match &options.location {
        Location::Folder(path) => Arc::new(FolderStore::new(path.clone())),
        Location::Azure(location) => {
            let link = Link { patience, contact: contact.clone(), upload_limit: up.clone() };
            Arc::new(AzureStore::new(location, link, &monitor.stop)?)
        }
    };
    let retry = Retry::new(monitor, patience, contact, backend.location());
    let throttle = Throttle::new(up, down, &monitor.stop);
    Ok(retry.over(throttle.over(Counting(monitor.clone()).over(backend))))
}
