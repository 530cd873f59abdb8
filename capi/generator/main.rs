//! The build script: reads `table/`, and writes what is made from it into `OUT_DIR`.

mod calls;
mod generic;
mod headers;
mod library;
mod parse;
mod table;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    for input in ["table", "include", "src/beyond_rust.c"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let write = |name: &str, text: String| {
        let path = out.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&out))?;
        fs::write(path, text)
    };

    let mut parser = parse::Parser::default();
    parser.read(Path::new("table/types.txt"))?;
    let standard = parser.read_directory(Path::new("table/shmem"))?;
    let extensions = parser.read_directory(Path::new("table/shmemx"))?;
    let all = [standard.as_slice(), &extensions].concat();

    write("routines.rs", library::routines(&all))?;
    write("names.s", library::names(&all))?;
    write("constants.rs", library::constants(&all))?;
    write("exports.map", library::exports(&all))?;
    write("calls.inc", calls::calls(&all))?;
    write("types.inc", calls::types(&parser.types))?;

    // `make install` copies this directory whole, so a header of an earlier build must not stay in it.
    if out.join("include").exists() {
        fs::remove_dir_all(out.join("include"))?;
    }
    for (name, text) in headers::all(&standard, &extensions) {
        write(&format!("include/{name}"), text)?;
    }
    for entry in fs::read_dir("include/oxshmem")? {
        let path = entry?.path();
        write(&path.to_string_lossy(), fs::read_to_string(&path)?)?;
    }

    cc::Build::new().include(out.join("include")).file("src/beyond_rust.c").compile("beyond_rust");
    Ok(())
}
