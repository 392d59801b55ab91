//! What a target's file system cannot keep, found out by trying.

use std::collections::HashMap;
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
pub struct Limits {
    /// And owners.
    pub keeps_modes: bool,
    /// Times that are closer than this many nanoseconds may be stored alike.
    pub time_step: i128,
    drops_last_dot: bool,
    drops_last_space: bool,
}

impl Limits {
    const NONE: Self = Self { keeps_modes: true, time_step: 1, drops_last_dot: false, drops_last_space: false };
    /// A dry run may not try, so it finds fault only with what every file system keeps.
    const UNTRIED: Self = Self { keeps_modes: false, time_step: COARSEST_STEP, ..Self::NONE };

    /// FAT stores `a.` as `a`, which may be another file's name.
    pub fn alters(&self, name: &[u8]) -> bool {
        self.drops_last_dot && name.ends_with(b".") || self.drops_last_space && name.ends_with(b" ")
    }
}

/// Tries each file system once.
pub struct FileSystems {
    may_write: bool,
    by_device: Mutex<HashMap<u64, Limits>>,
}

impl FileSystems {
    pub fn new(may_write: bool) -> Self {
        Self { may_write, by_device: Mutex::default() }
    }

    /// Where it cannot be found out, nothing is excused.
    pub fn limits(&self, dir: &Arc<Dir>) -> Limits {
        if dir.is_native() {
            return Limits::NONE;
        }
        if !self.may_write {
            return Limits::UNTRIED;
        }
        let Ok(before) = Stat::of(&**dir) else { return Limits::NONE };
        let mut by_device = self.by_device.lock();
        if let Some(limits) = by_device.get(&before.device) {
            return *limits;
        }
        let Ok(limits) = probe(dir) else { return Limits::NONE };
        // The folder may be one that the restore otherwise leaves alone.
        let _ = before.mtime.set_as_mtime(dir.file());
        by_device.insert(before.device, limits);
        limits
    }

    pub fn all_keep_modes(&self) -> bool {
        self.by_device.lock().values().all(|limits| limits.keeps_modes)
    }
}

fn probe(dir: &Arc<Dir>) -> io::Result<Limits> {
    let staged = Staged::create(dir.clone(), PROBE)?;
    let file = &staged.file;
    let keeps_mode =
        |mode| platform::set_mode(file, mode).is_ok() && Stat::of(file).is_ok_and(|stat| stat.mode == mode);
    let keeps_modes = keeps_mode(0o751) && keeps_mode(0o600);

    let time = FileTime { seconds: 1_600_000_001, nanos: 999_999_999 };
    let _ = time.set_as_mtime(file);
    let lost = (time.as_nanos() - Stat::of(file)?.mtime.as_nanos()).abs();
    let time_step = TIME_STEPS.into_iter().find(|step| lost < *step).unwrap_or(COARSEST_STEP);

    let drops = |ending: &[u8]| dir.stat(&[&platform::temporary_name(PROBE), ending].concat()).is_ok();
    Ok(Limits { keeps_modes, time_step, drops_last_dot: drops(b"."), drops_last_space: drops(b" ") })
}
