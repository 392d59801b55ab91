//! The listings that were used last, within a bound on memory.

use std::collections::HashMap;
use std::sync::Arc;

use super::inodes::Folder;
use super::listing::{ListedFolder, Listing};
use crate::format::path::PathKey;

/// The listings take about this many bytes of memory at most. One that is bigger by itself is kept alone.
const MAX_LISTING_WEIGHT: usize = 96 << 20;

#[derive(Default)]
pub(super) struct ListingCache {
    /// By the name of the snapshot, and then by the folder.
    by_snapshot: HashMap<String, HashMap<PathKey, CachedListing>>,
    weight: usize,
    /// Counts every use of any listing.
    uses: u64,
}

struct CachedListing {
    listing: Arc<Listing>,
    last_use: u64,
}

impl ListingCache {
    pub(super) fn get(&mut self, folder: &Folder) -> Option<Arc<Listing>> {
        let cached = self.by_snapshot.get_mut(&folder.view.stored.name)?.get_mut(&folder.key)?;
        self.uses += 1;
        cached.last_use = self.uses;
        Some(cached.listing.clone())
    }

    pub(super) fn add(&mut self, snapshot: &str, folders: Vec<ListedFolder>) {
        let of_snapshot = self.by_snapshot.entry(snapshot.to_owned()).or_default();
        for ListedFolder { key, listing } in folders {
            self.uses += 1;
            self.weight += listing.weight;
            let cached = CachedListing { listing: Arc::new(listing), last_use: self.uses };
            if let Some(replaced) = of_snapshot.insert(key, cached) {
                self.weight -= replaced.listing.weight;
            }
        }
        if self.weight > MAX_LISTING_WEIGHT {
            self.drop_oldest();
        }
    }

    /// Goes down to three quarters of the bound, so that sorting all the listings is rarely needed.
    fn drop_oldest(&mut self) {
        let mut newest_first: Vec<_> = self.by_snapshot.values().flat_map(HashMap::values).collect();
        newest_first.sort_unstable_by_key(|cached| std::cmp::Reverse(cached.last_use));
        let mut oldest_kept = self.uses;
        self.weight = 0;
        for cached in newest_first {
            if self.weight >= MAX_LISTING_WEIGHT / 4 * 3 {
                break;
            }
            self.weight += cached.listing.weight;
            oldest_kept = cached.last_use;
        }
        for of_snapshot in self.by_snapshot.values_mut() {
            of_snapshot.retain(|_, cached| cached.last_use >= oldest_kept);
        }
    }
}
