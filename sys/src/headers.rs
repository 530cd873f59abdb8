//! Compiles claims about the libraries that are loaded at run time against their own headers.

use std::process::Command;

/// The compiler's complaints about `text`, if any.
pub fn complaints(text: &str) -> Option<String> {
    let file = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut command = Command::new("c++");
    command.args(["-std=c++17", "-fsyntax-only", "-w", "-D__HIP_PLATFORM_AMD__"]);
    match command.args(["-I/usr/local/cuda/include", "-I/opt/rocm/include"]).arg(file.path()).output() {
        Ok(output) => (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned()),
        Err(error) => Some(error.to_string()),
    }
}

/// Fails unless each of `claims` holds after `includes`. Skips the test if those do not compile without `needs`.
pub fn check_claims(includes: &str, needs: &str, claims: &[String]) {
    if complaints(includes).is_some() {
        return crate::skip(needs);
    }
    let assertions: String = claims.iter().map(|claim| format!("static_assert({claim});\n")).collect();
    if let Some(complaints) = complaints(&format!("{includes}{assertions}")) {
        panic!("{complaints}");
    }
}
