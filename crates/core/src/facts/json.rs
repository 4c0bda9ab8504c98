//! Forgiving access to the JSON of a Kubernetes object.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

/// Reads the fields of a Kubernetes object. A field that is missing, or of another type, is empty.
pub trait Json {
    /// A string that is not empty.
    fn text(&self) -> Option<String>;
    /// A string, or the empty one.
    fn string(&self) -> String {
        self.text().unwrap_or_default()
    }
    /// A time in the form of RFC 3339.
    fn time(&self) -> Option<Timestamp> {
        self.text()?.parse().ok()
    }
    /// The items of a list.
    fn items(&self) -> std::slice::Iter<'_, Value>;
    /// The strings in a list.
    fn strings(&self) -> Vec<String> {
        self.items().filter_map(Json::text).collect()
    }
    /// A map of strings.
    fn string_map(&self) -> BTreeMap<String, String>;
    /// The condition of this type in an object's status.
    fn condition(&self, kind: &str) -> Option<&Value>;
}

impl Json for Value {
    fn text(&self) -> Option<String> {
        self.as_str()
            .filter(|text| !text.is_empty())
            .map(str::to_owned)
    }

    fn items(&self) -> std::slice::Iter<'_, Value> {
        self.as_array().map_or(&[][..], Vec::as_slice).iter()
    }

    fn string_map(&self) -> BTreeMap<String, String> {
        self.as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.clone(), value.string()))
            .collect()
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self["status"]["conditions"]
            .items()
            .find(|condition| condition["type"] == kind)
    }
}
