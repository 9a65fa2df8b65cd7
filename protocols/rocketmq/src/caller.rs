//! What a call's metadata says of its client.

use braidmq_model::{Peer, Signature};
use tonic::codegen::http;

use crate::limits::NAME_BYTES;
use crate::status::{Outcome, check_size};
use crate::v2::{Code, Status};

const SCHEME: &str = "MQv2-HMAC-SHA1 ";

/// A client, as it presents itself in one call. Nothing of it is verified yet.
pub struct Caller<'a> {
    pub peer: Option<&'a Peer>,
    pub client_id: &'a str,
    pub vhost: &'a str,
    /// Empty if it has no access key.
    key: &'a str,
    time: &'a str,
    digest: &'a str,
}

impl<'a> Caller<'a> {
    pub fn of<T>(call: &'a http::Request<T>) -> Outcome<Self> {
        let (mut client_id, mut namespace, mut time, mut authorization) = ("", "", "", None);
        // One pass costs less than hashing four names.
        for (name, value) in call.headers() {
            let text = match name.as_str() {
                "x-mq-client-id" => &mut client_id,
                "x-mq-namespace" => &mut namespace,
                "x-mq-date-time" => &mut time,
                "authorization" => authorization.insert(""),
                _ => continue,
            };
            *text = str::from_utf8(value.as_bytes())
                .map_err(|_| Status::new(Code::BadRequest, format!("{name} is not UTF-8")))?;
        }
        if client_id.is_empty() {
            return Err(Status::new(Code::ClientIdRequired, "the call has no x-mq-client-id"));
        }
        let (key, digest) = authorization.map_or(Ok(("", "")), read_authorization)?;
        for (what, text) in [
            ("the client id", client_id),
            ("the namespace", namespace),
            ("the access key", key),
            ("the signed time", time),
            ("the signature", digest),
        ] {
            check_size(Code::BadRequest, what, text.len(), NAME_BYTES)?;
        }
        let vhost = if namespace.is_empty() { "/" } else { namespace };
        Ok(Self { peer: call.extensions().get(), client_id, vhost, key, time, digest })
    }

    /// What tells its session from others'. No header holds a zero byte.
    pub fn session_name(&self) -> String {
        let certified = self.peer.and_then(|peer| peer.certified.as_deref()).unwrap_or_default();
        [self.client_id, self.vhost, self.key, certified].join("\0")
    }

    /// Its signature. Python sends one even if it has no key.
    pub fn signature(&self) -> Option<Signature> {
        let Self { key, time, digest, .. } = *self;
        (!key.is_empty()).then(|| Signature {
            key: key.into(),
            time: time.into(),
            digest: digest.into(),
        })
    }

    /// The time and the digest of that signature.
    pub fn proof(&self) -> Option<(&'a str, &'a str)> {
        (!self.key.is_empty()).then_some((self.time, self.digest))
    }
}

/// Whether `proof` is that of `signature`, in a time that tells nothing of where the digests differ.
pub fn is_proof_of(signature: &Option<Signature>, proof: Option<(&str, &str)>) -> bool {
    let (Some(signature), Some((time, digest))) = (signature, proof) else {
        return signature.is_none() && proof.is_none();
    };
    let pairs = signature.digest.bytes().zip(digest.bytes());
    signature.time == time
        && signature.digest.len() == digest.len()
        && std::hint::black_box(pairs.fold(0, |differs, (a, b)| differs | (a ^ b))) == 0
}

/// The access key and the digest.
fn read_authorization(header: &str) -> Outcome<(&str, &str)> {
    let (mut key, mut digest) = (None, None);
    for part in header.strip_prefix(SCHEME).unwrap_or_default().split(',').map(str::trim) {
        key = key.or(part.strip_prefix("Credential="));
        digest = digest.or(part.strip_prefix("Signature="));
    }
    key.zip(digest).ok_or_else(|| {
        let text = format!("authorization is not `{SCHEME}Credential=KEY, Signature=DIGEST`");
        Status::new(Code::Unauthorized, text)
    })
}
