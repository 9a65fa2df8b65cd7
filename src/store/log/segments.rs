//! The files of the log.
//!
//! A file's name says nothing of what it holds; its header does. So the writer takes a spare or a
//! dead file into use with no change to the folder, and with the sync that its batch needs anyway.
//! And a pack replaces its segments at the moment at which it gets its name.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::{Buf, BufMut};

use super::buffer::blocks;
use crate::store::disk::{Access, BLOCK, File, Folder};
use crate::store::error::Result;
use crate::store::format::{LARGEST, Preamble, is_batch_start};

const SEGMENT_PREFIX: &str = "segment-";
const PACK_PREFIX: &str = "pack-";
/// Holds room for the day on which something else fills the disk.
const RESERVE: &str = "reserve";
const PREAMBLE: Preamble = Preamble(b"BRAIDLOG");
/// The header lies within one sector, so it is replaced whole or not at all.
pub const HEADER_BYTES: usize = 512;
/// How much smaller than usual a segment is that a quiet broker or a full disk gets.
const SMALL_DIVISOR: u64 = 16;

/// One use of a file: the log from `base` up to the next segment's base. If the file is a
/// [pack](super::pack), only the messages that were live are left of that.
///
/// ```text
/// 0          16         24     32     40     48              56           64      512
/// | preamble | sequence | base | salt | size | last sequence | map offset | zeros |
/// ```
///
/// Batches follow from byte 4096.
#[derive(Debug, Default)]
pub struct Segment {
    /// The number in the file's name.
    pub file: u64,
    /// Counts uses of all files from 1, and is 0 in a file never used. Of two segments with one
    /// base, the earlier holds nothing.
    pub sequence: u64,
    /// A pack stands for all segments from `sequence` to this one.
    pub last_sequence: u64,
    /// The log below this position was synced before the header was written.
    pub base: u64,
    pub salt: u64,
    /// The size that the file was made with.
    pub size: u64,
    /// Where a pack's map starts, and 0 in any other segment.
    pub map_offset: u64,
}

fn segment_name(file: u64) -> String {
    format!("{SEGMENT_PREFIX}{file:08}")
}

pub fn pack_name(file: u64) -> String {
    format!("{PACK_PREFIX}{file:08}")
}

impl Segment {
    pub fn is_pack(&self) -> bool {
        self.map_offset > 0
    }

    pub fn name(&self) -> String {
        if self.is_pack() { pack_name(self.file) } else { segment_name(self.file) }
    }

    pub fn open(&self, folder: &Folder) -> Result<File> {
        folder.file(&self.name(), if self.is_pack() { Access::Buffered } else { Access::Direct })
    }

    /// Where in the file `position` lies, unless the file is a pack.
    pub fn offset_of(&self, position: u64) -> u64 {
        position - self.base + BLOCK as u64
    }

    /// How many bytes of the file hold messages at best.
    pub fn capacity(&self) -> u64 {
        if self.is_pack() { self.map_offset - HEADER_BYTES as u64 } else { self.size }
    }

    pub fn header(&self) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        let (preamble, contents) = header.split_at_mut(Preamble::BYTES);
        let mut fields = &mut *contents;
        [self.sequence, self.base, self.salt, self.size, self.last_sequence, self.map_offset]
            .into_iter()
            .for_each(|n| fields.put_u64_le(n));
        preamble.copy_from_slice(&PREAMBLE.encode(&[contents]));
        header
    }

    pub fn write_header(&self, file: &File) -> Result {
        let mut block = blocks(BLOCK);
        block[..HEADER_BYTES].copy_from_slice(&self.header());
        file.write(0, &[&block])
    }

    /// The fields of a header, sound or not.
    pub fn from_header(file: u64, header: &[u8]) -> Self {
        let mut fields = &header[Preamble::BYTES..];
        let [sequence, base, salt, size, last_sequence, map_offset] =
            [(); 6].map(|()| fields.get_u64_le());
        Self { file, sequence, last_sequence, base, salt, size, map_offset }
    }

    /// Whether the store could have written this header into the file `name`.
    pub fn is_possible(&self, name: &str) -> bool {
        const MAP_CHECKSUM_BYTES: u64 = 4;
        let maps = HEADER_BYTES as u64..=self.size.saturating_sub(MAP_CHECKSUM_BYTES);
        let is_spare = self.sequence == 0 && !self.is_pack();
        let is_in_use = (1..=self.last_sequence).contains(&self.sequence)
            && self.last_sequence.max(self.size) <= LARGEST
            && is_batch_start(self.base)
            && (!self.is_pack() || maps.contains(&self.map_offset));
        self.name() == name && (is_spare || is_in_use)
    }

    pub fn read_header(folder: &Folder, file: u64, name: &str) -> Result<Self> {
        let (opened, mut block) = (folder.file(name, Access::Direct)?, blocks(BLOCK));
        if opened.read(0, &mut block)? < HEADER_BYTES {
            return Err(opened.damaged("it is shorter than its header"));
        }
        PREAMBLE.decode(&block[..HEADER_BYTES], folder, name)?;
        let segment @ Self { size, .. } = Self::from_header(file, &block);
        if !segment.is_possible(name) {
            return Err(opened.damaged("its header holds impossible values"));
        } else if opened.size()? < size {
            return Err(opened.damaged(format_args!("it has been cut short of {size} bytes")));
        }
        Ok(segment)
    }

    /// The number and the name of each segment file and pack.
    pub fn files(folder: &Folder) -> Result<Vec<(u64, String)>> {
        let segments = folder.numbered(SEGMENT_PREFIX)?.into_iter().map(|n| (n, segment_name(n)));
        let packs = folder.numbered(PACK_PREFIX)?.into_iter().map(|n| (n, pack_name(n)));
        Ok(segments.chain(packs).collect())
    }
}

/// The place in `segments` of the one that holds `position`.
pub fn holder(segments: &[Arc<Segment>], position: u64) -> Option<usize> {
    segments.partition_point(|segment| segment.base <= position).checked_sub(1)
}

/// Whether `segments` has the one with this sequence, or a pack that stands for it.
pub fn holds_sequence(segments: &[Arc<Segment>], sequence: u64) -> bool {
    let place = segments.partition_point(|segment| segment.last_sequence < sequence);
    segments.get(place).is_some_and(|segment| segment.sequence <= sequence)
}

/// All segment files, shared by the store's threads. No disk work happens under its lock.
pub struct Segments {
    pub folder: Folder,
    /// The size of the files that are worth using again.
    pub usual_bytes: u64,
    /// From this position on, other nodes may need whole batches.
    kept_from: AtomicU64,
    catalog: Mutex<Catalog>,
}

#[derive(Default)]
struct Catalog {
    /// In order of sequence, and so of base.
    used: Vec<Arc<Segment>>,
    /// Dead or packed, but a load or a backup may still be reading them.
    retired: Vec<Arc<Segment>>,
    spares: Vec<u64>,
    reserve_bytes: Option<u64>,
    last_file: u64,
}

impl Segments {
    pub fn open(folder: Folder, usual_bytes: usize) -> Result<Self> {
        let (mut catalog, mut found) = (Catalog::default(), Vec::new());
        for (file, name) in Segment::files(&folder)? {
            catalog.last_file = catalog.last_file.max(file);
            match Segment::read_header(&folder, file, &name)? {
                Segment { sequence: 0, .. } => catalog.spares.push(file),
                segment => found.push(Arc::new(segment)),
            }
        }
        // A pack comes before all that it has replaced.
        found.sort_by_key(|s| (s.sequence, Reverse((s.last_sequence, s.is_pack(), s.file))));
        for segment in found {
            match catalog.used.last().is_some_and(|last| last.last_sequence >= segment.sequence) {
                true => catalog.retired.push(segment),
                false => catalog.used.push(segment),
            }
        }
        if let Some(pair) = catalog.used.windows(2).find(|pair| pair[0].base > pair[1].base) {
            let what = format_args!("it follows {}, but starts before it", pair[0].name());
            return Err(folder.damaged(&pair[1].name(), what));
        }
        if folder.list()?.iter().any(|name| name == RESERVE) {
            catalog.reserve_bytes = Some(folder.file(RESERVE, Access::Buffered)?.size()?);
        }
        let usual_bytes = usual_bytes.next_multiple_of(BLOCK) as u64;
        Ok(Self { folder, usual_bytes, kept_from: u64::MAX.into(), catalog: Mutex::new(catalog) })
    }

    /// The segments in use. None is reused or removed while a clone of it is out.
    pub fn all(&self) -> Vec<Arc<Segment>> {
        self.catalog().used.clone()
    }

    /// Like [`all`](Self::all), for the positions from `low` to `high`, if there are any.
    pub fn covering(&self, low: u64, high: u64) -> Vec<Arc<Segment>> {
        let used = &self.catalog().used;
        let places = holder(used, low).unwrap_or(0)..holder(used, high).map_or(0, |last| last + 1);
        used.get(places).unwrap_or_default().to_vec()
    }

    /// Starts a segment at `base` that takes the log up to `end` at least. A new file is `small`
    /// if asked, or if the disk has no room for more.
    pub fn begin(&self, base: u64, end: u64, small: bool) -> Result<(Arc<Segment>, File)> {
        let needed = end - base + BLOCK as u64;
        let spare = self.catalog().spares.pop_if(|_| needed <= self.usual_bytes);
        let least = (self.usual_bytes / SMALL_DIVISOR).next_multiple_of(BLOCK as u64).max(needed);
        let number = match spare {
            Some(spare) => spare,
            None => match self.create(if small { least } else { self.usual_bytes.max(needed) }) {
                Err(error) if error.is_full() => self.with_room(|| self.create(least))?,
                created => created?,
            },
        };
        let sequence = self.catalog().used.last().map_or(1, |last| last.last_sequence + 1);
        let file = self.folder.file(&segment_name(number), Access::Direct)?;
        let (salt, size, last_sequence) = (self.folder.salt(), file.size()?, sequence);
        let segment =
            Segment { file: number, sequence, last_sequence, base, salt, size, map_offset: 0 };
        segment.write_header(&file)?;
        let segment = Arc::new(segment);
        self.catalog().used.push(segment.clone());
        Ok((segment, file))
    }

    /// Makes a spare file, unless there is one.
    pub fn prepare_spare(&self) -> Result {
        if self.catalog().spares.is_empty() {
            let file = self.create(self.usual_bytes)?;
            self.catalog().spares.push(file);
        }
        Ok(())
    }

    /// Keeps the log from `position` on out of the reach of compaction.
    pub fn keep_from(&self, position: u64) {
        self.kept_from.store(position, Ordering::Relaxed);
    }

    /// `position`, or as much less as is needed to stay below what is [kept](Self::keep_from).
    pub fn below_kept(&self, position: u64) -> u64 {
        position.min(self.kept_from.load(Ordering::Relaxed))
    }

    /// Ends the log at `position`, durably. After a crash, doing it again finishes it.
    pub fn cut(&self, position: u64) -> Result {
        let pop = || self.catalog().used.pop_if(|last| last.base > position);
        while let Some(segment) = pop() {
            self.folder.remove(&segment.name())?;
            self.folder.sync()?;
        }
        self.begin(position, position, true)?.1.sync()
    }

    /// Takes out of use the segments that end by `position` and are not `needed`.
    pub fn retire(&self, position: u64, needed: impl Fn(&Segment) -> bool) {
        let Catalog { used, retired, .. } = &mut *self.catalog();
        let ended = holder(used, self.below_kept(position)).unwrap_or(0);
        retired.extend(used.extract_if(..ended, |segment| !needed(segment)));
    }

    /// Puts a durable pack in the place of the segments that it stands for.
    pub fn replace(&self, pack: Segment) {
        let Catalog { used, retired, .. } = &mut *self.catalog();
        let start = used.partition_point(|segment| segment.sequence < pack.sequence);
        let end = used.partition_point(|segment| segment.sequence <= pack.last_sequence);
        retired.extend(used.splice(start..end, [Arc::new(pack)]));
    }

    /// Of the retired files that nothing reads, makes up to `spares` spares and removes the rest.
    pub fn recycle(&self, spares: usize) -> Result {
        let unread = |segment: &mut Arc<Segment>| Arc::strong_count(segment) == 1;
        let dead: Vec<_> = self.catalog().retired.extract_if(.., unread).collect();
        for segment in dead {
            if segment.is_pack() || segment.open(&self.folder)?.size()? != self.usual_bytes {
                self.folder.remove(&segment.name())?;
            } else {
                self.catalog().spares.push(segment.file);
            }
        }
        let mut catalog = self.catalog();
        let surplus = catalog.spares.len().saturating_sub(spares);
        let files: Vec<u64> = catalog.spares.drain(..surplus).collect();
        drop(catalog);
        let remove = |file| self.folder.remove_gently(&segment_name(file), self.usual_bytes);
        files.into_iter().try_for_each(remove)
    }

    /// The number for a new file.
    pub fn next_file(&self) -> u64 {
        let mut catalog = self.catalog();
        catalog.last_file += 1;
        catalog.last_file
    }

    /// Makes a durable file with a sound header, so that a bad header always means damage.
    fn create(&self, bytes: u64) -> Result<u64> {
        let number = self.next_file();
        self.folder.allocate(&segment_name(number), bytes, |file| {
            Segment::default().write_header(file)?;
            file.sync()
        })?;
        self.folder.sync()?;
        Ok(number)
    }

    fn catalog(&self) -> MutexGuard<'_, Catalog> {
        self.catalog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The room that the files hold in hand.
impl Segments {
    /// The size of the segments in use, and how much more the log takes with no new file.
    pub fn used_and_unused_bytes(&self, written: u64) -> (u64, u64) {
        let catalog = self.catalog();
        let active = catalog.used.last().filter(|last| last.base <= written);
        let left = active.map_or(0, |last| last.size.saturating_sub(last.offset_of(written)));
        let used = catalog.used.iter().map(|segment| segment.size).sum();
        (used, left + catalog.spares.len() as u64 * self.usual_bytes)
    }

    /// Sees to it that the reserve holds `bytes`, if the disk has them to spare.
    pub fn keep_reserve(&self, bytes: u64) -> Result {
        let bytes = bytes.next_power_of_two();
        if self.catalog().reserve_bytes >= Some(bytes) || self.folder.space()?.free < 2 * bytes {
            return Ok(());
        }
        // Taken, so that the writer does not remove the file in the middle of this.
        self.catalog().reserve_bytes = None;
        self.folder.allocate(RESERVE, bytes, |_| Ok(()))?;
        self.catalog().reserve_bytes = Some(bytes);
        Ok(())
    }

    /// Does `work`. While the disk is too full for it, gives up the spares, and then the reserve.
    pub fn with_room<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            let error = match work() {
                Err(error) if error.is_full() => error,
                outcome => return outcome,
            };
            let mut catalog = self.catalog();
            let spare = catalog.spares.pop().map(segment_name);
            let name = spare.or_else(|| catalog.reserve_bytes.take().map(|_| RESERVE.to_owned()));
            drop(catalog);
            self.folder.remove(&name.ok_or(error)?)?;
        }
    }
}
