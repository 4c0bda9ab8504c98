//! Tells the build of the embedded node program where these sources are.

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::metadata=sources={}", env!("CARGO_MANIFEST_DIR"));
}
