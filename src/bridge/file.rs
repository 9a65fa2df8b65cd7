//! The file of bridges. A fault never quotes a line, which might hold a secret.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value};

use super::{Definition, check_name};

/// One table of the file.
#[derive(Clone, PartialEq)]
pub struct Entry {
    pub vhost: String,
    pub name: String,
    pub definition: Definition,
}

/// Reads and checks the file, and the files that it names.
pub fn read(path: &Path) -> Result<Vec<Entry>, String> {
    let file = path.display();
    let text = std::fs::read_to_string(path).map_err(|error| format!("{file}: {error}"))?;
    let tables: BTreeMap<String, Value> = toml::from_str(&text).map_err(|error| {
        let start = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        format!("{file}, line {}: {}", text[..start].split('\n').count(), error.message())
    })?;
    let entries = tables.into_iter().map(|(name, table)| {
        entry(&name, table).map_err(|cause| format!("{file}, bridge {name:?}: {cause}"))
    });
    entries.collect()
}

fn entry(name: &str, table: Value) -> Result<Entry, String> {
    check_name(name)?;
    let Value::Object(mut fields) = table else {
        return Err("each bridge is a table, which begins with a line like [NAME]".into());
    };
    let vhost = match fields.remove("vhost").unwrap_or("/".into()) {
        Value::String(vhost) => vhost,
        _ => return Err("'vhost' must be text".into()),
    };
    include(&mut fields, "password")?;
    if let Some(Value::Object(tls)) = fields.get_mut("tls") {
        ["ca", "cert", "key"].into_iter().try_for_each(|field| include(tls, field))?;
    }
    let definition = Definition::from_json(fields.into())?;
    definition.check()?;
    Ok(Entry { vhost, name: name.into(), definition })
}

/// Replaces `FIELD_file` by `FIELD`, with what that file holds.
fn include(fields: &mut Map<String, Value>, field: &str) -> Result<(), String> {
    let key = format!("{field}_file");
    let Some(path) = fields.remove(&key) else { return Ok(()) };
    let path = path.as_str().ok_or_else(|| format!("'{key}' must be a path"))?;
    let text = std::fs::read_to_string(path).map_err(|error| format!("'{key}': {error}"))?;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    match fields.insert(field.into(), text.into()) {
        Some(_) => Err(format!("give '{field}' or '{key}', not both")),
        None => Ok(()),
    }
}
