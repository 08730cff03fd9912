//! The one way for a test to say that it cannot run on this machine.

/// Says why a test is left out. With `CI` set, it fails the test instead, since CI must run every test.
///
/// It does not end the test, so the caller must return after calling it.
#[track_caller]
pub fn skip(reason: &str) {
    let is_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!is_ci, "CI is set, so no test may be skipped: {reason}");
    eprintln!("SKIPPED: {reason}");
}
