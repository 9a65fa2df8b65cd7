//! Access keys: making them, and verifying the times that their clients sign.
//!
//! Only a time is signed, so whoever sees a signature can use it for as long as that time is near.

use std::time::{Duration, UNIX_EPOCH};

use braidmq_model::{AccessKey, Refusal, RefusalKind, Secret, Signature, Timestamp};
use ring::hmac;

use super::{is_same, random};

/// How far a signed time may be from the broker's, unless its key says otherwise.
pub const CLOCK_SKEW_MS: u64 = 15 * 60_000;
/// The most that a key may allow, which covers a client that signs its local time in any zone.
pub const MOST_CLOCK_SKEW_MS: u64 = 15 * 3_600_000;

/// A new key and its secret.
pub fn generate(user: String, clock_skew_ms: u64) -> (AccessKey, Secret) {
    (
        AccessKey { id: hex::encode(random::<10>()), user, clock_skew_ms },
        Secret(hex::encode(random::<20>())),
    )
}

/// The digest that a client sends for `time`.
pub fn sign(secret: &str, time: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes());
    hex::encode(hmac::sign(&key, time.as_bytes()))
}

/// The key that made a signature, which is `stored` under the id that it names. The refusal does
/// not tell whether there is one.
pub fn verify<'a>(
    signature: &Signature,
    stored: Option<&'a (AccessKey, Secret)>,
    now: Timestamp,
) -> Result<&'a AccessKey, Refusal> {
    let refusal = |text: String| Refusal::new(RefusalKind::Unauthenticated, text);
    let expected = sign(stored.map_or("", |(_, secret)| &secret.0), &signature.time);
    let is_right = is_same(expected.as_bytes(), signature.digest.to_ascii_lowercase().as_bytes());
    let Some((key, _)) = stored.filter(|_| is_right) else {
        return Err(refusal("the access key or its signature is wrong".into()));
    };
    let signed = read_time(&signature.time)
        .ok_or_else(|| refusal("the signed time is not written as YYYYMMDDTHHMMSSZ".into()))?;
    let skew_ms = signed.0.abs_diff(now.0);
    if skew_ms > key.clock_skew_ms {
        let [skew, most] = [skew_ms, key.clock_skew_ms]
            .map(|ms| humantime::format_duration(Duration::from_secs(ms / 1000)));
        return Err(refusal(format!(
            "the signed time is {skew} from the broker's, and the access key allows {most}: \
             check the client's clock, and that it signs UTC"
        )));
    }
    Ok(key)
}

fn read_time(text: &str) -> Option<Timestamp> {
    let parts = [0..4, 4..6, 6..11, 11..13, 13..text.len()].map(|range| text.get(range));
    let [Some(year), Some(month), Some(day_and_hour), Some(minute), Some(rest)] = parts else {
        return None;
    };
    let time = humantime::parse_rfc3339(&format!("{year}-{month}-{day_and_hour}:{minute}:{rest}"));
    Some(Timestamp(time.ok()?.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2001-09-09T01:46:40Z.
    const NOW: Timestamp = Timestamp(1_000_000_000_000);

    fn judge(time: &str, digest: impl FnOnce(&str) -> String) -> Result<(), String> {
        let stored = generate("ann".into(), 60_000);
        let (key, digest) = (stored.0.id.clone(), digest(&stored.1.0));
        let signature = Signature { key, time: time.into(), digest };
        verify(&signature, Some(&stored), NOW).map(drop).map_err(|refusal| refusal.text)
    }

    #[test]
    fn the_digest_is_that_of_rfc_2202() {
        let digest = sign("Jefe", "what do ya want for nothing?");
        assert_eq!(digest, "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79");
    }

    #[test]
    fn a_signed_time_counts_only_while_it_is_near() {
        let signed = |time| judge(time, |secret| sign(secret, time).to_uppercase());
        assert_eq!([signed("20010909T014540Z"), signed("20010909T014740Z")], [Ok(()), Ok(())]);
        for time in ["20010909T014539Z", "20010909T014741Z"] {
            assert!(signed(time).unwrap_err().contains("is 1m 1s from the broker's"));
        }
        for time in ["", "20010909T014640", "2001é909T014640Z", "20011309T014640Z"] {
            assert!(signed(time).unwrap_err().contains("not written as"), "{time}");
        }
    }

    #[test]
    fn a_signature_fits_only_its_own_time_and_an_existing_key() {
        let time = "20010909T014640Z";
        assert!(judge(time, |secret| sign(secret, "20010909T014641Z")).is_err());
        let unknown = Signature { key: "none".into(), time: time.into(), digest: sign("", time) };
        assert!(verify(&unknown, None, NOW).is_err());
    }
}
