//! The program that `unwedge` sends to a node.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    unwedge_node::run()
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("unwedge-node runs only on Linux; build it with --target x86_64-unknown-linux-musl");
    ExitCode::from(2)
}
