//! JSON as text for people. Names and bodies are other people's, so no character of theirs that a
//! terminal would act on gets through.

use serde_json::Value;

use crate::admin::text::{is_unprintable, time};
use crate::cli::log::one_line;

const PAYLOAD_CHARACTERS: usize = 60;
/// The fields that hold milliseconds since 1970.
const TIMES: &[&str] = &[
    "time",
    "due",
    "connected_at",
    "disconnected_at",
    "prepared_at",
    "start",
    "end",
    "first",
    "last",
    "until",
    "last.time",
];

/// JSON itself escapes only the first 32 control characters.
pub fn json_line(value: &Value) -> String {
    one_line(&value.to_string()) + "\n"
}

pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    };
    let shown = text.chars().map(|it| match is_unprintable(it) {
        true => it.escape_default().to_string(),
        false => it.to_string(),
    });
    shown.collect()
}

fn named_cell(name: &str, value: &Value) -> String {
    match value.as_u64() {
        Some(ms) if TIMES.contains(&name) => time(ms),
        _ if name == "payload" => {
            let whole = cell(value);
            match whole.char_indices().nth(PAYLOAD_CHARACTERS) {
                Some((end, _)) => format!("{}...", &whole[..end]),
                None => whole,
            }
        }
        _ => cell(value),
    }
}

/// A column is a field's name, or a path with dots, perhaps after `HEADING=`.
pub fn rows(items: &Value, columns: &str) -> String {
    let columns = columns.split(' ').map(|it| it.split_once('=').unwrap_or((it, it)));
    let headings = columns.clone().map(|(heading, _)| heading.to_uppercase()).collect();
    let rows = items.as_array().into_iter().flatten().map(|item| {
        let field = |path: &str| named_cell(path, path.split('.').fold(item, |it, name| &it[name]));
        columns.clone().map(|(_, path)| field(path)).collect()
    });
    align(&std::iter::once(headings).chain(rows).collect::<Vec<_>>())
}

pub fn fields(object: &Value) -> String {
    fn add(prefix: &str, object: &Value, lines: &mut Vec<Vec<String>>) {
        for (name, value) in object.as_object().into_iter().flatten() {
            match value {
                Value::Object(_) => add(&format!("{prefix}{name}."), value, lines),
                _ => lines
                    .push(vec![cell(&format!("{prefix}{name}").into()), named_cell(name, value)]),
            }
        }
    }
    let mut lines = Vec::new();
    add("", object, &mut lines);
    align(&lines)
}

fn align(lines: &[Vec<String>]) -> String {
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..lines.first().map_or(0, Vec::len)).filter_map(width).collect();
    let aligned = lines.iter().map(|line| {
        let padded = line
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}  ", " ".repeat(width - cell.chars().count())));
        format!("{}\n", String::from_iter(padded).trim_end())
    });
    aligned.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn columns_line_up_and_escapes_stay_text() {
        let items = json!([
            { "name": "a\u{1b}[2J\n", "of": { "size": 7 }, "due": 0 },
            { "name": "é", "due": u64::MAX },
        ]);
        let expected = "NAME          SIZE  DUE\n\
                        a\\u{1b}[2J\\n  7     1970-01-01T00:00:00Z\n\
                        é                   18446744073709551615\n";
        assert_eq!(rows(&items, "name size=of.size due"), expected);
    }
}
