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
