//! The brake on repairs when a large share of the nodes has failed.

use jiff::SignedDuration;
use serde_json::Value;

use super::Withheld;
use crate::facts::{Json, NodeRecord};

/// A kubelet sets its first conditions as it registers.
const REGISTERING: SignedDuration = SignedDuration::from_secs(5);

/// How many of a cluster's nodes have failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeCount {
    /// Those that are not ready.
    pub failed: usize,
    /// All that should be.
    pub total: usize,
}

impl NodeCount {
    /// The count for one Node. That is none if it is still joining, or if somebody has declared it
    /// off and so knows what is wrong with it.
    pub fn of(node: &Value) -> Self {
        let record = NodeRecord::from_json(node);
        let created = node["metadata"]["creationTimestamp"].time();
        let is_unchanged = record
            .ready_since
            .zip(created)
            .is_none_or(|(since, created)| since.duration_since(created) < REGISTERING);
        let is_ready = record.ready == "True";
        let is_joining = record.ready != "Unknown" && is_unchanged;

        let counts = is_ready || !(is_joining || record.out_of_service);
        Self {
            failed: usize::from(counts && !is_ready),
            total: usize::from(counts),
        }
    }
}

impl std::iter::Sum for NodeCount {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, next| Self {
            failed: sum.failed + next.failed,
            total: sum.total + next.total,
        })
    }
}

/// The share of failed nodes above which nothing is repaired.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Brake {
    percent: u8,
    most_nodes: usize,
}

impl Default for Brake {
    fn default() -> Self {
        Self::above(Self::DEFAULT_PERCENT)
    }
}

impl Brake {
    /// By default, repairs go on while most nodes are ready.
    pub const DEFAULT_PERCENT: u8 = 49;

    /// One that holds when more than this share has failed. At 100 it never does.
    pub fn above(percent: u8) -> Self {
        Self {
            percent,
            most_nodes: usize::MAX,
        }
    }

    /// One that also holds when more than this many nodes have failed, whatever their share.
    pub fn or_more_than(self, most_nodes: usize) -> Self {
        Self { most_nodes, ..self }
    }

    /// Whether repairs may go on. One node's failure is never a storm, however small the cluster.
    pub fn check(self, nodes: NodeCount) -> Result<(), Withheld> {
        let is_storm =
            nodes.failed > 1 && nodes.failed * 100 > nodes.total * usize::from(self.percent);
        if is_storm || nodes.failed > self.most_nodes {
            Err(Withheld::Storm(nodes))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_works_on_three_nodes_as_on_three_thousand() {
        let holds = |(failed, total)| Brake::default().check(NodeCount { failed, total }).is_err();
        assert_eq!(
            [(1, 1), (1, 2), (1, 3), (2, 5), (1000, 3000)].map(holds),
            [false; 5]
        );
        assert_eq!(
            [(2, 2), (2, 3), (2, 4), (3, 5), (1500, 3000)].map(holds),
            [true; 5]
        );

        assert_eq!(
            Brake::above(100).check(NodeCount {
                failed: 3,
                total: 3
            }),
            Ok(())
        );
    }

    #[test]
    fn a_node_that_joins_or_is_declared_off_has_not_failed() {
        let count = |ready: &str, since: &str, taint: &str| {
            let condition = json!({
                "type": "Ready",
                "status": ready,
                "lastTransitionTime": format!("2026-01-01T{since}Z"),
            });
            let count = NodeCount::of(&json!({
                "metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"},
                "spec": {"taints": [{"key": taint}]},
                "status": {"conditions": [condition]},
            }));
            (count.failed, count.total)
        };
        assert_eq!(count("True", "00:00:01", ""), (0, 1));

        assert_eq!(count("False", "00:00:01", ""), (0, 0));
        assert_eq!(count("False", "00:09:00", ""), (1, 1));
        assert_eq!(count("Unknown", "00:00:01", ""), (1, 1));
        assert_eq!(
            count("Unknown", "00:09:00", crate::facts::OUT_OF_SERVICE),
            (0, 0)
        );
    }
}
