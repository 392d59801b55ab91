//! The ladder that decides how much of a file must be read. Every doubt ends in a full read.

use std::time::Duration;

use strum::IntoStaticStr;

use super::hash_cache::Row;
use super::reading::FINGERPRINT_VERSION;
use crate::format::path::PathKey;
use crate::platform::{FileTime, Stat};

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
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
    pub fn reuses(self) -> bool {
        matches!(self, Self::SignalsMatch | Self::FingerprintMatches)
    }

    pub fn describe(self) -> &'static str {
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
pub enum Reliance {
    None,
    /// For a run that a watcher started, without fast-hash: unmoved signals count, and no sample does.
    Signals,
    FastHash,
}

#[derive(Clone, Copy, Debug)]
pub struct Ladder {
    pub reliance: Reliance,
    pub rehash_after: Duration,
    /// In seconds since 1970.
    pub now: i64,
}

impl Ladder {
    /// `FingerprintMatches` is provisional: the caller must compare the fingerprint.
    pub fn judge(&self, key: &PathKey, stat: &Stat, native: bool, row: Option<&Row>) -> Verdict {
        let row = match (self.reliance, row) {
            (Reliance::None, _) => return Verdict::FastHashOff,
            (_, None) => return Verdict::CacheMiss,
            (_, Some(row)) => row,
        };
        let old = &row.stat;
        let is_explained = (stat.mode, stat.uid, stat.gid, stat.links) != (old.mode, old.uid, old.gid, old.links);
        let signals_count = native && row.native || self.reliance == Reliance::Signals;
        match () {
            () if row.fingerprint_version != FINGERPRINT_VERSION => Verdict::FingerprintScheme,
            () if stat.size != old.size => Verdict::SizeChanged,
            () if stat.mtime != old.mtime => Verdict::MtimeMoved,
            () if stat.inode == old.inode && stat.ctime != old.ctime && !is_explained => Verdict::CtimeUnexplained,
            () if row.racy => Verdict::ChangedWhileHashed,
            () if self.audit_is_due(key, row) => Verdict::Audit,
            () if signals_count && stat.same_signals(old) => Verdict::SignalsMatch,
            () if self.reliance == Reliance::Signals => Verdict::SeenChanging,
            () => Verdict::FingerprintMatches,
        }
    }

    /// Each path has its own moment in every period, so the audit is spread evenly over the runs. A file that
    /// was accepted on a fingerprint, where signals normally decide, has one ten times as often.
    fn audit_is_due(&self, key: &PathKey, row: &Row) -> bool {
        let period = i128::from(self.rehash_after.as_secs());
        let (now, verified) = (i128::from(self.now), i128::from(row.verified));
        if !(0..period).contains(&(now - verified)) {
            return true;
        }
        let cycle = if row.sampled && row.native { period / 10 } else { period }.max(1);
        let phase = i128::from(xxhash_rust::xxh3::xxh3_64(&key.0)) % cycle;
        let was_just_read = now - verified < period / 90;
        !was_just_read && (now + phase).div_euclid(cycle) != (verified + phase).div_euclid(cycle)
    }
}

/// Whether a write just after `read_at` could leave the file with the times that it already has.
pub fn is_racy(stat: &Stat, native: bool, read_at: FileTime) -> bool {
    // The kernel stamps files from a clock that ticks every few milliseconds. FAT keeps two seconds.
    let tick = if native && stat.ctime.nanos != 0 { 20_000_000 } else { 2_020_000_000 };
    let is_near = |time: FileTime| (time.as_nanos() - read_at.as_nanos()).abs() < tick;
    is_near(stat.ctime) || !native && is_near(stat.mtime)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::ContentHash;

    const DAY: i64 = 86_400;

    fn row() -> Row {
        let time = FileTime { seconds: 1000, nanos: 5 };
        let stat = Stat { mtime: time, ctime: time, ..Stat::of(tempfile::tempfile().unwrap()).unwrap() };
        Row {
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
        }
    }

    fn ladder(now: i64) -> Ladder {
        Ladder { reliance: Reliance::FastHash, rehash_after: Duration::from_secs(90 * DAY as u64), now }
    }

    #[test]
    fn signals_count_only_where_they_were_and_are_native() {
        let (row, key) = (row(), PathKey::default());
        let judge = |stat: Stat, native, row: Row| ladder(1).judge(&key, &stat, native, Some(&row));
        assert_eq!(judge(row.stat, true, row), Verdict::SignalsMatch);
        assert_eq!(judge(row.stat, false, row), Verdict::FingerprintMatches);
        assert_eq!(judge(row.stat, true, Row { native: false, ..row }), Verdict::FingerprintMatches);
        assert_eq!(judge(Stat { device: row.stat.device + 1, ..row.stat }, true, row), Verdict::FingerprintMatches);
        assert_eq!(judge(row.stat, true, Row { racy: true, ..row }), Verdict::ChangedWhileHashed);
        assert_eq!(judge(row.stat, true, Row { fingerprint_version: 0, ..row }), Verdict::FingerprintScheme);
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
        let (fresh, sampled) = (row(), Row { sampled: true, ..row() });
        let due = |day: i64, row: &Row| {
            (0..900)
                .filter(|index| ladder(day * DAY).audit_is_due(&PathKey::default().child(&format!("{index}")), row))
                .count()
        };
        assert_eq!(due(0, &fresh), 0);
        assert!((60..120).contains(&due(9, &fresh)));
        assert_eq!(due(9, &sampled), 900);
        assert_eq!(due(90, &fresh), 900);
        assert_eq!(due(-1, &fresh), 900);
    }
}
