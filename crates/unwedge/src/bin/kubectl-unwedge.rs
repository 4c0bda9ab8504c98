//! The same program, under the name by which kubectl and oc find a plugin.

fn main() -> std::process::ExitCode {
    unwedge::main()
}
