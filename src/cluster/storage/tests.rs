//! The commit log as Raft's log, under openraft's own suite.

use std::sync::Arc;

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use tempfile::TempDir;

use super::{DataFolder, RaftLog};
use crate::cluster::machine::Machine;
use crate::cluster::types::{Entry, LogId, Types};
use crate::store::{Batch, Disk, FIRST, FileDisk, Options};

struct Folders;

impl StoreBuilder<Types, RaftLog, Machine, TempDir> for Folders {
    async fn build(&self) -> Result<(TempDir, RaftLog, Machine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let log =
            open(&DataFolder::new(Arc::new(FileDisk::open(dir.path()).unwrap()), Options::tiny()));
        let machine = Machine::open(log.clone(), Arc::new(|_| Vec::new())).unwrap();
        Ok((dir, log, machine))
    }
}

fn open(folder: &DataFolder) -> RaftLog {
    RaftLog::start(folder.clone(), folder.open().unwrap()).unwrap()
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(Folders).await.unwrap();
}

/// A batch at `start` with one record of `bytes`, which are all `fill`.
fn batch(start: u64, bytes: usize, fill: u8) -> Batch {
    let frames = [&(2 * bytes as u32).to_le_bytes()[..], &vec![fill; bytes]].concat();
    postcard::from_bytes(&postcard::to_stdvec(&(start, vec![frames])).unwrap()).unwrap()
}

/// An entry's id, and its record if it is a batch.
fn shown(entry: &Entry) -> (LogId, Vec<u8>) {
    let mut records = Vec::new();
    if let EntryPayload::Normal(batch) = &entry.payload {
        let keep = |_, record: &[u8]| {
            records.extend_from_slice(record);
            Ok::<_, ()>(())
        };
        batch.records(keep).unwrap();
    }
    (entry.log_id, records)
}

#[tokio::test]
async fn appends_cuts_and_purges_match_a_list_across_restarts() {
    for seed in 0..12 {
        let (mut random, dir) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let folder =
            DataFolder::new(Arc::new(FileDisk::open(dir.path()).unwrap()), Options::tiny());
        let (mut log, mut term, mut purged) = (open(&folder), 1, 0);
        // Each entry as it is shown, and where the log ends after it.
        let mut model = Vec::<((LogId, Vec<u8>), u64)>::new();
        for _ in 0..60 {
            let (log_id, end) = (
                LogId::new_term_index(term, model.len() as u64),
                model.last().map_or(FIRST, |last| last.1),
            );
            match random.u8(..12) {
                0 if model.len() > purged => {
                    model.truncate(random.usize(purged..model.len()));
                    log.truncate_after(model.last().map(|last| last.0.0)).await.unwrap();
                    term += 1;
                }
                1 if model.len() > purged => {
                    purged = random.usize(purged..model.len()) + 1;
                    log.purge(model[purged - 1].0.0).await.unwrap();
                }
                2 => log = open(&folder),
                kind @ (3 | 4) => {
                    let misplaced = EntryPayload::Normal(batch(end + FIRST, 10, 1));
                    let payload = if kind == 3 { EntryPayload::Blank } else { misplaced };
                    log.blocking_append([Entry { log_id, payload }]).await.unwrap();
                    model.push(((log_id, Vec::new()), end));
                }
                _ => {
                    let batch = batch(end, random.usize(1..40_000), random.u8(..));
                    let (end, entry) =
                        (batch.end, Entry { log_id, payload: EntryPayload::Normal(batch) });
                    model.push((shown(&entry), end));
                    log.blocking_append([entry]).await.unwrap();
                }
            }
            let read: Vec<_> =
                log.try_get_log_entries(..).await.unwrap().iter().map(shown).collect();
            assert!(read.iter().eq(model[purged..].iter().map(|entry| &entry.0)), "seed {seed}");
        }
    }
}

#[tokio::test]
async fn the_loss_of_any_segment_counts_as_damage() {
    let dir = tempfile::tempdir().unwrap();
    let disk = Arc::new(FileDisk::open(dir.path()).unwrap());
    let folder = DataFolder::new(disk.clone(), Options::tiny());
    let (mut log, mut end) = (open(&folder), FIRST);
    for index in 0..8 {
        let batch = batch(end, 25_000, 7);
        end = batch.end;
        let entry =
            Entry { log_id: LogId::new_term_index(1, index), payload: EntryPayload::Normal(batch) };
        log.blocking_append([entry]).await.unwrap();
    }
    let holds_data = |name: &String| {
        name.starts_with("segment-")
            && std::fs::read(dir.path().join(name))
                .is_ok_and(|it| it.windows(8).any(|it| it == [7; 8]))
    };
    let used: Vec<_> = disk.list().unwrap().into_iter().filter(holds_data).collect();
    assert!(used.len() >= 4);
    for name in used {
        disk.rename(&name, "elsewhere").unwrap();
        assert!(folder.open().is_err_and(|error| error.is_damage()), "{name}");
        disk.rename("elsewhere", &name).unwrap();
    }
    assert_eq!(open(&folder).span(), FIRST..end);
}
