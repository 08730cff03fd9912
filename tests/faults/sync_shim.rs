//! Preloaded into the gateway, this plays a slow device. A kill cannot show a missing sync, since
//! the page cache outlives the process; a copy of only what was synced can.
//!
//! Each sync of a file copies it to the folder `SHIM_DEVICE`, under its inode number. With
//! `SHIM_DROP` set, `fdatasync` does nothing, as if the call had been removed from the code. While the
//! file `SHIM_FAIL` exists, it fails.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    time::Duration,
};

/// How long a sync takes. If the gateway sent an acknowledgement before syncing, it would arrive well within
/// this time.
const DEVICE_LATENCY: Duration = Duration::from_millis(20);
const RTLD_NEXT: isize = -1;

unsafe extern "C" {
    fn dlsym(handle: isize, symbol: *const c_char) -> *mut c_void;
}

fn sync(real: &CStr, descriptor: c_int) -> c_int {
    let path = format!("/proc/self/fd/{descriptor}");
    let is_in_store =
        fs::read_link(&path).is_ok_and(|target| target.components().any(|part| part.as_os_str() == "store"));
    if is_in_store
        && let Some(device) = std::env::var_os("SHIM_DEVICE")
        && let Ok(file) = fs::metadata(&path)
        && let Ok(content) = fs::read(&path)
    {
        std::thread::sleep(DEVICE_LATENCY);
        let copy = Path::new(&device).join(file.ino().to_string());
        let draft = Path::new(&device).with_extension(file.ino().to_string());
        if fs::write(&draft, content).and_then(|()| fs::rename(draft, copy)).is_err() {
            return -1;
        }
    }
    // SAFETY: both names are libc functions of exactly this type.
    let real: extern "C" fn(c_int) -> c_int = unsafe { std::mem::transmute(dlsym(RTLD_NEXT, real.as_ptr())) };
    real(descriptor)
}

#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    sync(c"fsync", descriptor)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    if std::env::var_os("SHIM_FAIL").is_some_and(|trigger| Path::new(&trigger).exists()) {
        return -1;
    }
    if std::env::var_os("SHIM_DROP").is_some() { 0 } else { sync(c"fdatasync", descriptor) }
}
