//! The server's side of SCRAM-SHA-256 (RFC 5802 and 7677), without channel binding.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use braidmq_model::{PasswordHash, Scheme};
use ring::{digest, hmac, pbkdf2};

use super::{is_same, random};

/// Devices do this work at each login, so it is modest.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(15_000).unwrap();
pub(super) const SALT_BYTES: usize = 16;
const KEY_BYTES: usize = 32;

/// Hashes a password so that its user can log in by SCRAM, as well as with the password itself.
pub fn hash(password: &[u8]) -> PasswordHash {
    let salt = random::<SALT_BYTES>().to_vec();
    let hash = derive(password, &salt, ITERATIONS);
    PasswordHash { scheme: Scheme::Scram(ITERATIONS.get()), salt, hash }
}

/// `StoredKey`, then `ServerKey`.
pub(super) fn derive(password: &[u8], salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
    let mut salted = [0; KEY_BYTES];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, password, &mut salted);
    let stored_key = digest::digest(&digest::SHA256, sign(&salted, "Client Key").as_ref());
    [stored_key.as_ref(), sign(&salted, "Server Key").as_ref()].concat()
}

fn sign(key: &[u8], text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
}

/// A `client-first-message`.
pub struct First<'a> {
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
    /// The user that it names.
    pub user: String,
}

impl<'a> First<'a> {
    /// Reads one that asks for no channel binding and no other identity.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (header, bare) = str::from_utf8(message).ok()?.split_at_checked(3)?;
        let mut fields = bare.split(',');
        let user = fields.next()?.strip_prefix("n=")?.replace("=2C", ",").replace("=3D", "=");
        let nonce = fields.next()?.strip_prefix("r=")?;
        (matches!(header, "n,," | "y,,") && !nonce.is_empty()).then_some(Self {
            header,
            bare,
            nonce,
            user,
        })
    }
}

/// An exchange that awaits the client's proof.
#[derive(Clone, Debug)]
pub struct Exchange {
    client_first: String,
    /// The `server-first-message`.
    pub challenge: String,
    /// How the `client-final-message` must begin.
    expected: String,
}

impl Exchange {
    /// A user that cannot log in this way is challenged all the same, with `decoy` for a salt.
    pub(super) fn begin(
        first: &First<'_>,
        stored: Option<&PasswordHash>,
        decoy: &[u8],
        nonce: &str,
    ) -> Self {
        let (salt, iterations) = match stored {
            Some(PasswordHash { scheme: Scheme::Scram(count), salt, .. }) => (&salt[..], *count),
            _ => (decoy, ITERATIONS.get()),
        };
        let (nonce, salt) = (format!("{}{nonce}", first.nonce), BASE64_STANDARD.encode(salt));
        Self {
            client_first: first.bare.to_owned(),
            challenge: format!("r={nonce},s={salt},i={iterations}"),
            expected: format!("c={},r={nonce},", BASE64_STANDARD.encode(first.header)),
        }
    }

    /// The `server-final-message`, if the `client-final-message` proves the password.
    pub(super) fn finish(&self, message: &[u8], stored: &PasswordHash) -> Option<String> {
        let message = str::from_utf8(message).ok().filter(|it| it.starts_with(&self.expected))?;
        let (unproven, proof) = message.rsplit_once(",p=")?;
        let proof = BASE64_STANDARD.decode(proof).ok().filter(|it| it.len() == KEY_BYTES)?;
        let Scheme::Scram(_) = stored.scheme else { return None };
        let (stored_key, server_key) = stored.hash.split_at_checked(KEY_BYTES)?;
        let signed = format!("{},{},{unproven}", self.client_first, self.challenge);
        let signature = sign(stored_key, &signed);
        let client_key: Vec<_> = proof.iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        is_same(digest::digest(&digest::SHA256, &client_key).as_ref(), stored_key)
            .then(|| format!("v={}", BASE64_STANDARD.encode(sign(server_key, &signed))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_7677_is_followed_to_the_byte() {
        let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let hash = derive(b"pencil", &salt, NonZeroU32::new(4096).unwrap());
        let stored = PasswordHash { scheme: Scheme::Scram(4096), salt, hash };
        let first = First::parse(b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        let ours = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let exchange = Exchange::begin(&first, Some(&stored), &[], ours);
        let nonce = format!("r=rOprNGfwEbeRWgbNEkqO{ours}");
        assert_eq!(exchange.challenge, format!("{nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"));

        let last = format!("c=biws,{nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        let answer = exchange.finish(last.as_bytes(), &stored);
        assert_eq!(answer.unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        for index in 0..last.len() {
            let mut changed = last.clone().into_bytes();
            changed[index] ^= 1;
            assert_eq!(exchange.finish(&changed, &stored), None, "byte {index}");
        }
    }

    #[test]
    fn channel_binding_and_a_second_identity_are_refused() {
        assert_eq!(First::parse(b"y,,n=a=2Cb=3D2C,r=x").unwrap().user, "a,b=2C");
        for message in ["p=tls-unique,,n=a,r=x", "n,a=b,n=a,r=x", "n,,m=x,n=a,r=x", "n,,n=a,r=", ""]
        {
            assert!(First::parse(message.as_bytes()).is_none(), "{message}");
        }
    }
}
