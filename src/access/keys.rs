//! The keys that tokens are signed with. A key's own type decides which algorithms it verifies, so
//! a token cannot have a public key taken for a shared secret.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde::Deserialize;
use x509_parser::oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_SIG_ED25519};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
use x509_parser::public_key::PublicKey;

/// RFC 7518, 3.2.
const LEAST_SECRET_BYTES: usize = 32;

/// A file of keys.
#[derive(Clone, Debug)]
pub enum KeySource {
    /// Public keys in PEM, or a JWKS.
    Public(PathBuf),
    /// A shared secret, without the line break that may end the file.
    Secret(PathBuf),
}

pub struct Key {
    id: Option<String>,
    /// The only algorithm that it is for.
    algorithm: Option<String>,
    material: Material,
}

enum Material {
    Secret(Vec<u8>),
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    /// A point, and the one algorithm of its curve.
    Curve(&'static str, &'static dyn VerificationAlgorithm, Vec<u8>),
}

impl KeySource {
    pub(super) fn path(&self) -> &Path {
        let (Self::Public(path) | Self::Secret(path)) = self;
        path
    }

    pub(super) fn load(&self) -> Result<Vec<Key>, String> {
        let bytes = std::fs::read(self.path()).map_err(|error| error.to_string())?;
        let keys = match self {
            Self::Secret(_) if bytes.trim_ascii().starts_with(b"-----BEGIN") => {
                return Err("it holds a PEM key, not a shared secret".into());
            }
            Self::Secret(_) => {
                let line = bytes.strip_suffix(b"\n").unwrap_or(&bytes);
                let material = secret(line.strip_suffix(b"\r").unwrap_or(line).to_vec());
                let short = || format!("a secret has at least {LEAST_SECRET_BYTES} bytes");
                vec![Key::unnamed(material.ok_or_else(short)?)]
            }
            Self::Public(_) if bytes.trim_ascii().starts_with(b"{") => from_jwks(&bytes)?,
            Self::Public(_) => from_pem(&String::from_utf8_lossy(&bytes)),
        };
        if keys.is_empty() {
            return Err("it holds no RSA, P-256, P-384 or Ed25519 key, as a JWKS or a PEM \
                        PUBLIC KEY"
                .into());
        }
        Ok(keys)
    }
}

impl Key {
    fn unnamed(material: Material) -> Self {
        Self { id: None, algorithm: None, material }
    }

    /// Whether it made `signature`, in a token whose header has this `alg` and `kid`.
    pub fn signed(&self, alg: &str, kid: Option<&str>, text: &[u8], signature: &[u8]) -> bool {
        if self.id.as_deref().zip(kid).is_some_and(|(own, wanted)| own != wanted)
            || self.algorithm.as_deref().is_some_and(|own| own != alg)
        {
            return false;
        }
        match &self.material {
            Material::Secret(secret) => {
                let algorithm = match alg {
                    "HS256" => hmac::HMAC_SHA256,
                    "HS384" => hmac::HMAC_SHA384,
                    "HS512" => hmac::HMAC_SHA512,
                    _ => return false,
                };
                hmac::verify(&hmac::Key::new(algorithm, secret), text, signature).is_ok()
            }
            Material::Rsa(key) => {
                let algorithm = match alg {
                    "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &signature::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &signature::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
                    "PS384" => &signature::RSA_PSS_2048_8192_SHA384,
                    "PS512" => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                key.verify(algorithm, text, signature).is_ok()
            }
            Material::Curve(own, algorithm, point) => {
                *own == alg
                    && UnparsedPublicKey::new(*algorithm, point).verify(text, signature).is_ok()
            }
        }
    }
}

fn secret(bytes: Vec<u8>) -> Option<Material> {
    (bytes.len() >= LEAST_SECRET_BYTES).then_some(Material::Secret(bytes))
}

fn rsa(n: &[u8], e: &[u8]) -> Material {
    let unpadded = |number: &[u8]| number.iter().copied().skip_while(|&byte| byte == 0).collect();
    Material::Rsa(RsaPublicKeyComponents { n: unpadded(n), e: unpadded(e) })
}

fn curve(name: &str, point: Vec<u8>) -> Option<Material> {
    Some(match name {
        "P-256" => Material::Curve("ES256", &signature::ECDSA_P256_SHA256_FIXED, point),
        "P-384" => Material::Curve("ES384", &signature::ECDSA_P384_SHA384_FIXED, point),
        "Ed25519" => Material::Curve("EdDSA", &signature::ED25519, point),
        _ => return None,
    })
}

/// Keys of other types or uses are passed over (RFC 7517, 5).
fn from_jwks(bytes: &[u8]) -> Result<Vec<Key>, String> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }
    let set: Set = serde_json::from_slice(bytes).map_err(|error| {
        format!("it is not a JWKS: see line {}, column {}", error.line(), error.column())
    })?;
    let keys = set.keys.iter().filter_map(|key| {
        let text = |name| key.get(name)?.as_str();
        let bytes = |name| BASE64_URL_SAFE_NO_PAD.decode(text(name)?.trim_end_matches('=')).ok();
        let material = match text("kty").filter(|_| text("use").is_none_or(|it| it == "sig"))? {
            "oct" => secret(bytes("k")?)?,
            "RSA" => rsa(&bytes("n")?, &bytes("e")?),
            "EC" => curve(text("crv")?, [vec![4], bytes("x")?, bytes("y")?].concat())?,
            "OKP" => curve(text("crv")?, bytes("x")?)?,
            _ => return None,
        };
        let [id, algorithm] = ["kid", "alg"].map(|name| text(name).map(str::to_owned));
        Some(Key { id, algorithm, material })
    });
    Ok(keys.collect())
}

fn from_pem(text: &str) -> Vec<Key> {
    let keys = text.split("-----BEGIN PUBLIC KEY-----").skip(1).filter_map(|block| {
        let encoded: String = block.split_once("-----END")?.0.split_whitespace().collect();
        from_der(&BASE64_STANDARD.decode(encoded).ok()?).map(Key::unnamed)
    });
    keys.collect()
}

/// Reads a `SubjectPublicKeyInfo` (RFC 5280, 4.1).
fn from_der(der: &[u8]) -> Option<Material> {
    let (_, info) = SubjectPublicKeyInfo::from_der(der).ok()?;
    let (name, point) = match info.parsed().ok()? {
        PublicKey::RSA(key) => return Some(rsa(key.modulus, key.exponent)),
        PublicKey::EC(point) => match info.algorithm.parameters.as_ref()?.as_oid().ok()? {
            id if id == OID_EC_P256 => ("P-256", point.data().to_vec()),
            id if id == OID_NIST_EC_P384 => ("P-384", point.data().to_vec()),
            _ => return None,
        },
        PublicKey::Unknown(point) if info.algorithm.algorithm == OID_SIG_ED25519 => {
            ("Ed25519", point.to_vec())
        }
        _ => return None,
    };
    curve(name, point)
}
