//! What identifies this machine and our user, and the system's clock.

use std::path::PathBuf;
use std::ptr::null_mut;
use std::time::Duration;

use windows_sys::Win32::Foundation::ERROR_SUCCESS;
use windows_sys::Win32::System::Registry::{HKEY_LOCAL_MACHINE, RRF_RT_REG_SZ, RegGetValueW};
use windows_sys::Win32::System::SystemInformation::{
    ComputerNamePhysicalDnsHostname, GetComputerNameExW, GetTickCount64,
};
use windows_sys::w;

use super::names::until_nul;
use crate::platform::NO_OWNER;

pub(crate) fn host_name() -> String {
    // No name in DNS is longer.
    let mut name = [0; 256];
    let mut length = name.len() as u32;
    // SAFETY: the call is told the buffer's length.
    unsafe { GetComputerNameExW(ComputerNamePhysicalDnsHostname, name.as_mut_ptr(), &mut length) };
    until_nul(&name).to_string_lossy().into_owned()
}

/// Text that stays the same for as long as this system is installed.
pub(crate) fn machine_id() -> Option<String> {
    let mut id = [0u16; 64];
    let mut size = size_of_val(&id) as u32;
    let key = w!(r"SOFTWARE\Microsoft\Cryptography");
    let value = w!("MachineGuid");
    // SAFETY: both names end in NUL, and the call is told the buffer's size.
    let status = unsafe {
        RegGetValueW(HKEY_LOCAL_MACHINE, key, value, RRF_RT_REG_SZ, null_mut(), id.as_mut_ptr().cast(), &mut size)
    };
    (status == ERROR_SUCCESS).then(|| until_nul(&id).to_string_lossy().into_owned())
}

/// Text that is the same for processes to which a file's id means the same file.
///
/// Windows has no id for a boot, and needs none here: a volume keeps its serial number from one to the next.
pub(crate) fn boot_id() -> Option<String> {
    Some(format!("{} {}", machine_id()?, host_name()))
}

pub(crate) fn user_id() -> u32 {
    NO_OWNER
}

pub(crate) fn group_id() -> u32 {
    NO_OWNER
}

/// Not even an administrator can give a file the owner that Unix recorded.
pub fn is_root() -> bool {
    false
}

pub(crate) fn user_credential_store() -> Option<PathBuf> {
    None
}

/// A clock that never steps, and that goes on through suspend.
pub fn since_boot() -> Duration {
    // SAFETY: the call has no preconditions.
    Duration::from_millis(unsafe { GetTickCount64() })
}
