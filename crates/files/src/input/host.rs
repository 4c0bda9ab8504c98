//! What a node's own tools show: `ps`, strace, mount tables, and the files of procfs in a sosreport.
//!
//! A process is never quoted, since its line ends in its command.

use unwedge_core::Cause;

use super::mention::Key;
use super::notebook::{Note, Sighting, Sign};
use super::paste::Paste;
use super::stamp::Stamp;
use super::{capture, re};

/// Reads the members of a bundle whose content says nothing without their path. Returns whether this is one.
pub(super) fn read_member(paste: &mut Paste<'_>, name: &str) -> bool {
    let name = name.replace('\\', "/");
    let text = paste.text.clone();
    note_capture(paste, &name, &text);
    if let Some(found) = re!(r"^(.*?)/?\bproc/(\d+)/(\w+)$").captures(&name) {
        let (Ok(pid), root) = (found[2].parse(), found[1].to_owned()) else {
            return false;
        };
        let process = Key::Process(root, pid);
        match &found[3] {
            "cgroup" => pod_of(&text)
                .into_iter()
                .for_each(|pod| paste.note(0, Note::Link(process.clone(), pod))),
            "status" if re!(r"(?m)^State:\s+D").is_match(&text) => {
                let short = capture(re!(r"(?m)^Name:\s+(\S+)"), &text).unwrap_or_default();
                paste.note(
                    0,
                    Note::Sign(
                        Sign::seen(process, Cause::ProcessUnkillable),
                        format!("process {pid} ({short}) is in uninterruptible sleep"),
                    ),
                );
            }
            "stack" | "wchan" if text.contains("refrigerator") => paste.note(
                0,
                Note::Sign(
                    Sign::seen(process, Cause::CgroupFrozen),
                    format!("process {pid} waits in the freezer"),
                ),
            ),
            "mountinfo" => mounts(paste, &text, Some(pid)),
            _ => {}
        }
        return true;
    }
    let is_freezer = name.ends_with("/freezer.state") && text.starts_with('F')
        || name.ends_with("/cgroup.freeze") && text.starts_with('1');
    if let Some(pod) = pod_of(&name).filter(|_| is_freezer) {
        paste.note(
            0,
            Note::Sign(
                Sign::seen(pod, Cause::CgroupFrozen),
                "the pod's cgroup is frozen".to_owned(),
            ),
        );
    }
    let Some((root, path)) = name.split_once("sys/fs/cgroup/") else {
        return false;
    };
    // Most releases of sos save no cgroup of a process, so this is what ties a row of `ps` to its pod.
    if let Some(pod) = pod_of(path).filter(|_| path.ends_with("/cgroup.procs")) {
        for pid in text.lines().filter_map(|line| line.parse().ok()) {
            paste.note(
                0,
                Note::Link(
                    Key::Process(root.trim_end_matches('/').to_owned(), pid),
                    pod.clone(),
                ),
            );
        }
    }
    true
}

fn pod_of(text: &str) -> Option<Key> {
    capture(re!("pod(<uid>)"), text).map(Key::uid)
}

/// must-gather has a file for the time, sosreport the output of `date`, and troubleshoot.sh puts it in its folder's name.
fn note_capture(paste: &mut Paste<'_>, name: &str, text: &str) {
    let stated = match name.rsplit('/').next() {
        Some("timestamp") => Stamp::dated(&text.replacen(" +", "+", 1).replacen(" -", "-", 1))
            .and_then(|(at, _)| at.timestamp()),
        Some("date_--utc") => ["%a %b %e %H:%M:%S UTC %Y", "%a %b %e %I:%M:%S %p UTC %Y"]
            .iter()
            .find_map(|format| {
                jiff::tz::TimeZone::UTC
                    .to_timestamp(jiff::civil::DateTime::strptime(format, text.trim()).ok()?)
                    .ok()
            }),
        _ => None,
    };
    // The name is in the collector's own zone, so the cluster's heartbeats are better where there are any.
    let named = || {
        capture(
            re!(r"support-bundle-(\d{4}-\d\d-\d\dT\d\d_\d\d_\d\d)"),
            name,
        )
        .and_then(|time| Stamp::dated(&time.replace('_', ":"))?.0.timestamp())
    };
    paste.notebook.captured = paste.notebook.captured.max(stated);
    paste.notebook.named_time = paste.notebook.named_time.or_else(named);
}

pub(super) fn read(paste: &mut Paste<'_>, name: &str) {
    let text = paste.text.clone();
    let root = name
        .split_once("sos_commands/")
        .map_or("", |(root, _)| root.trim_end_matches('/'));
    // `ps aux`, `ps -el`, and a chosen set of columns with the state after the process's numbers.
    let rows = re!(concat!(
        r"\s(\d+)\s+\d+\.\d\s+\d+\.\d\s+\d+\s+\d+\s+\S+\s+(D[<NLsl+]*)\s|(?m:^)\s*\d (D) +\S+\s+(\d+)\s",
        r"|(?:^|\s)(\d+)\s+(?:\d+\s+|\?\s+|pts/\d+\s+|[a-z]\w*\s+)?(D[<NLsl+]*)\s+[-\w/\[]|State:\s+(D) \(disk sleep\)|(?m:^)\s*(D[<NLsl+]*) +(\d+)\s",
    ));
    let is_listing =
        re!(r"\b(?:STAT|WCHAN|COMMAND|CMD)\b|\bps +[-a-z]|disk sleep|\d\.\d +\d+\.\d ")
            .is_match(&text)
            && !paste
                .notebook
                .files
                .last()
                .is_some_and(|file| file.is_whole && !name.contains("ps_"));
    for row in rows.captures_iter(&text).filter(|_| is_listing) {
        let Some(whole) = row.get(0) else { continue };
        let pid: Option<u32> = row
            .iter()
            .skip(1)
            .flatten()
            .find_map(|group| group.as_str().parse().ok());
        let rest = text[whole.end() - 1..text.floor_char_boundary(whole.end() + 120)]
            .lines()
            .next()
            .unwrap_or_default();
        let channel = capture(
            re!(
                r"\s(_*(?:refrig|rpc_wait|nfs|io_sched|folio_|wait_on_|blk_|rbd_|ceph_|xfs_|jbd2_|fuse_|percpu_rw|rwsem_)\w*)"
            ),
            rest,
        );
        let cause = if channel.is_some_and(|channel| channel.contains("refrig")) {
            Cause::CgroupFrozen
        } else {
            Cause::ProcessUnkillable
        };
        let who = pid.map_or_else(|| "a process".to_owned(), |pid| format!("process {pid}"));
        let said = format!(
            "{who} is in uninterruptible sleep{}",
            channel
                .map(|channel| format!(", in {channel}"))
                .unwrap_or_default()
        );
        paste.note(
            whole.start() + 1,
            Note::Sign(
                Sign::seen(
                    pid.map_or(Key::Nobody, |pid| Key::Process(root.to_owned(), pid)),
                    cause,
                ),
                said,
            ),
        );
    }
    // `cat` and strace show the file in one line, and its content in a later one.
    for found in re!(r"(?s)(\S*freezer\.state).{0,300}?\b(FROZEN|FREEZING)\b").captures_iter(&text)
    {
        let sign = Sign::seen(
            pod_of(&found[1]).unwrap_or(Key::Nobody),
            Cause::CgroupFrozen,
        );
        paste.note(
            found.get(2).map_or(0, |group| group.start()),
            Note::Sign(sign, format!("freezer.state reads {}", &found[2])),
        );
    }
    mounts(paste, &text, None);
}

/// A pod's mount that shows below another path than the kubelet's is a copy, inside some container.
fn mounts(paste: &mut Paste<'_>, text: &str, pid: Option<u32>) {
    for row in re!(r"(?:/proc/(\d+)/mount\w+:)?\d+ \d+ \d+:\d+ \S+ ((\S*?)(?:/var/lib/kubelet|/var/lib/origin/\S+?)?/pods/(<uid>)/\S+|\S*/(?:containers|mnt|overlay2)/([0-9a-f]{64})\S*) ").captures_iter(text) {
        let holder = pid.or_else(|| row.get(1)?.as_str().parse().ok());
        let is_copy = row.get(3).is_some_and(|prefix| !prefix.is_empty()) || (pid.is_none() && holder.is_some_and(|pid| pid > 1));
        let Some(subject) = row.get(4).map(|uid| Key::uid(uid.as_str())).or_else(|| Some(Key::container(row.get(5)?.as_str()))).filter(|_| is_copy) else { continue };
        let said = format!("{} holds a copy of {}", holder.map_or_else(|| "a process".to_owned(), |pid| format!("process {pid}")), &row[2]);
        let at = row.get(0).map_or(0, |whole| whole.start());
        // A bundle has every mount table, and a copy is harmless on a modern kernel. A person pastes one for a reason.
        if pid.is_none() {
            paste.note(at, Note::Sign(Sign { is_logged: true, ..Sign::seen(Key::Nobody, Cause::MountLeaked) }, said.clone()));
        }
        let place = paste.place(at);
        paste.notebook.copies.entry(subject).or_insert_with(|| Sighting::new(place, said));
    }
}
