//! What Windows says about a file.
//!
//! The signals of a change are its `ChangeTime`, its USN, its 128-bit `FileId`, and the serial number of its volume.

use std::fs::Metadata;
use std::io;
use std::os::windows::fs::MetadataExt;
use std::os::windows::io::AsHandle;

use windows_sys::Win32::Storage::FileSystem as win;
use windows_sys::Win32::System::IO::DeviceIoControl;
use windows_sys::Win32::System::Ioctl::{FSCTL_READ_FILE_USN_DATA, READ_FILE_USN_DATA, USN_RECORD_V3};

use super::errors::{check, is_unsupported};
use super::handle::{basic_info, query_into, raw};
use crate::platform::{FileId, FileTime, Kind, NO_OWNER, Stat};

/// Windows counts steps of 100 ns from the year 1601.
const TICKS_PER_SECOND: i64 = 10_000_000;
const NANOS_PER_TICK: u32 = 100;
const SECONDS_BEFORE_1970: i64 = 11_644_473_600;
/// A reparse point whose tag has this bit stands for another path.
const NAME_SURROGATE: u32 = 0x2000_0000;

impl FileTime {
    pub fn modified(metadata: &Metadata) -> Self {
        Self::from_ticks(metadata.last_write_time() as i64)
    }

    fn from_ticks(ticks: i64) -> Self {
        let seconds = ticks.div_euclid(TICKS_PER_SECOND) - SECONDS_BEFORE_1970;
        Self { seconds, nanos: ticks.rem_euclid(TICKS_PER_SECOND) as u32 * NANOS_PER_TICK }
    }

    pub(super) fn to_ticks(self) -> io::Result<i64> {
        let since_1970 = self.as_nanos().div_euclid(NANOS_PER_TICK.into());
        match i64::try_from(since_1970 + i128::from(SECONDS_BEFORE_1970 * TICKS_PER_SECOND)) {
            // Zero and below are commands, such as "leave it as it is".
            Ok(ticks) if ticks > 0 => Ok(ticks),
            _ => Err(io::Error::other("its time lies outside the range of Windows")),
        }
    }
}

impl Kind {
    /// Symlinks and junctions are links. Other reparse points, such as deduplicated files, hold their own content.
    pub(super) fn from_flags(flags: u32, reparse_tag: u32) -> Self {
        // One that does not say what it is may lead anywhere.
        let leads_elsewhere = reparse_tag & NAME_SURROGATE != 0 || reparse_tag == 0;
        if flags & win::FILE_ATTRIBUTE_REPARSE_POINT != 0 && leads_elsewhere {
            Self::Symlink
        } else if flags & win::FILE_ATTRIBUTE_DIRECTORY != 0 {
            Self::Folder
        } else {
            Self::File
        }
    }

    pub(super) fn of(file: impl AsHandle, flags: u32) -> io::Result<Self> {
        let mut info = win::FILE_ATTRIBUTE_TAG_INFO::default();
        if flags & win::FILE_ATTRIBUTE_REPARSE_POINT != 0 {
            // SAFETY: this is the structure of that class.
            unsafe { query_into(file, win::FileAttributeTagInfo, &mut info) }?;
        }
        Ok(Self::from_flags(flags, info.ReparseTag))
    }
}

impl FileId {
    pub(super) fn of(file: impl AsHandle) -> io::Result<Self> {
        let mut info = win::FILE_ID_INFO::default();
        // SAFETY: this is the structure of that class.
        match unsafe { query_into(&file, win::FileIdInfo, &mut info) } {
            Ok(()) => Ok(Self { device: info.VolumeSerialNumber, inode: u128::from_le_bytes(info.FileId.Identifier) }),
            Err(error) if is_unsupported(&error) => Self::short_of(file),
            Err(error) => Err(error),
        }
    }

    /// FAT and some servers have only the older id, of 64 bits.
    fn short_of(file: impl AsHandle) -> io::Result<Self> {
        let mut info = win::BY_HANDLE_FILE_INFORMATION::default();
        // SAFETY: the handle is open, and the call only fills in the structure.
        check(unsafe { win::GetFileInformationByHandle(raw(&file), &mut info) })?;
        let inode = u128::from(info.nFileIndexHigh) << 32 | u128::from(info.nFileIndexLow);
        Ok(Self { device: info.dwVolumeSerialNumber.into(), inode })
    }
}

impl Stat {
    pub fn of(file: impl AsHandle) -> io::Result<Self> {
        let basic = basic_info(&file)?;
        let mut standard = win::FILE_STANDARD_INFO::default();
        // SAFETY: this is the structure of that class.
        unsafe { query_into(&file, win::FileStandardInfo, &mut standard) }?;
        let id = FileId::of(&file)?;
        let kind = Kind::of(&file, basic.FileAttributes)?;
        Ok(Self {
            kind,
            mode: mode_of(kind, basic.FileAttributes),
            uid: NO_OWNER,
            gid: NO_OWNER,
            size: standard.EndOfFile as u64,
            mtime: FileTime::from_ticks(basic.LastWriteTime),
            ctime: changed_at(&basic),
            usn: if kind == Kind::File { usn_of(&file) } else { 0 },
            device: id.device,
            inode: id.inode,
            links: standard.NumberOfLinks.into(),
            allocated: standard.AllocationSize as u64,
            rdev: 0,
        })
    }
}

fn changed_at(basic: &win::FILE_BASIC_INFO) -> FileTime {
    // FAT has no change time.
    let changed = FileTime::from_ticks(if basic.ChangeTime == 0 { basic.LastWriteTime } else { basic.ChangeTime });
    // A copy keeps the other times of its original. A creation in the future was made up, and would hide every change.
    let created = FileTime::from_ticks(basic.CreationTime);
    if created <= FileTime::now() { changed.max(created) } else { changed }
}

/// Some programs, such as VeraCrypt, put all of a file's times back after they have written to it.
fn usn_of(file: impl AsHandle) -> i64 {
    /// The record ends in the file's name.
    #[repr(C)]
    struct Answer(USN_RECORD_V3, [u16; 256]);

    let versions = READ_FILE_USN_DATA { MinMajorVersion: 3, MaxMajorVersion: 3 };
    let mut answer = Answer(USN_RECORD_V3::default(), [0; 256]);
    let mut length = 0;
    // SAFETY: the call is told the size of both buffers, and it is over when it returns.
    let succeeded = unsafe {
        DeviceIoControl(
            raw(&file),
            FSCTL_READ_FILE_USN_DATA,
            (&raw const versions).cast(),
            size_of_val(&versions) as u32,
            (&raw mut answer).cast(),
            size_of_val(&answer) as u32,
            &mut length,
            std::ptr::null_mut(),
        )
    };
    if succeeded == 0 { 0 } else { answer.0.Usn }
}

/// Who may read a path is not recorded, so on another system it comes back private.
///
/// A folder's read-only flag protects nothing. It only tells Explorer that the folder has an icon of its own.
fn mode_of(kind: Kind, flags: u32) -> u32 {
    match kind {
        Kind::Folder => 0o700,
        Kind::Symlink => 0o777,
        _ if flags & win::FILE_ATTRIBUTE_READONLY != 0 => 0o400,
        _ => 0o600,
    }
}
