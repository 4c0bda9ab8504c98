//! Safety rule 3: a machine's word counts only once it is shown to be the node.

use std::collections::BTreeSet;

use unwedge_protocol::{Installation, Machine};

use crate::facts::NodeRecord;

const SYSTEM_UUID: &str = "system UUID";

/// What a kubelet's client certificate says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    /// The node that it names.
    pub node: String,
    /// Whether this cluster's CA signed it.
    pub is_trusted: bool,
}

/// Why a machine is not taken for a node.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    /// Its kubelet is another node's.
    #[error("its kubelet's certificate names {0}")]
    OtherNode(String),
    /// An id differs, and no certificate makes up for it.
    #[error("its {0} is not the one that the node reported")]
    Differs(&'static str),
    /// Nothing speaks for or against it.
    #[error("it has no kubelet certificate from this cluster, and no ids that set it apart")]
    Unproven,
    /// It has no kubelet's files.
    #[error("it has no kubelet directory")]
    NoKubelet,
    /// It has several kubelets, and none is recognisably this cluster's.
    #[error("it has several kubelet directories, and none has this node's certificate or pods")]
    SeveralKubelets,
}

/// The kubelet on a machine that was shown to be the node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identified {
    /// Its root directory.
    pub root: String,
    /// Whether that directory was also shown to be this cluster's. If not, the pods in it are never
    /// ghosts.
    pub serves_this_cluster: bool,
}

/// Decides whether `machine` is the node `name`, to which the API binds the pods in `bound`.
///
/// # Guarantees
///
/// The machine has a kubelet certificate for that node from this cluster, or else every id that the
/// node reported, its boot id among them, and something more that sets it apart.
///
/// # Assumptions
///
/// The machine answers truthfully, and `certificate` checks the signature.
pub fn identify(
    name: &str,
    record: Option<&NodeRecord>,
    bound: &BTreeSet<String>,
    machine: &Machine,
    certificate: impl Fn(&Installation) -> Option<Certificate>,
) -> Result<Identified, Mismatch> {
    let kubelets = &machine.kubelets;
    let certificates: Vec<(&Installation, Certificate)> = kubelets
        .iter()
        .filter_map(|kubelet| Some((kubelet, certificate(kubelet)?)))
        .collect();
    let certified = certificates
        .iter()
        .find(|(_, certificate)| certificate.node == name && certificate.is_trusted)
        .map(|(kubelet, _)| *kubelet);
    let populated = kubelets
        .iter()
        .find(|kubelet| !kubelet.pods.is_disjoint(bound));
    let differing = record
        .map(|record| differing_ids(record, machine))
        .unwrap_or_default();

    if certified.is_some() {
        // A certificate survives a reboot, but it also survives the cloning of a disk onto other
        // hardware.
        let is_firmware = machine.system_uuid != machine.machine_id;
        if is_firmware && differing.contains(&SYSTEM_UUID) {
            return Err(Mismatch::Differs(SYSTEM_UUID));
        }
    } else {
        // Nodes that are containers on one host can share every id.
        for (_, Certificate { node, is_trusted }) in &certificates {
            if node != name && (*is_trusted || kubelets.len() == 1) {
                return Err(Mismatch::OtherNode(node.clone()));
            }
        }
        if let Some(id) = differing.first() {
            return Err(Mismatch::Differs(id));
        }

        let short = |host: &str| host.split('.').next().unwrap_or_default().to_lowercase();
        let is_set_apart = populated.is_some()
            || certificates
                .iter()
                .any(|(_, certificate)| certificate.node == name)
            || short(&machine.hostname) == short(name);
        if !is_set_apart || record.is_none_or(|record| record.boot_id.is_none()) {
            return Err(Mismatch::Unproven);
        }
    }

    let (kubelet, serves_this_cluster) = match (certified.or(populated), &kubelets[..]) {
        (Some(kubelet), _) => (kubelet, true),
        (None, [kubelet]) => (kubelet, false),
        (None, []) => return Err(Mismatch::NoKubelet),
        (None, _) => return Err(Mismatch::SeveralKubelets),
    };
    Ok(Identified {
        root: kubelet.root.clone(),
        serves_this_cluster,
    })
}

/// The names of the ids that the node reported, and that the machine does not have.
fn differing_ids(record: &NodeRecord, machine: &Machine) -> Vec<&'static str> {
    let ids = [
        ("machine id", &record.machine_id, &machine.machine_id),
        (SYSTEM_UUID, &record.system_uuid, &machine.system_uuid),
        ("boot id", &record.boot_id, &machine.boot_id),
    ];

    let mut differing = Vec::new();
    for (what, reported, found) in ids {
        let Some(reported) = reported else { continue };
        if !found
            .as_ref()
            .is_some_and(|id| id.eq_ignore_ascii_case(reported))
        {
            differing.push(what);
        }
    }
    differing
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(uuid: &str, boot: &str, certificates: &[&str]) -> Machine {
        let kubelet = |(index, text): (usize, &&str)| Installation {
            root: format!("/root{index}"),
            certificate: Some((*text).to_owned()).filter(|text| !text.is_empty()),
            pods: BTreeSet::new(),
        };
        Machine {
            hostname: "a.example.com".to_owned(),
            machine_id: Some("shared".to_owned()),
            system_uuid: Some(uuid.to_owned()),
            boot_id: Some(boot.to_owned()),
            kubelets: certificates.iter().enumerate().map(kubelet).collect(),
        }
    }

    /// A certificate is written as the node's name, with a `?` if another CA signed it.
    fn judge(machine: &Machine) -> Result<(String, bool), Mismatch> {
        let id = |text: &str| Some(text.to_owned());
        let record = NodeRecord {
            machine_id: id("shared"),
            system_uuid: id("U"),
            boot_id: id("b1"),
            ..NodeRecord::default()
        };
        let certificate = |kubelet: &Installation| {
            let text = kubelet.certificate.as_ref()?;
            Some(Certificate {
                node: text.replace('?', ""),
                is_trusted: !text.contains('?'),
            })
        };
        identify("a", Some(&record), &BTreeSet::new(), machine, certificate)
            .map(|identified| (identified.root, identified.serves_this_cluster))
    }

    #[test]
    fn matching_ids_are_enough_but_establish_no_ghost() {
        assert_eq!(
            judge(&machine("u", "b1", &[""])),
            Ok(("/root0".to_owned(), false))
        );
    }

    #[test]
    fn after_a_reboot_only_this_clusters_certificate_helps() {
        assert_eq!(
            judge(&machine("u", "b2", &["a"])),
            Ok(("/root0".to_owned(), true))
        );
        assert_eq!(
            judge(&machine("u", "b2", &["a?"])),
            Err(Mismatch::Differs("boot id"))
        );
    }

    #[test]
    fn a_sibling_with_the_same_ids_is_refused() {
        assert_eq!(
            judge(&machine("u", "b1", &["b"])),
            Err(Mismatch::OtherNode("b".to_owned()))
        );
        let nameless = Machine {
            hostname: "b".to_owned(),
            ..machine("u", "b1", &[""])
        };
        assert_eq!(judge(&nameless), Err(Mismatch::Unproven));
    }

    #[test]
    fn a_clone_on_other_hardware_is_refused() {
        assert_eq!(
            judge(&machine("other", "b2", &["a"])),
            Err(Mismatch::Differs("system UUID"))
        );
    }

    #[test]
    fn another_clusters_kubelet_on_the_same_machine_is_passed_over() {
        assert_eq!(
            judge(&machine("u", "b1", &["x?", "a"])),
            Ok(("/root1".to_owned(), true))
        );
        assert_eq!(
            judge(&machine("u", "b1", &["x?", ""])),
            Err(Mismatch::SeveralKubelets)
        );
    }
}
