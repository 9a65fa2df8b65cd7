//! The commit log: messages and records, in batches that stand or fall whole.
//!
//! Positions count bytes, headers and padding included, and a batch starts on a fresh block. So a
//! position maps to memory and to a file by one subtraction, and no synced block is written again.

mod appender;
mod batch;
mod buffer;
mod cache;
mod fetcher;
mod pack;
mod reader;
mod replay;
mod segments;
mod tail;
mod window;
mod writer;

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

pub use self::appender::Appender;
pub use self::batch::Batch;
pub(super) use self::buffer::blocks;
use self::cache::Cache;
pub(super) use self::cache::Loaded;
pub(super) use self::fetcher::Fetcher;
pub use self::fetcher::{Damage, Fetched};
pub(super) use self::pack::{ITEM_BYTES, PackWriter, outline_pack};
pub use self::reader::Mender;
use self::reader::{Load, Reader, Reading};
pub(super) use self::replay::Replay;
pub(super) use self::segments::{Segment, Segments, holder, holds_sequence, pack_name};
use self::tail::Tail;
use self::writer::Writer;
use super::disk::BLOCK;
use super::error::Result;
use super::format::{BatchHeader, FIRST, Frame};
use super::index::Page;
use super::runner::{Lane, Outbox};
use super::{Chunk, Location, Options, Position};

static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// Where sealed batches go.
enum Sink {
    Disk(Lane<Writer>),
    /// To a cluster, which says when they are committed.
    Cluster(Box<dyn Fn(Batch) + Send>),
    /// Nowhere: the log follows another node's, and nothing is appended to it.
    Following,
}

/// The engine's end of the log. No method waits for the disk.
pub struct Log {
    tail: Tail,
    /// Where the open batch starts. It gets its header with its first item.
    sealed: u64,
    committed: u64,
    /// The part of the open batch that lies in earlier runs of the tail.
    pieces: SmallVec<[Bytes; 2]>,
    /// The large messages of the open batch.
    large: Vec<Location>,
    /// The end of the last batch that holds anything.
    content_end: u64,
    /// What `content_end` was at the last sweep, and for how many sweeps it has stood still.
    swept_end: u64,
    quiet_sweeps: u64,
    /// Whether anything was loaded since the last sweep.
    loading: bool,
    cache: Cache,
    segments: Arc<Segments>,
    sink: Sink,
    reader: Lane<Reader>,
}

impl Log {
    /// Adds a message to the open batch.
    #[inline(always)]
    pub fn append_message(&mut self, message: &[u8]) -> Location {
        let position = self.reserve(Frame::MESSAGE_BYTES + message.len());
        let position = position + Frame::MESSAGE_BYTES as u64;
        self.tail.current.buffer.look_ahead();
        self.tail.current.buffer.append(&Frame::before_message(message, position));
        self.tail.current.buffer.append(message);
        let location = Location { position: Position(position), length: message.len() as u32 };
        if message.len() >= Frame::LARGE_BYTES {
            self.large.push(location);
        }
        location
    }

    /// Adds a record to the open batch. Recovery returns it with the same position.
    #[inline(always)]
    pub fn append_record(&mut self, record: &[u8]) -> Position {
        let position = self.reserve(Frame::RECORD_BYTES + record.len());
        self.tail.current.buffer.append(&Frame::before_record(record));
        self.tail.current.buffer.append(record);
        Position(position)
    }

    /// A position above all that was appended, and not above anything that will be.
    #[inline]
    pub fn end(&self) -> Position {
        Position(self.tail.current.end())
    }

    /// Everything that starts below this position is synced.
    #[inline]
    pub fn committed(&self) -> Position {
        Position(self.committed)
    }

    /// Whether a sealed batch is not yet committed.
    #[inline]
    pub fn is_syncing(&self) -> bool {
        self.committed < self.sealed
    }

    /// The size of the open batch.
    #[inline]
    pub fn open_bytes(&self) -> usize {
        (self.end().0 - self.sealed) as usize
    }

    /// The size of the open batch and of the sealed ones that are not yet committed.
    #[inline]
    pub fn uncommitted_bytes(&self) -> usize {
        (self.end().0 - self.committed) as usize
    }

    /// Ends the open batch, if it holds anything, and has it written.
    pub fn seal(&mut self) {
        if self.open_bytes() > 0 {
            self.submit();
            self.content_end = self.sealed;
        }
    }

    /// The message at `location`, if it is in memory, as it always is until it is committed.
    #[inline]
    pub fn view(&self, location: Location) -> Option<&[u8]> {
        match self.tail.find(location) {
            Some(run) => run.view(location),
            None => self.cache.find(location)?.view(location),
        }
    }

    /// The memory around `location`, exactly when [`view`](Self::view) finds it. Nothing is copied.
    pub fn chunk(&self, location: Location) -> Option<Chunk> {
        match self.tail.find(location) {
            Some(run) => run.view(location).map(|_| run.chunk()),
            None => self.cache.find(location).cloned(),
        }
    }

    /// Whether a message that cannot be viewed never will be: a recent load has found it damaged.
    #[cold]
    pub fn is_damaged(&self, location: Location) -> bool {
        location == Location::LOST || self.cache.is_damaged(location)
    }

    /// Has messages read and checked. From the poll that returns `token` until the next poll at
    /// least, each can be viewed or [is damaged](Self::is_damaged).
    pub fn load(&mut self, mut locations: Vec<Location>, token: u64) {
        let (mut copies, mut low, mut high) = (Vec::new(), u64::MAX, 0);
        locations.retain(|&location| {
            if location.length == 0 || location == Location::LOST {
                return false;
            }
            let start = location.position;
            if let Some(message) = self.tail.find(location).and_then(|run| run.view(location)) {
                copies.push(Chunk { start, bytes: Bytes::copy_from_slice(message) });
                return false;
            }
            (low, high) = (low.min(start.0), high.max(start.0));
            true
        });
        let segments = if low <= high { self.segments.covering(low, high) } else { Vec::new() };
        self.reader.submit(Reading::Load(Load { token, locations, segments, copies }));
    }

    /// Makes room for an item in the open batch, and returns its position.
    #[inline(always)]
    fn reserve(&mut self, bytes: usize) -> u64 {
        if self.open_bytes() == 0 || self.tail.current.buffer.room() < bytes {
            self.make_room(bytes);
        }
        self.end().0
    }

    #[cold]
    fn make_room(&mut self, bytes: usize) {
        let header = if self.open_bytes() == 0 { BatchHeader::BYTES } else { 0 };
        if self.tail.current.buffer.room() < header + bytes {
            let full = self.tail.advance(header + bytes);
            let from = self.sealed.saturating_sub(full.start) as usize;
            let whole_blocks = from..full.buffer.filled().len() / BLOCK * BLOCK;
            if !whole_blocks.is_empty() {
                self.pieces.push(full.buffer.share(whole_blocks));
            }
        }
        self.tail.current.buffer.append(&ZEROS[..header]);
    }

    fn submit(&mut self) {
        let length = (self.open_bytes() - BatchHeader::BYTES) as u64;
        let run = &mut self.tail.current;
        run.buffer.append(&ZEROS[..run.buffer.room() % BLOCK]);
        run.batches += 1;
        let (start, end) = (self.sealed, run.end());
        let from = start.saturating_sub(run.start) as usize;
        self.pieces.push(run.buffer.share(from..run.buffer.filled().len()));
        self.sealed = end;
        let (pieces, large) = (mem::take(&mut self.pieces), mem::take(&mut self.large));
        let batch = Batch { start, end, term: 0, index: 0, length, pieces, large };
        match &mut self.sink {
            Sink::Disk(writer) => writer.submit(batch),
            Sink::Cluster(propose) => propose(batch),
            Sink::Following => unreachable!("a follower appends nothing"),
        }
    }
}

/// A log whose files a cluster writes. It starts by following.
impl Log {
    /// Notes that the files hold committed batches up to `end`.
    pub fn follow(&mut self, end: u64) {
        assert!(matches!(self.sink, Sink::Following));
        (self.tail.current.start, self.sealed) = (end, end);
        (self.committed, self.content_end) = (end, end);
    }

    /// From now on the log takes appends, and gives each sealed batch to `propose`.
    pub fn lead(&mut self, propose: impl Fn(Batch) + Send + 'static) {
        self.sink = Sink::Cluster(Box::new(propose));
    }

    /// Whether a cluster decides what is committed.
    #[inline]
    pub fn is_replicated(&self) -> bool {
        !matches!(self.sink, Sink::Disk(_))
    }

    /// Notes that all below `end` is committed, and can be read from the files.
    pub fn commit(&mut self, end: u64) {
        self.committed = end;
        self.tail.trim(end);
    }
}

/// The store's end of the log.
impl Log {
    /// With a `mender`, the files are a cluster's.
    pub(super) fn new(
        segments: Arc<Segments>,
        outbox: &Outbox,
        options: &Options,
        mender: Option<Mender>,
    ) -> Result<Self> {
        let sink = match mender {
            None => Sink::Disk(Lane::start(Writer::new(segments.clone()), outbox.clone())?),
            Some(_) => Sink::Following,
        };
        let reader = Reader::new(segments.folder.clone(), options.buffer_bytes / 2, mender);
        Ok(Self {
            tail: Tail::new(FIRST, options),
            sealed: FIRST,
            committed: FIRST,
            pieces: SmallVec::new(),
            large: Vec::new(),
            content_end: 0,
            swept_end: 0,
            quiet_sweeps: 0,
            loading: false,
            cache: Cache::new(options.read_cache_bytes),
            sink,
            reader: Lane::start(reader, outbox.clone())?,
            segments,
        })
    }

    /// Goes on from `end`, below which all is durable.
    pub(super) fn resume(&mut self, end: u64) {
        assert_eq!(self.end().0, FIRST, "nothing is appended before recovery ends");
        (self.tail.current.start, self.sealed, self.committed) = (end, end, end);
        self.content_end = if end > FIRST { end } else { 0 };
    }

    pub(super) fn content_end(&self) -> u64 {
        self.content_end
    }

    /// Follows the last batch, once it is committed, with an empty one that says so. Without it,
    /// damage to that batch would pass for a torn write.
    pub(super) fn vouch(&mut self) {
        let follows = matches!(self.sink, Sink::Following);
        if !follows && self.uncommitted_bytes() == 0 && self.content_end == self.sealed {
            self.make_room(0);
            self.submit();
        }
    }

    pub(super) fn warm(&mut self, pages: Vec<Page>) {
        self.reader.submit(Reading::Warm(pages));
    }

    pub(super) fn keep(&mut self, loaded: Loaded) -> u64 {
        self.loading = true;
        self.cache.insert(loaded.chunks, loaded.damaged);
        loaded.token
    }

    #[inline]
    pub(super) fn trim_cache(&mut self) {
        self.cache.trim();
    }

    /// Gives back memory that has gone unused, and returns for how many sweeps the log has rested.
    pub(super) fn sweep(&mut self) -> u64 {
        let unchanged = mem::replace(&mut self.swept_end, self.content_end) == self.content_end;
        let quiet = unchanged && self.uncommitted_bytes() == 0;
        self.quiet_sweeps = if quiet { self.quiet_sweeps + 1 } else { 0 };
        self.tail.sweep(self.committed, self.quiet_sweeps);
        self.cache.sweep();
        if mem::take(&mut self.loading) {
            self.reader.submit(Reading::Rest);
        }
        if quiet {
            self.vouch();
        }
        self.quiet_sweeps
    }

    /// Has the writer try again for the room that it lacks.
    pub(super) fn nudge_writer(&mut self) {
        if let Sink::Disk(writer) = &mut self.sink {
            writer.nudge();
        }
    }

    pub(super) fn step_writer(&mut self) -> bool {
        if let Sink::Disk(writer) = &mut self.sink { writer.step() } else { false }
    }

    pub(super) fn step_reader(&mut self) -> bool {
        self.reader.step()
    }
}
