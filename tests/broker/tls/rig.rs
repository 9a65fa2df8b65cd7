//! An authority, the certificates that it issues, and clients that trust it.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use std::sync::Arc;

use braidmq_client::{ClientOptions, Tls};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use mqtt_proto::v5::{Connect, Packet};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::harness::mqtt::{bytes, socket};
use crate::harness::{Broker, braidmq, outcome};

pub const LISTENERS: [&str; 5] = ["mqtt-tls", "mqtt-wss", "amqp-tls", "native-tls", "http-tls"];

pub type Stream = StreamOwned<ClientConnection, TcpStream>;

/// A certificate and its key, in PEM.
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// Its folder has `ca.crt`, and the broker's `broker.crt` and `broker.key`.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

pub fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    params
}

impl Authority {
    pub fn new() -> Self {
        let mut params = named(&format!("authority {}", fastrand::u64(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: tempfile::tempdir().unwrap() };
        authority.write("ca.crt", &authority.issuer.pem());
        authority.install("broker", &authority.issue(&named("broker")));
        authority
    }

    pub fn issue(&self, params: &CertificateParams) -> Pair {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap().pem();
        Pair { certificate, key: key.serialize_pem() }
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.path().join(file).to_str().unwrap().to_owned()
    }

    pub fn write(&self, file: &str, text: &str) {
        std::fs::write(self.path(file), text).unwrap();
    }

    pub fn install(&self, name: &str, pair: &Pair) {
        self.write(&format!("{name}.crt"), &pair.certificate);
        self.write(&format!("{name}.key"), &pair.key);
    }

    /// A broker with every TLS listener at `address`, beside the usual ones.
    pub fn broker_at(&self, address: &str, more: &[&str]) -> Broker {
        let listeners = LISTENERS.map(|listener| format!("--{listener}={address}"));
        let files = [("cert", "broker.crt"), ("key", "broker.key")];
        let files = files.map(|(flag, file)| format!("--tls-{flag}={}", self.path(file)));
        let flags = listeners.iter().chain(&files).map(String::as_str);
        // These may share their ports with TLS, and the certificate names only this host.
        let plain = ["--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"];
        Broker::start_with(&Vec::from_iter(flags.chain(plain).chain(more.iter().copied())))
    }

    pub fn broker(&self, more: &[&str]) -> Broker {
        self.broker_at("127.0.0.1:0", more)
    }

    pub fn config(&self, identity: Option<&Pair>) -> Arc<ClientConfig> {
        self.config_for(rustls::ALL_VERSIONS, identity)
    }

    pub fn config_for(
        &self,
        versions: &[&'static rustls::SupportedProtocolVersion],
        identity: Option<&Pair>,
    ) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(braidmq::server::tls::provider());
        let builder =
            builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots);
        let Some(Pair { certificate, key }) = identity else {
            return builder.with_no_client_auth().into();
        };
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        builder.with_client_auth_cert(chain, key).unwrap().into()
    }

    pub fn stream(&self, address: SocketAddr, identity: Option<&Pair>) -> Stream {
        secure(socket(address), self.config(identity))
    }

    /// With an identity it logs in by EXTERNAL.
    pub async fn amqp(
        &self,
        broker: &Broker,
        identity: Option<&Pair>,
    ) -> lapin::Result<lapin::Connection> {
        let query = if identity.is_some() { "?auth_mechanism=external" } else { "" };
        let identity = identity.map(|pair| OwnedIdentity::PKCS8 {
            pem: pair.certificate.clone().into(),
            key: pair.key.clone().into(),
        });
        let builder = lapin::DefaultConnectionBuilder::new()?
            .with_uri_str(format!(
                "amqps://localhost:{}/%2f{query}",
                broker.address("amqp-tls").port()
            ))
            .with_tls_config(OwnedTLSConfig { identity, cert_chain: Some(self.issuer.pem()) });
        builder.connect().await
    }

    pub async fn native(
        &self,
        broker: &Broker,
        identity: Option<&Pair>,
    ) -> Result<braidmq_client::Client, braidmq_client::Error> {
        let mut tls = Tls::with_authorities(self.issuer.pem()).with_server_name("localhost");
        if let Some(Pair { certificate, key }) = identity {
            tls = tls.with_identity(certificate, key);
        }
        let options = ClientOptions { tls: Some(tls), ..ClientOptions::default() };
        braidmq_client::Client::connect_with(broker.address("native-tls"), options).await
    }

    /// Runs `braidmq` in the authority's folder, and returns its output or its error.
    pub fn run(&self, line: &str) -> Result<String, String> {
        outcome(braidmq().args(line.split(' ')).current_dir(&self.folder).output().unwrap())
    }
}

pub fn secure(socket: TcpStream, config: Arc<ClientConfig>) -> Stream {
    Stream::new(ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap(), socket)
}

/// The next MQTT packet.
pub fn packet(stream: &mut impl Read) -> io::Result<Packet> {
    let mut bytes = Vec::new();
    loop {
        bytes.push(0);
        stream.read_exact(bytes.last_chunk_mut::<1>().unwrap())?;
        if let Some(packet) = Packet::decode(&bytes).unwrap() {
            return Ok(packet);
        }
    }
}

/// The reason code of the CONNACK.
pub fn connack(stream: &mut Stream, connect: Connect) -> io::Result<u8> {
    stream.write_all(&bytes(connect))?;
    let Packet::Connack(connack) = packet(stream)? else { panic!("no CONNACK") };
    Ok(connack.reason_code as u8)
}

pub fn ping(stream: &mut Stream) {
    stream.write_all(&bytes(Packet::Pingreq)).unwrap();
    assert_eq!(packet(stream).unwrap(), Packet::Pingresp);
}
