//! The input of `why -f`.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use unwedge_core::facts::{Facts, Interest, Object};
use unwedge_files::input::{Limits, Reader};

use crate::cli::{OVERDUE, ScopeFlags, Why};

/// A scan that ends sooner than this shows no progress bar.
const QUICK: Duration = Duration::from_millis(500);

pub fn read(why: &Why) -> Result<Vec<Facts>> {
    if why.scope.selector.is_some() {
        bail!(
            "-l does not work with -f, because logs and tables have no labels; use -n, --node or \
             names"
        );
    }

    let start = Instant::now();
    let total = why.files.iter().map(|path| size(path)).sum();
    let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden());
    bar.set_style(ProgressStyle::with_template(if total > 0 {
        "{wide_bar} {bytes} of {total_bytes}"
    } else {
        "{spinner} {bytes}"
    })?);
    let shown = std::sync::Once::new();
    let progress = |bytes| {
        if start.elapsed() > QUICK {
            shown.call_once(|| bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
        bar.inc(bytes);
    };
    let mut reader = Reader::new(Limits::default(), &progress);

    let read = |path: &std::path::PathBuf| {
        if path == "-" {
            reader.read_stream("stdin", &mut io::stdin().lock())
        } else {
            reader.read_path(path)
        }
    };
    let result = why.files.iter().try_for_each(read);
    bar.finish_and_clear();
    result?;

    let mut all = reader.finish(jiff::Timestamp::now(), why.scope.overdue.unwrap_or(OVERDUE))?;
    for facts in &mut all {
        facts.overdue = why.scope.overdue.unwrap_or(facts.overdue);
        facts.hazards |= why.hazards;
        let before = unwedge_core::diagnose(facts).affected().count();
        for object in &mut facts.objects {
            narrow(object, &why.scope);
        }
        if let hidden @ 1.. =
            before.saturating_sub(unwedge_core::diagnose(facts).affected().count())
        {
            facts.gap(format!(
                "the scope that was given leaves out {}",
                unwedge_core::text::count(hidden, "stuck object")
            ));
        }
    }

    let is_named = |object: &Object| object.interest != Interest::Related;
    if !why.scope.words.is_empty() && !all.iter().flat_map(|facts| &facts.objects).any(is_named) {
        bail!("the input does not show {}", why.scope.words.join(" "));
    }
    Ok(all)
}

fn size(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
            .map(|entry| size(&entry.path()))
            .sum(),
        Err(_) => path.metadata().map_or(0, |metadata| metadata.len()),
    }
}

/// What the input does not say of an object is no reason to leave it out.
fn narrow(object: &mut Object, scope: &ScopeFlags) {
    let namespace = if object.is("Namespace") {
        Some(object.id.name.as_str())
    } else {
        object.id.namespace.as_deref()
    };
    let differs = |asked: &Option<String>, actual: Option<&str>| {
        asked
            .as_deref()
            .zip(actual)
            .is_some_and(|(asked, actual)| asked != actual)
    };

    let is_kind = |word: &String| {
        word.trim_end_matches('s')
            .eq_ignore_ascii_case(&object.id.kind)
    };
    let is_named = scope
        .words
        .iter()
        .any(|word| word.rsplit('/').next() == Some(&object.id.name));
    let is_asked = match &scope.words[..] {
        [] => true,
        [word] => is_named || is_kind(word),
        _ => is_named,
    };
    if !is_asked || differs(&scope.namespace, namespace) || differs(&scope.node, object.node()) {
        object.interest = Interest::Related;
    } else if is_named {
        object.interest = Interest::Named;
    }
}
