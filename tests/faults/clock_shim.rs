//! Preloaded into the gateway, this sets the system's clock a year ahead while the file `SHIM_AHEAD` exists.

#![allow(unsafe_code)]

use std::{
    ffi::{c_char, c_int, c_void},
    path::Path,
};

const RTLD_NEXT: isize = -1;
const CLOCK_REALTIME: c_int = 0;
const YEAR_S: i64 = 365 * 24 * 3600;

unsafe extern "C" {
    fn dlsym(handle: isize, symbol: *const c_char) -> *mut c_void;
}

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int {
    // SAFETY: The libc function of this name has exactly this type.
    let real: extern "C" fn(c_int, &mut [i64; 2]) -> c_int =
        unsafe { std::mem::transmute(dlsym(RTLD_NEXT, c"clock_gettime".as_ptr())) };
    let outcome = real(clock, time);
    if clock == CLOCK_REALTIME && std::env::var_os("SHIM_AHEAD").is_some_and(|file| Path::new(&file).exists())
    {
        time[0] += YEAR_S;
    }
    outcome
}
