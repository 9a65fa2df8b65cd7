//! AMQP's typed values as JSON, and back.

use base64::prelude::{BASE64_STANDARD, Engine};
use braidmq_model::{Kind, Value};
use serde_json::{Value as Json, json};

use super::fault::{Fault, Outcome};

/// Arguments, headers or properties.
pub type Table = serde_json::Map<String, Json>;

/// Bytes that are not UTF-8 show as `{"base64": ...}`.
pub fn show(value: Value<'_>) -> Json {
    match value.kind {
        Kind::Void => Json::Null,
        Kind::Bool => json!(value.as_bool()),
        Kind::Array => value.items().map(show).collect(),
        Kind::Table => show_table(value.fields()).into(),
        Kind::Text | Kind::Binary => match str::from_utf8(value.bytes) {
            Ok(text) => text.into(),
            Err(_) => json!({ "base64": BASE64_STANDARD.encode(value.bytes) }),
        },
        _ => value.as_integer().map_or_else(|| json!(value.as_float()), Json::from),
    }
}

pub fn show_table<'a>(fields: impl Iterator<Item = (&'a [u8], Value<'a>)>) -> Table {
    fields.map(|(name, value)| (String::from_utf8_lossy(name).into(), show(value))).collect()
}

/// A table of the arguments that have a value.
pub fn present<const COUNT: usize>(arguments: [(&str, Json); COUNT]) -> Table {
    let present = arguments.into_iter().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name.into(), value)).collect()
}

/// The bytes of a [`Kind::Table`].
pub fn encode_table(table: &Table) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    for (name, value) in table {
        if name.len() > u8::MAX.into() {
            return Err(Fault::invalid(
                "the name of an argument or a header has at most 255 bytes",
            ));
        }
        let (kind, value) = encode(value)?;
        Value::new(kind, &value).put_named(name.as_bytes(), &mut bytes);
    }
    Ok(bytes)
}

fn encode(value: &Json) -> Outcome<(Kind, Vec<u8>)> {
    Ok(match value {
        Json::Null => (Kind::Void, Vec::new()),
        Json::Bool(truth) => (Kind::Bool, vec![u8::from(*truth)]),
        Json::String(text) => (Kind::Text, text.clone().into()),
        Json::Object(table) => (Kind::Table, encode_table(table)?),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => (Kind::I64, integer.to_be_bytes().into()),
            (_, Some(float)) if number.is_f64() => (Kind::F64, float.to_be_bytes().into()),
            _ => return Err(Fault::invalid(format!("{number} is too large for an AMQP integer"))),
        },
        Json::Array(items) => {
            let mut bytes = Vec::new();
            for item in items {
                let (kind, item) = encode(item)?;
                Value::new(kind, &item).put_field(&mut bytes);
            }
            (Kind::Array, bytes)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_of_every_kind_comes_back_the_same() {
        let json = json!({ "a": [null, true, -7, 1.5, "é", [], { "b": {} }], "": i64::MAX });
        let bytes = encode_table(json.as_object().unwrap()).unwrap();
        assert_eq!(show(Value::new(Kind::Table, &bytes)), json);
    }

    #[test]
    fn what_amqp_has_no_room_for_is_refused() {
        for json in [json!({ "a": u64::MAX }), json!({ "a": { "n".repeat(256): 1 } })] {
            assert!(encode_table(json.as_object().unwrap()).is_err());
        }
    }
}
