//! Dead files go, and live ones stay.

use std::collections::BTreeSet;

use braidmq_model::Timestamp;

use super::toy::{Record, Toy};
use crate::store::*;

const SEGMENT: u64 = 64 << 10;

/// Passes `count` messages through queue 1, with checkpoints when they are due.
fn churn(toy: &mut Toy, count: usize) {
    for _ in 0..count {
        toy.commit(1, 3000);
        toy.empty(1);
        if toy.store.checkpoint_due(toy.now) {
            toy.checkpoint();
        }
    }
    toy.store.drain().unwrap();
}

#[test]
fn a_steady_stream_goes_round_the_same_few_files() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let mut names = BTreeSet::new();
    for _ in 0..40 {
        churn(&mut toy, 20);
        names.extend(disk.files().into_keys().filter(|name| name.starts_with("segment-")));
    }
    assert!(toy.store.log.end().0 > 50 * SEGMENT && names.len() < 12, "{names:?}");
}

#[test]
fn an_idle_store_frees_a_drained_backlog_and_then_rests() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    (0..300).for_each(|_| _ = toy.commit(0, 3000));
    toy.idle(10);
    assert!(disk.used_bytes() > 900_000);
    toy.empty(0);
    toy.store.log.seal();
    assert_eq!(toy.idle(6), 2);
    assert!(disk.used_bytes() < 3 * SEGMENT + 1000);
    assert!(!disk.files().keys().any(|name| name.starts_with("pages-")));
    let end = toy.store.log.end();
    assert_eq!((toy.idle(60), toy.store.log.end()), (0, end));
}

#[test]
fn a_page_pins_the_segments_of_its_messages_and_not_those_between() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let first = toy.commit(0, 100);
    churn(&mut toy, 300);
    toy.commit(0, 100);
    toy.record(Record::Push { queue: 0, message: first.message, key: first.key });
    toy.state.queues[0].spill(&mut toy.store.pages);
    churn(&mut toy, 300);
    toy.idle(10);
    assert!(disk.used_bytes() < 5 * SEGMENT);
    assert_eq!(Toy::on(&disk).unwrap().read(0).unwrap().len(), 3);
}

#[test]
fn a_segment_is_not_reused_under_a_load() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    churn(&mut toy, 20);
    let entry = toy.commit(0, 100);
    churn(&mut toy, 20);
    toy.store.log.load(vec![entry.message], 1);
    toy.empty(0);
    for _ in 0..10 {
        toy.publish(1, 60_000);
        toy.empty(1);
        toy.checkpoint();
        while toy.store.log.step_writer() || toy.store.keeper.step() {
            toy.store.poll(&mut Vec::new()).unwrap();
        }
    }
    toy.store.step(1);
    toy.store.poll(&mut Vec::new()).unwrap();
    assert!(toy.check_view(&entry));
}

#[test]
fn a_big_state_is_saved_less_often() {
    let mut toy = Toy::on(&FaultyDisk::new(1)).unwrap();
    toy.store.checkpoint(vec![0; 100_000], toy.store.pins());
    assert!(!toy.store.checkpoint_due(Timestamp::NEVER));
    toy.commit(0, 700_000);
    assert!(!toy.store.checkpoint_due(toy.now));
    toy.commit(0, 100_000);
    assert!(toy.store.checkpoint_due(toy.now));
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let disk = FaultyDisk::new(1);
    disk.set_capacity(Some(3 * SEGMENT));
    let mut toy = Toy::on(&disk).unwrap();
    let mut committed = Vec::new();
    let error = loop {
        let entry = toy.publish(0, 3000);
        toy.store.log.seal();
        match toy.settle() {
            Ok(()) => committed.push(entry),
            Err(error) => break error,
        }
    };
    assert!(error.is_full() && error.to_string().contains("segment-"), "{error}");
    disk.power_cut();
    assert!(Toy::on(&disk).unwrap().read(0).unwrap().starts_with(&committed));
}
