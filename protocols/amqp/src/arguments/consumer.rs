//! The arguments of `basic.consume`.

use amq_protocol::types::FieldTable;
use braidmq_model::{Filter, Kind, Start, Timestamp, Value};

use super::{Arguments, interval_ms, text};
use crate::fault::Fault;

/// What a consumer asks for beyond its queue.
pub(crate) struct ConsumerArguments {
    pub priority: i32,
    pub filter: Option<Filter>,
    pub start: Option<Start>,
}

impl ConsumerArguments {
    pub fn parse(table: &FieldTable, queue: &str, now: Timestamp) -> Result<Self, Fault> {
        let arguments = Arguments::new(table, "queue", queue)?;
        let priority = arguments.integer("x-priority", i32::MIN.into()..=i32::MAX.into())?;
        let filter = arguments.read("x-filter", || "an SQL condition".into(), text)?;
        Ok(Self {
            priority: priority.unwrap_or(0) as i32,
            filter: filter.map(|condition| Filter::Sql(condition.into())),
            start: arguments.read(
                "x-stream-offset",
                || "first, last, next, an offset, a timestamp or an age such as 7D".into(),
                |value| start(value, now),
            )?,
        })
    }
}

fn start(value: Value<'_>, now: Timestamp) -> Option<Start> {
    let number = || u64::try_from(value.as_integer()?).ok();
    Some(match text(value) {
        Some("first") => Start::First,
        Some("last") => Start::Newest,
        Some("next") => Start::Last,
        Some(age) => Start::Time(Timestamp(now.0.saturating_sub(interval_ms(age)?))),
        None if value.kind == Kind::Time => Start::Time(Timestamp(number()?.checked_mul(1000)?)),
        None => Start::Offset(number()?),
    })
}
