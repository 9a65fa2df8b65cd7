//! The files of the log.
//!
//! A file's name says nothing of what it holds; its header does. So the writer takes a spare or a
//! dead file into use with no change to the folder, and with the sync that its batch needs anyway.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::{Buf, BufMut};

use super::buffer::blocks;
use crate::store::disk::{Access, BLOCK, File, Folder};
use crate::store::error::Result;
use crate::store::format::Preamble;

const PREFIX: &str = "segment-";
const PREAMBLE: Preamble = Preamble(b"BRAIDLOG");
/// The header lies within one sector, so it is replaced whole or not at all.
const HEADER_BYTES: usize = 512;

/// One use of a file: the log from `base` up to the next segment's base.
///
/// ```text
/// 0          16         24     32     40     48      512      4096
/// | preamble | sequence | base | salt | size | zeros | unused | batches
/// ```
#[derive(Debug, Default)]
pub struct Segment {
    /// The number in the file's name.
    pub file: u64,
    /// Counts uses of all files from 1, and is 0 in a file never used. Of two segments with one
    /// base, the earlier holds nothing.
    pub sequence: u64,
    /// The log below this position was synced before the header was written.
    pub base: u64,
    pub salt: u64,
    /// The size that the file was made with. Only a first batch that is larger makes it grow.
    pub size: u64,
}

pub fn segment_name(file: u64) -> String {
    format!("{PREFIX}{file:08}")
}

impl Segment {
    pub fn open(&self, folder: &Folder) -> Result<File> {
        folder.file(&segment_name(self.file), Access::Direct)
    }

    /// Where in the file `position` lies.
    pub fn offset_of(&self, position: u64) -> u64 {
        position - self.base + BLOCK as u64
    }

    pub fn write_header(&self, file: &File) -> Result {
        let mut block = blocks(BLOCK);
        let (preamble, contents) = block[..HEADER_BYTES].split_at_mut(Preamble::BYTES);
        let mut fields = &mut *contents;
        [self.sequence, self.base, self.salt, self.size]
            .into_iter()
            .for_each(|n| fields.put_u64_le(n));
        preamble.copy_from_slice(&PREAMBLE.encode(&[contents]));
        file.write(0, &[&block])
    }

    fn read_header(folder: &Folder, file: u64, block: &mut [u8]) -> Result<Self> {
        let name = segment_name(file);
        let opened = folder.file(&name, Access::Direct)?;
        if opened.read(0, block)? < BLOCK {
            return Err(opened.damaged("it is shorter than its header"));
        }
        let mut fields = PREAMBLE.decode(&block[..HEADER_BYTES], folder, &name)?;
        let [sequence, base, salt, size] = [(); 4].map(|()| fields.get_u64_le());
        if opened.size()? < size {
            return Err(opened.damaged(format_args!("it has been cut short of {size} bytes")));
        }
        Ok(Self { file, sequence, base, salt, size })
    }
}

/// The place in `segments` of the one that holds `position`.
pub fn holder(segments: &[Arc<Segment>], position: u64) -> Option<usize> {
    segments.partition_point(|segment| segment.base <= position).checked_sub(1)
}

/// All segment files, shared by the store's threads. No disk work happens under its lock.
pub struct Segments {
    pub folder: Folder,
    /// The size of the files that are worth using again.
    pub usual_bytes: u64,
    catalog: Mutex<Catalog>,
}

#[derive(Default)]
struct Catalog {
    /// In order of sequence, and so of base.
    used: Vec<Arc<Segment>>,
    spares: Vec<u64>,
    last_file: u64,
}

impl Segments {
    pub fn open(folder: Folder, usual_bytes: usize) -> Result<Self> {
        let (mut catalog, mut block) = (Catalog::default(), blocks(BLOCK));
        for file in folder.numbered(PREFIX)? {
            catalog.last_file = file;
            match Segment::read_header(&folder, file, &mut block)? {
                Segment { sequence: 0, .. } => catalog.spares.push(file),
                segment => catalog.used.push(Arc::new(segment)),
            }
        }
        catalog.used.sort_by_key(|segment| segment.sequence);
        let usual_bytes = usual_bytes.next_multiple_of(BLOCK) as u64;
        Ok(Self { folder, usual_bytes, catalog: Mutex::new(catalog) })
    }

    /// The segments in use. None is reused or removed while a clone of it is out.
    pub fn all(&self) -> Vec<Arc<Segment>> {
        self.catalog().used.clone()
    }

    /// Like [`all`](Self::all), for the positions from `low` to `high`.
    pub fn covering(&self, low: u64, high: u64) -> Vec<Arc<Segment>> {
        let used = &self.catalog().used;
        used[holder(used, low).unwrap_or(0)..holder(used, high).map_or(0, |last| last + 1)].to_vec()
    }

    /// Starts a segment at `base`, in a spare file or else in a new one of `bytes`.
    pub fn begin(&self, base: u64, bytes: u64) -> Result<(Arc<Segment>, File)> {
        let spare = self.catalog().spares.pop();
        let number = spare.map_or_else(|| self.create(bytes), Ok)?;
        let sequence = self.catalog().used.last().map_or(1, |last| last.sequence + 1);
        let file = self.folder.file(&segment_name(number), Access::Direct)?;
        let (salt, size) = (self.folder.salt(), file.size()?);
        let segment = Arc::new(Segment { file: number, sequence, base, salt, size });
        segment.write_header(&file)?;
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

    /// Takes out of use the segments that end by `position` and are not `needed`.
    pub fn retire(&self, position: u64, needed: impl Fn(&Segment) -> bool) -> Vec<Arc<Segment>> {
        let used = &mut self.catalog().used;
        let ended = holder(used, position).unwrap_or(0);
        used.extract_if(..ended, |segment| !needed(segment)).collect()
    }

    /// Keeps a retired segment's file as a spare if it has the usual size, or else removes it.
    pub fn recycle(&self, segment: Segment) -> Result {
        if segment.open(&self.folder)?.size()? != self.usual_bytes {
            return self.folder.remove(&segment_name(segment.file));
        }
        self.catalog().spares.push(segment.file);
        Ok(())
    }

    /// Removes spare files until `kept` are left.
    pub fn limit_spares(&self, kept: usize) -> Result {
        let mut catalog = self.catalog();
        let surplus = catalog.spares.len().saturating_sub(kept);
        let files: Vec<u64> = catalog.spares.drain(..surplus).collect();
        drop(catalog);
        files.into_iter().try_for_each(|file| self.folder.remove(&segment_name(file)))
    }

    /// Makes a durable file with a sound header, so that a bad header always means damage.
    fn create(&self, bytes: u64) -> Result<u64> {
        let mut catalog = self.catalog();
        catalog.last_file += 1;
        let (number, name) = (catalog.last_file, segment_name(catalog.last_file));
        drop(catalog);
        let file = self.folder.draft(&name, Access::Direct)?;
        if let Err(error) = file.allocate(bytes) {
            // A failed allocation may keep the room that it did get.
            self.folder.discard(&name)?;
            return Err(error);
        }
        Segment::default().write_header(&file)?;
        file.sync()?;
        self.folder.publish(&name)?;
        self.folder.sync()?;
        Ok(number)
    }

    fn catalog(&self) -> MutexGuard<'_, Catalog> {
        self.catalog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
