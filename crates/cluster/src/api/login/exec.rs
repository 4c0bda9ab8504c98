//! Credential plugins, as in
//! <https://github.com/kubernetes/client-go/blob/v0.34.3/plugin/pkg/client/auth/exec/exec.go>.

use std::io::{IsTerminal, stdin};
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};
use tokio::process::Command;
use unwedge_core::facts::Json;

use super::Credential;

/// Runs the plugin. An error never has its arguments or its output, which may hold a token.
pub(super) async fn run(plugin: &ExecConfig) -> Result<Credential, String> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failed = |why: &dyn std::fmt::Display| format!("the credential plugin {program} {why}");

    let child = command(program, plugin).spawn().map_err(|error| {
        let hint = plugin.install_hint.as_deref().unwrap_or_default();
        failed(&format!("cannot be run: {error} {hint}").trim_end())
    })?;
    let output = child
        .wait_with_output()
        .await
        .map_err(|error| failed(&error))?;
    if !output.status.success() {
        return Err(failed(&format!("ended with {}", output.status)));
    }

    // JSON is YAML too, and client-go takes both.
    let answer: Value = serde_saphyr::from_slice(&output.stdout).unwrap_or_default();
    let status = &answer["status"];
    let encoded = |field: &str| Some(BASE64_STANDARD.encode(status[field].text()?));
    let credential = Credential {
        token: status["token"].text(),
        identity: encoded("clientCertificateData").zip(encoded("clientKeyData")),
        expires: status["expirationTimestamp"].time(),
    };
    if credential.token.is_none() && credential.identity.is_none() {
        return Err(failed(&"gave no token and no certificate"));
    }
    Ok(credential)
}

fn command(program: &str, plugin: &ExecConfig) -> Command {
    let is_interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && stdin().is_terminal();
    let mut request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": is_interactive},
    });
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = json!(plugin.cluster);
    }

    let variables = plugin.env.iter().flatten();
    let mut command = Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|variable| variable.get("name").zip(variable.get("value"))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    command
}
