//! What a target's file system cannot keep, found out by trying.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::platform::{self, Dir, FileTime, Staged, Stat};

/// No real name has a slash, so no file has this one's temporary name.
const PROBE: &[u8] = b"/probe";
/// In nanoseconds: most file systems, NTFS, some servers, exFAT twice, and FAT.
const TIME_STEPS: [i128; 6] = [1, 100, 1_000, 10_000_000, 1_000_000_000, COARSEST_STEP];
const COARSEST_STEP: i128 = 2_000_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// It keeps modes and owners.
    pub keeps_modes: bool,
    /// Times that are closer than this many nanoseconds may be stored alike.
    pub time_step: i128,
    drops_last_dot: bool,
    drops_last_space: bool,
}

impl Limits {
    const NONE: Self = Self { keeps_modes: true, time_step: 1, drops_last_dot: false, drops_last_space: false };
    /// Without a probe, only what every file system keeps counts as a difference.
    const UNPROBED: Self = Self { keeps_modes: false, time_step: COARSEST_STEP, ..Self::NONE };

    /// Whether the name would be stored as another. FAT stores `a.` as `a`, which may be another file's name.
    pub(crate) fn alters(&self, name: &[u8]) -> bool {
        match name.last() {
            Some(b'.') => self.drops_last_dot,
            Some(b' ') => self.drops_last_space,
            _ => false,
        }
    }
}

/// The limits of each file system in the target. Each is probed once.
pub(super) struct FileSystems {
    may_probe: bool,
    by_device: Mutex<HashMap<u64, Limits>>,
}

impl FileSystems {
    /// Writes a temporary file on each file system that is not a native one.
    pub(crate) fn probing() -> Self {
        Self { may_probe: true, by_device: Mutex::default() }
    }

    pub(crate) fn without_probing() -> Self {
        Self { may_probe: false, by_device: Mutex::default() }
    }

    /// If the probe fails, the file system is taken to have no limits, so that every difference is reported.
    pub(crate) fn limits(&self, dir: &Arc<Dir>) -> Limits {
        if dir.keeps_attributes() {
            return Limits::NONE;
        }
        if !self.may_probe {
            return Limits::UNPROBED;
        }
        let Ok(before) = Stat::of(&**dir) else { return Limits::NONE };
        let mut by_device = self.by_device.lock();
        if let Some(limits) = by_device.get(&before.device) {
            return *limits;
        }
        let Ok(limits) = probe(dir) else { return Limits::NONE };
        // The probe has moved the folder's time, and the restore may otherwise leave this folder alone.
        let _ = before.mtime.set_as_mtime(dir.file());
        by_device.insert(before.device, limits);
        limits
    }

    pub(crate) fn all_keep_modes(&self) -> bool {
        self.by_device.lock().values().all(|limits| limits.keeps_modes)
    }
}

fn probe(dir: &Arc<Dir>) -> io::Result<Limits> {
    let staged = Staged::create(dir.clone(), PROBE)?;
    let file = &staged.file;
    let keeps_modes = keeps_mode(file, 0o751) && keeps_mode(file, 0o600);

    let time = FileTime { seconds: 1_600_000_001, nanos: 999_999_999 };
    let _ = time.set_as_mtime(file);
    let lost = (time.as_nanos() - Stat::of(file)?.mtime.as_nanos()).abs();
    let time_step = TIME_STEPS.into_iter().find(|step| lost < *step).unwrap_or(COARSEST_STEP);

    let drops = |ending: &[u8]| dir.stat(&[&platform::partial_name(PROBE), ending].concat()).is_ok();
    Ok(Limits { keeps_modes, time_step, drops_last_dot: drops(b"."), drops_last_space: drops(b" ") })
}

fn keeps_mode(file: &File, mode: u32) -> bool {
    platform::set_mode(file, mode).is_ok() && Stat::of(file).is_ok_and(|stat| stat.mode == mode)
}
