//! Every public item of the last release, used as a caller could have used it. The test is that this
//! compiles. `release/api` writes the list.
#![cfg(target_os = "linux")]
#![allow(unused, irrefutable_let_patterns, clippy::all, clippy::pedantic)]

/// A value of whatever type is wanted, for code that never runs.
fn any<T>() -> T {
    unreachable!()
}

include!("api.rs");
