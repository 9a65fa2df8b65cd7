//! The disk work that no acknowledgement waits for: pages, checkpoints, compaction, and spare and
//! dead files.
//!
//! A file is reused or removed only when neither kept checkpoint needs it, and the newer of them
//! is durable. So a power cut between any two steps leaves two generations that can be replayed.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use super::merge::{Merge, sparse_files};
use super::{Changes, Manifest, Outcome, Pins, Remedy, scrub};
use crate::store::Options;
use crate::store::compaction::{Plan, Rewrite, Survey, sparse_pages};
use crate::store::disk::{File, Folder};
use crate::store::error::Result;
use crate::store::index::{Address, Page, PageFile, PageFiles, PageWrite, PageWriter};
use crate::store::log::{Segment, Segments, holder};
use crate::store::runner::{Outbox, Report, Worker};

/// A survey that reads more pages than this is followed by checkpoints with none.
const SURVEYED_PAGES_PER_CHECKPOINT: usize = 2048;
/// After each checkpoint, both copies of so many pages are checked.
const SCRUBBED_PAGES: usize = 64;

pub enum Chore {
    WritePages(PageWrite),
    /// Comes after the writes of its pages, and once its position is committed.
    Checkpoint(Box<Checkpoint>),
    PrepareSpare,
    /// Gives back the room that only a busy log needs.
    Rest,
}

#[derive(Default)]
pub struct Checkpoint {
    pub position: u64,
    pub root: Vec<u8>,
    pub changes: Changes,
    pub pins: Pins,
    /// Pages made after this checkpoint lie here or later.
    pub next_page: Address,
}

/// The next step of the checkpoint under way, once its draft is written.
enum Stage {
    Sync(Draft, File),
    Rename(Draft),
    SyncFolder(Draft),
    Reclaim(Draft),
    Rewrite(Pins, Rewrite),
    Survey(Box<Survey>),
}

struct Draft {
    manifest: Manifest,
    pins: Pins,
    next_page: Address,
}

pub struct Keeper {
    folder: Folder,
    segments: Arc<Segments>,
    options: Options,
    waiting: VecDeque<Chore>,
    merging: Option<(Checkpoint, Merge)>,
    stage: Option<Stage>,
    latest: Manifest,
    /// The pages from here on are newer than `latest`.
    next_page: Address,
    next_leaf: Address,
    page_writer: PageWriter,
    leaf_writer: PageWriter,
    /// How many pages have been checked in this round.
    scrubbed: usize,
    /// What the survey of `latest` found.
    plan: Plan,
    /// How many checkpoints pass before the next survey.
    surveys_skipped: usize,
    /// The position of the checkpoint that was surveyed last.
    surveyed: u64,
    /// The segments in which compaction has met damage.
    spoiled: BTreeSet<u64>,
    /// How many spare segments stay. The others go when there is nothing else to do.
    kept_spares: usize,
    outcome: Outcome,
}

impl Keeper {
    pub fn new(
        segments: Arc<Segments>,
        latest: Manifest,
        next_page: Address,
        options: Options,
    ) -> Result<Self> {
        let folder = segments.folder.clone();
        let file = PageFile::unused_number(&folder, PageFile::State)?;
        Ok(Self {
            segments,
            kept_spares: options.spare_segments,
            options,
            waiting: VecDeque::new(),
            merging: None,
            stage: None,
            latest,
            next_page,
            next_leaf: Address { file, offset: 0 },
            page_writer: PageWriter::new(folder.clone()),
            leaf_writer: PageWriter::new(folder.clone()),
            scrubbed: 0,
            plan: Plan::new(),
            surveys_skipped: 0,
            surveyed: 0,
            spoiled: BTreeSet::new(),
            outcome: Outcome::default(),
            folder,
        })
    }

    /// Does a chore. One that finds the disk full can be done again.
    fn perform(&mut self, chore: &mut Chore, outbox: &Outbox) -> Result {
        match chore {
            Chore::WritePages(PageWrite { address, bytes }) => {
                let (file, writer) = (PageFile::Index(address.file), &mut self.page_writer);
                self.segments.with_room(|| writer.write(file, address.offset, bytes))?;
                outbox.send(Report::PagesWritten);
            }
            Chore::Checkpoint(checkpoint) => {
                self.page_writer.sync()?;
                let (old, changes) = (&self.latest.leaves, mem::take(&mut checkpoint.changes));
                let merge = Merge::new(old, changes, self.next_leaf, &self.folder, &self.options)?;
                self.merging = Some((mem::take(&mut **checkpoint), merge));
            }
            // The writer tries again when it needs the file, and room may be free by then.
            Chore::PrepareSpare => unless_full(self.segments.prepare_spare())?,
            Chore::Rest if self.folder.is_being_copied() => {}
            Chore::Rest => self.recycle(1)?,
        }
        Ok(())
    }

    /// Writes some leaves, and after the last the draft. It can be done again if the disk is full.
    fn merge(&mut self, checkpoint: &Checkpoint, merge: &mut Merge) -> Result<Option<Stage>> {
        if !self.segments.with_room(|| merge.step(&mut self.leaf_writer))? {
            return Ok(None);
        }
        self.next_leaf = merge.next;
        self.write_draft(checkpoint, merge).map(Some)
    }

    fn write_draft(&mut self, checkpoint: &Checkpoint, merge: &Merge) -> Result<Stage> {
        let &Checkpoint { position, ref root, next_page, .. } = checkpoint;
        let pins = checkpoint.pins.clone().with_leaves(&merge.leaves, &self.folder)?;
        let all = self.segments.all();
        let mut needed = pins.resolve(&all, &self.folder)?;
        // Naming the segment where the log ends lets recovery notice if that file is lost.
        holder(&all, position - 1).into_iter().for_each(|place| needed[place] = true);
        let kept = all.iter().zip(needed).filter(|(_, needed)| *needed);
        let ends = |s: &Segment| [s.sequence, s.last_sequence].map(|end| (end, s.name()));
        let pages = pins.pages.iter().map(|pinned| pinned.page);
        let is_new =
            |page: &Page| page.address >= if page.is_leaf() { merge.start } else { self.next_page };
        let manifest = Manifest {
            generation: self.latest.generation + 1,
            position,
            segments: kept.flat_map(|(segment, _)| ends(segment)).collect(),
            page_files: pages.clone().map(|page| page.file()).collect(),
            leaves: merge.leaves.clone(),
            new_pages: pages.filter(is_new).collect(),
        };
        let file = self.segments.with_room(|| manifest.write(root, &self.folder))?;
        let new_leaves = manifest.new_pages.iter().filter(|page| page.is_leaf());
        let is_live = manifest.page_files.contains(&PageFile::Index(next_page.file));
        self.outcome = Outcome {
            unfinished: false,
            root_bytes: root.len() as u64,
            leaf_bytes: manifest.leaf_bytes(),
            new_leaf_bytes: new_leaves.map(|page| u64::from(page.bytes)).sum(),
            dead_file_end: Some(next_page).filter(|end| end.offset > 0 && !is_live),
        };
        Ok(Stage::Sync(Draft { manifest, pins, next_page }, file))
    }

    fn advance(&mut self, stage: Stage, outbox: &Outbox) -> Result<Option<Stage>> {
        Ok(Some(match stage {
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
            Stage::Reclaim(Draft { manifest, pins, next_page }) => {
                let (older, plan) =
                    (mem::replace(&mut self.latest, manifest), mem::take(&mut self.plan));
                self.next_page = next_page;
                self.outcome.unfinished = self.folder.is_being_copied();
                if self.outcome.unfinished {
                    return Ok(None);
                }
                self.reclaim(&older)?;
                unless_full(self.scrub(&pins))?;
                let (needed, step_bytes) =
                    (|s: &_| self.latest.needs(s), self.options.buffer_bytes);
                Stage::Rewrite(pins, Rewrite::new(&plan, needed, &self.segments, step_bytes / 2))
            }
            Stage::Rewrite(pins, mut rewrite) => {
                if !rewrite.step(&self.segments, &mut self.spoiled)? {
                    return self.begin_survey(pins, outbox);
                }
                Stage::Rewrite(pins, rewrite)
            }
            Stage::Survey(mut survey) => {
                let Some(plan) = survey.step()? else { return Ok(Some(Stage::Survey(survey))) };
                self.surveys_skipped = survey.pages_read / SURVEYED_PAGES_PER_CHECKPOINT;
                let needed = |segment: &_| self.latest.needs(segment);
                self.outcome.unfinished |= Rewrite::gains(&plan, &self.segments, needed);
                self.plan = plan;
                return Ok(None);
            }
        }))
    }

    fn reclaim(&mut self, older: &Manifest) -> Result {
        let kept = [older, &self.latest];
        self.segments.retire(older.position, |segment| kept.iter().any(|m| m.needs(segment)));
        for (file, names) in PageFile::list(&self.folder)? {
            let is_open = matches!(file, PageFile::Index(number) if number >= self.next_page.file);
            if !is_open && !kept.iter().any(|m| m.page_files.contains(&file)) {
                names.iter().try_for_each(|name| self.folder.remove(name))?;
            }
        }
        // Pages that have moved leave a file that only the older generation needs.
        let mut files = PageFiles::new(self.folder.clone());
        self.outcome.unfinished = !older.page_files.is_subset(&self.latest.page_files)
            || !sparse_files(&self.latest.leaves, &mut files, &self.options)?.is_empty();
        self.recycle(self.options.spare_segments)?;
        // A broker that holds little keeps a small folder.
        if self.segments.used_and_unused_bytes(0).0 > self.segments.usual_bytes {
            let bytes = self.segments.usual_bytes / 4 + self.outcome.state_bytes();
            unless_full(self.segments.keep_reserve(bytes))?;
        }
        Ok(())
    }

    /// Makes spares of the dead segments, of which `kept` are to stay.
    fn recycle(&mut self, kept: usize) -> Result {
        self.kept_spares = kept;
        self.segments.recycle(usize::MAX)
    }

    /// Removes one spare if there are too many, and tells whether it did. Each takes several syncs,
    /// and a drained backlog may leave thousands.
    fn remove_spare(&self) -> Result<bool> {
        let spares =
            (self.segments.used_and_unused_bytes(0).1 / self.segments.usual_bytes) as usize;
        if spares <= self.kept_spares || self.folder.is_being_copied() {
            return Ok(false);
        }
        self.segments.recycle(spares - 1).map(|()| true)
    }

    fn scrub(&mut self, pins: &Pins) -> Result {
        // A copy that is made anew must not miss the pages that go to the one that was lost.
        self.page_writer.sync()?;
        let start = if self.scrubbed < pins.pages.len() { self.scrubbed } else { 0 };
        self.scrubbed = pins.pages.len().min(start + SCRUBBED_PAGES);
        let pages = &pins.pages[start..self.scrubbed];
        for error in scrub(&self.latest, pages, Remedy::Mend, &self.folder)? {
            tracing::warn!("{error}; it is made anew from the other copy");
        }
        Ok(())
    }

    fn begin_survey(&mut self, pins: Pins, outbox: &Outbox) -> Result<Option<Stage>> {
        if !self.folder.is_being_copied() {
            self.recycle(self.options.spare_segments)?;
        }
        let budget = self.options.page_file_bytes as u64 / 4;
        let moved = sparse_pages(&pins, self.next_page.file, budget, &self.folder)?;
        if !moved.is_empty() {
            self.outcome.unfinished = true;
            outbox.send(Report::PagesToMove(moved));
        }
        if self.surveys_skipped > 0 {
            self.surveys_skipped -= 1;
            self.outcome.unfinished |= self.surveyed != self.latest.position;
            return Ok(None);
        }
        self.surveyed = self.latest.position;
        let all = self.segments.all();
        // Replay starts in or after the segment where the log ends, so that one is never packed.
        let last = holder(&all, self.segments.below_kept(self.latest.position) - 1).unwrap_or(0);
        let is_candidate = |place: usize| {
            let segment = &all[place];
            place < last && self.latest.needs(segment) && !self.spoiled.contains(&segment.sequence)
        };
        let survey = Survey::new(pins, all.clone(), is_candidate, &self.segments);
        Ok(Some(Stage::Survey(Box::new(survey))))
    }
}

fn unless_full(result: Result) -> Result {
    result.or_else(|error| if error.is_full() { Ok(()) } else { Err(error) })
}

impl Worker for Keeper {
    const THREAD: &'static str = "store-keep";
    type Job = Chore;

    fn accept(&mut self, chore: Chore) {
        // One is enough, however long the disk stays full.
        if !matches!((&chore, self.waiting.back()), (Chore::Rest, Some(Chore::Rest))) {
            self.waiting.push_back(chore);
        }
    }

    /// Other chores go before the steps of a checkpoint, so that compaction delays none of them.
    fn step(&mut self, outbox: &Outbox) -> Result<bool> {
        let is_free = self.stage.is_none() && self.merging.is_none();
        let is_ready = |chore: &mut _| is_free || !matches!(chore, Chore::Checkpoint(_));
        if let Some(mut chore) = self.waiting.pop_front_if(is_ready) {
            match self.perform(&mut chore, outbox) {
                Err(error) if error.is_full() => {
                    self.waiting.push_front(chore);
                    if is_free {
                        outbox.send(Report::Stalled(error));
                    }
                }
                done => return done.map(|()| true),
            }
        }
        if let Some((checkpoint, mut merge)) = self.merging.take() {
            let merged = self.merge(&checkpoint, &mut merge);
            if !matches!(merged, Ok(Some(_))) {
                self.merging = Some((checkpoint, merge));
            }
            match merged {
                Err(error) if error.is_full() => outbox.send(Report::Stalled(error)),
                merged => return merged.map(|stage| self.stage = stage).map(|()| true),
            }
        }
        let Some(stage) = self.stage.take() else { return self.remove_spare() };
        self.stage = self.advance(stage, outbox)?;
        if self.stage.is_none() {
            outbox.send(Report::Checkpointed(self.outcome));
        }
        Ok(true)
    }
}
