//! Restarting the kubelet or the container runtime.

use std::process::Command;
use std::time::Duration;

use unwedge_protocol::Daemon;

use crate::host::{Error, Result};
use crate::install::KUBELET_UNITS;
use crate::{Node, deadline};

impl Node {
    /// Restarts a daemon with `command`, in which `{service}` stands for its name, or else through systemd.
    pub fn restart(&self, daemon: Daemon, command: Option<&str>) -> Result<String> {
        let limit = Duration::from_secs(120);
        let service = if daemon == Daemon::Kubelet {
            "kubelet"
        } else {
            self.kubelet.flavour.service
        };
        if let Some(command) = command {
            let script = command.replace("{service}", service);
            deadline::run(
                limit,
                "the restart command",
                Command::new("sh").args(["-c", &script]),
            )?;
            return Ok(format!("ran the restart command for {service}"));
        }
        if !self.host.exists("/run/systemd/system") {
            return Err(Error::Refused(format!(
                "this node has no systemd to restart {service} with; give --restart-command"
            )));
        }
        // k3s, RKE2 and k0s run both daemons in one unit, whose name depends on the node's role.
        let is_loaded = |unit: &&&str| {
            let state = deadline::run(
                limit,
                "systemctl show",
                Command::new("systemctl").args(["show", "--property=LoadState", unit]),
            );
            state.is_ok_and(|state| state.trim_ascii() == b"LoadState=loaded")
        };
        let is_active = |unit: &&&str| {
            deadline::run(
                limit,
                "systemctl",
                Command::new("systemctl").args(["is-active", unit]),
            )
            .is_ok()
        };
        let is_enabled = |unit: &&&str| {
            deadline::run(
                limit,
                "systemctl",
                Command::new("systemctl").args(["is-enabled", unit]),
            )
            .is_ok()
        };
        let bundled = daemon == Daemon::Kubelet || ["k3s", "rke2", "k0sworker"].contains(&service);
        let units = if bundled {
            &KUBELET_UNITS[..]
        } else {
            &[service][..]
        };
        let unit = units
            .iter()
            .find(is_active)
            .or_else(|| units.iter().find(is_enabled))
            .or_else(|| units.iter().find(is_loaded));
        let unit = unit.ok_or_else(|| {
            Error::Refused(format!(
                "systemd has no unit for {service}; give --restart-command"
            ))
        })?;
        deadline::run(
            limit,
            "systemctl restart",
            Command::new("systemctl").args(["restart", unit]),
        )?;
        Ok(format!("restarted {unit}"))
    }
}
