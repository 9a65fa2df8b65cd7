//! A bridge as the engine keeps it, and the names that derive from its own.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Definition;
use crate::access::Identity;

const NAME_BYTES: usize = 100;
const DEAD_SUFFIX: &str = ".dead";

/// A bridge in the engine's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredBridge {
    /// Random, and kept through all changes.
    pub id: u64,
    /// Rises with each change.
    pub revision: u64,
    /// Whose permissions it has. With none, nothing is denied to it.
    pub owner: Option<Arc<Identity>>,
    pub from_file: bool,
    /// The shovel that it was made from, as JSON without passwords.
    pub shovel: Option<String>,
    /// The exchanges and subjects that `in` once read, and the other broker may still collect.
    pub retired: Vec<(String, String)>,
    /// It is stored as JSON, so a new field leaves the format on disk as it is.
    #[serde(with = "as_json")]
    pub definition: Definition,
}

impl StoredBridge {
    /// Its id as users see it. With `braidmq-` in front, every MQTT broker takes its length.
    pub fn shown_id(&self) -> String {
        format!("{:012x}", self.id >> 16)
    }
}

/// The queue that collects `out.subjects`, or the group that reads `out.topic`.
pub fn buffer_name(bridge: &str) -> String {
    format!("bridge.{bridge}")
}

pub fn dead_letter_name(bridge: &str) -> String {
    buffer_name(bridge) + DEAD_SUFFIX
}

pub fn check_name(name: &str) -> Result<(), String> {
    let is_bad = |it: char| it.is_control() || ['/', '+', '#'].contains(&it);
    if !(1..=NAME_BYTES).contains(&name.len()) || name.contains(is_bad) {
        return Err(format!(
            "a bridge's name has 1 to {NAME_BYTES} bytes, with no /, +, # or control character"
        ));
    }
    match name.ends_with(DEAD_SUFFIX) {
        true => Err(format!("a bridge's name does not end in '{DEAD_SUFFIX}'")),
        false => Ok(()),
    }
}

mod as_json {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Definition;

    pub fn serialize<S: Serializer>(definition: &Definition, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&definition.with_secrets().0)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Definition, D::Error> {
        serde_json::from_str(&String::deserialize(from)?).map_err(D::Error::custom)
    }
}
