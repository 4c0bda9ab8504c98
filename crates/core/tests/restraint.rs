//! The rules of the agent and the controller, tried on facts that were recorded in the lab.

mod support;

use std::collections::BTreeSet;

use support::{edit_view, node_mut, recording, victim, victim_mut};
use unwedge_core::agent::{
    Declined, NodeReport, RepairSpec, RepairStatus, RepairStep, abridge, allowed_holders,
};
use unwedge_core::diagnose;
use unwedge_core::facts::{Facts, Neighbour, Object, Visit};
use unwedge_core::plan::{History, Policy, Treatment, plan};
use unwedge_core::restraint::{Caps, OptOuts, Restraint, Tally};
use unwedge_protocol::Reading;
use unwedge_protocol::view::{Blocked, Process, ProcessId};

fn next(facts: &Facts, allow: &str, history: &History) -> Treatment {
    let policy = Policy {
        allowed: vec![allow.parse().unwrap()],
        ..Policy::default()
    };
    plan(&diagnose(facts), &policy, history).pop().unwrap()
}

fn after(step: RepairStep, node: &str, uid: &str) -> Tally {
    let spec = RepairSpec {
        steps: vec![step],
        ..RepairSpec::new(node, uid, &[], jiff::Timestamp::UNIX_EPOCH)
    };
    Tally {
        disturbed: vec![spec],
        ..Tally::default()
    }
}

#[test]
fn a_controller_keeps_to_its_restraints() {
    let caps = Caps {
        per_node: 1,
        per_cluster: 2,
        failed_nodes: 1,
    };
    let admit = |facts: &Facts, repaired: &[(&str, &str)], failed_nodes| {
        let repaired = repaired
            .iter()
            .map(|(node, uid)| ((*node).to_owned(), [(*uid).to_owned()].into()))
            .collect();
        Tally {
            repaired,
            failed_nodes,
            ..Tally::default()
        }
        .admit(victim(facts), facts, caps)
        .err()
    };

    let facts = recording("frozen");
    assert_eq!(
        (admit(&facts, &[("other", "a")], 1), admit(&facts, &[], 2)),
        (None, Some(Restraint::Storm))
    );
    assert_eq!(
        admit(&facts, &[("frozen-1", "a")], 0),
        Some(Restraint::NodeCap)
    );

    assert_eq!(
        admit(&facts, &[("b", "a"), ("c", "d")], 0),
        Some(Restraint::ClusterCap)
    );
    assert_eq!(
        admit(
            &facts,
            &[("frozen-1", &victim(&facts).id.uid), ("c", "d")],
            0
        ),
        None
    );

    let opt_outs: [fn(&mut Facts); 3] = [
        |facts| victim_mut(facts).is_opted_out = true,
        |facts| {
            for object in &mut facts.objects {
                object.is_opted_out = object.is("Namespace");
            }
        },
        |facts| node_mut(facts).record.as_mut().unwrap().is_opted_out = true,
    ];
    for opt_out in opt_outs {
        let mut facts = facts.clone();
        opt_out(&mut facts);
        assert_eq!(admit(&facts, &[], 0), Some(Restraint::OptedOut));
    }

    let mut blind = facts;
    blind.objects.retain(|object| !object.is("Namespace"));
    assert_eq!(admit(&blind, &[], 0), Some(Restraint::Unread));
}

#[test]
fn an_answer_to_another_request_is_no_proof() {
    let status = RepairStatus {
        request: "first".to_owned(),
        outcome: unwedge_protocol::Outcome::default(),
        view: None,
    };
    assert!(status.clone().answering("first").is_some() && status.answering("second").is_none());
}

#[test]
fn a_node_report_of_version_1_opens_whole() {
    let sample: serde_json::Value =
        serde_json::from_str(include_str!("samples/node-report-v1.json")).unwrap();
    let report: NodeReport = serde_json::from_value(sample["report"].clone()).unwrap();
    assert!(report.view.pods.len() > 3 && report.ghosts.len() == 1);
    assert_eq!(serde_json::to_value(report).unwrap(), sample["report"]);
}

#[test]
fn a_daemon_is_restarted_once_and_then_the_next_remedy_is_taken() {
    let facts = recording("kubelet-down");
    let mut history = History::default();
    let restart = next(&facts, "restart-kubelet", &history);
    let node = victim(&facts).node().unwrap();
    let ration = |tally: Tally| tally.ration(&restart, &facts, &facts).err();
    assert_eq!(
        ration(after(RepairStep::RestartKubelet, node, "another pod")),
        Some(Restraint::Repeat)
    );

    assert_eq!(
        ration(after(RepairStep::RestartKubelet, "another node", "")),
        None
    );
    assert_eq!(ration(after(RepairStep::RestartRuntime, node, "")), None);
    history.pass_over(&restart);

    let release = next(&facts, "restart-kubelet", &history);
    assert_eq!(
        (restart.remedy.name, release.remedy.name),
        ("restart-kubelet", "release")
    );
    assert_eq!(
        after(RepairStep::RestartKubelet, node, "").ration(&release, &facts, &facts),
        Ok(())
    );
}

#[test]
fn holders_are_ended_once_and_never_in_a_pod_that_has_opted_out() {
    let mut facts = recording("held-disk");
    let ration = |tally: Tally, facts: &Facts, holders: &Facts| {
        tally
            .ration(
                &next(facts, "stop-holder", &History::default()),
                facts,
                holders,
            )
            .err()
    };
    let node = victim(&facts).node().unwrap();
    let uid = &victim(&facts).id.uid;
    assert_eq!(
        ration(after(RepairStep::StopHolders, node, uid), &facts, &facts),
        Some(Restraint::Repeat)
    );

    assert_eq!(
        ration(
            after(RepairStep::StopHolders, node, "another pod"),
            &facts,
            &facts
        ),
        None
    );

    let holders = recording("frozen");
    let id = victim(&holders).id.clone();
    edit_view(&mut facts, |view| {
        let Reading::Known(mounts) = &mut view.mounts else {
            panic!("no mounts")
        };
        mounts[0].holders[0].pod = Some(id.uid.clone());
    });

    assert_eq!(
        ration(Tally::default(), &facts, &holders),
        Some(Restraint::HolderOptedOut),
        "an unlisted pod"
    );
    node_mut(&mut facts).neighbours.push(Neighbour {
        id,
        host_mounts: Vec::new(),
    });

    assert_eq!(ration(Tally::default(), &facts, &holders), None);
    for kind in ["Pod", "Namespace"] {
        let mut unwilling = holders.clone();
        let mut unread = holders.clone();
        for object in &mut unwilling.objects {
            object.is_opted_out = object.is(kind);
        }

        unread.objects.retain(|object| !object.is(kind));
        for holders in [unwilling, unread] {
            assert_eq!(
                ration(Tally::default(), &facts, &holders),
                Some(Restraint::HolderOptedOut),
                "{kind}"
            );
        }
    }
}

#[test]
fn an_agent_ends_only_the_holders_that_its_allow_names() {
    let facts = recording("held-disk");
    let pod = facts
        .nodes
        .values()
        .next()
        .unwrap()
        .view()
        .unwrap()
        .pods
        .values()
        .next()
        .unwrap();

    let holder = ProcessId {
        pid: 188,
        started: 416_692,
    };
    let stranger = ProcessId {
        pid: 188,
        started: 1,
    };
    let check = |allow: &str| allowed_holders(&[stranger, holder], pod, &[allow.parse().unwrap()]);
    for allow in ["stop-holder", "stop-holder=sleep", "stop-holder=188"] {
        assert_eq!(check(allow), Ok(vec![holder]), "{allow}");
    }

    for allow in ["stop-holder=fluentd", "restart-kubelet"] {
        assert_eq!(
            check(allow),
            Err(Declined::HolderNotAllowed(188)),
            "{allow}"
        );
    }
}

#[test]
fn a_ghost_keeps_the_opt_out_of_its_pod() {
    let plain = victim(&recording("frozen")).clone();
    let annotated = Object {
        is_opted_out: true,
        ..plain.clone()
    };
    let is_spared = |opt_outs: &mut OptOuts| {
        let mut ghosts = [plain.clone()];
        opt_outs.restore(&mut ghosts, &opt_outs.gone());
        ghosts[0].is_opted_out
    };
    let mut opt_outs = OptOuts::default();
    opt_outs.see(&annotated);
    opt_outs.reset();
    assert!(is_spared(&mut opt_outs), "it went while the watch was down");

    opt_outs.restore(&mut [], &BTreeSet::new());
    assert!(is_spared(&mut opt_outs), "a look that was not for it");
    opt_outs.restore(&mut [], &opt_outs.gone());
    assert!(!is_spared(&mut opt_outs), "it has ended");
    opt_outs.lose(&annotated);
    assert!(is_spared(&mut opt_outs));
    opt_outs.see(&plain);
    opt_outs.lose(&plain);
    assert!(!is_spared(&mut opt_outs), "the annotation was removed");
}

#[test]
fn a_pod_that_leaks_processes_still_fits_in_a_report() {
    let mut facts = recording("state-lost");
    edit_view(&mut facts, |view| {
        let Reading::Known(processes) = &mut view.processes else {
            panic!("no processes")
        };
        let model = processes[0].clone();
        let leaked = (0..30_000).map(|pid| Process {
            id: ProcessId { pid, started: 1 },
            ..model.clone()
        });
        let blocked = Some(Blocked {
            wait_channel: None,
            filesystem: None,
        });
        let sleeper = Process {
            name: "sleeper".to_owned(),
            dying: true,
            blocked,
            ..model.clone()
        };
        *processes = leaked.chain(processes.clone()).chain([sleeper]).collect();
    });

    let containers = |facts: &Facts| -> BTreeSet<Option<String>> {
        let pods = facts
            .nodes
            .values()
            .flat_map(|node| node.view().unwrap().pods.values());
        pods.flat_map(|pod| pod.processes.seen())
            .map(|process| process.container.clone())
            .collect()
    };
    let causes = |facts: &Facts| diagnose(facts).report().findings[0].cause;
    let before = facts.clone();
    let Visit::Seen(view) = &mut node_mut(&mut facts).visit else {
        panic!("the node was not seen")
    };
    abridge(view);

    let stored = serde_json::to_string(view).unwrap();
    let pod = view.pods.values().next().unwrap();
    assert!(
        stored.len() < 500_000 && stored.contains("sleeper"),
        "{}",
        stored.len()
    );
    assert_eq!(pod.processes.seen().len() + pod.unlisted_processes, 30_004);
    assert_eq!(
        (causes(&facts), containers(&facts)),
        (causes(&before), containers(&before))
    );
}
