//! Finds the pages that are left with one sound copy, and gives them a second again.

use super::{Manifest, PinnedPage};
use crate::store::disk::{Access, Folder};
use crate::store::error::{Result, StoreError};
use crate::store::index::{PageFile, PageFiles};

/// What is done about a bad copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    None,
    Mend,
}

/// Looks for lost copies of the files of `manifest`, and bad copies of `pages`, and returns them.
pub fn scrub(
    manifest: &Manifest,
    pages: &[PinnedPage],
    remedy: Remedy,
    folder: &Folder,
) -> Result<Vec<StoreError>> {
    let (lost, mut found) = (PageFile::lost_copies(&manifest.page_files, folder)?, Vec::new());
    for (name, other) in &lost {
        found.push(folder.damaged(name, "it is missing"));
        if remedy == Remedy::Mend {
            duplicate(other, name, folder)?;
        }
    }
    let mut files = PageFiles::new(folder.clone());
    for PinnedPage { page, .. } in pages {
        if lost.iter().all(|(name, _)| !page.file().names().contains(name))
            && let Some(bad) = files.compare(page)?
        {
            match if remedy == Remedy::Mend { bad.mend(folder) } else { Ok(()) } {
                // To write a part of a block, the system reads it.
                Err(_) if bad.is_unreadable => {
                    tracing::error!("{}; remove that file, and it is made anew", bad.error);
                }
                mended => mended.map(|()| found.push(bad.error))?,
            }
        }
    }
    Ok(found)
}

fn duplicate(from: &str, to: &str, folder: &Folder) -> Result {
    let (bytes, draft) = (folder.read_whole(from)?, folder.draft(to, Access::Buffered)?);
    if let Err(error) = draft.write(0, &[&bytes]) {
        return folder.discard(to).and(Err(error));
    }
    draft.sync()?;
    folder.publish(to)?;
    folder.sync()
}
