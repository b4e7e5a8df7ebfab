//! Hashes the source of all three crates. A proof that work can be skipped must not outlive a fix, and the processes of
//! a cluster must agree on more than a version number.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    // The other crates are under `src` in a checkout, and elsewhere once packaged.
    for folder in ["src".into(), std::env::var("DEP_INCX_STORAGE_SOURCE")?, std::env::var("DEP_INCX_DBT_SOURCE")?] {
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
