//! Copies a data folder, also while a broker runs in it.
//!
//! The copy is what a power cut would have left at some moment after the copying began: one
//! checkpoint, the files that it needs, and the log up to a whole batch. None of those bytes change
//! while [`FileDisk::observe`](super::FileDisk::observe) keeps the broker from reusing files.

use std::sync::Arc;

use super::checkpoint::{Chosen, Manifest};
use super::disk::{Access, Disk, Folder};
use super::error::Result;
use super::format::FIRST;
use super::log::{Replay, Segments, blocks};
use super::{Options, TOOL_BYTES};

/// Files may come and go between the listing of a folder and the reading of its checkpoint.
const ATTEMPTS: usize = 8;

/// Copies what a start needs of `from` into the empty folder `to`, and syncs it.
pub fn copy_folder(from: Arc<dyn Disk>, to: Arc<dyn Disk>) -> Result {
    let (from, to) = (Folder::observe(from), Folder::open(to)?);
    let (segments, chosen, end) = retried(|| look(&from))?;
    copy(&from, &to, &segments, chosen, end)
}

/// Like [`copy_folder`], but the copy's log ends where `committed` says. That is asked once a
/// checkpoint is chosen, so it lies at or after that checkpoint.
pub fn copy_committed(
    from: Arc<dyn Disk>,
    to: Arc<dyn Disk>,
    committed: impl FnOnce() -> u64,
) -> Result {
    let (from, to) = (Folder::observe(from), Folder::observe(to));
    let open = || Segments::open(from.clone(), Options::default().segment_bytes);
    let chosen = retried(|| Manifest::recover(&open()?))?;
    match committed() {
        FIRST => Ok(()),
        end => copy(&from, &to, &retried(open)?, chosen, end),
    }
}

fn retried<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    (1..ATTEMPTS).fold(attempt(), |seen, _| seen.or_else(|_| attempt()))
}

fn copy(from: &Folder, to: &Folder, segments: &Segments, chosen: Chosen, end: u64) -> Result {
    let Chosen { manifest, state, damage } = chosen;
    for error in damage {
        tracing::warn!("{error}; copying without it");
    }
    let (all, replayed) = (segments.all(), segments.covering(manifest.position, end - 1));
    if all.is_empty() {
        return Err(from.damaged("", "it holds no log"));
    }
    for segment in all {
        if manifest.needs(&segment) || replayed.iter().any(|other| Arc::ptr_eq(other, &segment)) {
            let written = if segment.is_pack() { u64::MAX } else { segment.offset_of(end) };
            copy_file(from, to, &segment.name(), None, written)?;
        }
    }
    for file in &manifest.page_files {
        // The first checkpoint in the copy makes up for one that is missing here.
        let [first, second] = &file.names();
        for (name, twin) in [(first, second), (second, first)] {
            if from.file_if_any(name)?.is_some() {
                copy_file(from, to, name, Some(twin), u64::MAX)?;
            }
        }
    }
    state.map_or(Ok(()), |state| manifest.save(&state, to))?;
    to.sync()
}

/// The segments, the checkpoint, and a position up to which the log is whole. All that was
/// committed before the call lies below it.
fn look(folder: &Folder) -> Result<(Segments, Chosen, u64)> {
    let open = || Segments::open(folder.clone(), Options::default().segment_bytes);
    let segments = open()?;
    let chosen = Manifest::recover(&segments)?;
    let mut replay = Replay::new(&segments, chosen.manifest.position, TOOL_BYTES);
    if let Err(error) = replay.skip_to_end() {
        // A batch that was written just after it was looked for passes for damage, but only once.
        if !Replay::new(&open()?, replay.position(), TOOL_BYTES).next_batch()? {
            return Err(error);
        }
    }
    Ok((segments, chosen, replay.position()))
}

/// Makes a file of the same size that holds the first `bytes`, and zeros after them. What the disk
/// cannot read comes from its `twin`.
fn copy_file(from: &Folder, to: &Folder, name: &str, twin: Option<&str>, bytes: u64) -> Result {
    let (source, target) = (from.file(name, Access::Direct)?, to.create(name, Access::Buffered)?);
    let (size, mut buffer) = (source.size()?, blocks(TOOL_BYTES));
    for offset in (0..bytes.min(size)).step_by(TOOL_BYTES) {
        let length = match (source.read(offset, &mut buffer), twin) {
            (Err(error), Some(twin)) => {
                tracing::warn!("{error}; copying from {twin}");
                from.file(twin, Access::Direct)?.read(offset, &mut buffer)?
            }
            (read, _) => read?,
        } as u64;
        target.write(offset, &[&buffer[..length.min(bytes - offset) as usize]])?;
    }
    if bytes < size {
        target.allocate(size)?;
    }
    target.sync()
}
