//! Who may read a new file. It inherits that from its folder, as is the custom here, unless it holds a secret.

use std::ffi::c_void;
use std::fs::{self, File};
use std::io;
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::null_mut;

use windows_sys::Wdk::Storage::FileSystem as nt;
use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{GetTokenInformation, TOKEN_QUERY, TOKEN_USER, TokenUser};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::dir::READ_AND_WRITE;
use super::errors::check;
use super::handle::{Open, raw};
use super::names::{new_name, terminated};
use super::paths::open_parent;

const GROUP_AND_OTHERS: u32 = 0o077;

/// Creates a file, open to read and write. Fails if the name is taken.
///
/// If `mode` gives others no rights, only we, the system and the administrators can read it.
pub(crate) fn create_file_with_mode(path: &Path, mode: u32) -> io::Result<File> {
    let (folder, name) = open_parent(path)?;
    if mode & GROUP_AND_OTHERS != 0 {
        return folder.create_file(name);
    }
    let descriptor = private_descriptor()?;
    // SAFETY: the descriptor is freed only at the end of this function.
    let how = unsafe { Open::new(READ_AND_WRITE).secured_by(descriptor.0.cast()) };
    how.with(nt::FILE_NON_DIRECTORY_FILE).at(&folder, &new_name(name)?)
}

/// Creates a file that is as private as its folder. Fails if the name is taken.
pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).open(path)
}

pub(crate) fn create_folder_with_mode(path: &Path, _mode: u32) -> io::Result<()> {
    fs::create_dir(path)
}

/// The permission bits that new files lack, as their modes are reported here.
pub(crate) fn umask() -> u32 {
    GROUP_AND_OTHERS
}

/// Memory that a call has allocated for us.
struct Allocated(*mut c_void);

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: it came from `LocalAlloc`, or is null.
        unsafe { LocalFree(self.0) };
    }
}

fn private_descriptor() -> io::Result<Allocated> {
    // Nothing is inherited. The owner is named too, since a server may know us as another user.
    let text = terminated(format!("D:P(A;;FA;;;{})(A;;FA;;;OW)(A;;FA;;;SY)(A;;FA;;;BA)", own_sid()?));
    let mut descriptor = Allocated(null_mut());
    // SAFETY: the text ends in NUL, and the size is optional.
    check(unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorW(
            text.as_ptr(),
            SDDL_REVISION_1,
            &mut descriptor.0,
            null_mut(),
        )
    })?;
    Ok(descriptor)
}

/// Our user's id, as in `S-1-5-21-…`.
fn own_sid() -> io::Result<String> {
    let mut token = null_mut();
    // SAFETY: the call only fills in the handle, which is then ours alone.
    let token = unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        OwnedHandle::from_raw_handle(token)
    };
    // The structure is followed by the id, which has at most 68 bytes.
    let mut user = [0u64; 16];
    let mut size = size_of_val(&user) as u32;
    let mut text = null_mut();
    // SAFETY: the buffer is aligned, the first call is told its size, and fills it with what the second reads.
    unsafe {
        check(GetTokenInformation(raw(&token), TokenUser, user.as_mut_ptr().cast(), size, &mut size))?;
        check(ConvertSidToStringSidW((*user.as_ptr().cast::<TOKEN_USER>()).User.Sid, &mut text))?;
    }
    let _allocated = Allocated(text.cast());
    // SAFETY: the text ends in NUL, and nothing after that is read.
    let units: Vec<u16> = (0..).map(|index| unsafe { *text.add(index) }).take_while(|&unit| unit != 0).collect();
    Ok(String::from_utf16_lossy(&units))
}
