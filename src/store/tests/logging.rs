//! Group commit, and what the log keeps in memory.

use super::toy::Toy;
use crate::store::*;

/// A store whose writer has a segment with room in it.
fn warm(disk: &FaultyDisk) -> Toy {
    let mut toy = Toy::on(disk).unwrap();
    (0..2).for_each(|_| _ = toy.commit(0, 10));
    toy
}

#[test]
fn queued_batches_share_one_write_and_one_sync() {
    let mut toy = warm(&FaultyDisk::new(1));
    let before = toy.store.log.committed();
    for _ in 0..3 {
        toy.publish(0, 10);
        toy.store.log.seal();
    }
    assert!(toy.store.step(0));
    toy.store.poll(&mut Vec::new()).unwrap();
    assert!(toy.store.log.is_syncing() && toy.store.log.committed() == before);
    assert!(toy.store.step(0));
    toy.store.poll(&mut Vec::new()).unwrap();
    assert!(!toy.store.log.is_syncing() && toy.store.log.uncommitted_bytes() == 0);
}

#[test]
fn only_a_seal_ends_a_batch() {
    let mut toy = warm(&FaultyDisk::new(1));
    toy.store.log.seal();
    assert!(!toy.store.log.is_syncing());
    let entries: Vec<Entry> = (0..100).map(|_| toy.publish(1, 3000)).collect();
    for second in 0..10 {
        toy.store.tick(toy.now.after(second * 1000));
        toy.settle().unwrap();
    }
    assert!(toy.store.log.open_bytes() > 300_000 && !toy.store.log.is_syncing());
    assert!(entries.iter().all(|entry| toy.check_view(entry)));
}

#[test]
fn a_failed_sync_is_never_tried_again() {
    let disk = FaultyDisk::new(1);
    let mut toy = warm(&disk);
    let entry = toy.publish(0, 10);
    toy.store.log.seal();
    disk.fail_once(1);
    let error = toy.settle().unwrap_err().to_string();
    assert!(error.starts_with("cannot sync faulty-disk/segment-"), "{error}");
    toy.publish(0, 10);
    assert_eq!(toy.store.drain().unwrap_err().to_string(), error);
    assert!(!toy.store.step(0) && toy.store.log.committed() <= entry.enqueued);
}

#[test]
fn a_load_over_the_cache_budget_stays_until_the_next_poll() {
    let disk = FaultyDisk::new(1);
    let entry = Toy::on(&disk).unwrap().commit(0, 100_000);
    let mut toy = Toy::on(&disk).unwrap();
    toy.check_bodies(&[entry]).unwrap();
    (0..20).for_each(|second| toy.store.tick(toy.now.after(second * 1000)));
    assert!(toy.check_view(&entry));
    toy.store.poll(&mut Vec::new()).unwrap();
    assert!(!toy.check_view(&entry));
}

#[test]
fn a_load_that_ends_during_a_drain_comes_with_the_next_poll() {
    let mut toy = warm(&FaultyDisk::new(1));
    toy.store.log.load(vec![Location::default()], 9);
    toy.store.step(1);
    toy.store.drain().unwrap();
    let mut loaded = Vec::new();
    toy.store.poll(&mut loaded).unwrap();
    assert_eq!(loaded, [9]);
}

#[test]
fn an_idle_store_keeps_no_message_in_memory() {
    let mut toy = Toy::on(&FaultyDisk::new(1)).unwrap();
    let entries: Vec<Entry> = (0..30).map(|_| toy.commit(0, 100)).collect();
    toy.check_bodies(&entries[..3]).unwrap();
    assert!(toy.check_view(&entries[29]));
    toy.idle(8);
    assert!(!entries.iter().any(|entry| toy.check_view(entry)));
    toy.commit(0, 100);
    assert_eq!(toy.read(0).unwrap().len(), 31);
}

#[test]
fn a_segment_has_the_documented_layout() {
    let disk = FaultyDisk::new(1);
    let mut store = Toy::on(&disk).unwrap().store;
    assert_eq!(store.log.append_record(b"abc"), Position(4148));
    assert_eq!(store.log.append_message(b"123456789").position, Position(4163));
    store.drain().unwrap();
    let file = &disk.files()["segment-00000001"];
    assert_eq!(&file[..12], b"BRAIDLOG\x01\0\0\0");
    assert_eq!(file[16..32], [1, 4096].map(u64::to_le_bytes).concat());
    assert_eq!(file[4100..4140], [4096, 24, 4096, 0, 0].map(u64::to_le_bytes).concat());
    // The published check value of CRC-32C.
    let sum = (0xE306_9283_u32 ^ 4163).to_le_bytes();
    assert_eq!(file[4148..4173], [&b"\x06\0\0\0abc\x13\0\0\0"[..], &sum, b"123456789\0"].concat());
}

#[test]
fn positions_do_not_depend_on_options() {
    let positions = |options| {
        let disk = std::sync::Arc::new(FaultyDisk::new(1));
        let mut toy = Toy::open(disk, Runner::Manual, options).unwrap();
        let mut publish =
            |n: usize| if n % 9 == 8 { toy.commit(0, n) } else { toy.publish(0, n * 700) };
        (1..50).map(&mut publish).collect::<Vec<_>>()
    };
    assert_eq!(positions(Options::tiny()), positions(Options::default()));
}
