//! How a test of an optional part says that it could not run.

use std::io::Write;

/// Says that the current test was skipped because it `needs` something, such as a package.
///
/// # Panics
/// If `OXSHMEM_TEST_NO_SKIP` is set, as it is in CI.
pub fn skip(needs: &str) {
    let message = format!("{}: skipped: needs {needs}", std::thread::current().name().unwrap_or("a test"));
    assert!(std::env::var_os("OXSHMEM_TEST_NO_SKIP").is_none(), "{message}");
    // Not `eprintln!`, whose output the test harness hides for a test that passes.
    _ = writeln!(std::io::stderr(), "{message}");
}
