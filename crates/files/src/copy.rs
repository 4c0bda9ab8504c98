//! What is kept of an object that a repair changes.

use serde_json::Value;
use unwedge_core::text::{has_credential, is_credential};

/// Where workloads keep their secrets.
const PRIVATE_FIELDS: [&str; 7] = [
    "env",
    "command",
    "args",
    "data",
    "stringData",
    "binaryData",
    "httpHeaders",
];
/// What the server sets, and would refuse on a new object.
const SERVER_FIELDS: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// An object in a form that can be created again, and whether it had secrets, which are left out.
///
/// Its status is kept: that is where a controller records what it has made outside the cluster.
pub fn restorable(object: &Value) -> (Value, bool) {
    let mut object = object.clone();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| !SERVER_FIELDS.contains(&key.as_str()));
        if let Some(annotations) = metadata
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
        {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
    }

    let is_stripped = strip(&mut object);
    (object, is_stripped)
}

/// Removes every secret from `value`. Returns whether there was any.
fn strip(value: &mut Value) -> bool {
    let mut is_stripped = false;
    match value {
        Value::Object(fields) => {
            let before = fields.len();
            // A list of settings gives each one's name and value in fields of their own.
            let setting = ["name", "key"]
                .iter()
                .find_map(|field| fields.get(*field)?.as_str())
                .map(str::to_owned);
            fields.retain(|name, value| match &setting {
                Some(setting) if name == "value" => !is_secret(setting, value),
                _ => !is_secret(name, value),
            });
            is_stripped = fields.len() < before;
            for value in fields.values_mut() {
                is_stripped |= strip(value);
            }
        }
        Value::Array(items) => {
            let before = items.len();
            items.retain(|item| !is_secret("", item));
            is_stripped = items.len() < before;
            for item in items {
                is_stripped |= strip(item);
            }
        }
        _ => {}
    }
    is_stripped
}

fn is_secret(name: &str, value: &Value) -> bool {
    // The key of a selector, or of a reference to a Secret, is a short name.
    let is_reference = |text: &str| name == "key" && (text.len() < 20 || text.contains('.'));
    let is_named = |text: &str| !is_reference(text) && is_credential(name, text);
    match value {
        _ if PRIVATE_FIELDS.contains(&name) => true,
        Value::String(text) => is_named(text) || has_credential(text),
        Value::Number(number) => is_named(&number.to_string()),
        Value::Array(items) => items.iter().filter_map(Value::as_str).any(is_named),
        // What is under such a name, unless it only points to a Secret.
        Value::Object(fields) => {
            let is_reference = |field: &String| {
                ["name", "Name", "Ref", "From"]
                    .iter()
                    .any(|ending| field.ends_with(ending))
            };
            is_credential(name, "")
                && fields.values().any(Value::is_string)
                && !fields.keys().any(is_reference)
        }
        Value::Null | Value::Bool(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_custom_resource_loses_its_credentials_and_keeps_the_rest() {
        let kept = json!({
            "passwordSecretRef": {"name": "db", "key": "password"},
            "tls": {
                "secret": {"secretName": "db-tls"},
                "caBundle": "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUM5RENDQWR5",
            },
            "selector": {"matchExpressions": [{"key": "Tier_1", "operator": "Exists"}]},
            "settings": [{"name": "LOG_LEVEL", "value": "debug"}],
        });
        let secrets = json!({
            "password": "hunter", "adminToken": "hunter2", "pin": 7_654_321, "apiKeys": ["hunter2"],
            "credentials": {"root": "hunter2"}, "url": "postgres://app:hunter2@db/x",
            "settings": [{
                "name": "DB_PASSWORD",
                "value": "hunter2",
            }], "config": "port: 1\npassword: hunter2\n",
            "flags": ["--password=hunter2"],
        });
        let (copy, is_stripped) =
            restorable(&json!({"spec": {"kept": kept, "secrets": secrets}, "status": secrets}));

        assert_eq!(copy["spec"]["kept"], kept);
        assert!(
            is_stripped
                && !["hunter", "7654321"]
                    .iter()
                    .any(|word| copy.to_string().contains(word)),
            "{copy:#}"
        );
    }

    #[test]
    fn the_status_names_what_may_be_leaked() {
        let status = json!({"loadBalancer": {"ingress": [{"hostname": "a1b2c3.elb.example.com"}]}});
        assert_eq!(
            restorable(&json!({"status": status})),
            (json!({"status": status}), false)
        );
    }
}
