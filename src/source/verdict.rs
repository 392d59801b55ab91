//! Decides from the hash cache how much of a file must be read. Every doubt ends in a full read.

use std::time::Duration;

use strum::IntoStaticStr;

use super::fingerprint::FINGERPRINT_VERSION;
use super::hash_cache::CacheRow;
use crate::format::path::PathKey;
use crate::platform::{FileTime, Stat};

/// How far apart two changes must be to get different times. The kernel's clock ticks every few milliseconds.
const FINE_TICK_NANOS: i128 = 20_000_000;
/// The same where times may be coarse. FAT keeps them in steps of two seconds.
const COARSE_TICK_NANOS: i128 = 2_020_000_000;

/// Why a file's cached hash was reused, or why the file was hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Verdict {
    SignalsMatch,
    FingerprintMatches,
    FastHashOff,
    CacheMiss,
    FingerprintScheme,
    SizeChanged,
    MtimeMoved,
    CtimeUnexplained,
    ChangedWhileHashed,
    SeenChanging,
    Audit,
    FingerprintDiffers,
    NotInRepository,
}

impl Verdict {
    pub(crate) fn reuses(self) -> bool {
        matches!(self, Self::SignalsMatch | Self::FingerprintMatches)
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::SignalsMatch => "reused (ctime and inode match)",
            Self::FingerprintMatches => "reused (size and fingerprint match)",
            Self::FastHashOff => "hashed (fast-hash is off)",
            Self::CacheMiss => "hashed (not in the hash cache)",
            Self::FingerprintScheme => "hashed (the fingerprint scheme changed)",
            Self::SizeChanged => "hashed (size changed)",
            Self::MtimeMoved => "hashed (mtime moved)",
            Self::CtimeUnexplained => "hashed (ctime moved, and no change of mode, owner or links explains it)",
            Self::ChangedWhileHashed => "hashed (it changed within a timestamp tick of its last hashing)",
            Self::SeenChanging => "hashed (it was seen changing)",
            Self::Audit => "hashed (due under rehash-after)",
            Self::FingerprintDiffers => "hashed (fingerprint differs)",
            Self::NotInRepository => "hashed (the repository lacks its content)",
        }
    }
}

/// How far a run may rely on the hash cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CacheTrust {
    None,
    /// Unchanged signals are trusted, and a fingerprint is not. A watcher's run without fast-hash uses this.
    Signals,
    /// Unchanged signals are trusted, and so is an unchanged fingerprint.
    FastHash,
}

/// When a run reuses a cached hash.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReusePolicy {
    pub cache_trust: CacheTrust,
    pub rehash_after: Duration,
    /// In seconds since 1970.
    pub now: i64,
}

impl ReusePolicy {
    /// `native` says that the file system's inode numbers and change times can be trusted.
    ///
    /// The verdict `FingerprintMatches` is provisional: the caller must still compare the fingerprint.
    pub(crate) fn judge(&self, key: &PathKey, stat: &Stat, native: bool, row: Option<&CacheRow>) -> Verdict {
        if self.cache_trust == CacheTrust::None {
            return Verdict::FastHashOff;
        }
        let Some(row) = row else {
            return Verdict::CacheMiss;
        };
        if row.fingerprint_version != FINGERPRINT_VERSION {
            return Verdict::FingerprintScheme;
        }
        if stat.size != row.stat.size {
            return Verdict::SizeChanged;
        }
        if stat.mtime != row.stat.mtime {
            return Verdict::MtimeMoved;
        }
        if has_unexplained_ctime(stat, &row.stat) {
            return Verdict::CtimeUnexplained;
        }
        if row.racy {
            return Verdict::ChangedWhileHashed;
        }
        if self.audit_is_due(key, row) {
            return Verdict::Audit;
        }
        let trusts_signals = (native && row.native) || self.cache_trust == CacheTrust::Signals;
        if trusts_signals && stat.same_signals(&row.stat) {
            return Verdict::SignalsMatch;
        }
        if self.cache_trust == CacheTrust::Signals {
            return Verdict::SeenChanging;
        }
        Verdict::FingerprintMatches
    }

    /// Whether the file must be read in full under `rehash-after`.
    ///
    /// Each path has its own moment in every period, so that the reading is spread evenly over the runs.
    fn audit_is_due(&self, key: &PathKey, row: &CacheRow) -> bool {
        let period = i128::from(self.rehash_after.as_secs());
        let now = i128::from(self.now);
        let verified = i128::from(row.verified);
        let age = now - verified;
        // A negative age means that the clock went back.
        if age < 0 || age >= period {
            return true;
        }
        let was_just_read = age < period / 90;
        if was_just_read {
            return false;
        }
        // A file that was accepted on its fingerprint, where signals normally decide, is due ten times as often.
        let cycle = if row.sampled && row.native { period / 10 } else { period };
        let cycle = cycle.max(1);
        let phase = i128::from(xxhash_rust::xxh3::xxh3_64(&key.0)) % cycle;
        (now + phase).div_euclid(cycle) != (verified + phase).div_euclid(cycle)
    }
}

/// Whether the same inode has a new change time, and no new mode, owner or link count that would account for it.
fn has_unexplained_ctime(now: &Stat, before: &Stat) -> bool {
    let is_explained =
        now.mode != before.mode || now.uid != before.uid || now.gid != before.gid || now.links != before.links;
    now.inode == before.inode && !now.same_last_change(before) && !is_explained
}

/// Whether a write just after `read_at` could leave the file with the times that it already has.
pub(crate) fn is_racy(stat: &Stat, native: bool, read_at: FileTime) -> bool {
    let has_fine_times = native && stat.ctime.nanos != 0;
    let tick = if has_fine_times { FINE_TICK_NANOS } else { COARSE_TICK_NANOS };
    let is_within_tick = |time: FileTime| (time.as_nanos() - read_at.as_nanos()).abs() < tick;
    is_within_tick(stat.ctime) || (!native && is_within_tick(stat.mtime))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::ContentHash;

    const DAY: i64 = 86_400;

    fn row() -> CacheRow {
        let time = FileTime { seconds: 1000, nanos: 5 };
        let stat = Stat { mtime: time, ctime: time, ..Stat::of(tempfile::tempfile().unwrap()).unwrap() };
        CacheRow {
            stat,
            native: true,
            racy: false,
            content: ContentHash([0; 32]),
            fingerprint: 0,
            fingerprint_version: FINGERPRINT_VERSION,
            verified: 0,
            sampled: false,
            has_xattrs: false,
            sparse: false,
            piece_size: None,
        }
    }

    fn policy(now: i64) -> ReusePolicy {
        ReusePolicy { cache_trust: CacheTrust::FastHash, rehash_after: Duration::from_secs(90 * DAY as u64), now }
    }

    #[test]
    fn signals_count_only_where_they_were_and_are_native() {
        let row = row();
        let key = PathKey::default();
        let judge = |stat: Stat, native, row: CacheRow| policy(1).judge(&key, &stat, native, Some(&row));
        assert_eq!(judge(row.stat, true, row), Verdict::SignalsMatch);
        assert_eq!(judge(row.stat, false, row), Verdict::FingerprintMatches);
        assert_eq!(judge(row.stat, true, CacheRow { native: false, ..row }), Verdict::FingerprintMatches);
        assert_eq!(judge(Stat { device: row.stat.device + 1, ..row.stat }, true, row), Verdict::FingerprintMatches);
        assert_eq!(judge(row.stat, true, CacheRow { racy: true, ..row }), Verdict::ChangedWhileHashed);
        assert_eq!(judge(row.stat, true, CacheRow { fingerprint_version: 0, ..row }), Verdict::FingerprintScheme);
    }

    #[test]
    fn a_change_within_a_tick_of_the_read_is_racy() {
        let stat = row().stat;
        let after = |seconds: i64, nanos| FileTime { seconds: 1000 + seconds, nanos };
        assert!(is_racy(&stat, true, after(0, 4_000_000)));
        assert!(!is_racy(&stat, true, after(0, 50_000_000)));
        assert!(is_racy(&stat, false, after(1, 0)));
        assert!(is_racy(&Stat { ctime: after(0, 0), ..stat }, true, after(1, 0)));
    }

    #[test]
    fn the_audit_is_spread_and_starts_with_sampled_files() {
        let fresh = row();
        let sampled = CacheRow { sampled: true, ..row() };
        let due = |day: i64, row: &CacheRow| {
            (0..900)
                .filter(|index| policy(day * DAY).audit_is_due(&PathKey::default().child(&format!("{index}")), row))
                .count()
        };
        assert_eq!(due(0, &fresh), 0);
        assert!((60..120).contains(&due(9, &fresh)));
        assert_eq!(due(9, &sampled), 900);
        assert_eq!(due(90, &fresh), 900);
        assert_eq!(due(-1, &fresh), 900);
    }
}
