//! The name by which kubectl and oc find a plugin. It only starts `unwedge`, so that the program
//! is built and stored once.

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, io};

fn main() -> ExitCode {
    let program = beside_this_one().unwrap_or_else(|| "unwedge".into());
    run(Command::new(&program).args(env::args_os().skip(1))).unwrap_or_else(|error| {
        eprintln!(
            "error: cannot run {}: {error}; keep unwedge beside kubectl-unwedge, or on the PATH",
            program.display()
        );
        ExitCode::from(2)
    })
}

fn beside_this_one() -> Option<PathBuf> {
    let name = format!("unwedge{}", env::consts::EXE_SUFFIX);
    let path = env::current_exe()
        .ok()?
        .canonicalize()
        .ok()?
        .with_file_name(name);
    path.exists().then_some(path)
}

/// The program takes this one's place, and so gets its signals.
#[cfg(unix)]
fn run(command: &mut Command) -> io::Result<ExitCode> {
    Err(std::os::unix::process::CommandExt::exec(command))
}

#[cfg(not(unix))]
fn run(command: &mut Command) -> io::Result<ExitCode> {
    let code = command
        .status()?
        .code()
        .and_then(|code| u8::try_from(code).ok());
    Ok(code.unwrap_or(2).into())
}
