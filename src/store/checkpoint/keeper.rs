//! The disk work that no acknowledgement waits for: pages, checkpoints, spare and dead files.
//!
//! A file is reused or removed only when neither kept checkpoint needs it, and the newer of them
//! is durable. So a power cut between any two steps leaves two generations that can be replayed.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::{Manifest, Pins};
use crate::store::disk::{Access, File, Folder};
use crate::store::error::Result;
use crate::store::index::{PAGE_FILE_PREFIX, PageWrite, page_file_name};
use crate::store::log::{Segment, Segments};
use crate::store::runner::{Outbox, Report, Worker};

pub enum Chore {
    WritePages(PageWrite),
    /// Comes after the writes of its pages, and once its position is committed.
    Checkpoint(Box<Checkpoint>),
    PrepareSpare,
    /// Gives back the room that only a busy log needs.
    Rest,
}

pub struct Checkpoint {
    pub position: u64,
    pub state: Vec<u8>,
    pub pins: Pins,
    /// Pages made after this checkpoint lie in this file or a later one.
    pub open_page_file: u64,
}

/// The next step of the checkpoint under way.
enum Stage {
    Write(Box<Checkpoint>),
    Sync(Draft, File),
    Rename(Draft),
    SyncFolder(Draft),
    Reclaim(Draft),
}

struct Draft {
    manifest: Manifest,
    open_page_file: u64,
}

pub struct Keeper {
    folder: Folder,
    segments: Arc<Segments>,
    spare_segments: usize,
    waiting: VecDeque<Chore>,
    stage: Option<Stage>,
    latest: Manifest,
    /// The file that pages go to, while it has unsynced ones.
    page_file: Option<(u64, File)>,
    /// Dead segments that a load may still be reading.
    retired: Vec<Arc<Segment>>,
}

impl Keeper {
    pub fn new(segments: Arc<Segments>, latest: Manifest, spare_segments: usize) -> Self {
        let (folder, (waiting, stage, page_file, retired)) =
            (segments.folder.clone(), Default::default());
        Self { folder, segments, spare_segments, waiting, stage, latest, page_file, retired }
    }

    fn write_pages(&mut self, PageWrite { address, bytes }: PageWrite) -> Result {
        if self.page_file.as_ref().is_none_or(|(number, _)| *number != address.file) {
            self.sync_pages()?;
            let name = page_file_name(address.file);
            let file = if address.offset == 0 {
                let file = self.folder.create(&name, Access::Buffered)?;
                self.folder.sync()?;
                file
            } else {
                self.folder.file(&name, Access::Buffered)?
            };
            self.page_file = Some((address.file, file));
        }
        self.page_file.iter().try_for_each(|(_, file)| file.write(address.offset, &[&bytes]))
    }

    fn sync_pages(&mut self) -> Result {
        self.page_file.take().map_or(Ok(()), |(_, file)| file.sync())
    }

    fn advance(&mut self, stage: Stage, outbox: &Outbox) -> Result<Option<Stage>> {
        Ok(Some(match stage {
            Stage::Write(checkpoint) => {
                let Checkpoint { position, state, pins, open_page_file } = *checkpoint;
                let all = self.segments.all();
                let needed = pins.resolve(&all, &self.folder)?;
                let kept = all.iter().zip(needed).filter(|(_, needed)| *needed);
                let manifest = Manifest {
                    generation: self.latest.generation + 1,
                    position,
                    segments: kept.map(|(segment, _)| (segment.sequence, segment.file)).collect(),
                    page_files: pins.page_files,
                };
                let file = manifest.write(&state, &self.folder)?;
                Stage::Sync(Draft { manifest, open_page_file }, file)
            }
            Stage::Sync(draft, file) => {
                file.sync()?;
                Stage::Rename(draft)
            }
            Stage::Rename(draft) => {
                self.folder.publish(draft.manifest.name())?;
                Stage::SyncFolder(draft)
            }
            Stage::SyncFolder(draft) => {
                self.folder.sync()?;
                Stage::Reclaim(draft)
            }
            Stage::Reclaim(draft) => {
                self.reclaim(draft)?;
                outbox.send(Report::Checkpointed);
                return Ok(None);
            }
        }))
    }

    fn reclaim(&mut self, Draft { manifest, open_page_file }: Draft) -> Result {
        let older = mem::replace(&mut self.latest, manifest);
        let kept = [&older, &self.latest];
        let needed =
            |segment: &Segment| kept.iter().any(|m| m.segments.contains_key(&segment.sequence));
        self.retired.extend(self.segments.retire(older.position, needed));
        for file in self.folder.numbered(PAGE_FILE_PREFIX)? {
            if file < open_page_file && !kept.iter().any(|m| m.page_files.contains(&file)) {
                self.folder.remove(&page_file_name(file))?;
            }
        }
        self.recycle(self.spare_segments)
    }

    fn recycle(&mut self, spares: usize) -> Result {
        for segment in mem::take(&mut self.retired) {
            match Arc::try_unwrap(segment) {
                Ok(segment) => self.segments.recycle(segment)?,
                Err(in_use) => self.retired.push(in_use),
            }
        }
        self.segments.limit_spares(spares)
    }
}

impl Worker for Keeper {
    const THREAD: &'static str = "store-keep";
    type Job = Chore;

    fn accept(&mut self, chore: Chore) {
        self.waiting.push_back(chore);
    }

    fn step(&mut self, outbox: &Outbox) -> Result<bool> {
        if let Some(stage) = self.stage.take() {
            self.stage = self.advance(stage, outbox)?;
            return Ok(true);
        }
        match self.waiting.pop_front() {
            None => return Ok(false),
            Some(Chore::WritePages(write)) => {
                self.write_pages(write)?;
                outbox.send(Report::PagesWritten);
            }
            Some(Chore::Checkpoint(checkpoint)) => {
                self.sync_pages()?;
                self.stage = Some(Stage::Write(checkpoint));
            }
            Some(Chore::PrepareSpare) => match self.segments.prepare_spare() {
                // The writer tries again when it needs the file, and room may be free by then.
                Err(error) if error.is_full() => tracing::warn!("{error}"),
                result => result?,
            },
            Some(Chore::Rest) => self.recycle(1)?,
        }
        Ok(true)
    }
}
