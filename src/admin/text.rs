//! What the API's exports and the command line share in writing for people.

use std::time::{Duration, SystemTime};

/// The start of the year 10000, which RFC 3339 cannot spell.
pub const LAST_TIME_MS: u64 = 253_402_300_800_000;

/// Milliseconds since 1970 in RFC 3339, to the second, or else as the number.
pub fn time(ms: u64) -> String {
    if ms >= LAST_TIME_MS {
        return ms.to_string();
    }
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(ms);
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Whether a terminal may act on it, end a line at it, or reorder the text around it.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
