//! Changes a folder that recovery refuses into one that it takes, giving up as little as it can.
//!
//! It is not safe against a crash: the caller keeps a copy of the folder.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::checkpoint::{Chosen, Manifest, NAMES, Remedy, scrub};
use super::disk::{Access, BLOCK, Disk, Folder};
use super::error::{Result, StoreError};
use super::format::BatchHeader;
use super::index::{PageFile, PageFiles};
use super::log::{Replay, Segment, Segments, blocks, holds_sequence, outline_pack, pack_name};
use super::{Options, Position, TOOL_BYTES};

/// What a repair tells of.
pub enum Salvage<'a> {
    /// Damage, and what was done about it.
    Mended(&'a StoreError, &'a str),
    /// A sound message beyond the place where the log is cut, and its position. No record after a
    /// lost one can be trusted, so nothing refers to it any more.
    Stranded(Position, &'a [u8]),
}

/// Repairs the folder on `disk`. It fails if no checkpoint is left and the start of the log is gone.
pub fn repair<E: From<StoreError>>(
    disk: Arc<dyn Disk>,
    mut tell: impl FnMut(Salvage<'_>) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    let (folder, mut mended) = (Folder::open(disk)?, Vec::new());
    mend_headers(&folder, &mut mended)?;
    let segment_bytes = Options::default().fitted_to(folder.space()?.total).segment_bytes;
    let open = || Segments::open(folder.clone(), segment_bytes);
    let segments = open()?;
    let manifest = mend_checkpoints(&segments, &mut mended)?;
    mended.iter().try_for_each(|(error, remedy)| tell(Salvage::Mended(error, remedy)))?;

    let mut replay = Replay::new(&segments, manifest.position, TOOL_BYTES);
    match replay.skip_to_end() {
        Err(error) if error.is_damage() => tell(Salvage::Mended(&error, "the log now ends there"))?,
        other => return Ok(other.and_then(|()| folder.sync())?),
    }
    let cut = replay.position();
    replay.strand(|position, message| tell(Salvage::Stranded(position, message)))?;
    // A file that another has stood for comes into use once that one is gone.
    let mut left = open()?;
    while left.all().last().is_some_and(|last| last.base > cut) {
        for segment in left.all().iter().filter(|segment| segment.base > cut) {
            folder.remove(&segment.name())?;
        }
        left = open()?;
    }
    // A segment that begins at the cut fences off the rest, as it does a torn tail.
    let (_, fence) = left.begin(cut, cut, true)?;
    Ok(fence.sync().and_then(|()| folder.sync())?)
}

type Mended = Vec<(StoreError, &'static str)>;

fn mend_headers(folder: &Folder, mended: &mut Mended) -> Result {
    let (mut sound, mut bad) = (Vec::new(), Vec::new());
    for (file, name) in Segment::files(folder)? {
        match Segment::read_header(folder, file, &name) {
            Ok(segment) => sound.push(segment),
            Err(error) if error.is_damage() => bad.push((file, name, error)),
            Err(error) => return Err(error),
        }
    }
    sound.retain(|segment| segment.sequence > 0);
    let (saved, _) = Manifest::read_all(folder)?;
    for (number, name, error) in bad {
        let named = saved.iter().rev().find_map(|(manifest, _)| {
            let ends = manifest.segments.iter().filter(|(_, other)| **other == name);
            Some(*ends.clone().min()?.0..=*ends.max()?.0)
        });
        let (file, mut bytes) = (folder.file(&name, Access::Buffered)?, blocks(2 * BLOCK));
        file.read(0, &mut bytes)?;
        let mut segment = Segment::from_header(number, &bytes);
        if bytes.starts_with(&segment.header()) && segment.is_possible(&name) {
            file.allocate(segment.size)?;
            mended.push((error, "it is filled up with zeros"));
        } else {
            let unplaced = Segment { size: file.size()?, map_offset: 0, ..segment };
            let placed = match name == pack_name(number) {
                true => place_pack(unplaced, &folder.read_whole(&name)?, named, &sound),
                false => place_segment(unplaced, &bytes[BLOCK..], named, &sound),
            };
            let Some(placed) = placed.filter(|placed| placed.is_possible(&name)) else {
                folder.remove(&name)?;
                mended.push((error, "it is removed"));
                continue;
            };
            segment = placed;
            file.write(0, &[&segment.header()])?;
            mended.push((error, "its header is made anew"));
        }
        file.sync()?;
        sound.push(segment);
    }
    Ok(())
}

/// The sequences by which a checkpoint has named a file.
type Named = Option<RangeInclusive<u64>>;

/// Gives the segment that starts with `batch` its base, and a free sequence that puts it in its place.
fn place_segment(
    segment: Segment,
    batch: &[u8],
    named: Named,
    others: &[Segment],
) -> Option<Segment> {
    let base = BatchHeader::claimed_start(batch)?;
    let free = free_sequences(base..=base, others);
    let mut wanted = named.map(|named| *named.start()).into_iter().chain([free.start]);
    let sequence = wanted.find(|sequence| free.contains(sequence))?;
    Some(Segment { base, sequence, last_sequence: sequence, ..segment })
}

/// The same for the pack that holds `bytes`. If it is newer than the checkpoints, it takes all
/// sequences between its neighbours.
fn place_pack(pack: Segment, bytes: &[u8], named: Named, others: &[Segment]) -> Option<Segment> {
    let (map_offset, positions) = outline_pack(bytes)?;
    let base = positions.start() / BLOCK as u64 * BLOCK as u64;
    let free = free_sequences(positions, others);
    let (sequence, last_sequence) = named.unwrap_or(free.start..=free.end - 1).into_inner();
    Some(Segment { base, sequence, last_sequence, map_offset, ..pack })
}

/// The sequences between the last of `others` that starts by `positions` and the first after them.
fn free_sequences(positions: RangeInclusive<u64>, others: &[Segment]) -> Range<u64> {
    let before = others.iter().filter(|other| other.base <= *positions.start());
    let after = others.iter().filter(|other| other.base > *positions.end());
    let least = before.map(|other| other.last_sequence).max().unwrap_or(0) + 1;
    least..after.map(|other| other.sequence).min().unwrap_or(u64::MAX)
}

/// Leaves only checkpoints that name nothing which is missing, and returns the one to start from.
fn mend_checkpoints(segments: &Segments, mended: &mut Mended) -> Result<Manifest> {
    let (folder, all) = (&segments.folder, segments.all());
    let (mut saved, _) = Manifest::read_all(folder)?;
    for (manifest, state) in &mut saved {
        let lost = manifest.segments.extract_if(.., |&sequence, _| !holds_sequence(&all, sequence));
        let lost: Vec<_> = lost.map(|(_, name)| name).collect();
        if !lost.is_empty() {
            manifest.save(state, folder)?;
        }
        for name in lost.iter().filter(|name| all.iter().all(|other| other.name() != **name)) {
            let what = format_args!("it is missing, and {} needs it", manifest.name());
            mended.push((folder.damaged(name, what), "its messages are given up"));
        }
    }
    if let (Err(_), Some((newest, _))) = (Manifest::recover(segments), saved.last()) {
        let present = PageFile::list(folder)?;
        let indexes = newest.page_files.iter().filter(|file| matches!(file, PageFile::Index(_)));
        for file in indexes.filter(|file| !present.contains_key(file)) {
            let [name, _] = file.names();
            folder.create(&name, Access::Buffered)?.sync()?;
            mended.push((folder.damaged(&name, "it is missing"), "its entries are given up"));
        }
    }
    let Chosen { manifest, state, damage } = Manifest::recover(segments)?;
    // Nothing stands in for a leaf, so with one that is bad twice the folder is beyond repair.
    let mut files = PageFiles::new(folder.clone());
    manifest.leaves.iter().try_for_each(|leaf| files.vital_bytes(&leaf.page).map(drop))?;
    if !damage.is_empty() {
        mended.extend(damage.into_iter().map(|error| (error, "recovery does without it")));
        // It may have been found under the other generation's name.
        state.iter().try_for_each(|state| manifest.save(state, folder))?;
        let is_unused = |name: &&str| state.is_none() || *name != manifest.name();
        let present = folder.list()?;
        let mut unused =
            NAMES.into_iter().filter(is_unused).filter(|name| present.contains(&(*name).into()));
        unused.try_for_each(|name| folder.remove(name))?;
    }
    let copies = scrub(&manifest, &manifest.pins(folder)?.pages, Remedy::Mend, folder)?;
    mended.extend(copies.into_iter().map(|error| (error, "it is made anew from the other copy")));
    Ok(manifest)
}
