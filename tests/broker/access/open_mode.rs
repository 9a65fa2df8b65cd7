//! Open mode, and the first administrator.

use std::os::unix::fs::PermissionsExt;

use super::rig::*;
use crate::harness::Broker;
use crate::harness::mqtt::*;

#[tokio::test]
async fn open_mode_admits_only_the_guest_and_ends_with_the_first_user() {
    let mut broker = Broker::start();
    assert!(gets_in(&broker, "guest", "guest").await);
    for (user, password) in [("guest", "x"), ("ann", "guest")] {
        assert!(!gets_in(&broker, user, password).await);
    }
    assert!(!broker.data_dir().join("admin-password").exists());

    reconfigure(&mut broker, &[]);
    assert!(!gets_in(&broker, "guest", "guest").await);
    assert_eq!(connack(&broker, clean("c")), 0x86);
    let nobody = braidmq_client::Client::connect(broker.native).await.unwrap();
    let error = nobody.admin().topics().await.unwrap_err();
    assert_eq!(error.kind(), braidmq_client::ErrorKind::Unauthenticated);
}

#[tokio::test]
async fn a_listener_that_others_can_reach_makes_an_administrator_once() {
    for exposure in [["--http", "0.0.0.0:0"], ["--proxy-protocol", "mqtt-ws"]] {
        let mut broker = Broker::start_with(&[exposure, ["--mqtt-ws", "127.0.0.1:0"]].concat());
        let file = broker.data_dir().join("admin-password");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let password = broker.admin_password();
        assert_eq!(connack(&broker, clean("c")), 0x86);
        assert!(!gets_in(&broker, "guest", "guest").await);

        std::fs::remove_file(&file).unwrap();
        broker.kill();
        broker.restart();
        assert!(gets_in(&broker, "admin", &password).await);
        assert!(!file.exists());
    }
}
