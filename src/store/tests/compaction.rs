//! A few live messages and pages pin nothing, and come to no harm when they move.

use std::sync::Arc;

use super::damage::{find, overwrite};
use super::toy::{Record, Toy};
use crate::store::error::Result;
use crate::store::*;

const SEGMENT: u64 = 64 << 10;

fn bytes_in(disk: &FaultyDisk, prefix: &str) -> Vec<usize> {
    let files = disk
        .files()
        .into_iter()
        .filter(|(name, _)| name.starts_with(prefix) && !name.contains('.'));
    files.map(|(_, bytes)| bytes.len()).collect()
}

/// Leaves `count` small messages in queue 0, about one in each segment.
fn scatter(toy: &mut Toy, count: usize) -> Vec<Entry> {
    let leave = |_| {
        toy.churn(14);
        toy.commit(0, 100)
    };
    (0..count).map(leave).collect()
}

#[test]
fn scattered_messages_pin_no_segment_and_the_store_then_rests() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let stuck = scatter(&mut toy, 60);
    toy.idle(20);
    assert!(disk.used_bytes() < 4 * SEGMENT, "{}", disk.used_bytes());
    assert!((1..10).contains(&bytes_in(&disk, "pack-").len()));
    assert_eq!(toy.idle(20), 0);
    assert_eq!(toy.read(0).unwrap(), stuck);

    let mut toy = Toy::on(&disk).unwrap();
    assert_eq!(toy.read(0).unwrap(), stuck);
    toy.empty(0);
    toy.idle(10);
    assert!(bytes_in(&disk, "pack-").is_empty());
}

#[test]
fn a_message_in_many_queues_counts_once() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    for Entry { message, key, .. } in scatter(&mut toy, 5) {
        (0..400).for_each(|_| _ = toy.record(Record::Push { queue: 2, message, key }));
    }
    toy.churn(40);
    toy.idle(20);
    assert!(bytes_in(&disk, "segment-").len() <= 2);
    assert_eq!(Toy::on(&disk).unwrap().read(2).unwrap().len(), 2000);
}

#[test]
fn a_dense_backlog_is_not_copied() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    (0..300).for_each(|_| _ = toy.commit(0, 3000));
    toy.idle(20);
    assert!(bytes_in(&disk, "pack-").is_empty());
}

#[test]
fn scattered_pages_pin_no_page_file() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let mut stuck = Vec::new();
    for _ in 0..30 {
        stuck.push(toy.publish(0, 10));
        toy.state.queues[0].spill(&mut toy.store.pages);
        (0..100).for_each(|_| _ = toy.publish(1, 10));
        toy.empty(1);
    }
    toy.commit(2, 10);
    assert!(bytes_in(&disk, "pages-").len() >= 20);
    toy.idle(30);
    assert!(bytes_in(&disk, "pages-").len() <= 3, "{:?}", bytes_in(&disk, "pages-"));
    assert_eq!(Toy::on(&disk).unwrap().read(0).unwrap(), stuck);
}

#[test]
fn the_settled_entries_behind_a_stuck_one_pin_nothing() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let entries: Vec<_> = (0..300).map(|_| toy.commit(0, 3000)).collect();
    for _ in 0..8 {
        toy.checkpoint_with(&[1..150, 151..300]);
        toy.store.drain().unwrap();
    }
    toy.settle().unwrap();
    assert!(bytes_in(&disk, "segment-").len() <= 2 + Options::tiny().spare_segments);
    let mut toy = Toy::on(&disk).unwrap();
    for offset in [0, 150] {
        let entry = toy.state.queues[0].get(Offset(offset), &mut toy.store.pages).unwrap();
        assert_eq!(entry, entries[offset as usize]);
        toy.check_bodies(&[entry]).unwrap();
    }
}

#[test]
fn a_power_cut_at_any_call_of_a_compaction_leaves_two_generations_that_each_suffice() {
    let compact = |toy: &mut Toy| -> Result {
        toy.record(Record::Trim { queue: 0, floor: 1 });
        (0..4).try_for_each(|_| {
            toy.checkpoint();
            toy.store.drain()
        })
    };
    for calls in 0.. {
        for (seed, lost) in (0..4).zip(["checkpoint-a", "checkpoint-b"].into_iter().cycle()) {
            let disk = FaultyDisk::new(calls * 4 + seed);
            let mut toy = Toy::on(&disk).unwrap();
            let stuck = scatter(&mut toy, 5);
            disk.fail_from(calls);
            if compact(&mut toy).is_ok() {
                return assert!(!bytes_in(&disk, "pack-").is_empty());
            }
            disk.power_cut();
            disk.remove(lost).unwrap();
            let found = Toy::on(&disk).unwrap().read(0).unwrap();
            assert!(found == stuck || found == stuck[1..], "call {calls}");
        }
    }
}

#[test]
fn compaction_leaves_a_damaged_message_where_it_is() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    toy.churn(20);
    let victim = toy.commit(0, 100);
    let (name, at) = find(&disk, &victim);
    disk.flip_bit(&name, at + 50);
    let stuck = scatter(&mut toy, 10);
    toy.idle(20);
    assert_eq!((toy.idle(20), find(&disk, &victim).0), (0, name));
    assert_eq!(toy.damaged(&[&[victim][..], &stuck].concat()).unwrap(), [victim]);
}

#[test]
fn no_flipped_bit_in_a_pack_shows_a_wrong_message_or_goes_unnoticed() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let stuck = scatter(&mut toy, 4);
    toy.idle(20);
    let (name, _) = find(&disk, &stuck[1]);
    let sound = disk.files().remove(&name).unwrap();
    assert!(name.starts_with("pack-"));
    for offset in (0..sound.len() as u64).step_by(3) {
        disk.flip_bit(&name, offset);
        match Toy::on(&disk) {
            Ok(mut toy) => {
                let in_map = offset >= sound.len() as u64 - 20;
                assert_eq!(toy.damaged(&stuck).unwrap().is_empty(), in_map, "byte {offset}");
            }
            Err(error) => assert!(offset < 512 && error.is_damage(), "{error}"),
        }
        disk.open(&name, Access::Buffered).unwrap().write(0, &[&sound]).unwrap();
    }
}

#[test]
fn repair_gives_a_pack_its_header_back_whether_or_not_a_checkpoint_names_it() {
    let mut mended = 0;
    for (count, seconds) in (10..18).flat_map(|count| [0, 3, 20].map(|seconds| (count, seconds))) {
        let disk = FaultyDisk::new(1);
        let mut toy = Toy::on(&disk).unwrap();
        let stuck = scatter(&mut toy, count);
        toy.idle(seconds);
        let name = disk.files().into_keys().rfind(|name| name.starts_with("pack-")).unwrap();
        overwrite(&disk, &name, 0, &[0; 512]);
        assert!(Toy::on(&disk).is_err_and(|error| error.is_damage()));
        let tell = |salvage: Salvage<'_>| -> Result {
            mended += usize::from(matches!(salvage, Salvage::Mended(_, "its header is made anew")));
            Ok(())
        };
        repair(Arc::new(disk.clone()), tell).unwrap();
        Toy::on(&disk).unwrap().idle(10);
        assert_eq!(Toy::on(&disk).unwrap().read(0).unwrap(), stuck, "{count}, {seconds}");
    }
    assert!(mended >= 16, "{mended}");
}
