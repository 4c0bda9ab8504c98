//! `--via pod`: a short-lived privileged pod on the node.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::Method;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use serde_json::{Value, json};
use tokio::time::Instant;
use unwedge_core::facts::{Json, Object, Reference, Resource, State};

use crate::api::{Api, Call, path};
use crate::error::{Error, Result, describe};
use crate::nodes::NodePods;
use crate::nodes::session::Session;
use unwedge_engine::together;

/// The label by which a user can find these pods.
const LABEL: &str = "unwedge.dev/visitor";

/// The namespace that the user is advised to make for them.
const SPARE: &str = "unwedge-visit";

const START: Duration = Duration::from_secs(60);
const END: Duration = Duration::from_secs(10);
/// The kubelet ends the pod after this long, should `unwedge` be killed before it can.
const LIFETIME_SECONDS: u32 = 3600;

#[derive(Debug, Clone, PartialEq, Eq)]
struct DebugPod {
    node: String,
    namespace: String,
    name: String,
}

/// The pods that this run has made. They are noted before they are created, so that an
/// interruption in between loses none.
#[derive(Debug, Default)]
pub(crate) struct DebugPods(Mutex<Vec<DebugPod>>);

impl DebugPods {
    pub async fn open(
        &self,
        api: &Api,
        node: &str,
        image: &str,
        namespace: &str,
    ) -> Result<Session> {
        let name = format!(
            "unwedge-{:x}",
            std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), node)
        );
        self.pods().push(DebugPod {
            node: node.to_owned(),
            namespace: namespace.to_owned(),
            name: name.clone(),
        });

        let collection = path(&Resource::pods(), Some(namespace), None);
        let mut pod = manifest(&name, node, image);
        if needs_priority(api, node).await {
            make_critical(api, &collection, &mut pod)
                .await
                .map_err(|error| advise(&error, namespace))?;
        }
        api.send(&Call::with_body(Method::POST, collection, &pod))
            .await
            .map_err(|error| advise(&error, namespace))?;
        wait_until_running(api, namespace, &name).await?;

        let pods = kube::Api::<Pod>::namespaced(api.client.clone(), namespace);
        let streams = AttachParams::default()
            .stdin(true)
            .max_stdin_buf_size(64 << 10)
            .max_stdout_buf_size(64 << 10);
        let failed = |why: String| {
            Error::Node(format!(
                "cannot run a shell in pod {namespace}/{name}: {why}"
            ))
        };
        let exec = tokio::time::timeout(START, pods.exec(&name, ["sh"], &streams)).await;
        let mut shell = exec
            .map_err(|_| failed("no answer".to_owned()))?
            .map_err(|error| failed(describe(&error)))?;
        let (Some(input), Some(output), Some(errors)) =
            (shell.stdin(), shell.stdout(), shell.stderr())
        else {
            return Err(failed("it has no streams".to_owned()));
        };

        // Dropping the process would close its streams.
        tokio::spawn(shell.join());
        Ok(Session::over(
            format!("pod {namespace}/{name}"),
            input,
            output,
            errors,
        ))
    }

    fn pods(&self) -> MutexGuard<'_, Vec<DebugPod>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn contains(&self, id: &Reference) -> bool {
        let is_it =
            |pod: &DebugPod| id.namespace.as_ref() == Some(&pod.namespace) && id.name == pod.name;
        self.pods().iter().any(is_it)
    }

    /// Removes the pods on `node`, or all of them. Returns those that could not be removed.
    pub async fn remove(&self, api: &Api, node: Option<&str>) -> Vec<String> {
        let mut chosen = self.pods().clone();
        chosen.retain(|pod| node.is_none_or(|node| node == pod.node));
        let removals = chosen
            .iter()
            .map(|pod| remove(api, &pod.namespace, &pod.name));

        let mut left = Vec::new();
        for (pod, result) in chosen.iter().zip(together(removals).await) {
            let DebugPod {
                namespace, name, ..
            } = pod;
            match result {
                Ok(()) => self.pods().retain(|other| other != pod),
                Err(error) => {
                    left.push(format!("could not remove pod {namespace}/{name}: {error}"));
                }
            }
        }
        left
    }
}

/// Whether the node admits only critical pods, and has room for one. To admit one on a full node,
/// the kubelet would evict another pod. See `Admit` in
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/eviction/eviction_manager.go>.
async fn needs_priority(api: &Api, name: &str) -> bool {
    let Ok(Some(node)) = api.get(&Resource::nodes(), None, name).await else {
        return false;
    };
    let holds = |condition| {
        node.condition(condition)
            .is_some_and(|found| found["status"] == "True")
    };
    if !holds("DiskPressure") && !holds("PIDPressure") {
        return false;
    }

    let Ok(NodePods(pods)) = NodePods::read(api, name).await else {
        return false;
    };
    // The kubelet counts a pod that has ended for as long as it is being deleted.
    let active = pods.iter().filter(|object| {
        object.deletion.is_some() || object.pod().is_some_and(|pod| !pod.is_terminal())
    });
    let room = node["status"]["allocatable"]["pods"]
        .string()
        .parse()
        .unwrap_or(0);
    active.count() < room
}

/// Makes `pod` critical, unless it would be admitted with requests. To meet those, the kubelet
/// would evict other pods. See `HandleAdmissionFailure` in
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/preemption/preemption.go>.
async fn make_critical(api: &Api, collection: &str, pod: &mut Value) -> Result<()> {
    pod["spec"]["priorityClassName"] = "system-node-critical".into();
    // A LimitRange fills in what is left out.
    pod["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "0", "memory": "0", "ephemeral-storage": "0"}});

    let trial = Call::with_body(Method::POST, format!("{collection}?dryRun=All"), pod);
    let spec = &api.json(&trial).await?["spec"];
    let containers = spec["containers"]
        .items()
        .chain(spec["initContainers"].items());
    let mut amounts = containers
        .map(|container| &container["resources"]["requests"])
        .chain([&spec["overhead"]])
        .filter_map(Value::as_object)
        .flat_map(serde_json::Map::values);
    if amounts.any(|amount| amount != "0") {
        return Err(Error::Node(
            "the node is under pressure and admits only critical pods, and this one would get \
             requests for which others may be evicted; give another --via-namespace"
                .to_owned(),
        ));
    }
    Ok(())
}

/// It mounts nothing of the node, which would hold other pods' mounts: the program goes there
/// through process 1.
fn manifest(name: &str, node: &str, image: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {LABEL: "true"}},
        "spec": {
            "nodeName": node,
            "hostPID": true,
            // The node's network plugin may be what is broken.
            "hostNetwork": true,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "activeDeadlineSeconds": LIFETIME_SECONDS,
            "terminationGracePeriodSeconds": 1,
            "tolerations": [{"operator": "Exists"}],
            "containers": [{
                "name": "shell",
                "image": image,
                "command": ["sh", "-c", format!("trap exit TERM; sleep {LIFETIME_SECONDS} & wait")],
                "securityContext": {"privileged": true, "runAsUser": 0},
            }],
        },
    })
}

fn advise(error: &Error, namespace: &str) -> Error {
    let text = error.to_string();
    // Loosening the policy of a namespace that is in use would open it for every pod in it.
    let advice = if text.contains("violates PodSecurity") {
        format!(
            "Pod Security forbids privileged pods in namespace {namespace}; give --via-namespace \
             {SPARE}, and delete that namespace afterwards: kubectl create namespace {SPARE} && \
             kubectl label namespace {SPARE} pod-security.kubernetes.io/enforce=privileged"
        )
    } else if text.contains("security context constraint") {
        format!(
            "no security context constraint allows a privileged pod in namespace {namespace}; log \
             in as a user who may use one, or give --via-namespace {SPARE}, and delete that \
             namespace afterwards: {}",
            open_project()
        )
    } else if text.contains("node label selector") {
        format!(
            "namespace {namespace} is tied to other nodes; give --via-namespace {SPARE}, and delete \
             that namespace afterwards: {}",
            open_project()
        )
    } else if text.contains("insufficient quota to match these scopes") {
        format!(
            "the node is under pressure and admits only critical pods, which namespace {namespace} \
             may not have; give --via-namespace kube-system"
        )
    } else {
        format!("cannot create a pod in namespace {namespace}: {text}")
    };
    Error::Node(advice)
}

/// The commands that make an OpenShift project whose pods may be privileged, on any node.
fn open_project() -> String {
    format!(
        "oc adm new-project {SPARE} --node-selector='' && oc adm policy add-scc-to-user \
         privileged -z default -n {SPARE}"
    )
}

async fn wait_until_running(api: &Api, namespace: &str, name: &str) -> Result<()> {
    let deadline = Instant::now() + START;
    loop {
        let json = api
            .get(&Resource::pods(), Some(namespace), name)
            .await?
            .unwrap_or_default();
        let status = &json["status"];
        let state = &status["containerStatuses"][0]["state"];

        let waiting = state["waiting"]["reason"].string();
        let why = match status["phase"].as_str() {
            _ if state.get("running").is_some() => return Ok(()),
            _ if waiting.contains("Image") => {
                format!("{waiting}; name an image that the node has or can pull with --image")
            }
            Some("Failed") if status["reason"] == "NodeAffinity" => format!(
                "its namespace ties it to other nodes; on OpenShift, give --via-namespace {SPARE} \
                 after: {}",
                open_project()
            ),
            None | Some("Failed" | "Succeeded") => {
                format!(
                    "it ended at once: {}{}",
                    status["message"].string(),
                    state["terminated"]["message"].string()
                )
            }
            _ if Instant::now() > deadline => "a pod needs a working kubelet and runtime, so try \
                                               --via 'ssh root@{node}'"
                .to_owned(),
            _ => {
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        return Err(Error::Node(format!(
            "pod {namespace}/{name} did not start: {why}"
        )));
    }
}

async fn remove(api: &Api, namespace: &str, name: &str) -> Result<()> {
    let resource = Resource::pods();
    let Some(json) = api.get(&resource, Some(namespace), name).await? else {
        return Ok(());
    };

    let id = Reference::from_json("Pod", &json);
    // One that never started would otherwise hang on the very fault that kept it from starting.
    let has_started = Object::from_json(&resource, &json)
        .pod()
        .is_some_and(|pod| {
            pod.containers
                .iter()
                .any(|container| container.state == State::Running)
        });
    api.delete_own_pod(&id, u64::from(has_started)).await?;

    let deadline = Instant::now() + END;
    while api.get_same(&resource, &id).await?.is_some() {
        if Instant::now() > deadline {
            return Err(Error::Node(
                "it is deleted, but its kubelet has not finished it".to_owned(),
            ));
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_pod_that_a_webhook_gives_requests_is_not_made_critical() {
        for (cpu, is_safe) in [("0", true), ("100m", false)] {
            let api = Api::standing_in(move |_, mut pod| {
                pod["spec"]["initContainers"] = json!([{"resources": {"requests": {"cpu": cpu}}}]);
                Some((201, pod))
            });
            let result = make_critical(&api, "/pods", &mut manifest("a", "b", "c")).await;
            assert_eq!(result.is_ok(), is_safe, "{result:?}");
        }
    }
}
