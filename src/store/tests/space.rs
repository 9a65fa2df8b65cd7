//! Dead files go, and live ones stay.

use std::collections::BTreeSet;

use braidmq_model::Timestamp;

use super::toy::{Record, Toy};
use crate::store::*;

const SEGMENT: u64 = 64 << 10;

#[test]
fn a_steady_stream_goes_round_the_same_few_files() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let mut names = BTreeSet::new();
    for _ in 0..40 {
        toy.churn(20);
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
    assert!(disk.used_bytes() < 4 * SEGMENT);
    assert!(!disk.files().keys().any(|name| name.starts_with("pages-")));
    let end = toy.store.log.end();
    assert_eq!((toy.idle(60), toy.store.log.end()), (0, end));
}

#[test]
fn a_drained_backlog_is_freed_a_file_at_a_time_and_no_checkpoint_waits_for_that() {
    let disk = FaultyDisk::new(1);
    let segments = || disk.files().keys().filter(|name| name.starts_with("segment-")).count();
    let mut toy = Toy::on(&disk).unwrap();
    (0..300).for_each(|_| _ = toy.commit(0, 3000));
    toy.empty(0);
    for _ in 0..3 {
        toy.checkpoint();
        toy.store.drain().unwrap();
    }
    let mut counts = vec![segments()];
    while toy.store.keeper.step() {
        counts.push(segments());
    }
    let kept = 1 + Options::tiny().spare_segments;
    assert!(counts.len() > 10 && counts.iter().copied().eq((kept..=counts[0]).rev()), "{counts:?}");
}

#[test]
fn a_crash_while_a_large_file_is_freed_leaves_it_whole_or_gone() {
    const BYTES: u64 = 20 << 20;
    for calls in 0..8 {
        let disk = FaultyDisk::new(calls);
        let folder = disk::Folder::open(std::sync::Arc::new(disk.clone())).unwrap();
        folder.allocate("dead", BYTES, disk::File::sync).and_then(|()| folder.sync()).unwrap();
        disk.fail_from(calls);
        let is_done = folder.remove_gently("dead", BYTES).is_ok();
        disk.power_cut();
        assert_eq!(is_done, calls >= 3);
        assert!(disk.used_bytes() == 0 || (!is_done && disk.used_bytes() == BYTES));
    }
}

#[test]
fn a_page_pins_the_segments_of_its_messages_and_not_those_between() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let first = toy.commit(0, 100);
    toy.churn(300);
    toy.commit(0, 100);
    toy.record(Record::Push { queue: 0, message: first.message, key: first.key });
    toy.state.queues[0].spill(&mut toy.store.pages);
    toy.churn(300);
    toy.idle(10);
    assert!(disk.used_bytes() < 5 * SEGMENT);
    assert_eq!(Toy::on(&disk).unwrap().read(0).unwrap().len(), 3);
}

#[test]
fn a_segment_is_not_reused_under_a_load() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    toy.churn(20);
    let entry = toy.commit(0, 100);
    toy.churn(20);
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
fn a_checkpoint_that_wrote_much_puts_off_the_next() {
    let mut toy = Toy::on(&FaultyDisk::new(1)).unwrap();
    toy.store.begin_checkpoint(vec![0; 400_000], Pins::default());
    toy.store.finish_checkpoint(Changes::default());
    assert!(!toy.store.checkpoint_due(Timestamp::NEVER));
    toy.commit(0, 700_000);
    assert!(!toy.store.checkpoint_due(toy.now));
    toy.commit(0, 100_000);
    assert!(toy.store.checkpoint_due(toy.now));
}

#[test]
fn writing_waits_on_a_full_disk_and_resumes_by_itself() {
    let disk = FaultyDisk::new(1);
    disk.set_capacity(Some(3 * SEGMENT));
    let mut toy = Toy::on(&disk).unwrap();
    let entries: Vec<_> = (0..100).map(|_| toy.commit(0, 3000)).collect();
    toy.idle(5);
    let error = toy.store.drain().unwrap_err();
    assert!(error.is_full() && error.to_string().contains("faulty-disk/"), "{error}");
    disk.set_capacity(None);
    toy.idle(1);
    assert!(!toy.store.log.is_syncing());
    disk.power_cut();
    assert_eq!(Toy::on(&disk).unwrap().read(0).unwrap(), entries);
}

#[test]
fn a_backlog_drains_though_something_else_has_filled_the_disk() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    (0..100).for_each(|_| _ = toy.commit(0, 3000));
    toy.idle(10);
    let full = disk.used_bytes();
    disk.set_capacity(Some(full));
    let mut toy = Toy::on(&disk).unwrap();
    toy.empty(0);
    toy.store.drain().unwrap();
    toy.idle(10);
    assert!(disk.used_bytes() < full / 2);
}
