//! The items of a checkpoint against a plain map.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use crate::store::*;

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

fn open(disk: &FaultyDisk) -> (Store, Map) {
    let (mut store, recovery) =
        Store::open(Arc::new(disk.clone()), Runner::Manual, Options::tiny()).unwrap();
    let mut map = Map::new();
    let add = |item: Item<'_>| {
        assert!(map.last_key_value().is_none_or(|(last, _)| &last[..] < item.key));
        map.insert(item.key.to_vec(), postcard::from_bytes(item.value).unwrap());
        Ok(())
    };
    recovery.read_items(add).unwrap();
    store.resume(recovery).unwrap();
    (store, map)
}

fn save(store: &mut Store, changes: Changes) {
    store.begin_checkpoint(Vec::new(), Pins::default());
    store.finish_checkpoint(changes);
    store.drain().unwrap();
}

fn state_files(disk: &FaultyDisk) -> BTreeMap<String, usize> {
    let files = disk.files().into_iter().filter(|(name, _)| name.starts_with("state-"));
    files.map(|(name, bytes)| (name, bytes.len())).collect()
}

/// How many bytes of leaves `work` writes.
pub fn written_by(disk: &FaultyDisk, work: impl FnOnce()) -> usize {
    let before = state_files(disk);
    work();
    state_files(disk).iter().map(|(name, bytes)| bytes - before.get(name).unwrap_or(&0)).sum()
}

#[test]
fn a_repair_fails_if_a_leaf_is_bad_twice() {
    let disk = FaultyDisk::new(1);
    let (mut store, _) = open(&disk);
    let mut changes = Changes::default();
    changes.put(b"key", &vec![1_u8]);
    for changes in [changes, Changes::default(), Changes::default()] {
        save(&mut store, changes);
    }
    drop(store);
    state_files(&disk).keys().for_each(|name| disk.flip_bit(name, 0));
    let error = repair::<StoreError>(Arc::new(disk), |_| Ok(())).unwrap_err();
    assert!(error.is_damage() && error.to_string().contains("state-"), "{error}");
}

#[test]
fn items_read_back_as_their_changes_left_them_and_take_bounded_room() {
    for seed in 0..12 {
        let (disk, mut rng) = (FaultyDisk::new(seed), Rng::with_seed(seed));
        let (mut store, mut model) = open(&disk);
        let any_key = |rng: &mut Rng| (0..rng.u8(1..4)).map(|_| rng.u8(..9)).collect::<Vec<_>>();
        for _ in 0..30 {
            let mut changes = Changes::default();
            for _ in 0..[0, 1, 5, 200][rng.usize(..4)] {
                let key = any_key(&mut rng);
                match rng.u8(..100) {
                    0..75 => {
                        let value = vec![rng.u8(..); [0, 9, 40, 40, 700][rng.usize(..5)]];
                        changes.put(&key, &value);
                        model.insert(key, value);
                    }
                    75..96 => {
                        changes.remove(&key);
                        model.remove(&key);
                    }
                    96..98 => {
                        let until = any_key(&mut rng);
                        changes.clear(&key, &until);
                        model.retain(|other, _| *other < key || *other >= until);
                    }
                    _ => changes.append(Changes::default()),
                }
            }
            save(&mut store, changes);
            let (reopened, found) = open(&disk);
            assert!(found == model, "seed {seed}");
            if rng.u8(..8) == 0 {
                store = reopened;
            }
        }
        let mut changes = Changes::default();
        changes.clear(&[], &[u8::MAX]);
        save(&mut store, changes);
        save(&mut store, Changes::default());
        assert!(state_files(&disk).is_empty(), "seed {seed}");
    }
}

#[test]
fn a_checkpoint_writes_only_the_leaves_that_have_changed() {
    let disk = FaultyDisk::new(1);
    let (mut store, _) = open(&disk);
    let mut put = |numbers: std::ops::Range<u32>| {
        let mut changes = Changes::default();
        numbers.for_each(|number| _ = changes.put(&number.to_be_bytes(), &vec![0u8; 20]));
        written_by(&disk, || save(&mut store, changes))
    };
    assert!(put(0..2000) > 100_000);
    assert!((1..=4 * Options::tiny().leaf_bytes).contains(&put(700..701)));
    assert_eq!(put(0..0), 0);
}
