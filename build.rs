//! Fingerprints the source, since the processes of a cluster must agree on more than a version number.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cluster")]
    {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        for entry in walkdir::WalkDir::new("src").sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_some_and(|extension| extension == "rs") {
                std::fs::read_to_string(path)?.lines().for_each(|line| hash.update(line.as_bytes()));
            }
        }
        println!("cargo::rerun-if-changed=src");
        println!("cargo::rustc-env=INCX_SOURCE_HASH={:08x}", hash.digest() as u32);
    }
    Ok(())
}
