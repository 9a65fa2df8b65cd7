//! One request to the HTTP API, and the flags that many commands share.

use std::time::Duration;

use clap::Args;
use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::cli::units;

pub struct Order {
    pub method: Method,
    /// The path, with its query.
    pub path: String,
    pub body: Option<Value>,
    pub view: View,
}

/// How an answer is shown to people.
#[derive(Clone, Copy)]
pub enum View {
    /// A line for each field.
    Fields,
    /// A line for each item, with the fields that are named here between spaces.
    Table(&'static str),
}

impl Order {
    fn new<'a>(method: Method, parts: impl IntoIterator<Item = &'a str>) -> Self {
        let parts = parts.into_iter().map(|part| format!("/{}", escape(part)));
        Self {
            method,
            path: format!("/api{}", String::from_iter(parts)),
            body: None,
            view: View::Fields,
        }
    }

    pub fn show<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(Method::GET, parts)
    }

    pub fn list<'a>(parts: impl IntoIterator<Item = &'a str>, columns: &'static str) -> Self {
        Self { view: View::Table(columns), ..Self::show(parts) }
    }

    pub fn put<'a>(parts: impl IntoIterator<Item = &'a str>, body: Value) -> Self {
        Self { body: Some(body), ..Self::new(Method::PUT, parts) }
    }

    pub fn post<'a>(parts: impl IntoIterator<Item = &'a str>, body: Value) -> Self {
        Self { body: Some(body), ..Self::new(Method::POST, parts) }
    }

    pub fn delete<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(Method::DELETE, parts)
    }

    /// Adds a query parameter, if it has a value.
    pub fn with(mut self, name: &str, value: Option<impl ToString>) -> Self {
        if let Some(value) = value {
            let separator = if self.path.contains('?') { '&' } else { '?' };
            self.path += &format!("{separator}{name}={}", escape(&value.to_string()));
        }
        self
    }
}

fn escape(text: &str) -> String {
    let escaped = utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    // The fixed parts of a path are matched as they are written.
    escaped.replace("%2D", "-")
}

/// A JSON object of the fields that were given.
pub fn given<const COUNT: usize>(fields: [(&str, Option<Value>); COUNT]) -> Value {
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

#[derive(Args)]
pub struct Search {
    /// Only those whose name contains this
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// The field to sort by, highest first
    #[arg(long, value_name = "FIELD")]
    top: Option<String>,
    /// Only this page of 100 [default: all]
    #[arg(long, value_name = "NUMBER")]
    page: Option<u32>,
}

impl Search {
    pub fn of(self, order: Order) -> Order {
        let order = order.with("sort_reverse", self.top.as_ref().map(|_| true));
        order.with("name", self.name).with("sort", self.top).with("page", self.page)
    }
}

#[derive(Args)]
pub struct Run {
    /// The most to show [default: 100]
    #[arg(long, short = 'n', value_name = "COUNT")]
    limit: Option<u32>,
    /// Where the last listing ended
    #[arg(long, value_name = "PLACE")]
    after: Option<String>,
}

impl Run {
    pub fn of(self, order: Order) -> Order {
        order.with("limit", self.limit).with("after", self.after)
    }
}

#[derive(Args)]
pub struct Arguments {
    /// An AMQP argument, such as x-max-length=100. A value that is not JSON is text
    #[arg(long = "argument", short, value_name = "NAME=VALUE", value_parser = pair)]
    arguments: Vec<(String, Value)>,
}

impl Arguments {
    pub fn table(self) -> Value {
        self.arguments.into_iter().collect()
    }
}

pub fn pair(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

/// A time such as `90s`, in milliseconds.
pub fn milliseconds(text: &str) -> Result<Value, String> {
    let whole = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
    Ok(whole(units::duration(text)?).into())
}

/// The same, or `none`.
pub fn milliseconds_or_none(text: &str) -> Result<Value, String> {
    if text == "none" { Ok(Value::Null) } else { milliseconds(text) }
}
