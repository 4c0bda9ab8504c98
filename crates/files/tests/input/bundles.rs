//! Archives, the layouts of support bundles, and the limits.

use std::io::{Cursor, Write};

use serde_json::json;
use unwedge_files::input::{Error, Limits};

use crate::formats::{UID, kubelet, network_error};
use crate::{assert_gives, gist, read, read_with};

const NETWORK: &[&str] = &["network-teardown-failed shop/db-0 @node-a"];

pub fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, *content).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn zip(name: &str, content: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive
        .start_file(name, zip::write::SimpleFileOptions::default())
        .unwrap();
    archive.write_all(content).unwrap();
    archive.finish().unwrap().into_inner()
}

pub fn gz(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

pub fn xz(content: &[u8]) -> Vec<u8> {
    let mut encoder =
        lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

pub fn zst(content: &[u8]) -> Vec<u8> {
    zstd::encode_all(content, 1).unwrap()
}

fn log() -> Vec<u8> {
    kubelet("10:00:00", &network_error()).into_bytes()
}

fn pod(deadline: &str) -> serde_json::Value {
    json!({
        "metadata": {
            "name": "db-0",
            "namespace": "shop",
            "uid": UID,
            "deletionTimestamp": deadline,
            "deletionGracePeriodSeconds": 30,
        },
        "spec": {
            "nodeName": "node-a",
            "containers": [{"name": "db", "env": [{"name": "A", "value": "hunter2"}]}],
        },
    })
}

#[test]
fn archives_are_told_by_their_content_however_they_nest() {
    let nested = zst(&tar(&[(
        "a.txt",
        &zip("b.txt", &xz(&tar(&[("c.txt", &gz(&log()))]))),
    )]));
    assert_gives(&nested, NETWORK);
    assert_eq!(
        read(&nested).unwrap().findings[0].evidence[0].source,
        "in/a.txt/b.txt/c.txt:1 for shop/db-0"
    );
    assert_gives([gz(b"first member\n"), gz(&log())].concat(), NETWORK);
}

#[test]
fn a_damaged_member_is_named_and_the_rest_is_read() {
    let broken = &gz(&log().repeat(50))[..60];
    let report = read(tar(&[("bad.gz", broken), ("good.log", &log())])).unwrap();
    assert!(
        gist(&report) == NETWORK && report.gaps.iter().any(|gap| gap.contains("in/bad.gz")),
        "{report:#?}"
    );
    let whole = tar(&[("good.log", &log()), ("cut.log", &[b'x'; 5000])]);
    let report = read(&whole[..3000]).unwrap();
    assert!(
        gist(&report) == NETWORK && report.gaps.iter().any(|gap| gap.contains("in/cut.log")),
        "{report:#?}"
    );
}

#[test]
fn each_limit_refuses_by_name() {
    let limits = Limits {
        depth: 3,
        line: 1 << 20,
        whole: 5 << 20,
        expansion: 1 << 20,
        ratio: 10,
    };
    for (input, words) in [
        (
            (0..4).fold(log(), |inner, _| gz(&inner)),
            "more than 3 archives",
        ),
        (vec![b'x'; 5 << 20], "a line of more than"),
        (zst(&log().repeat(20_000)), "expands to more than 10 times"),
        (
            [&b"{\"items\": ["[..], &vec![b' '; 6 << 20]].concat(),
            "larger than 5 MiB",
        ),
    ] {
        assert!(
            matches!(read_with(limits, &input), Err(Error::Limit(_, why)) if why.contains(words)),
            "{words}"
        );
    }

    assert_eq!(
        gist(&read_with(limits, &(0..3).fold(log(), |inner, _| gz(&inner))).unwrap()),
        NETWORK
    );
}

#[test]
fn a_long_log_is_read_in_pieces_with_the_right_line_numbers() {
    let filler = kubelet("09:59:00", "nothing to see").repeat(90_000);
    let report = read(format!(
        "{filler}{}{}",
        kubelet("10:00:00", &network_error()),
        filler.replace("09:59", "10:01")
    ))
    .unwrap();
    assert_eq!(
        report.findings[0].evidence[0].source,
        "in:90001 for shop/db-0"
    );

    // In a whole log, an error that has long stopped is over.
    assert_gives(
        format!("{}{}", kubelet("08:00:00", &network_error()), filler),
        &[],
    );
}

#[test]
fn ages_in_a_must_gather_count_from_its_timestamp() {
    let gather = |deadline| {
        let yaml = format!(
            "---\napiVersion: v1\nitems:\n- apiVersion: v1\n  kind: Pod\n  metadata: {}\n  spec: \
             {}\nkind: PodList\n",
            pod(deadline)["metadata"],
            pod(deadline)["spec"]
        );
        let stamp = b"2026-01-10 11:01:00.123 +0100 CET m=+0.1\n";
        tar(&[
            ("mg/timestamp", stamp),
            ("mg/namespaces/shop/core/pods.yaml", yaml.as_bytes()),
            ("mg/nodes/node-a/node-a_logs_kubelet.gz", &gz(&log())),
        ])
    };
    let report = read(gather("2026-01-10T10:00:00Z")).unwrap();
    assert!(
        gist(&report) == NETWORK && !format!("{report:?}").contains("hunter2"),
        "{report:#?}"
    );

    assert_eq!(
        report.taken.unwrap().as_second(),
        "2026-01-10T10:01:00Z"
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    );
    assert_gives(gather("2026-01-10T10:00:45Z"), &[]);
}

#[test]
fn a_dump_and_a_troubleshoot_bundle_give_their_objects_and_events() {
    let pods = json!({"kind": "PodList", "items": [pod("2026-01-10T10:00:00Z")]});
    let event = json!({
        "metadata": {"name": "e"},
        "involvedObject": {"kind": "Pod", "namespace": "shop", "name": "db-0", "uid": UID},
        "reason": "FailedKillPod",
        "message": "failed to destroy network for sandbox",
    });
    let events = json!({"kind": "EventList", "items": [event]});
    assert_gives(
        format!(
            "{events:#}\n{pods:#}\n==== START logs for container db of pod shop/db-0 ====\nhello\n"
        ),
        NETWORK,
    );

    let bundle = |time: &str| {
        let root = format!("support-bundle-2026-01-10T{time}/cluster-resources");
        tar(&[
            (
                &format!("{root}/pods/shop.json"),
                pods["items"].to_string().as_bytes(),
            ),
            (
                &format!("{root}/events/shop.json"),
                events.to_string().as_bytes(),
            ),
        ])
    };
    assert_gives(bundle("10_05_00"), NETWORK);
    assert_gives(bundle("10_00_10"), &[]);
}

#[test]
fn a_sosreports_procfs_settles_a_timeout() {
    let timeout = kubelet(
        "10:00:00",
        &format!(
            r#""Error syncing pod, skipping" err="KillContainerError: code = DeadlineExceeded" pod="shop/db-0" podUID="{UID}""#
        ),
    );
    let cgroup = format!("kubepods.slice/kubepods-pod{}.slice", UID.replace('-', "_"));
    let report = |more: &[(&str, &[u8])]| {
        let members = [
            ("sos/sos_commands/logs/journalctl", timeout.as_bytes()),
            (
                "sos/proc/42/status",
                b"Name:\tpostgres\nState:\tD (disk sleep)\n",
            ),
        ];
        xz(&tar(&[&members, more].concat()))
    };
    let line = format!("0::/{cgroup}\n");
    let own = ("sos/proc/42/cgroup", line.as_bytes());
    assert_gives(report(&[own]), &["process-unkillable shop/db-0 @node-a"]);

    assert_gives(
        report(&[
            own,
            (
                &format!("sos/sys/fs/cgroup/freezer/{cgroup}/freezer.state"),
                b"FROZEN\n",
            ),
        ]),
        &["cgroup-frozen shop/db-0 @node-a"],
    );

    assert_gives(
        report(&[]),
        &[
            "process-unkillable? shop/db-0 @node-a",
            "runtime-unresponsive? shop/db-0 @node-a",
        ],
    );

    let busy = kubelet(
        "10:00:00",
        &format!(
            "UnmountVolume.TearDown failed: remove /var/lib/kubelet/pods/{UID}/volumes/x: device \
             or resource busy"
        ),
    );
    let mounts =
        format!("9 1 0:7 / /host/var/lib/kubelet/pods/{UID}/volumes/x rw - tmpfs tmpfs rw\n");
    let report = read(tar(&[
        ("sos/var/log/messages", busy.as_bytes()),
        ("sos/proc/77/mountinfo", mounts.as_bytes()),
    ]))
    .unwrap();
    assert!(
        report.findings[0]
            .evidence
            .iter()
            .any(|evidence| evidence.text.starts_with("process 77 holds a copy")),
        "{report:#?}"
    );
}
