//! Loads messages from disk, and checks them.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::cache::Loaded;
use super::segments::{Segment, holder};
use super::window::{Scratch, Window};
use crate::store::disk::Folder;
use crate::store::error::{Result, StoreError};
use crate::store::format::Frame;
use crate::store::runner::{Outbox, Report, Worker};
use crate::store::{Chunk, Location, Position};

/// Reading past a gap of this size costs about as much as another read.
const READ_GAP_BYTES: u64 = 64 << 10;
/// The most bytes of records that are kept between two messages, so that they share a chunk.
const KEPT_GAP_BYTES: usize = 256;

pub enum Reading {
    Load(Load),
    /// Gives back the memory that reads go through.
    Rest,
}

pub struct Load {
    pub token: u64,
    pub locations: Vec<Location>,
    pub segments: Vec<Arc<Segment>>,
    /// Copies of the messages that were in the tail, which may have moved on when the load ends.
    pub copies: Vec<Chunk>,
}

pub struct Reader {
    folder: Folder,
    waiting: VecDeque<Load>,
    scratch: Scratch,
    read_bytes: u64,
}

/// The wanted messages, packed together, so that a sparse load takes little memory.
struct Packed {
    bytes: Vec<u8>,
    /// Each run's position, and where it starts in `bytes`.
    runs: Vec<(Position, usize)>,
    end: u64,
}

impl Reader {
    pub fn new(folder: Folder, read_bytes: usize) -> Self {
        let (waiting, scratch) = Default::default();
        Self { folder, waiting, scratch, read_bytes: read_bytes as u64 }
    }

    fn load(&mut self, load: Load) -> Result<Loaded> {
        let Load { token, mut locations, segments, copies } = load;
        locations.sort_unstable();
        locations.dedup();
        let bytes = locations.iter().map(|location| location.length as usize + 64).sum();
        let mut packed = Packed { bytes: Vec::with_capacity(bytes), runs: Vec::new(), end: 0 };
        let segment_of = |location: &Location| holder(&segments, framed(location));
        let mut rest = &locations[..];
        while let Some(first) = rest.first() {
            let Some(place) = segment_of(first) else {
                let what = format_args!("no segment holds position {}", first.position.0);
                return Err(StoreError::damaged(self.folder.path("").display(), what));
            };
            let here;
            (here, rest) = rest.split_at(rest.partition_point(|l| segment_of(l) == Some(place)));
            let scratch = mem::take(&mut self.scratch);
            let mut window = Window::open(segments[place].clone(), &self.folder, scratch)?;
            self.read(&mut window, here, &mut packed)?;
            self.scratch = window.close();
        }
        let mut chunks = packed.into_chunks();
        chunks.extend(copies);
        chunks.sort_by_key(|chunk| chunk.start);
        Ok(Loaded { token, chunks })
    }

    /// Reads the messages of one segment, neighbours together.
    fn read(&self, window: &mut Window, mut locations: &[Location], packed: &mut Packed) -> Result {
        while let Some(first) = locations.first() {
            let joins = |pair: &&[Location]| {
                framed(&pair[1]) <= pair[0].end() + READ_GAP_BYTES
                    && pair[1].end() - framed(first) <= self.read_bytes
            };
            let group;
            (group, locations) =
                locations.split_at(1 + locations.windows(2).take_while(joins).count());
            window.read(framed(first), group[group.len() - 1].end())?;
            group.iter().try_for_each(|location| packed.add(window, location))?;
        }
        Ok(())
    }
}

/// Where a message's frame starts.
fn framed(location: &Location) -> u64 {
    location.position.0.saturating_sub(Frame::MESSAGE_BYTES as u64)
}

/// Whether `gap` is short and holds no message, which could be viewed without having been checked.
fn is_bridge(mut gap: &[u8]) -> bool {
    if gap.len() > KEPT_GAP_BYTES {
        return false;
    }
    while !gap.is_empty() {
        let Some(Frame::Record(_)) = Frame::take(&mut gap) else { return false };
    }
    true
}

impl Packed {
    fn add(&mut self, window: &Window, location: &Location) -> Result {
        let (start, position) = (framed(location), location.position.0);
        let framed = window.get(start, location.end());
        let Some(framed) = framed.filter(|framed| Frame::is_sound_message(framed, position)) else {
            let offset = window.segment.offset_of(position);
            return Err(window.file.damaged(format_args!(
                "the message at position {position} (byte {offset}) fails its checksum"
            )));
        };
        if let Some(gap) = window.get(self.end, start).filter(|gap| is_bridge(gap)) {
            self.bytes.extend_from_slice(gap);
            self.bytes.extend_from_slice(framed);
        } else {
            self.runs.push((location.position, self.bytes.len()));
            self.bytes.extend_from_slice(&framed[Frame::MESSAGE_BYTES..]);
        }
        self.end = location.end();
        Ok(())
    }

    fn into_chunks(self) -> Vec<Chunk> {
        let mut bytes = Bytes::from(self.bytes);
        let cut = |&(start, at): &(Position, usize)| Chunk { start, bytes: bytes.split_off(at) };
        let mut chunks: Vec<Chunk> = self.runs.iter().rev().map(cut).collect();
        chunks.reverse();
        chunks
    }
}

impl Worker for Reader {
    const THREAD: &'static str = "store-read";
    type Job = Reading;

    fn accept(&mut self, job: Reading) {
        match job {
            Reading::Load(load) => self.waiting.push_back(load),
            Reading::Rest => self.scratch = Scratch::default(),
        }
    }

    fn step(&mut self, outbox: &Outbox) -> Result<bool> {
        let Some(load) = self.waiting.pop_front() else { return Ok(false) };
        outbox.send(Report::Loaded(self.load(load)?));
        Ok(true)
    }
}
