//! The two checkpoint files, and the choice between them.
//!
//! ```text
//! 0          16
//! | preamble | manifest, in postcard | the engine's state
//! ```

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::store::disk::{Access, File, Folder};
use crate::store::error::{Result, StoreError};
use crate::store::format::{FIRST, Preamble};
use crate::store::index::{PAGE_FILE_PREFIX, page_file_name};
use crate::store::log::{Segments, segment_name};

const PREAMBLE: Preamble = Preamble(b"BRAIDCKP");
const NAMES: [&str; 2] = ["checkpoint-a", "checkpoint-b"];

/// What the store knows of a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Counts checkpoints from 1. Generation 0 is the empty state, and has no file.
    pub generation: u64,
    /// The batch with which replay starts.
    pub position: u64,
    /// The segments that the state refers to: each one's sequence and file.
    pub segments: BTreeMap<u64, u64>,
    pub page_files: BTreeSet<u64>,
}

impl Manifest {
    /// The checkpoint's file, which replaces that of the generation before the last.
    pub fn name(&self) -> &'static str {
        NAMES[usize::from(self.generation.is_multiple_of(2))]
    }

    /// Writes the draft of the checkpoint's file.
    pub fn write(&self, state: &[u8], folder: &Folder) -> Result<File> {
        let manifest = postcard::to_stdvec(self).expect("plain numbers serialize");
        let file = folder.draft(self.name(), Access::Buffered)?;
        file.write(0, &[&PREAMBLE.encode(&[&manifest, state]), &manifest, state])?;
        Ok(file)
    }

    /// The newest sound checkpoint and its state. With none, the log must be whole.
    pub fn recover(segments: &Segments) -> Result<(Self, Option<Vec<u8>>)> {
        let folder = &segments.folder;
        let (mut sound, mut damage) = (Vec::new(), Vec::new());
        for name in folder.list()?.iter().filter(|name| NAMES.contains(&name.as_str())) {
            match Self::read(folder, name) {
                Ok(checkpoint) => sound.push(checkpoint),
                Err(error) if error.is_damage() => damage.push(error),
                Err(error) => return Err(error),
            }
        }
        sound.sort_by_key(|(manifest, _)| manifest.generation);
        let page_files = folder.numbered(PAGE_FILE_PREFIX)?;
        let used = segments.all();
        let present: BTreeSet<u64> = used.iter().map(|segment| segment.sequence).collect();
        let mut chosen = None;
        while let Some((manifest, state)) = sound.pop() {
            let lost = |name: String| {
                folder
                    .damaged(&name, format_args!("it is missing, and {} needs it", manifest.name()))
            };
            // No older generation can stand in for a segment, as it can for pages.
            if let Some((_, &file)) = manifest.segments.iter().find(|(s, _)| !present.contains(s)) {
                return Err(lost(segment_name(file)));
            }
            match manifest.page_files.iter().find(|file| !page_files.contains(file)) {
                Some(&file) => damage.push(lost(page_file_name(file))),
                None => {
                    chosen = Some((manifest, Some(state)));
                    break;
                }
            }
        }
        let log_is_whole = used.first().map_or(damage.is_empty(), |first| first.base == FIRST);
        if chosen.is_none() && !log_is_whole {
            let what = "it has no checkpoint, and the start of the log is gone";
            let lost = || StoreError::damaged(folder.path("").display(), what);
            return Err(damage.pop().unwrap_or_else(lost));
        }
        for error in damage {
            tracing::warn!("{error}; recovering without it");
        }
        Ok(chosen.unwrap_or_else(|| {
            let (segments, page_files) = Default::default();
            (Self { generation: 0, position: FIRST, segments, page_files }, None)
        }))
    }

    fn read(folder: &Folder, name: &str) -> Result<(Self, Vec<u8>)> {
        let file = folder.file(name, Access::Buffered)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read(0, &mut bytes)?;
        let contents = PREAMBLE.decode(&bytes, folder, name)?;
        let (manifest, state) = postcard::take_from_bytes(contents).map_err(|e| file.damaged(e))?;
        let before_state = bytes.len() - state.len();
        bytes.drain(..before_state);
        Ok((manifest, bytes))
    }
}
