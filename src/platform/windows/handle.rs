//! Opening a name relative to an open folder, and asking about a handle.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle};
use std::path::PathBuf;
use std::ptr;

use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Wdk::Storage::FileSystem as nt;
use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE, OBJ_CASE_INSENSITIVE, UNICODE_STRING};
use windows_sys::Win32::Security::SECURITY_DESCRIPTOR;
use windows_sys::Win32::Storage::FileSystem as win;
use windows_sys::Win32::System::IO::IO_STATUS_BLOCK;

use super::errors::{check, check_status};

/// Other programs may do as they like with what we have open.
const SHARE_ALL: u32 = win::FILE_SHARE_READ | win::FILE_SHARE_WRITE | win::FILE_SHARE_DELETE;

pub(super) fn raw(file: impl AsHandle) -> HANDLE {
    file.as_handle().as_raw_handle()
}

/// How to open a child. Unless it says otherwise, a link is opened itself and not followed.
#[derive(Clone, Copy)]
pub(super) struct Open {
    access: u32,
    share: u32,
    disposition: u32,
    options: u32,
    security: *const SECURITY_DESCRIPTOR,
}

impl Open {
    pub(super) fn existing(access: u32) -> Self {
        Self {
            access: access | win::FILE_READ_ATTRIBUTES | win::SYNCHRONIZE,
            share: SHARE_ALL,
            disposition: nt::FILE_OPEN,
            options: nt::FILE_SYNCHRONOUS_IO_NONALERT | nt::FILE_OPEN_REPARSE_POINT,
            security: ptr::null(),
        }
    }

    /// Fails if the name is taken.
    pub(super) fn new(access: u32) -> Self {
        Self { disposition: nt::FILE_CREATE, ..Self::existing(access) }
    }

    pub(super) fn with(self, options: u32) -> Self {
        Self { options: self.options | options, ..self }
    }

    pub(super) fn without(self, options: u32) -> Self {
        Self { options: self.options & !options, ..self }
    }

    pub(super) fn sharing(self, share: u32) -> Self {
        Self { share, ..self }
    }

    /// # Safety
    ///
    /// The descriptor must be valid for as long as the result is used.
    pub(super) unsafe fn secured_by(self, security: *const SECURITY_DESCRIPTOR) -> Self {
        Self { security, ..self }
    }

    /// An empty name is the folder itself.
    pub(super) fn at(self, folder: impl AsHandle, name: &[u16]) -> io::Result<File> {
        let length = u16::try_from(size_of_val(name)).map_err(|_| io::ErrorKind::InvalidFilename)?;
        let name = UNICODE_STRING { Length: length, MaximumLength: length, Buffer: name.as_ptr().cast_mut() };
        let object = OBJECT_ATTRIBUTES {
            Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
            RootDirectory: raw(&folder),
            ObjectName: &name,
            Attributes: OBJ_CASE_INSENSITIVE,
            SecurityDescriptor: self.security,
            SecurityQualityOfService: ptr::null(),
        };
        let mut handle = ptr::null_mut();
        let mut outcome = IO_STATUS_BLOCK::default();
        // SAFETY: all that the pointers lead to outlives the call, which only reads the name.
        check_status(unsafe {
            nt::NtCreateFile(
                &mut handle,
                self.access,
                &object,
                &mut outcome,
                ptr::null(),
                win::FILE_ATTRIBUTE_NORMAL,
                self.share,
                self.disposition,
                self.options,
                ptr::null(),
                0,
            )
        })?;
        // SAFETY: the handle is new, and nothing else owns it.
        Ok(unsafe { File::from_raw_handle(handle) })
    }
}

/// Opens the same file or folder again, with other rights.
pub(super) fn reopen(file: &File, access: u32) -> io::Result<File> {
    if basic_info(file)?.FileAttributes & win::FILE_ATTRIBUTE_DIRECTORY != 0 {
        return Open::existing(access).with(nt::FILE_DIRECTORY_FILE).at(file, &[]);
    }
    let access = access | win::FILE_READ_ATTRIBUTES | win::SYNCHRONIZE;
    // SAFETY: the handle is open.
    let handle = unsafe { win::ReOpenFile(raw(file), access, SHARE_ALL, win::FILE_FLAG_OPEN_REPARSE_POINT) };
    if handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the handle is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_handle(handle) })
}

/// # Safety
///
/// `T` must be the structure that `class` gives, or a buffer of plain numbers for it.
pub(super) unsafe fn query_into<T: ?Sized>(file: impl AsHandle, class: i32, info: &mut T) -> io::Result<()> {
    let size = size_of_val(info) as u32;
    // SAFETY: the call writes no more than `size` bytes.
    check(unsafe { win::GetFileInformationByHandleEx(raw(&file), class, ptr::from_mut(info).cast(), size) })
}

/// # Safety
///
/// `T` must be the structure that `class` takes.
pub(super) unsafe fn set_info<T: ?Sized>(file: &File, class: nt::FILE_INFORMATION_CLASS, info: &T) -> io::Result<()> {
    let mut outcome = IO_STATUS_BLOCK::default();
    let size = size_of_val(info) as u32;
    // SAFETY: the call reads no more than `size` bytes, and it is over when it returns.
    check_status(unsafe { nt::NtSetInformationFile(raw(file), &mut outcome, ptr::from_ref(info).cast(), size, class) })
}

/// The times and the flags.
pub(super) fn basic_info(file: impl AsHandle) -> io::Result<win::FILE_BASIC_INFO> {
    let mut info = win::FILE_BASIC_INFO::default();
    // SAFETY: this is the structure of that class.
    unsafe { query_into(file, win::FileBasicInfo, &mut info) }?;
    Ok(info)
}

/// Where the file is now, as `\\?\C:\folder\file` or `\\?\UNC\server\share\file`.
pub(super) fn final_path(file: impl AsHandle) -> io::Result<PathBuf> {
    let mut buffer = vec![0; 512];
    loop {
        // SAFETY: the call is told the buffer's length.
        let length = unsafe { win::GetFinalPathNameByHandleW(raw(&file), buffer.as_mut_ptr(), buffer.len() as u32, 0) };
        match length as usize {
            0 => return Err(io::Error::last_os_error()),
            length if length < buffer.len() => return Ok(OsString::from_wide(&buffer[..length]).into()),
            needed => buffer.resize(needed + 1, 0),
        }
    }
}
