//! The program.

fn main() -> std::process::ExitCode {
    unwedge::main()
}
