//! The commit log, the queue indexes and the checkpoints. It knows no routing.
//!
//! One thread owns the [`Store`] and never waits for a write. Three workers do the disk work: the
//! log's writer, its reader, and a keeper for all else. `docs/storage.md` describes the files.

mod backup;
mod checkpoint;
mod compaction;
mod disk;
mod error;
mod format;
mod index;
mod log;
mod options;
mod position;
mod repair;
mod replicated;
mod room;
mod runner;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use braidmq_model::Timestamp;

pub use self::backup::{copy_committed, copy_folder};
pub use self::checkpoint::{Changes, Item, Key, Pins};
use self::checkpoint::{
    Checkpoint, Chore, Chosen, Keeper, Manifest, Outcome, Remedy, Schedule, scrub,
};
use self::disk::Folder;
pub use self::disk::{Access, Disk, DiskFile, FaultyDisk, FileDisk, Space};
use self::error::Result;
pub use self::error::StoreError;
pub use self::format::FIRST;
use self::index::PageFiles;
pub use self::index::{Entry, Index, Pages};
pub use self::log::{Appender, Batch, Damage, Fetched, Log, Mender};
use self::log::{Loaded, Replay, Segments};
pub use self::options::Options;
pub use self::position::{Chunk, Location, Offset, Position};
pub use self::repair::{Salvage, repair};
pub use self::replicated::{LogFiles, Note, is_store_file};
pub use self::room::Room;
pub use self::runner::Runner;
use self::runner::{Lane, Outbox, Report};

/// How often unused memory is looked for.
const SWEEP_MS: u64 = 900;
/// After this many sweeps with no append, spare files are given back.
const RESTING_SWEEPS: u64 = 2;
/// The room that acknowledgements and compaction need: the segment being written, two that wait for
/// checkpoints, and a pack.
const RESERVED_SEGMENTS: u64 = 4;
/// The size of one read by a check, a repair or a backup.
const TOOL_BYTES: usize = 1 << 20;

/// An open data folder. Dropping it stops its threads and syncs nothing more.
pub struct Store {
    /// The commit log.
    pub log: Log,
    /// What every [`Index`] needs.
    pub pages: Pages,
    segments: Arc<Segments>,
    keeper: Lane<Keeper>,
    reports: Receiver<Report>,
    schedule: Schedule,
    slice_bytes: usize,
    /// The checkpoint whose changes the engine is still gathering.
    begun: Option<Checkpoint>,
    /// The checkpoints whose positions are not yet committed.
    checkpoints: VecDeque<Checkpoint>,
    /// The loads that have finished since the last poll.
    loaded: Vec<Loaded>,
    swept_at: Timestamp,
    /// Why a worker waits for room, if one has said so since it was last nudged.
    stalled: Option<StoreError>,
    failure: Option<StoreError>,
}

/// What a data folder held: a checkpoint, then the records after it.
pub struct Recovery {
    checkpoint: Option<Vec<u8>>,
    manifest: Manifest,
    folder: Folder,
    replay: Replay,
    /// The damage that recovery has worked around.
    pub damage: Vec<StoreError>,
}

impl Recovery {
    /// The root of the state in the newest sound checkpoint, if there is one.
    pub fn take_checkpoint(&mut self) -> Option<Vec<u8>> {
        self.checkpoint.take()
    }

    /// Shows the items of that checkpoint, in the order of their keys.
    pub fn read_items(&self, mut show: impl FnMut(Item<'_>) -> Result) -> Result {
        let mut files = PageFiles::new(self.folder.clone());
        let mut leaves = self.manifest.leaves.iter();
        leaves
            .try_for_each(|leaf| Item::all(&files.vital_bytes(&leaf.page)?).try_for_each(&mut show))
    }

    /// Reads both copies of each of its pages, and tells of those that have just one sound.
    pub fn bad_copies(&self) -> Result<Vec<StoreError>> {
        scrub(&self.manifest, &self.manifest.pins(&self.folder)?.pages, Remedy::None, &self.folder)
    }

    /// The next record after that checkpoint. A batch gives all of its records or none.
    pub fn next_record(&mut self) -> Result<Option<(Position, &[u8])>> {
        self.replay.next_record()
    }
}

impl Store {
    /// Opens a folder. Until [`resume`](Self::resume), only `pages` and [`fetch`](Self::fetch)
    /// may be used.
    pub fn open(disk: Arc<dyn Disk>, runner: Runner, options: Options) -> Result<(Self, Recovery)> {
        Self::assemble(LogFiles::open(disk, options)?, runner, None)
    }

    /// Like [`open`](Self::open), for files that a cluster writes. Recovery goes as far as
    /// `committed`, unless the checkpoint is later.
    pub fn follow(
        files: LogFiles,
        runner: Runner,
        mender: Mender,
        committed: u64,
    ) -> Result<(Self, Recovery)> {
        let (mut store, mut recovery) = Self::assemble(files, runner, Some(mender))?;
        store.pages.is_replicated = true;
        recovery.replay.limit = Some(committed);
        Ok((store, recovery))
    }

    fn assemble(
        files: LogFiles,
        runner: Runner,
        mender: Option<Mender>,
    ) -> Result<(Self, Recovery)> {
        let LogFiles { segments, options } = files;
        let Chosen { manifest, state: checkpoint, damage } = Manifest::recover(&segments)?;
        let pages = Pages::new(segments.folder.clone(), options.clone())?;
        let replay = Replay::new(&segments, manifest.position, options.buffer_bytes / 2);
        let root_bytes = checkpoint.as_ref().map_or(0, Vec::len) as u64;
        let last = Outcome { root_bytes, leaf_bytes: manifest.leaf_bytes(), ..Outcome::default() };
        let schedule = Schedule::new(manifest.position, last, &options);
        let (folder, next_page) = (segments.folder.clone(), pages.next_address());
        let keeper = Keeper::new(segments.clone(), manifest.clone(), next_page, options.clone())?;
        let (sender, reports) = mpsc::channel();
        let outbox = Outbox { reports: sender, runner };
        let store = Self {
            log: Log::new(segments.clone(), &outbox, &options, mender)?,
            pages,
            segments,
            keeper: Lane::start(keeper, outbox)?,
            reports,
            schedule,
            slice_bytes: options.slice_bytes,
            begun: None,
            checkpoints: VecDeque::new(),
            loaded: Vec::new(),
            swept_at: Timestamp::default(),
            stalled: None,
            failure: None,
        };
        Ok((store, Recovery { checkpoint, manifest, folder, replay, damage }))
    }

    /// Ends recovery: what it found is made durable, and appends go on in the place of a torn tail.
    pub fn resume(&mut self, recovery: Recovery) -> Result {
        for error in recovery.damage {
            tracing::warn!("{error}; recovering without it");
        }
        self.log.resume(recovery.replay.finish()?);
        self.submit_chores();
        Ok(())
    }

    /// Takes in finished disk work: advances [`Log::committed`], and appends the tokens of
    /// finished loads to `loaded`. After an error, every later call returns it too.
    pub fn poll(&mut self, loaded: &mut Vec<u64>) -> Result {
        self.take_reports()?;
        self.log.trim_cache();
        loaded.extend(self.loaded.drain(..).map(|load| self.log.keep(load)));
        Ok(())
    }

    /// Seals a log that has gone idle and gives memory back. Call it at least once a second.
    pub fn tick(&mut self, now: Timestamp) {
        self.schedule.tick(now);
        self.nudge_stalled();
        if now.0.abs_diff(self.swept_at.0) >= SWEEP_MS {
            self.swept_at = now;
            self.pages.sweep();
            if self.log.sweep() >= RESTING_SWEEPS {
                self.keeper.submit(Chore::Rest);
            }
        }
    }

    /// Reads and checks messages on the caller's thread, for a tool that has the folder to itself.
    pub fn fetch(&self, locations: Vec<Location>) -> Result<Fetched> {
        self.segments.fetch(locations)
    }

    /// Measures the room that is left. While that is little, checkpoints come sooner, since only
    /// they free it.
    pub fn measure_room(&mut self) -> Result<Room> {
        let (used, unused) = self.segments.used_and_unused_bytes(self.log.committed().0);
        let free = self.segments.folder.space()?.free + unused;
        let free = free.saturating_sub(self.log.uncommitted_bytes() as u64);
        let segment_bytes = self.segments.usual_bytes;
        let reserved = RESERVED_SEGMENTS * segment_bytes + 2 * self.schedule.state_bytes();
        self.schedule.hurried_bytes = (free < 3 * reserved).then_some(segment_bytes);
        Ok(Room { free, reserved, used })
    }

    /// Whether it is time to [begin](Self::begin_checkpoint) a checkpoint. Never while one is under
    /// way.
    #[inline]
    pub fn checkpoint_due(&self, now: Timestamp) -> bool {
        self.begun.is_none() && self.schedule.is_due(now, self.log.content_end())
    }

    /// Begins a checkpoint of the state as of [`Log::end`]. Its `root` is saved whole, and `pins`
    /// names the messages that must stay though no item pins them.
    pub fn begin_checkpoint(&mut self, root: Vec<u8>, pins: Pins) {
        assert!(self.begun.is_none(), "the last checkpoint is finished first");
        self.log.seal();
        let (position, next_page) = (self.log.end().0, self.pages.flush());
        self.begun = Some(Checkpoint { position, root, pins, next_page, ..Checkpoint::default() });
    }

    /// Whether a checkpoint is on its way to the disk.
    #[inline]
    pub fn is_saving(&self) -> bool {
        self.schedule.is_under_way()
    }

    /// Whether a checkpoint has begun and is not finished.
    #[inline]
    pub fn awaits_changes(&self) -> bool {
        self.begun.is_some()
    }

    /// How many bytes of changes to gather in one turn.
    pub fn slice_bytes(&self) -> usize {
        self.slice_bytes
    }

    /// Has the checkpoint saved, once its position is committed. `changes` lead from the items of
    /// the one before to those at its beginning. Whatever neither of the two pins may then go.
    pub fn finish_checkpoint(&mut self, changes: Changes) {
        let begun = self.begun.take().expect("a checkpoint has begun");
        self.schedule.begin(begun.position);
        self.checkpoints.push_back(Checkpoint { changes, ..begun });
        self.submit_chores();
    }

    /// Has another checkpoint follow, even if the log stands still.
    pub fn want_checkpoint(&mut self) {
        self.schedule.wanted = true;
    }

    /// Seals, and blocks until all is durable and any finished checkpoint is published. It fails
    /// if the disk has no room for that.
    pub fn drain(&mut self) -> Result {
        self.log.seal();
        self.take_reports()?;
        self.nudge_stalled();
        loop {
            self.take_reports()?;
            self.log.vouch();
            if !self.log.is_syncing() && !self.schedule.is_under_way() {
                return Ok(());
            }
            if !self.step(0) {
                self.stalled.clone().map_or(Ok(()), Err)?;
                let report = self.reports.recv().expect("the workers outlive the store's wait");
                self.take(report);
            }
        }
    }

    /// With [`Runner::Manual`], does one small piece of pending disk work, from the worker that
    /// `choice` picks or else the next that has any. Returns false if there is none.
    pub fn step(&mut self, choice: u64) -> bool {
        self.submit_chores();
        (0..3).any(|turn| match (choice % 3 + turn) % 3 {
            0 => self.log.step_writer(),
            1 => self.log.step_reader(),
            _ => self.keeper.step(),
        })
    }

    fn nudge_stalled(&mut self) {
        if self.stalled.take().is_some() {
            self.log.nudge_writer();
            self.keeper.nudge();
        }
    }

    fn take_reports(&mut self) -> Result {
        while let Ok(report) = self.reports.try_recv() {
            self.take(report);
        }
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        self.submit_chores();
        Ok(())
    }

    fn take(&mut self, report: Report) {
        match report {
            Report::Committed(end) => self.log.commit(end),
            Report::SpareWanted => self.keeper.submit(Chore::PrepareSpare),
            Report::Loaded(load) => self.loaded.push(load),
            Report::PagesWritten => self.pages.written(),
            Report::PagesToMove(pages) => self.pages.moved = pages,
            Report::Checkpointed(outcome) => {
                outcome.dead_file_end.into_iter().for_each(|end| self.pages.close_file(end));
                self.schedule.finish(outcome);
            }
            Report::Stalled(error) => self.stalled = Some(error),
            Report::Failed(error) => self.failure = self.failure.take().or(Some(error)),
        }
    }

    fn submit_chores(&mut self) {
        if !self.pages.ahead.is_empty() {
            self.log.warm(std::mem::take(&mut self.pages.ahead));
        }
        while let Some(write) = self.pages.next_write() {
            self.keeper.submit(Chore::WritePages(write));
        }
        let committed = self.log.committed().0;
        while let Some(ready) = self.checkpoints.pop_front_if(|next| next.position <= committed) {
            self.keeper.submit(Chore::Checkpoint(Box::new(ready)));
        }
    }
}
