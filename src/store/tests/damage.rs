//! Damage is refused or made good, and never taken for a torn tail.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::toy::{Toy, body};
use crate::store::disk::BLOCK;
use crate::store::format::{BatchHeader, FIRST, VERSION, checksum};
use crate::store::log::Segment;
use crate::store::*;

/// The file and the byte at which the message of `entry` starts.
pub fn find(disk: &FaultyDisk, entry: &Entry) -> (String, u64) {
    let wanted = body(entry.key, 16);
    let search = |(name, bytes): (String, Vec<u8>)| {
        memchr::memmem::find(&bytes, &wanted).map(|at| (name, at as u64))
    };
    disk.files().into_iter().find_map(search).unwrap()
}

pub fn overwrite(disk: &FaultyDisk, name: &str, offset: u64, bytes: &[u8]) {
    let file = disk.open(name, Access::Buffered).unwrap();
    file.write(offset, &[bytes]).unwrap();
    file.sync().unwrap();
}

#[track_caller]
fn assert_damage<T>(result: Result<T>, name: &str) {
    let error = result.err().expect("the damage is noticed");
    assert!(error.is_damage() && error.to_string().contains(name), "{error}");
}

/// A folder with two checkpoints, pages, and a log whose start is gone.
fn aged(seed: u64) -> (FaultyDisk, Vec<Entry>) {
    let disk = FaultyDisk::new(seed);
    let mut toy = Toy::on(&disk).unwrap();
    for round in 0..4 {
        (0..40).for_each(|_| _ = toy.commit(usize::from(round > 1), 500));
        toy.empty(0);
        toy.checkpoint();
        toy.store.drain().unwrap();
    }
    toy.commit(1, 500);
    (disk, toy.entries(1).unwrap())
}

#[test]
fn a_flipped_bit_in_any_vouched_batch_stops_the_start() {
    for seed in 0..60 {
        let (disk, mut rng) = (FaultyDisk::new(seed), Rng::with_seed(seed));
        let mut toy = Toy::on(&disk).unwrap();
        let entries: Vec<Entry> = (0..20).map(|_| toy.commit(0, rng.usize(16..9000))).collect();
        toy.store.drain().unwrap();
        let victim = if seed % 3 == 0 { &entries[19] } else { rng.choice(&entries).unwrap() };
        let (name, at) = find(&disk, victim);
        disk.flip_bit(
            &name,
            rng.u64(at - at % BLOCK as u64..at + u64::from(victim.message.length)),
        );
        assert_damage(Toy::on(&disk), &name);
    }
}

#[test]
fn impossible_values_under_a_right_checksum_are_damage() {
    let changes: [fn(&mut Segment); 5] = [
        |segment| segment.base += 1,
        |segment| segment.base = u64::MAX - 4095,
        |segment| segment.last_sequence = 0,
        |segment| segment.last_sequence = u64::MAX,
        |segment| segment.map_offset = 1,
    ];
    for change in changes {
        let (disk, entries) = aged(1);
        let (name, _) = find(&disk, &entries[0]);
        let mut segment = Segment::from_header(0, &disk.files()[&name]);
        change(&mut segment);
        overwrite(&disk, &name, 0, &segment.header());
        assert_damage(Toy::on(&disk), &name);
    }
}

#[test]
fn a_batch_that_claims_to_outgrow_its_file_is_not_read() {
    for length in [1 << 50, u64::MAX] {
        let disk = FaultyDisk::new(1);
        let mut toy = Toy::on(&disk).unwrap();
        let (name, _) = find(&disk, &toy.commit(0, 100));
        toy.store.drain().unwrap();
        let mut bytes = disk.files().remove(&name).unwrap();
        let salt = Segment::from_header(0, &bytes).salt;
        let header = BatchHeader::decode(&bytes[BLOCK..], salt, FIRST).unwrap();
        BatchHeader { length, ..header }.encode(salt, &mut bytes[BLOCK..]);
        overwrite(&disk, &name, 0, &bytes);
        assert_damage(Toy::on(&disk), &name);
    }
}

#[test]
fn a_repair_removes_every_copy_of_what_lies_beyond_its_cut() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let entries: Vec<Entry> = (0..40).map(|_| toy.commit(0, 100)).collect();
    let last = &disk.files()[&find(&disk, &entries[39]).0];
    disk.create("segment-00000099", Access::Buffered).unwrap().write(0, &[last]).unwrap();
    let (name, at) = find(&disk, &entries[3]);
    disk.flip_bit(&name, at);
    repair::<StoreError>(Arc::new(disk.clone()), |_| Ok(())).unwrap();
    assert_eq!(Toy::on(&disk).unwrap().read(0).unwrap(), entries[..3]);
}

#[test]
fn an_idle_log_vouches_for_its_last_batch() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let (name, at) = find(&disk, &toy.commit(0, 100));
    for second in 1..=2 {
        toy.store.tick(toy.now.after(second * 1000));
    }
    toy.settle().unwrap();
    disk.flip_bit(&name, at);
    assert_damage(Toy::on(&disk), &name);
}

#[test]
fn a_sound_batch_behind_a_torn_one_never_comes_back() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let kept = [toy.commit(0, 100), toy.commit(0, 100)];
    let torn = toy.publish(0, 100);
    toy.store.log.seal();
    toy.commit(0, 100);
    let (name, at) = find(&disk, &torn);
    disk.flip_bit(&name, at);

    let mut toy = Toy::on(&disk).unwrap();
    assert_eq!(toy.read(0).unwrap(), kept);
    let successor = toy.commit(0, 100);
    assert_eq!(successor.message, torn.message);
    assert_eq!(Toy::on(&disk).unwrap().read(0).unwrap(), [kept[0], kept[1], successor]);
}

#[test]
fn a_message_that_looks_like_a_header_vouches_for_nothing() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let (start, mut message) = (FIRST + BLOCK as u64, vec![0; 2 * BLOCK]);
    let header =
        BatchHeader { start, length: 0, durable: start, term: 0, index: 0, frames_checksum: 0 };
    header.encode(0, &mut message[BLOCK - BatchHeader::BYTES - 8..]);
    toy.store.log.append_message(&message);
    toy.store.log.seal();
    toy.settle().unwrap();
    let file = &disk.files()["segment-00000001"];
    assert_eq!(BatchHeader::decode(&file[2 * BLOCK..], 0, start), Some(header));
    disk.flip_bit("segment-00000001", BLOCK as u64);
    assert_eq!(Toy::on(&disk).unwrap().store.log.end().0, FIRST);
}

#[test]
fn a_damaged_message_below_the_checkpoint_is_quarantined_alone() {
    let (disk, entries) = aged(1);
    let (name, at) = find(&disk, &entries[3]);
    disk.flip_bit(&name, at + 200);
    let mut toy = Toy::on(&disk).unwrap();
    assert_eq!(toy.damaged(&entries).unwrap(), [entries[3]]);
    let remains = &disk.files()[&format!("quarantine-{}", entries[3].message.position.0)];
    assert_eq!((remains.len(), &remains[..200]), (500, &body(entries[3].key, 200)[..]));
}

#[test]
fn a_message_between_two_loaded_ones_is_not_shown_unchecked() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let entries = [(); 3].map(|()| toy.publish(0, 20));
    toy.store.drain().unwrap();
    let mut toy = Toy::on(&disk).unwrap();
    toy.check_bodies(&[entries[0], entries[2]]).unwrap();
    assert!(!toy.check_view(&entries[1]));
}

#[test]
fn either_checkpoint_stands_in_for_the_other() {
    for (seed, name) in [(1, "checkpoint-a"), (2, "checkpoint-b")] {
        let (disk, entries) = aged(seed);
        disk.flip_bit(name, 20);
        assert_eq!(Toy::on(&disk).unwrap().read(1).unwrap(), entries);
        disk.remove(name).unwrap();
        let mut toy = Toy::on(&disk).unwrap();
        toy.idle(10);
        assert_eq!(Toy::on(&disk).unwrap().read(1).unwrap(), entries);
    }
}

#[test]
fn the_loss_of_both_checkpoints_stops_the_start() {
    let (disk, _) = aged(1);
    let names = ["checkpoint-a", "checkpoint-b"];
    names.iter().for_each(|name| disk.flip_bit(name, 9));
    assert_damage(Toy::on(&disk), "checkpoint-");
    names.iter().for_each(|name| disk.remove(name).unwrap());
    assert_damage(Toy::on(&disk), "no checkpoint");
}

#[test]
fn a_lost_segment_or_a_bad_segment_header_stops_the_start() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let entries: Vec<Entry> = (0..60).map(|_| toy.commit(0, 3000)).collect();
    toy.idle(10);
    let (name, _) = find(&disk, &entries[5]);
    overwrite(&disk, &name, 0, &[0; 512]);
    assert_damage(Toy::on(&disk), &name);
    disk.remove(&name).unwrap();
    assert_damage(Toy::on(&disk), &name);
}

#[test]
fn a_last_segment_that_was_cut_short_stops_the_start() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let entries = [(); 5].map(|()| toy.commit(0, 100));
    let (name, _) = find(&disk, &entries[4]);
    let bytes = disk.files().remove(&name).unwrap();
    disk.create(&name, Access::Buffered).unwrap().write(0, &[&bytes[..2 * BLOCK]]).unwrap();
    assert_damage(Toy::on(&disk), &name);
}

#[test]
fn a_gap_in_the_replayed_log_stops_the_start() {
    let disk = FaultyDisk::new(1);
    let mut toy = Toy::on(&disk).unwrap();
    let entries: Vec<Entry> = (0..40).map(|_| toy.commit(0, 100)).collect();
    disk.remove(&find(&disk, &entries[20]).0).unwrap();
    assert_damage(Toy::on(&disk), "segment-");
}

#[test]
fn a_folder_that_was_cut_at_its_checkpoint_can_be_copied() {
    let (disk, copy) = (FaultyDisk::new(1), FaultyDisk::new(2));
    let mut toy = Toy::on(&disk).unwrap();
    let kept = toy.commit(0, 100);
    toy.store.drain().unwrap();
    toy.checkpoint();
    toy.store.drain().unwrap();
    let mut toy = Toy::on(&disk).unwrap();
    toy.store.log.append_message(&body(7, 100));
    toy.store.drain().unwrap();
    let (name, at) = find(&disk, &Entry { key: 7, ..kept });
    disk.flip_bit(&name, at);
    repair(Arc::new(disk.clone()), |_| Ok::<_, StoreError>(())).unwrap();
    copy_folder(Arc::new(disk), Arc::new(copy.clone())).unwrap();
    assert_eq!(Toy::on(&copy).unwrap().read(0).unwrap(), [kept]);
}

/// Flips a bit in both copies of the index page that was written last, and returns its file.
fn spoil_last_page(disk: &FaultyDisk) -> String {
    let copy = disk.files().into_keys().rfind(|name| name.starts_with("pages-")).unwrap();
    let (name, at) = (copy.replace(".copy", ""), disk.files()[&copy].len() as u64 - 1);
    [&name, &copy].into_iter().for_each(|name| disk.flip_bit(name, at));
    name
}

fn page_files(disk: &FaultyDisk) -> Vec<String> {
    let names = disk.files().into_keys();
    names.filter(|name| name.starts_with("pages-") || name.starts_with("state-")).collect()
}

fn bad_copies(disk: &FaultyDisk) -> Vec<StoreError> {
    let opened = Store::open(Arc::new(disk.clone()), Runner::Manual, Options::tiny());
    opened.unwrap().1.bad_copies().unwrap()
}

#[test]
fn a_spoiled_unreadable_or_lost_file_of_pages_loses_nothing_and_is_made_anew() {
    let mut noticed = BTreeSet::new();
    for case in 0.. {
        let (disk, entries) = aged(1);
        let mut toy = Toy::on(&disk).unwrap();
        toy.idle(10);
        let Some(name) = page_files(&disk).into_iter().nth(case / 5) else { break };
        // A running store may append to the file, and a write that a bad sector fails stops it.
        let (size, fault, is_running) =
            (disk.files()[&name].len(), case % 5 / 2, case % 5 % 2 == 1);
        match fault {
            0 => disk.remove(&name).unwrap(),
            1 => overwrite(&disk, &name, 0, &vec![0xA5; size]),
            _ => (0..size as u64).for_each(|offset| disk.spoil(&name, offset)),
        }
        let found = bad_copies(&disk);
        assert!(found.iter().all(|error| error.to_string().contains(&name)));
        noticed.extend(found.first().map(|_| name[..5].to_owned()));
        if !is_running {
            toy = Toy::on(&disk).unwrap();
        }
        assert_eq!(toy.read(1).unwrap(), entries, "{name}");
        toy.commit(2, 10);
        toy.idle(10);
        if fault == 2 && disk.files().contains_key(&name) {
            let backup = FaultyDisk::new(1);
            copy_folder(Arc::new(disk.clone()), Arc::new(backup.clone())).unwrap();
            assert_eq!(Toy::on(&backup).unwrap().read(1).unwrap(), entries, "{name}");
            disk.remove(&name).unwrap();
            toy.commit(2, 10);
            toy.idle(10);
        }
        assert!(bad_copies(&disk).is_empty(), "{name}");
        assert_eq!(Toy::on(&disk).unwrap().read(1).unwrap(), entries, "{name}");
    }
    assert!(noticed.iter().eq(["pages", "state"]));
}

#[test]
fn a_page_that_is_bad_in_one_copy_and_unreadable_in_the_other_is_not_given_up() {
    for [bad, unreadable] in [["", ".copy"], [".copy", ""]] {
        let (disk, _) = aged(1);
        let mut toy = Toy::on(&disk).unwrap();
        toy.idle(10);
        let name = spoil_last_page(&disk);
        disk.spoil(&(name.clone() + unreadable), disk.files()[&(name + bad)].len() as u64 - 1);
        assert!(!toy.entries(1).unwrap_err().is_damage());
    }
}

#[test]
fn a_state_that_is_bad_in_every_copy_stops_the_start() {
    let (disk, _) = aged(1);
    for name in page_files(&disk).iter().filter(|name| name.starts_with("state-")) {
        overwrite(&disk, name, 0, &vec![0; disk.files()[name].len()]);
    }
    assert_damage(Toy::on(&disk), "state-");
}

#[test]
fn a_repair_keeps_a_sound_checkpoint_that_has_the_other_ones_name() {
    for [sound, misnamed] in [["checkpoint-a", "checkpoint-b"], ["checkpoint-b", "checkpoint-a"]] {
        let (disk, entries) = aged(1);
        disk.create(misnamed, Access::Buffered).unwrap().write(0, &[&disk.files()[sound]]).unwrap();
        disk.flip_bit(sound, 20);
        repair::<StoreError>(Arc::new(disk.clone()), |_| Ok(())).unwrap();
        assert_eq!(Toy::on(&disk).unwrap().read(1).unwrap(), entries);
    }
}

#[test]
fn a_damaged_page_of_the_newer_generation_is_made_anew_from_the_log() {
    let (disk, entries) = aged(1);
    spoil_last_page(&disk);
    assert_eq!(Toy::on(&disk).unwrap().read(1).unwrap(), entries);
}

#[test]
fn a_page_of_both_generations_that_is_bad_twice_is_named_and_loses_only_its_own_entries() {
    let (disk, entries) = aged(1);
    Toy::on(&disk).unwrap().idle(10);
    let name = spoil_last_page(&disk);
    let mut toy = Toy::on(&disk).unwrap();
    let found = toy.entries(1).unwrap();
    assert!(toy.store.pages.take_damage().unwrap().to_string().contains(&name));
    assert!(found.is_sorted_by_key(|entry| entry.enqueued));
    let changed = found.iter().zip(&entries).filter(|(found, entry)| found != entry);
    assert_eq!(changed.map(|(found, _)| found.message).collect::<Vec<_>>(), [Location::LOST; 8]);
}

#[test]
fn another_format_version_is_refused_by_name() {
    for name in ["checkpoint-a", "segment-00000001"] {
        let disk = FaultyDisk::new(1);
        let mut toy = Toy::on(&disk).unwrap();
        toy.commit(0, 100);
        toy.checkpoint();
        toy.store.drain().unwrap();
        let mut bytes = disk.files().remove(name).unwrap();
        bytes.truncate(512);
        bytes[8..12].copy_from_slice(&(VERSION + 1).to_le_bytes());
        let sum = checksum([&bytes[..12], &bytes[16..]]);
        bytes[12..16].copy_from_slice(&sum.to_le_bytes());
        overwrite(&disk, name, 0, &bytes);
        let error = Toy::on(&disk).err().unwrap().to_string();
        assert!(error.contains(&format!("{name} has format version {}", VERSION + 1)), "{error}");
    }
}
