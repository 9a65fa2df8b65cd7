//! A backup of a running broker holds all that was acknowledged before it.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::tools::{braidmq, dump, files, padded};
use crate::harness::{Broker, mqtt, wait_until};

#[test]
fn backups_taken_under_traffic_restore_to_a_prefix_of_it() {
    let mut broker = Broker::start();
    let mut device = mqtt::Client::resume(&broker, "device");
    device.subscribe("n", 1);
    device.leave();
    let (folder, mut sender) = (broker.data_dir(), mqtt::Client::connect(&broker, "sender"));
    let backup = folder.with_file_name("backup");
    let (acknowledged, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let count = std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..20_000).take_while(|_| !done.load(SeqCst)) {
                sender.publish("n", padded(number, 500), 1);
                acknowledged.store(number + 1, SeqCst);
            }
        });
        let back_up = |round: usize| {
            wait_until("more is published", || acknowledged.load(SeqCst) > 300 * round);
            _ = fs::remove_dir_all(&backup);
            let before = acknowledged.load(SeqCst);
            braidmq(&["backup", backup.to_str().unwrap()], &folder, 0);
            let count = dump(&backup).len();
            assert!(count >= before, "{count} of {before}");
            count
        };
        let counts: Vec<_> = (1..=4).map(back_up).collect();
        done.store(true, SeqCst);
        counts[3]
    });

    broker.stop();
    let restore = ["restore", backup.to_str().unwrap()];
    assert!(braidmq(&restore, &folder, 1).contains("not empty"));
    fs::remove_dir_all(&folder).unwrap();
    braidmq(&restore, &folder, 0);
    broker.restart();
    let mut device = mqtt::Client::resume(&broker, "device");
    assert!(device.take_texts(count).into_iter().eq((0..count).map(|number| padded(number, 500))));
    device.assert_quiet();
}

#[test]
fn a_backup_that_fails_leaves_nothing() {
    let place = tempfile::tempdir().unwrap();
    let (empty, backup) = (place.path().join("empty"), place.path().join("backup"));
    fs::create_dir(&empty).unwrap();
    assert!(braidmq(&["backup", backup.to_str().unwrap()], &empty, 1).contains("no log"));
    assert_eq!(files(place.path(), ""), [empty]);
}
