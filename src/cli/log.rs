//! The broker's log: one line for each event, whatever text a client has put into it.

use std::fmt::Write as _;
use std::io::{self, Write};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::admin::text::is_unprintable;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Level {
    Off,
    Error,
    Warn,
    Info,
    Debug,
}

/// Sends the log to standard error.
pub fn start(level: Level, format: Format) {
    let level = match level {
        Level::Off => LevelFilter::OFF,
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // In their finer levels libraries print what they carry, which may be a password.
    let filter = Targets::new().with_target("braidmq", level);
    // Raft warns of each call to a node that is down. The cluster logs what matters of that.
    let raft = if level == LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = filter.with_target("openraft", raft);
    // A bridge logs what matters of its connections, without their secrets.
    let filter = filter.with_target("lapin", LevelFilter::OFF);
    let log =
        tracing_subscriber::registry().with(filter.with_default(level.min(LevelFilter::WARN)));
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    let lines = lines.with_ansi(false).with_writer(|| Lines(io::stderr()));
    match format {
        Format::Text => log.with(lines).init(),
        Format::Json => log.with(lines.json().flatten_event(true)).init(),
    }
}

/// Takes a whole event with each write, and keeps it to one line.
struct Lines<W>(W);

impl<W: Write> Write for Lines<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event));
        self.0.write_all((one_line(&text) + "\n").as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Escapes what would end a line, steer a terminal or turn text around, in a way that JSON knows.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            write!(line, "\\u{:04x}", u32::from(character)).expect("a string takes every write");
        } else {
            line.push(character);
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_stays_one_line_and_json_keeps_its_meaning() {
        let text = "a\nb\r\u{1b}[2J\u{9b}\u{2028}\u{202e}é";
        let mut lines = Lines(Vec::new());
        lines.write_all(format!("{text}\n").as_bytes()).unwrap();
        assert_eq!(lines.0, "a\\u000ab\\u000d\\u001b[2J\\u009b\\u2028\\u202eé\n".as_bytes());
        let json = one_line(&serde_json::to_string(text).unwrap());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
