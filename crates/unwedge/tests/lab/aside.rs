//! Runs the guest's test beside the others, in a child process with a lab of its own.
//!
//! An emulated guest keeps one core busy for as long as all the other tests take, and they would
//! see its faults and its agent if it were in their cluster.

use std::io::{self, Write};
use std::process::{Command, Output};
use std::thread::JoinHandle;

const MARK: &str = "LAB_ASIDE";

pub fn is_child() -> bool {
    std::env::var_os(MARK).is_some()
}

pub struct Aside(JoinHandle<Output>);

impl Aside {
    /// The child gets the same filter and options.
    pub fn start() -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(std::env::args_os().skip(1)).env(MARK, "1");
        Self(std::thread::spawn(move || child.output().unwrap()))
    }

    /// Prints the child's results, and returns whether it passed.
    pub fn finish(self) -> bool {
        let output = self.0.join().unwrap();
        io::stderr().write_all(&output.stderr).unwrap();
        io::stdout().write_all(&output.stdout).unwrap();
        output.status.success()
    }
}
