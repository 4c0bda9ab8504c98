//! Tells the `unwedge` crate where these sources are and when they change, so that it can build a static copy to embed.

use std::path::Path;

fn main() {
    for source in
        ["Cargo.toml", "src", "../protocol/src", "../../Cargo.lock"].into_iter().filter(|path| Path::new(path).exists())
    {
        println!("cargo::rerun-if-changed={source}");
    }
    println!("cargo::metadata=sources={}", env!("CARGO_MANIFEST_DIR"));
}
