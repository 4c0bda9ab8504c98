//! Tells the `unwedge` crate where these sources are and when they change, so that it can build a
//! static copy to embed.

fn main() {
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rerun-if-changed=src");
    println!("cargo::metadata=sources={}", env!("CARGO_MANIFEST_DIR"));
}
