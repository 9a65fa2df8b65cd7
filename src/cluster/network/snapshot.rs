//! Sending a snapshot: the backup's own copying, into a disk whose calls go to another node.
//!
//! Files are copied as they are, so the receiver checks all that they hold. Damage that spread this
//! way would outlive the last sound copy. A sender whose data is damaged hands over to another voter;
//! only after several refusals is a damaged snapshot taken for the best that the cluster has.

use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use openraft::raft::SnapshotResponse;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::{Network, PATIENCE, Question, RaftQuestion, Wire};
use crate::cluster::Cluster;
use crate::cluster::machine::Snapshot;
use crate::cluster::types::{Metrics, NodeId, Point, Types, Vote, io_error, term_of};
use crate::engine::{Finding, inspect};
use crate::store::{Access, Disk, DiskFile, FileDisk, StoreError, copy_committed, is_store_file};

/// How long the sender may take to read, and the receiver to sync and recover.
const SLOW_DISK: Duration = Duration::from_secs(120);
/// The receiver's check may take this many times as long as the transfer, on top of that.
const CHECK_PER_TRANSFER: u32 = 10;
/// How many snapshots in a row are refused for a lost message. A hand-over may not succeed at once.
const MOST_REFUSALS: u32 = 5;

/// The answer to a snapshot, or the damage for which it was refused.
type Verdict = Result<SnapshotResponse<Types>, String>;

#[derive(Serialize, Deserialize)]
enum Piece {
    Create(String),
    Write(String, u64, Bytes),
    Allocate(String, u64),
    SyncFile(String),
    Rename(String, String),
    SyncFolder,
    /// All is sent, and the log in it ends here.
    End(Point),
}

pub async fn send(
    network: &Network,
    target: NodeId,
    address: &str,
    vote: Vote,
) -> io::Result<SnapshotResponse<Types>> {
    let mut wire = Wire::connect(&network.keys, address).await?;
    wire.ask::<()>(&Question::Raft(target, RaftQuestion::Snapshot(vote)), PATIENCE).await?;
    tracing::info!("sending a snapshot to {address}");
    let ((sender, mut pieces), started) = (mpsc::channel(4), Instant::now());
    let Network { machine, data_dir, .. } = network.clone();
    let copying = spawn_blocking(move || {
        let (from, mut point) = (Arc::new(FileDisk::observe(&data_dir)?), Point::default());
        let committed = || {
            point = machine.applied();
            point.position
        };
        copy_committed(from, Arc::new(Remote(sender)), committed).map(|()| point)
    });
    while let Some(piece) = pieces.recv().await {
        wire.outgoing.send(&piece).await?;
    }
    let point =
        copying.await?.inspect_err(|error| tracing::error!("cannot send a snapshot: {error}"));
    let point = point.map_err(io_error)?;
    if point.id.is_some_and(|id| term_of(&id) > vote.leader_id.term) {
        return Err(io_error("another node leads by now"));
    }
    let patience = SLOW_DISK + CHECK_PER_TRANSFER * started.elapsed();
    let damage = match wire.ask::<Verdict>(&Piece::End(point), patience).await? {
        Ok(response) => return Ok(response),
        Err(damage) => damage,
    };
    tracing::error!(
        "{address} has found this node's data damaged ({damage}); empty this node's data folder once all others vote"
    );
    if let Some(cluster) = network.cluster.get().and_then(Weak::upgrade) {
        cluster.hand_over().await;
    }
    Err(io_error(damage))
}

pub async fn receive(cluster: &Cluster, wire: &mut Wire, vote: Vote) -> io::Result<Verdict> {
    let is_outdated = |now: &Metrics| now.current_term > vote.leader_id.term;
    if is_outdated(&cluster.metrics()) {
        return Err(io_error("it knows a later term"));
    }
    let mut refusals =
        cluster.receiving.try_lock().map_err(|_| io_error("it is getting a snapshot"))?;
    let wait = cluster.raft.wait(None);
    let folder = cluster.folder.clone();
    let received = async {
        let disk = Arc::new(spawn_blocking(move || folder.incoming()).await?.map_err(io_error)?);
        wire.outgoing.send(&Ok::<_, String>(())).await?;
        loop {
            // A sender that has fallen silent must not keep the next leader's snapshot waiting.
            let piece = tokio::select! {
                piece = wire.incoming.receive(SLOW_DISK) => piece?,
                _ = wait.metrics(is_outdated, "a new term") => return Err(io_error("its sender no longer leads")),
            };
            match piece {
                Piece::End(point) => {
                    return io::Result::Ok((point, spawn_blocking(|| check(disk)).await?));
                }
                piece => {
                    let disk = disk.clone();
                    spawn_blocking(move || store(&disk, piece)).await??;
                }
            }
        }
    };
    let response = match received.await {
        Ok((_, Err(error))) if error.is_damage() => Ok(Err(error.to_string())),
        Ok((_, Err(error))) => Err(io_error(error)),
        Ok((_, Ok(Some(loss)))) if *refusals < MOST_REFUSALS => {
            *refusals += 1;
            Ok(Err(loss))
        }
        Ok((point, Ok(_))) => {
            *refusals = 0;
            let snapshot = Snapshot { meta: point.meta(), snapshot: point.position };
            // If this fails, the node stops, and its next start may need the files.
            Ok(Ok(cluster.raft.install_full_snapshot(vote, snapshot).await.map_err(io_error)?))
        }
        Err(error) => Err(error),
    };
    let folder = cluster.folder.clone();
    spawn_blocking(move || folder.remove_incoming()).await?.map_err(io_error)?;
    response.inspect_err(|error| tracing::warn!("cannot receive a snapshot: {error}"))
}

/// The first thing that a received folder has lost. It fails as a start would.
fn check(disk: Arc<FileDisk>) -> Result<Option<String>, StoreError> {
    let mut first = None;
    inspect(disk, |finding| {
        if let Finding::Damage(_, Some(lost)) = finding {
            first.get_or_insert_with(|| lost.to_owned());
        }
        Ok::<_, StoreError>(())
    })?;
    Ok(first)
}

fn store(disk: &FileDisk, piece: Piece) -> io::Result<()> {
    let checked = |name: String| match is_store_file(&name) && !name.contains('/') {
        true => Ok(name),
        false => Err(io_error(format!("{name:?} is no file of a store"))),
    };
    let open = |name| disk.open(&checked(name)?, Access::Buffered);
    match piece {
        Piece::Create(name) => disk.create(&checked(name)?, Access::Buffered).map(drop),
        Piece::Write(name, offset, bytes) => open(name)?.write(offset, &[&bytes]),
        Piece::Allocate(name, size) => open(name)?.allocate(size),
        Piece::SyncFile(name) => open(name)?.sync(),
        Piece::Rename(from, to) => disk.rename(&checked(from)?, &checked(to)?),
        Piece::SyncFolder | Piece::End(_) => disk.sync(),
    }
}

/// A folder that can only be written.
#[derive(Clone)]
struct Remote(mpsc::Sender<Piece>);

struct RemoteFile(Remote, String);

impl Remote {
    fn send(&self, piece: Piece) -> io::Result<()> {
        self.0.blocking_send(piece).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Disk for Remote {
    fn path(&self) -> &Path {
        Path::new("another node")
    }

    fn create(&self, name: &str, _: Access) -> io::Result<Box<dyn DiskFile>> {
        self.send(Piece::Create(name.into()))?;
        Ok(Box::new(RemoteFile(self.clone(), name.into())))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.send(Piece::Rename(from.into(), to.into()))
    }

    fn sync(&self) -> io::Result<()> {
        self.send(Piece::SyncFolder)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn open(&self, _: &str, _: Access) -> io::Result<Box<dyn DiskFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn salt(&self) -> u64 {
        u64::from_le_bytes(crate::access::random())
    }
}

impl DiskFile for RemoteFile {
    fn write(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.0.send(Piece::Write(self.1.clone(), offset, parts.concat().into()))
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.0.send(Piece::Allocate(self.1.clone(), size))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.send(Piece::SyncFile(self.1.clone()))
    }

    fn shrink(&self, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn size(&self) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn read(&self, _: u64, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
