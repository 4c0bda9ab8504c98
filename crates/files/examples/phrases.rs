//! Prints the phrases that `why -f` looks for in a log, for `rg -F -f` to look for the same.

fn main() {
    for phrase in unwedge_files::input::key_phrases() {
        println!("{phrase}");
    }
}
