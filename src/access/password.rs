//! Making, importing and verifying password hashes. Hashing takes tens of milliseconds, so none of
//! it belongs on a thread that serves traffic.

use std::num::NonZeroU32;

use argon2::{Argon2, Params, PasswordHasher, PasswordVerifier};
use base64::prelude::{BASE64_STANDARD, Engine};
use braidmq_model::{PasswordHash, Scheme};
use ring::{digest, pbkdf2};

use super::{is_same, random, scram};

const MOST_MEMORY_KIB: u32 = 64 << 10;
const MOST_PASSES: u32 = 16;
const MOST_ITERATIONS: u32 = 1_000_000;
const MOST_SALT_BYTES: usize = 256;
const RABBIT_SALT_BYTES: usize = 4;

/// Hashes a password with Argon2id: 19 MiB and two passes, as OWASP advises.
pub fn hash(password: &[u8]) -> PasswordHash {
    let made = Argon2::default().hash_password_with_salt(password, &random::<16>());
    let hash = made.expect("the default costs are valid").to_string().into_bytes();
    PasswordHash { scheme: Scheme::Argon2, salt: Vec::new(), hash }
}

/// Reads the `password_hash` of a user in RabbitMQ's definitions, by its `hashing_algorithm`.
pub fn from_rabbitmq(text: &str, algorithm: &str) -> Result<PasswordHash, String> {
    let scheme = match algorithm {
        "rabbit_password_hashing_sha256" => Scheme::RabbitSha256,
        "rabbit_password_hashing_sha512" => Scheme::RabbitSha512,
        _ => return Err(format!("the hashing algorithm {algorithm:?} is not supported")),
    };
    let mut salt = decode(text)?;
    let hash = salt.split_off(RABBIT_SALT_BYTES.min(salt.len()));
    checked(PasswordHash { scheme, salt, hash })
}

/// Reads what follows the user name and its colon in a file made by `mosquitto_passwd`.
pub fn from_mosquitto(text: &str) -> Result<PasswordHash, String> {
    let (scheme, salt, hash) = match text.split('$').collect::<Vec<_>>()[..] {
        ["", "6", salt, hash] => (Scheme::MosquittoSha512, decode(salt)?, decode(hash)?),
        ["", "7", count, salt, hash] => {
            let count = count.parse().map_err(|_| "the hash's iterations are not a number")?;
            (Scheme::Pbkdf2Sha512(count), decode(salt)?, decode(hash)?)
        }
        ["", "argon2id", ..] => (Scheme::Argon2, Vec::new(), text.into()),
        _ => return Err("the hash starts with none of $6$, $7$ and $argon2id$".into()),
    };
    checked(PasswordHash { scheme, salt, hash })
}

fn decode(text: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(text).map_err(|_| "the hash is not in base 64".into())
}

fn checked(stored: PasswordHash) -> Result<PasswordHash, String> {
    check(&stored).map(|()| stored)
}

/// Says why a hash is malformed, or would take too much time or memory to verify.
pub fn check(stored: &PasswordHash) -> Result<(), String> {
    let (hash_bytes, iterations) = match stored.scheme {
        Scheme::Argon2 => return check_argon2(stored),
        Scheme::RabbitSha256 => (32, 1),
        Scheme::RabbitSha512 | Scheme::MosquittoSha512 => (64, 1),
        Scheme::Scram(count) | Scheme::Pbkdf2Sha512(count) => (64, count),
    };
    if stored.hash.len() != hash_bytes {
        Err(format!("the hash has {} bytes, not {hash_bytes}", stored.hash.len()))
    } else if !(1..=MOST_SALT_BYTES).contains(&stored.salt.len()) {
        Err(format!("a salt has 1 to {MOST_SALT_BYTES} bytes"))
    } else if !(1..=MOST_ITERATIONS).contains(&iterations) {
        Err(format!("a hash has 1 to {MOST_ITERATIONS} iterations"))
    } else {
        Ok(())
    }
}

fn check_argon2(stored: &PasswordHash) -> Result<(), String> {
    let parsed = phc(stored).filter(|parsed| parsed.hash.is_some());
    match parsed.and_then(|parsed| Params::try_from(&parsed).ok()) {
        Some(costs) if costs.m_cost() <= MOST_MEMORY_KIB && costs.t_cost() <= MOST_PASSES => Ok(()),
        Some(_) => Err(format!("Argon2 may take {MOST_MEMORY_KIB} KiB and {MOST_PASSES} passes")),
        None => Err("the Argon2 hash is not a PHC string".into()),
    }
}

fn phc(stored: &PasswordHash) -> Option<argon2::PasswordHash> {
    argon2::PasswordHash::new(str::from_utf8(&stored.hash).ok()?).ok()
}

/// Whether `stored` was made from `password`.
pub fn verify(stored: &PasswordHash, password: &[u8]) -> bool {
    let PasswordHash { scheme, salt, hash } = stored;
    let is_digest = |algorithm, parts: [&[u8]; 2]| {
        is_same(digest::digest(algorithm, &parts.concat()).as_ref(), hash)
    };
    match *scheme {
        Scheme::Argon2 => phc(stored)
            .is_some_and(|parsed| Argon2::default().verify_password(password, &parsed).is_ok()),
        Scheme::Scram(count) => NonZeroU32::new(count)
            .is_some_and(|count| is_same(&scram::derive(password, salt, count), hash)),
        Scheme::RabbitSha256 => is_digest(&digest::SHA256, [salt, password]),
        Scheme::RabbitSha512 => is_digest(&digest::SHA512, [salt, password]),
        Scheme::MosquittoSha512 => is_digest(&digest::SHA512, [password, salt]),
        Scheme::Pbkdf2Sha512(count) => NonZeroU32::new(count).is_some_and(|count| {
            pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, count, salt, password, hash).is_ok()
        }),
    }
}
