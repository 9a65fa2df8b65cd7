//! New certificates under a running broker.

use rustix::process::Signal;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::rig::*;
use crate::harness::mqtt::clean;
use crate::harness::{Broker, wait_until};

fn assert_shows(authority: &Authority, broker: &Broker, pair: &Pair) {
    let wanted = CertificateDer::from_pem_slice(pair.certificate.as_bytes()).unwrap();
    for listener in LISTENERS {
        let mut stream = authority.stream(broker.address(listener), None);
        stream.conn.complete_io(&mut stream.sock).unwrap();
        assert_eq!(stream.conn.peer_certificates().unwrap()[0], wanted, "{listener}");
    }
}

#[test]
fn new_files_are_taken_up_and_bad_ones_are_not_and_nobody_is_dropped() {
    let authority = Authority::new();
    let mut broker = authority.broker(&[]);
    let mut connected = authority.stream(broker.address("mqtt-tls"), None);
    assert_eq!(connack(&mut connected, clean("c")).unwrap(), 0);

    let renewed = authority.issue(&named("renewed"));
    authority.install("broker", &renewed);
    broker.wait_for_log("reloaded the TLS certificate");
    assert_shows(&authority, &broker, &renewed);

    // Nothing has changed, so only the signal can cause this.
    broker.notify(Signal::HUP);
    wait_until("it reloads", || broker.log().matches("reloaded").count() == 2);

    let Pair { certificate, .. } = authority.issue(&named("half"));
    for (pair, cause) in [
        (Pair { certificate: certificate.clone(), key: renewed.key.clone() }, "not the key of"),
        (Pair { certificate: certificate[..200].into(), key: renewed.key.clone() }, "cut short"),
        (authority.issue(&expired(named("old"))), "expired"),
    ] {
        authority.install("broker", &pair);
        broker.notify(Signal::HUP);
        broker.wait_for_log(cause);
        assert_shows(&authority, &broker, &renewed);
    }
    ping(&mut connected);
}

#[test]
fn a_new_client_authority_takes_the_place_of_the_old() {
    let (authority, other) = (Authority::new(), Authority::new());
    let flags = ["--tls-client-ca", &other.path("ca.crt"), "--tls-require-client-cert", "true"];
    let mut broker = authority.broker(&flags);
    let pairs = [&other, &authority].map(|issuer| issuer.issue(&named("c")));
    let address = broker.address("mqtt-tls");
    let gets_in = |pair| connack(&mut authority.stream(address, Some(pair)), clean("")).is_ok();
    assert_eq!(pairs.each_ref().map(gets_in), [true, false]);
    std::fs::rename(authority.path("ca.crt"), other.path("ca.crt")).unwrap();
    broker.notify(Signal::HUP);
    broker.wait_for_log("reloaded");
    assert_eq!(pairs.each_ref().map(gets_in), [false, true]);
}
