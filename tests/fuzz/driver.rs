//! Hands a fuzz target to libFuzzer.

use std::{
    ffi::{CString, c_char, c_int},
    sync::OnceLock,
};

use crate::targets::Target;

static TARGET: OnceLock<Target> = OnceLock::new();

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *mut *mut c_char,
        try_one: extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// A panic cannot unwind out of this. It aborts, and libFuzzer saves the input.
extern "C" fn try_one(data: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer passes a live allocation of this length, also when that is 0.
    TARGET.wait()(unsafe { std::slice::from_raw_parts(data, length) });
    0
}

pub fn fuzz(target: Target, flags: &[String]) {
    TARGET.get_or_init(|| target);
    let words = ["fuzz"].into_iter().chain(flags.iter().map(String::as_str));
    let mut words: Vec<_> = words.map(|word| CString::new(word).unwrap().into_raw()).collect();
    // SAFETY: the count is that of the words, which are never freed.
    unsafe { LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut words.as_mut_ptr(), try_one) };
}
