//! Hashes the source. A proof that work can be skipped must not outlive a fix, and the processes of a cluster must
//! agree on more than a version number.

fn main() -> std::io::Result<()> {
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    for entry in walkdir::WalkDir::new("src").sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            // A checkout may have either kind of line end.
            let mut bytes = std::fs::read(entry.path())?;
            bytes.retain(|&byte| byte != b'\r');
            hash.update(&bytes);
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=INCX_SOURCE_HASH={:016x}", hash.digest());
    Ok(())
}
