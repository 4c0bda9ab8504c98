//! Finding the credentials and commands in foreign text.
//!
//! Most credentials in an error have no shape of their own, and are known by the name that they are
//! given. Scanners for source code go by shape and entropy, and miss those. So a name is judged by
//! its words, whatever joins it to its value.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex, bytes};

use crate::text::pattern;

const WITHHELD: &str = "[withheld]";

/// A name that ends in one of these holds a password, which may be any ordinary word.
const PASSWORDS: [&str; 12] = [
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "passcode",
    "pass",
    "pwd",
    "pw",
    "psk",
    "sshpass",
    "storepass",
    "keypass",
];
/// A name that ends in one of these holds a credential, unless it is only a noun in a sentence.
const CREDENTIALS: [&str; 17] = [
    "secret",
    "secrets",
    "token",
    "tokens",
    "key",
    "keys",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "creds",
    "signature",
    "sig",
    "cookie",
    "jwt",
    "sas",
    "pin",
];
/// These may follow one of those without changing what the name holds.
const ENCODINGS: [&str; 11] = [
    "data", "value", "string", "hash", "base", "b", "hex", "json", "in", "out", "plain",
];
/// A key that one of these comes before is the name of something.
const LOOKUPS: [&str; 13] = [
    "topology",
    "label",
    "taint",
    "annotation",
    "public",
    "host",
    "cache",
    "queue",
    "node",
    "pod",
    "volume",
    "object",
    "match",
];

/// How likely a name's value is to be a credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sensitivity {
    None,
    /// The name is also an everyday word, such as `token` or `key`.
    Possible,
    Certain,
}

/// Whether a field with this name and this value holds a credential.
pub fn is_credential(name: &str, value: &str) -> bool {
    match sensitivity(name) {
        Sensitivity::None => false,
        Sensitivity::Possible => !is_key_of_something(name, value),
        Sensitivity::Certain => true,
    }
}

fn sensitivity(name: &str) -> Sensitivity {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Z]?[a-z]+|[A-Z]+"));
    let mut words: Vec<String> = WORD
        .find_iter(name)
        .map(|word| word.as_str().to_lowercase())
        .collect();
    while words
        .last()
        .is_some_and(|word| ENCODINGS.contains(&word.as_str()))
    {
        words.pop();
    }

    let Some((last, before)) = words.split_last() else {
        return Sensitivity::None;
    };
    // Names in one case, such as PGPASSWORD and accountkey, have no boundary between their words.
    let is_compound = [
        "password",
        "passwd",
        "pwd",
        "secret",
        "token",
        "key",
        "phrase",
        "dockerconfigjson",
    ]
    .iter()
    .any(|ending| last.ends_with(ending) && last != ending);
    let is_lookup = last.starts_with("key")
        && before
            .last()
            .is_some_and(|word| LOOKUPS.contains(&word.as_str()));

    if is_lookup || before.first().is_some_and(|word| word == "no") {
        Sensitivity::None
    } else if PASSWORDS.contains(&last.as_str()) || is_compound {
        Sensitivity::Certain
    } else if !CREDENTIALS.contains(&last.as_str()) {
        Sensitivity::None
    } else if before.is_empty() {
        Sensitivity::Possible
    } else {
        Sensitivity::Certain
    }
}

/// Labels, taints and work queues have keys too, and a Secret has a name: `app`, `example.com/zone`
/// or `shop/db`.
fn is_key_of_something(name: &str, value: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[a-z-]+|[a-z\d.-]+/[\w./-]+)$"));
    static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[a-z\d.-]+/[a-z\d.-]+$"));
    (name.eq_ignore_ascii_case("key") && NAME.is_match(value))
        || (name == "secret" && PATH.is_match(value))
}

/// Whether a text has a credential in it that its shape or its name gives away. An id that only
/// looks random does not.
pub fn has_credential(text: &str) -> bool {
    let line = crate::text::plain(text);
    withhold_named(&withhold_shapes(&line)) != line
}

/// Replaces every command, environment and credential in one line.
pub(crate) fn withhold(line: &str) -> String {
    withhold_random(&withhold_named(&withhold_shapes(line)))
}

fn withhold_shapes(line: &str) -> String {
    // With Unicode's classes these would take megabytes, and tens of milliseconds at every start.
    static RULES: LazyLock<[(bytes::Regex, &str); SHAPES.len()]> = LazyLock::new(|| {
        SHAPES.map(|(source, replacement)| {
            let rule = bytes::RegexBuilder::new(source).unicode(false).build();
            (
                rule.expect("the patterns are constants, and tested"),
                replacement,
            )
        })
    });

    let mut text = line.as_bytes().to_vec();
    for (rule, replacement) in RULES.iter() {
        text = rule.replace_all(&text, replacement.as_bytes()).into_owned();
    }
    String::from_utf8_lossy(&text).into_owned()
}

/// What is known by its shape or its place, each with its replacement.
const SHAPES: [(&str, &str); 20] = [
    // Nothing says where a dumped spec or command ends, so everything up to the last bracket goes.
    (
        concat!(
            r"(?i)(?:&?\b(?:v1\.)?(?:Container|Probe|ExecAction|LifecycleHandler|PodSpec)\{",
            r#"|\b\w*(?:command|cmd|args|env)\\*"?\s?[:=]\s?\\*"?\[|hook \(\["#,
            r"|\b(?:exec|execsync)\b[^\[]{0,90}\[)(?:.*[\]}]|.*)",
        ),
        WITHHELD,
    ),
    (r"(?i)\bcommand '.*", "command [withheld]"),
    (
        r#"(?i)\b(\w*(?:command|cmd|cmdline|proctitle))=\\*".*"#,
        "$1=[withheld]",
    ),
    (
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:.*?-----END[A-Z ]*-----|.*)",
        WITHHELD,
    ),
    // A password in a URL may have any character in it. What ends in a digest is an image.
    (
        r"://[^/\s:@]*:\S*@((?:[^s\s]|s[^h]|sh[^a]|sha[^25]))",
        "://[withheld]@$1",
    ),
    (r"://[^/\s@]+@", "://[withheld]@"),
    (
        r#"\b([\w.-]+)[:/][^\s"'/]+@((?:tcp|unix)\(|//|[\w.-]+:\d{2,5}\b)"#,
        "$1:[withheld]@$2",
    ),
    (
        r"(hooks\.slack\.com/services/|/api/webhooks/|api\.telegram\.org/bot)[\w/:-]+",
        "$1[withheld]",
    ),
    (
        r#"(?i)\b((?:set-)?cookie\\*"?: ?\[?\\*"?)[\w.-]+=[^\s"]*(?: [\w.-]+=[^\s"]*)*"#,
        "$1[withheld]",
    ),
    (
        r#"(?i)(authorization\\*["']?[:=] ?\[?\\*["']?[a-z][\w-]*) [^\s"'\\]+"#,
        "$1 [withheld]",
    ),
    (
        r"(?i)\b(bearer|basic) [\w.~+/=-]*[\d+/=][\w.~+/=-]*",
        "$1 [withheld]",
    ),
    (
        r#"(?i)((?:string|binary)?data\\*": ?)\{[^}]*\}?"#,
        "$1[withheld]",
    ),
    // Connection strings and Go's structs do not quote a password with a space in it.
    (
        r#"(?i)(; ?(?:password|pwd)=)[^;"'{][^;]*;"#,
        "$1[withheld];",
    ),
    (
        r#"([ {]\w*Pass(?:word|phrase):)[^\s"'][^{}]*?( [A-Z]\w*:|\})"#,
        "$1[withheld]$2",
    ),
    (
        r"(\b(?:login \S+ password|mc (?:alias set|config host add) \S+ \S+ \S+) )\S+",
        "$1[withheld]",
    ),
    // curl's and smbclient's user with its password.
    (
        concat!(
            r"((?: -[uU]|--user|--proxy-user|--\w*-?creds",
            r#"|\buser(?:name)?)[ =]["']?[\w.\\/@-]+[:%])[^\s,]*[^\s,\d][^\s,]*"#,
        ),
        "$1[withheld]",
    ),
    // Programs whose password follows a flag of one letter.
    (
        concat!(
            r"(\b(?:(?:mysql\w*|mariadb\w*|sshpass|mongo\w*|login)\b.*? -p",
            r"|(?:ipmitool|sqlcmd)\b.*? -P|redis-cli\b.*? -a|ldap\w+\b.*? -w) ?)(?:'[^']*'",
            r#"|"[^"]*"|\S+)"#,
        ),
        "$1[withheld]",
    ),
    // A setting whose name and value are given apart, as by iscsiadm or in a list of variables.
    (
        concat!(
            r"(?i)((?:password|passwd|secret|token|[a-z_.-]key)\w*(?:\\+n|</name>",
            r#"|[\\", ])*(?:-v |--value[ =]|<?value\\*"?[:>] ?))(?:\\*"[^"]*"|[^\s<]+)"#,
        ),
        "$1[withheld]",
    ),
    (
        r#"(?i)\b((?:identified by|password) )(?:(?:'[^']*')+|\\*"[^"]*")"#,
        "$1[withheld]",
    ),
    // Tokens that say whose they are, a JSON web token, a Ceph key and a bootstrap token.
    (
        concat!(
            r"\b(?:(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k_(?:live|test)_|sk-",
            r"|hv[sb]\.|dckr_pat_|npm_|ya29\.|sha256~|AGE-SECRET-KEY-|AIza)[\w.-]{16,}",
            r"|A[KS]IA\w{16,}(?::[\w/+]+)?|eyJ[\w-]{8,}\.[\w.-]+|AQ[\w+/]{36}==",
            r"|[a-z\d]{6}\.[a-z\d]{16}\b)",
        ),
        WITHHELD,
    ),
];

/// Withholds each value whose name says that it is a credential.
fn withhold_named(text: &str) -> String {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r#"(?<name>-{0,2}[A-Za-z_][[:word:].-]*)(?<joint>\\*["']?\]? ?(?:=>|[=:]) ?|%3[Dd]"#,
            r"|>| is | was | +)",
        ))
    });

    let mut kept = String::new();
    let mut copied = 0;
    let mut at = 0;
    while let Some(found) = NAMED.captures_at(text, at) {
        at = found.get_match().end();
        if let Some(value) = secret_after(&found, &text[at..]) {
            kept.push_str(&text[copied..at + value.start]);
            kept.push_str(WITHHELD);
            at += value.end;
            copied = at;
        }
    }
    kept + &text[copied..]
}

/// Where in `rest` the value of the name that was `found` is, if it is a credential.
fn secret_after(found: &Captures<'_>, rest: &str) -> Option<Range<usize>> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:[A-Z]?[a-z']+|[A-Z]{2,4}|\d{1,3})[:,.;]?$"));
    static PLAIN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:[a-z\d.:/_~-]*|[A-Z]*(?:[A-Z]?[a-z]+)*)[:,.;]?$"));
    static FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:/[a-z\d._-]+){2,}$"));

    let name = &found["name"];
    let joint = &found["joint"];
    if sensitivity(name) == Sensitivity::None
        || rest.starts_with(WITHHELD)
        || rest.starts_with("//")
    {
        return None;
    }

    let range = extent(rest, joint == ">")?;
    let value = &rest[range.clone()];
    let is_quoted = range.start > 0;
    let is_secret = match joint.trim() {
        _ if FILE.is_match(value) => false,
        "" if name.starts_with('-') => !value.starts_with('-'),
        // In a sentence, only what is neither a word nor the name of an object.
        "" | "is" | "was" => {
            value.len() >= 8 && !PLAIN.is_match(value) && !value.contains(['=', '(', '"'])
        }
        // "cannot get the token: connection refused"
        _ if joint.ends_with(": ") && !is_quoted && WORD.is_match(value) => {
            PASSWORDS.contains(&name) && !["YES", "NO"].contains(&value)
        }
        _ => is_credential(name, value),
    };
    is_secret.then_some(range)
}

/// Where the value at the start of `text` is, without its quotes.
fn extent(text: &str, is_markup: bool) -> Option<Range<usize>> {
    static QUOTE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^[bu]?(\\*["'`])"#));
    static BRACKET: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:&?[[:word:].\[\]]*?[\[{]|<)"));
    // An unquoted value may have a comma in it, so only the next option ends it.
    static END: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"[,&;][A-Za-z][[:word:]-]*[=:]|(?:\\*["']|[\]}),;:])*(?:\s|$)"#)
    });

    let range = if is_markup {
        0..text.find("</")?
    } else if let Some(opening) = QUOTE.captures(text) {
        let start = opening.get_match().end();
        let is_closing = |(at, _): &(usize, &str)| !text[..start + at].ends_with('\\');
        let closing = text[start..].match_indices(&opening[1]).find(is_closing);
        start..closing.map_or(text.len(), |(at, _)| start + at)
    } else if let Some(opening) = BRACKET.find(text) {
        let after = opening.end() + closing_bracket(&text[opening.end()..]);
        0..after + END.find(&text[after..])?.start()
    } else {
        0..END.find(text)?.start()
    };
    Some(range).filter(|range| !range.is_empty())
}

/// The length of `text` up to and including the bracket that closes one that was opened before it.
fn closing_bracket(text: &str) -> usize {
    let mut depth = 1;
    for (at, bracket) in text.match_indices(['[', '{', '<', ']', '}', '>']) {
        depth += if matches!(bracket, "[" | "{" | "<") {
            1
        } else {
            -1
        };
        if depth == 0 {
            return at + 1;
        }
    }
    text.len()
}

/// Withholds long runs of mixed case and digits. Ids and digests have one case, and identifiers are
/// made of words.
fn withhold_random(text: &str) -> String {
    static RUN: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9+]{20,}=*"));
    static WORDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Z]?[a-z]{3,}"));

    let replace = |found: &Captures<'_>| {
        let run = &found[0];
        let has = |test: fn(&u8) -> bool| run.as_bytes().iter().any(test);
        let is_mixed =
            has(u8::is_ascii_digit) && has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
        let in_words: usize = WORDS.find_iter(run).map(|word| word.len()).sum();
        if is_mixed && in_words * 3 < run.len() * 2 {
            WITHHELD.to_owned()
        } else {
            run.to_owned()
        }
    };
    RUN.replace_all(text, replace).into_owned()
}
