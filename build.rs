//! Hashes the source of all three crates. A proof that work can be skipped must not outlive a fix, and the processes of
//! a cluster must agree on more than a version number.

use std::env::{self, VarError};
use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    for folder in ["src".to_owned(), source_of("storage")?, source_of("dbt")?] {
        // Each crate's files are hashed apart, so that the order is the same wherever its folder is.
        let entries = walkdir::WalkDir::new(&folder).sort_by_file_name().min_depth(1).into_iter();
        for entry in entries.filter_entry(|entry| !entry.path().join("Cargo.toml").exists()) {
            let path = entry?.into_path();
            if path.is_file() && path.extension().is_some_and(|extension| extension == "rs" || extension == "sql") {
                // A checkout may have either kind of line end.
                let mut bytes = std::fs::read(path)?;
                bytes.retain(|&byte| byte != b'\r');
                hash.update(&bytes);
            }
        }
        println!("cargo::rerun-if-changed={folder}");
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=INCX_SOURCE_HASH={:016x}", hash.digest());
    Ok(())
}

/// The folder of a member crate: under `src` in a checkout, and where its own build script says once it is packaged.
/// A checkout must not ask that script, whose answer Cargo keeps even if the checkout is moved or copied.
fn source_of(member: &str) -> Result<String, VarError> {
    let nested = format!("src/{member}");
    if Path::new(&nested).is_dir() {
        Ok(nested)
    } else {
        env::var(format!("DEP_INCX_{}_SOURCE", member.to_uppercase()))
    }
}
