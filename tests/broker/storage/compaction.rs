//! What is stuck pins nothing.

use std::time::Duration;

use super::tools::{dump, files, padded, size_of_folder};
use crate::amqp::client::*;
use crate::harness::{mqtt, wait_until};

const MIB: usize = 1 << 20;

#[test]
fn stuck_retained_and_delayed_messages_pin_no_segment() {
    run(async |broker, client| {
        client.queue("busy", &[]).await;
        client.queue("unread", &[]).await;
        let mut device = mqtt::Client::connect(broker, "device");
        let mut kept = Vec::new();
        for round in 0..6 {
            let [unread, unsettled, delayed, retained] =
                ["unread", "unsettled", "delayed", "retained"]
                    .map(|kind| format!("{kind}-{round}"));
            client.send("unread", &unread).await;
            client.send("busy", &unsettled).await;
            assert_eq!(body(&client.take("busy").await), unsettled);
            let in_an_hour = headers(&[("x-delay", HOUR_MS.into())]);
            client.publish("", "busy", in_an_hour, &delayed).await;
            device.publish_with(mqtt::retained(&retained, &retained, 1));
            kept.extend([unread, unsettled, delayed, retained]);
            for number in 0..16 {
                client.publish("", "busy", plain(), &padded(number, 4 * MIB)).await;
                client.ack(&client.take("busy").await).await;
            }
        }
        // Its answer waits for the last acknowledgement to be on disk.
        client.queue("synced", &[]).await;

        // The active segment, a spare and the reserve are left.
        let folder = broker.data_dir();
        wait_until("the folder shrinks", || {
            std::thread::sleep(Duration::from_millis(100));
            size_of_folder(&folder) < 170 * MIB as u64
        });
        assert!(!files(&folder, "pack-").is_empty());

        broker.kill();
        let mut found: Vec<_> = dump(&folder).into_iter().map(|(_, body)| body).collect();
        found.sort();
        kept.sort();
        assert_eq!(found, kept);
        broker.restart();
        let expected: Vec<_> = (0..6).map(|round| format!("unsettled-{round}")).collect();
        assert_eq!(Client::connect(broker).await.drain("busy").await, expected);
    });
}
