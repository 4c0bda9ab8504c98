//! Prints the phrases that `why -f` looks for in a log, for `rg -F -f` to look for the same.

fn main() {
    unwedge_files::input::key_phrases().for_each(|phrase| println!("{phrase}"));
}
