//! Safety rule 3: a machine's word counts only once it is shown to be the node.

use std::collections::BTreeSet;

use unwedge_protocol::{Installation, Machine};

use crate::facts::NodeRecord;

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
    /// Whether that directory was also shown to be this cluster's. If not, the pods in it are never ghosts.
    pub serves_this_cluster: bool,
}

/// Decides whether `machine` is the node `name`, to which the API binds the pods in `bound`.
pub fn identify(
    name: &str,
    record: Option<&NodeRecord>,
    bound: &BTreeSet<String>,
    machine: &Machine,
    certificate: impl Fn(&Installation) -> Option<Certificate>,
) -> Result<Identified, Mismatch> {
    let kubelets: Vec<_> = machine
        .kubelets
        .iter()
        .map(|kubelet| (kubelet, certificate(kubelet)))
        .collect();
    let names = |certificate: &Option<Certificate>| {
        certificate
            .as_ref()
            .is_some_and(|certificate| certificate.node == name)
    };
    let certified = kubelets.iter().find(|(_, certificate)| {
        names(certificate)
            && certificate
                .as_ref()
                .is_some_and(|certificate| certificate.is_trusted)
    });
    let populated = kubelets
        .iter()
        .find(|(kubelet, _)| !kubelet.pods.is_disjoint(bound));
    let ids = record.map(|record| {
        [
            ("machine id", &record.machine_id, &machine.machine_id),
            ("system UUID", &record.system_uuid, &machine.system_uuid),
            ("boot id", &record.boot_id, &machine.boot_id),
        ]
    });
    let differing = || {
        let same = |reported: &String, found: &Option<String>| {
            found
                .as_ref()
                .is_some_and(|id| id.eq_ignore_ascii_case(reported))
        };
        ids.iter().flatten().filter(move |(_, reported, found)| {
            reported.as_ref().is_some_and(|id| !same(id, found))
        })
    };

    if certified.is_some() {
        // A certificate survives a reboot, but it also survives the cloning of a disk onto other hardware.
        let is_firmware = machine.system_uuid != machine.machine_id;
        if let Some((what, ..)) =
            differing().find(|(what, ..)| *what == "system UUID" && is_firmware)
        {
            return Err(Mismatch::Differs(what));
        }
    } else {
        // Nodes that are containers on one host can share every id.
        let stranger = kubelets
            .iter()
            .filter_map(|(_, certificate)| certificate.as_ref())
            .find(|certificate| {
                certificate.node != name && (certificate.is_trusted || kubelets.len() == 1)
            });
        if let Some(stranger) = stranger {
            return Err(Mismatch::OtherNode(stranger.node.clone()));
        }
        if let Some((what, ..)) = differing().next() {
            return Err(Mismatch::Differs(what));
        }
        let label = |host: &str| host.split('.').next().unwrap_or_default().to_lowercase();
        let is_set_apart = populated.is_some()
            || kubelets.iter().any(|(_, certificate)| names(certificate))
            || label(&machine.hostname) == label(name);
        if !is_set_apart || record.is_none_or(|record| record.boot_id.is_none()) {
            return Err(Mismatch::Unproven);
        }
    }
    match (certified.or(populated), &kubelets[..]) {
        (Some((kubelet, _)), _) => Ok(Identified {
            root: kubelet.root.clone(),
            serves_this_cluster: true,
        }),
        (None, [(kubelet, _)]) => Ok(Identified {
            root: kubelet.root.clone(),
            serves_this_cluster: false,
        }),
        (None, []) => Err(Mismatch::NoKubelet),
        (None, _) => Err(Mismatch::SeveralKubelets),
    }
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
