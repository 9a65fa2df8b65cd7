//! Durations and sizes as people write them, for the `value_parser` of a flag.

use std::time::Duration;

use bytesize::ByteSize;

/// Reads `90s`, `1.5h` or `2 days 3 hours`. It refuses `5M` and `500`, which people read in two ways.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write m or months".into());
    }
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "expected a duration such as 500ms, 90s, 15m, 1.5h or 7d".to_owned())
}

/// Reads whole seconds, from `least` to `most`: a [`duration`], or a bare number as in MQTT.
pub fn seconds(text: &str, least: u32, most: u32) -> Result<u32, String> {
    let duration = text.trim().parse().map(Duration::from_secs).or_else(|_| duration(text))?;
    let whole = u32::try_from(duration.as_secs()).ok().filter(|_| duration.subsec_nanos() == 0);
    whole
        .filter(|whole| (least..=most).contains(whole))
        .ok_or_else(|| format!("expected whole seconds, from {least}s to {most}s"))
}

/// Reads `512`, `64 KiB` or `1.5GB` as bytes. A kB has 1,000 and a KiB 1,024.
pub fn size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<ByteSize>().map(|size| size.as_u64());
    size.map_err(|_| "expected a size such as 512, 64KiB, 100MB or 1.5GiB".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_read_in_any_case_and_spacing() {
        for text in ["5400S", "90m", "90 MIN", "1.5h", "1h30m", " 1 Hour 30 min"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        for text in ["", "-1", "1,5h", "1.5", "1:30", "5 parsecs"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_durations_is_refused() {
        assert!(["5M", "1h 30 M", "500"].iter().all(|text| duration(text).is_err()));
        assert_eq!(["5M", "300"].map(|text| seconds(text, 0, u32::MAX).ok()), [None, Some(300)]);
    }

    #[test]
    fn seconds_are_never_rounded_or_cut() {
        assert_eq!(seconds("2000ms", 1, 60), Ok(2));
        assert!(["1500ms", "0", "61", "200y"].iter().all(|text| seconds(text, 1, 60).is_err()));
    }

    #[test]
    fn a_size_has_decimal_or_binary_units() {
        assert_eq!(["512", "2 kB", "1.5KiB"].map(size), [512, 2000, 1536].map(Ok));
        assert!(["", "-1", "1,5 MB", "5 bushels"].iter().all(|text| size(text).is_err()));
    }
}
