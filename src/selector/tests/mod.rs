//! The filter language, by its rules and against SQLite.

mod language;
mod sqlite;

use braidmq_model::{Envelope, Filter, Message, MessageWriter, Property};

use super::Selector;

fn head(properties: &[Property<'_>]) -> Vec<u8> {
    let mut head = Vec::new();
    let envelope = Envelope { subject: b"plant/7/temp", ..Envelope::default() };
    let mut writer = MessageWriter::new(&mut head, &envelope);
    properties.iter().for_each(|&property| writer.property(property));
    writer.finish(&[]);
    head
}

fn sql(condition: &str) -> Selector {
    Selector::compile(&Filter::Sql(condition.into()))
        .unwrap_or_else(|refusal| panic!("{condition}: {refusal}"))
}

/// True, false or unknown, told apart as a user can: by the condition and by its negation.
fn truth(condition: &str, head: &[u8]) -> Option<bool> {
    let selects = |condition: &str| sql(condition).matches(Message::new(head));
    match (selects(condition), selects(&format!("NOT ({condition})"))) {
        (true, true) => panic!("{condition} is both true and false"),
        (false, false) => None,
        (truth, _) => Some(truth),
    }
}
