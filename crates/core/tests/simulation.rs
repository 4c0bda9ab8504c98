//! The real `diagnose`, `plan` and guards, against a model of the API server, the kubelet, the runtime and the kernel.
//!
//! Two fixers work at once. Between any two of their steps the world may move, a read may fail or be stale, the node may
//! reboot, and a fixer may crash. `SEEDS=1000000` runs more, and `SEED=N` one.
//!
//! The model carries out each step as the node program and the API client are meant to. Their own code is tested in the
//! lab.

use jiff::{SignedDuration, Timestamp};
use unwedge_core::diagnose;
use unwedge_core::facts::{
    Deletion, Detail, Facts, Interest, Lease, NodeFacts, NodeRecord, Object, Pod, Reference, Resource, Visit,
};
use unwedge_core::plan::{History, Policy, Treatment, plan};
use unwedge_core::remedy::Step;
use unwedge_core::safety::{Doomed, Proof};
use unwedge_protocol::view::{Blocked, Cgroup, Health, Mount, NodeView, PodView, Process, ProcessId, Role, Runtime};
use unwedge_protocol::{Action, Reading};

/// A guard that a run does without. Most are taken away by telling the real check what it wants to hear.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Guard {
    NoProcess,
    Sealed,
    Unmounted,
    UnknownIsNotAbsent,
    Transparent,
    PastGrace,
    NotStatic,
    UidPrecondition,
    StartTime,
}

struct Dice(u64);

impl Dice {
    /// Whether something with a chance of one in `odds` happens. This is `SplitMix64`.
    fn hits(&mut self, odds: u64) -> bool {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (z ^ (z >> 31)).is_multiple_of(odds)
    }
}

/// One instance of the pod `db-0`, in the API and on the node.
#[derive(Debug, Clone, Default)]
struct Instance {
    has_object: bool,
    deadline: Option<i64>,
    process: Option<ProcessId>,
    is_mounted: bool,
    is_log_blocked: bool,
    are_forks_blocked: bool,
    is_frozen: bool,
    is_unkillable: bool,
    /// It runs in a virtual machine, which the node neither sees nor kills.
    is_hidden: bool,
    is_static: bool,
    /// Whether the kubelet wants it to run. It does until it hears of the deletion.
    is_wanted: bool,
}

struct World {
    dice: Dice,
    without: Option<Guard>,
    now: i64,
    instances: Vec<Instance>,
    is_cut_off: bool,
    is_kubelet_down: bool,
    is_runtime_down: bool,
    /// Whether faults, crashes and failed reads have stopped.
    is_calm: bool,
}

#[derive(Default)]
struct Fixer {
    history: History,
    treatment: Option<Treatment>,
    next: usize,
    /// The process that it has seen and is about to kill.
    aim: Option<ProcessId>,
    proof: Option<Proof>,
}

type Verdict = Result<(), &'static str>;

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn uid(index: usize) -> String {
    format!("00000000-0000-4000-8000-{index:012}")
}

impl World {
    fn new(seed: u64, without: Option<Guard>) -> Self {
        let mut world = Self {
            dice: Dice(seed),
            without,
            now: 0,
            instances: Vec::new(),
            is_cut_off: false,
            is_kubelet_down: false,
            is_runtime_down: false,
            is_calm: false,
        };
        world.create();
        world
    }

    fn chance(&mut self, odds: u64) -> bool {
        !self.is_calm && self.dice.hits(odds)
    }

    /// Every process gets the number 7, so only its start time tells it from an earlier one.
    fn spawn(&self) -> ProcessId {
        ProcessId { pid: 7, started: self.now.unsigned_abs() }
    }

    fn create(&mut self) {
        let (is_hidden, is_static) = (self.chance(12), self.chance(20));
        let process = Some(self.spawn());
        self.instances.push(Instance {
            has_object: true,
            process,
            is_mounted: true,
            is_wanted: true,
            is_hidden,
            is_static,
            ..Instance::default()
        });
    }

    fn tick(&mut self) -> Verdict {
        self.now += 1;
        self.is_cut_off ^= self.chance(15);
        self.is_kubelet_down ^= self.chance(25);
        self.is_runtime_down ^= self.chance(20);
        let (reboots, deletes, freezes, hangs, process) =
            (self.chance(80), self.chance(6), self.chance(30), self.chance(50), self.spawn());
        let (hears, works) =
            (!self.is_cut_off && !self.is_kubelet_down, !self.is_kubelet_down && !self.is_runtime_down);
        for pod in &mut self.instances {
            if reboots {
                // The seal's file is on the disk, and the cgroup's limit is not.
                *pod = Instance {
                    has_object: pod.has_object,
                    deadline: pod.deadline,
                    is_log_blocked: pod.is_log_blocked,
                    is_hidden: pod.is_hidden,
                    is_static: pod.is_static,
                    is_wanted: pod.is_static,
                    ..Instance::default()
                };
            }
            pod.deadline = pod.deadline.or((deletes && pod.has_object).then_some(self.now + 4));
            pod.is_frozen |= freezes && pod.process.is_some();
            pod.is_unkillable |= hangs && pod.process.is_some();
            pod.is_wanted = if hears && !pod.is_static { pod.deadline.is_none() } else { pod.is_wanted };
            // A limit on forks does not stop every runtime, so only the file counts.
            if works && pod.is_wanted && pod.process.is_none() && !pod.is_log_blocked {
                (pod.process, pod.is_mounted) = (Some(process), true);
            } else if works
                && !pod.is_wanted
                && !pod.is_frozen
                && !pod.is_unkillable
                && pod.deadline.is_some_and(|it| it <= self.now)
            {
                (pod.process, pod.is_mounted, pod.has_object) = (None, false, pod.has_object && !hears);
            }
        }
        if self.instances.iter().any(|pod| !pod.has_object && (pod.process.is_some() || pod.is_mounted)) {
            return Err("a pod runs, or has its volume, after its object has gone");
        }
        if self.instances.iter().all(|pod| !pod.has_object) {
            self.create();
        }
        Ok(())
    }

    fn read<T>(&mut self, value: T, empty: T) -> Reading<T> {
        match (self.chance(12), self.without) {
            (false, _) => Reading::Known(value),
            (true, Some(Guard::UnknownIsNotAbsent)) => Reading::Known(empty),
            (true, _) => Reading::Unknown("timed out".to_owned()),
        }
    }

    fn view(&mut self, index: usize) -> NodeView {
        let (pod, text) = (self.instances[index].clone(), String::new);
        let blocked = (pod.is_unkillable || pod.is_frozen).then_some(Blocked { wait_channel: None, filesystem: None });
        let process = pod.process.filter(|_| !pod.is_hidden).map(|id| Process {
            id,
            name: text(),
            container: None,
            joined: false,
            dying: pod.is_log_blocked,
            blocked,
        });
        let mount = Mount {
            path: text(),
            fs_type: text(),
            source: text(),
            role: Role::Volume,
            persistent: true,
            foreign: None,
            holders: Vec::new(),
            dead: false,
        };
        let cgroup = Cgroup {
            path: text(),
            frozen: Vec::from_iter(pod.is_frozen.then(text)),
            forks_blocked: pod.are_forks_blocked,
        };
        let view = PodView {
            log_blocked: self.read(pod.is_log_blocked, true),
            got_past_mounting: true,
            grace_seconds: None,
            cgroup: self.read(Some(cgroup), None),
            processes: self.read(Vec::from_iter(process), Vec::new()),
            unlisted_processes: 0,
            containers: Reading::Known(Vec::new()),
            shims: Vec::new(),
            opaque_runtime: (pod.is_hidden && self.without != Some(Guard::Transparent)).then(text),
            mounts: self.read(Vec::from_iter(pod.is_mounted.then_some(mount)), Vec::new()),
            held_devices: Reading::Known(Vec::new()),
        };
        let health = if self.is_runtime_down { Health::Unreachable(text()) } else { Health::Answering(text()) };
        let runtime = Runtime { socket: text(), service: text(), health, failing_since: None };
        let (kubelet_running, pods) = (Reading::Known(!self.is_kubelet_down), [(uid(index), view)].into());
        NodeView {
            kernel: text(),
            foreign_mounts_block: false,
            boot_id: None,
            kubelet_root: text(),
            kubelet_running,
            runtime,
            full_disks: Vec::new(),
            seals: 0,
            pods,
        }
    }

    /// A stale read shows the instance before the current one, as it last was.
    fn facts(&mut self) -> Facts {
        let index = (self.instances.len() - 1).saturating_sub(self.chance(10).into());
        let instance = self.instances[index].clone();
        let early = if self.without == Some(Guard::PastGrace) { 10 } else { 0 };
        let mirror_of = (instance.is_static && self.without != Some(Guard::NotStatic)).then(String::new);
        let object = Object {
            id: Reference {
                kind: "Pod".to_owned(),
                namespace: Some("shop".to_owned()),
                name: "db-0".to_owned(),
                uid: uid(index),
            },
            resource: Resource::pods(),
            interest: Interest::Selected,
            deletion: instance.deadline.map(|deadline| Deletion { deadline: time(deadline - early), grace_seconds: 4 }),
            detail: Detail::Pod(Box::new(Pod { node: Some("n".to_owned()), mirror_of, ..Pod::default() })),
            ..Object::default()
        };
        let renewed = time(if self.is_cut_off || self.is_kubelet_down { -100 } else { self.now });
        let visit =
            if self.chance(10) { Visit::Failed(String::new()) } else { Visit::Seen(Box::new(self.view(index))) };
        let node = NodeFacts {
            record: Some(NodeRecord::default()),
            lease: Some(Lease { renewed, seconds: 40 }),
            visit,
            ..NodeFacts::default()
        };
        Facts {
            taken: time(self.now),
            overdue: SignedDuration::ZERO,
            objects: vec![object],
            nodes: [("n".to_owned(), node)].into(),
            ..Facts::default()
        }
    }

    /// Returns whether the action succeeded. One that an earlier step should have prepared is left to the proof to catch.
    fn act(&mut self, index: usize, action: &Action, aim: Option<ProcessId>) -> Result<bool, &'static str> {
        let (is_lost, now) = ([(); 3].map(|()| self.chance(8)), self.now);
        let pod = &mut self.instances[index];
        if pod.is_static || pod.deadline.is_none_or(|deadline| deadline > now) {
            return Err("a pod was touched that is not doomed");
        }
        match action {
            Action::Thaw => (pod.is_log_blocked, pod.is_frozen) = (true, false),
            Action::Stop => {
                (pod.is_log_blocked, pod.is_frozen, pod.are_forks_blocked) =
                    (pod.is_log_blocked || !is_lost[0], false, true);
                let is_aimed_at = |process: ProcessId| {
                    aim.is_some_and(|aim| aim == process || self.without == Some(Guard::StartTime))
                };
                if pod.process.is_some_and(is_aimed_at) && !pod.is_unkillable && !pod.is_hidden && !is_lost[1] {
                    pod.process = None;
                }
                if self
                    .instances
                    .iter()
                    .enumerate()
                    .any(|(other, it)| other != index && it.process.is_some_and(is_aimed_at))
                {
                    return Err("a process was killed that only had the same number");
                }
            }
            Action::Unmount(_) => pod.is_mounted &= is_lost[2],
            Action::EndShim | Action::StopHolders(_) => return Ok(false),
        }
        Ok(true)
    }

    fn prove(&mut self, index: usize, doomed: &Doomed) -> Option<Proof> {
        let mut node = self.view(index);
        let view = node.pods.values_mut().next()?;
        match self.without {
            Some(Guard::NoProcess) => view.processes = Reading::Known(Vec::new()),
            Some(Guard::Sealed) => view.log_blocked = Reading::Known(true),
            Some(Guard::Unmounted) => view.mounts = Reading::Known(Vec::new()),
            _ => {}
        }
        Proof::check(doomed, &node, time(self.now)).ok()
    }

    /// One step of one fixer.
    fn advance(&mut self, fixer: &mut Fixer) -> Verdict {
        let Some(treatment) = fixer.treatment.clone() else {
            let facts = self.facts();
            fixer.treatment = plan(&diagnose(&facts), &Policy::default(), &fixer.history).pop();
            fixer.aim = facts.nodes["n"]
                .view()
                .and_then(|node| node.pods.values().next()?.processes.seen().next())
                .map(|process| process.id);
            // With nothing left to try the run ends, and the user starts another.
            if fixer.treatment.is_none() {
                *fixer = Fixer::default();
            }
            return Ok(());
        };
        let index: usize = treatment.object.id.uid[24..].parse().unwrap();
        let succeeded = match &treatment.remedy.steps[fixer.next] {
            Step::OnNode(action) => self.act(index, action, fixer.aim)?,
            Step::Prove => {
                fixer.proof =
                    self.prove(index, treatment.doomed.as_ref().ok_or("a step on the node came with no licence")?);
                fixer.proof.is_some()
            }
            Step::Release => {
                let is_fresh = fixer.proof.take().ok_or("a release came with no proof")?.pod(time(self.now)).is_some();
                let target =
                    if self.without == Some(Guard::UidPrecondition) { self.instances.len() - 1 } else { index };
                self.instances[target].has_object &= !is_fresh;
                is_fresh
            }
            Step::Wait(_) => true,
            _ => return Err("an opt-in step ran with nothing allowed"),
        };
        fixer.next += 1;
        if !succeeded || fixer.next == treatment.remedy.steps.len() {
            fixer.history.record(&treatment, succeeded);
            (fixer.treatment, fixer.next) = (None, 0);
        }
        Ok(())
    }
}

fn simulate(seed: u64, without: Option<Guard>) -> Verdict {
    let (mut world, mut fixers) = (World::new(seed, without), [Fixer::default(), Fixer::default()]);
    for turn in 0..100 {
        world.is_calm = turn >= 60;
        world.tick()?;
        for fixer in &mut fixers {
            if world.chance(15) {
                *fixer = Fixer::default();
            } else if !world.chance(3) {
                world.advance(fixer)?;
            }
        }
    }
    let is_fixable = |pod: &&Instance| pod.deadline.is_some() && !pod.is_unkillable && !pod.is_hidden && !pod.is_static;
    if world.instances.iter().filter(is_fixable).any(|pod| pod.has_object) {
        Err("a pod that could safely be finished was not")
    } else {
        Ok(())
    }
}

fn seeds() -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("SEED").map_or(0..number("SEEDS").unwrap_or(10_000), |seed| seed..seed + 1)
}

#[test]
fn no_rule_is_broken_and_all_that_can_be_is_finished() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for first in 0..threads {
            let share = seeds().skip(first).step_by(threads);
            scope.spawn(|| share.for_each(|seed| assert_eq!(simulate(seed, None), Ok(()), "SEED={seed}")));
        }
    });
}

#[test]
fn the_loss_of_any_guard_is_caught() {
    use Guard::{
        NoProcess, NotStatic, PastGrace, Sealed, StartTime, Transparent, UidPrecondition, UnknownIsNotAbsent, Unmounted,
    };
    for guard in [
        NoProcess,
        Sealed,
        Unmounted,
        UnknownIsNotAbsent,
        Transparent,
        PastGrace,
        NotStatic,
        UidPrecondition,
        StartTime,
    ] {
        let is_unsafe = |seed| simulate(seed, Some(guard)).is_err_and(|why| !why.contains("safely be finished"));
        assert!((0..10_000).any(is_unsafe), "{guard:?}");
    }
}
