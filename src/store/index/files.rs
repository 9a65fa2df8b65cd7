//! Files of pages. Each is written twice, so that one bad page or one lost file loses nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Entry;
use super::page::Page;
use crate::store::disk::{Access, File, Folder};
use crate::store::error::{Result, StoreError};
use crate::store::format::checksum;

/// How many times each page is on the disk.
pub const COPIES: usize = 2;
const SUFFIXES: [&str; COPIES] = ["", ".copy"];
/// No more memory than this is set aside for a page before its file is known to hold it.
const UNCHECKED_BYTES: u32 = 1 << 20;

/// A file of pages, with its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PageFile {
    Index(u64),
    State(u64),
}

impl PageFile {
    pub fn number(self) -> u64 {
        let (Self::Index(number) | Self::State(number)) = self;
        number
    }

    pub fn names(self) -> [String; COPIES] {
        SUFFIXES.map(|suffix| match self {
            Self::Index(number) => format!("pages-{number:08}{suffix}"),
            Self::State(number) => format!("state-{number:08}{suffix}"),
        })
    }

    /// The files in `folder`, and the names of the copies that each has there.
    pub fn list(folder: &Folder) -> Result<BTreeMap<Self, Vec<String>>> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for name in folder.list()? {
            let number = |prefix: &str| name.strip_prefix(prefix)?.split('.').next()?.parse().ok();
            let file = number("pages-").map(Self::Index).or(number("state-").map(Self::State));
            if let Some(file) = file.filter(|file| file.names().contains(&name)) {
                files.entry(file).or_default().push(name);
            }
        }
        files.values_mut().for_each(|names| names.sort());
        Ok(files)
    }

    /// A number above those of all files of one `kind`.
    pub fn unused_number(folder: &Folder, kind: fn(u64) -> Self) -> Result<u64> {
        let files = Self::list(folder)?;
        Ok(files.range(kind(0)..=kind(u64::MAX)).last().map_or(1, |(last, _)| last.number() + 1))
    }

    /// Those of `files` that have lost one copy: its name, and that of the other.
    pub fn lost_copies(files: &BTreeSet<Self>, folder: &Folder) -> Result<Vec<(String, String)>> {
        let present = Self::list(folder)?.into_iter().filter(|(file, _)| files.contains(file));
        let lost = present.filter_map(|(file, names)| {
            let lost = file.names().into_iter().find(|name| !names.contains(name))?;
            Some((lost, names[0].clone()))
        });
        Ok(lost.collect())
    }
}

/// Reads pages, and keeps the last file open.
pub struct PageFiles {
    folder: Folder,
    open: [Option<(PageFile, File)>; COPIES],
    /// The last file of which a bad first copy was logged.
    warned: Option<PageFile>,
}

impl PageFiles {
    pub fn new(folder: Folder) -> Self {
        Self { folder, open: Default::default(), warned: None }
    }

    pub fn close(&mut self) {
        self.open = Default::default();
    }

    pub fn size(&mut self, file: PageFile) -> Result<u64> {
        let size = |copy| self.file(file, copy)?.map_or(Ok(0), File::size);
        (0..COPIES).map(size).try_fold(0, |most, size| size.map(|size| size.max(most)))
    }

    /// The bytes of a page, unless both copies fail its checksum. A copy that cannot be read may
    /// be sound, so with no other the page is not given up: that is an error.
    pub fn bytes(&mut self, page: &Page) -> Result<Option<Vec<u8>>> {
        let unread = match self.copy(page, 0) {
            Ok(Some(bytes)) => return Ok(Some(bytes)),
            first => first.err(),
        };
        let Some(bytes) = self.copy(page, 1)? else { return unread.map_or(Ok(None), Err) };
        if self.warned.replace(page.file()) != Some(page.file()) {
            tracing::warn!("{}; its copy is used", self.damaged_copy(page, 0, unread));
        }
        Ok(Some(bytes))
    }

    /// The bytes of a page that nothing can stand in for.
    pub fn vital_bytes(&mut self, page: &Page) -> Result<Vec<u8>> {
        self.bytes(page)?.ok_or_else(|| self.damaged(page))
    }

    /// The entries of a page, unless it is damaged.
    pub fn entries(&mut self, page: &Page) -> Result<Option<Vec<Entry>>> {
        Ok(self.bytes(page)?.and_then(|bytes| page.decode(&bytes)))
    }

    /// Brings a page into the system's cache. A fault is left for whoever needs the page.
    pub fn warm(&mut self, page: &Page) {
        _ = self.copy(page, 0);
    }

    /// Reads both copies of a page, and tells if just one is bad.
    pub fn compare(&mut self, page: &Page) -> Result<Option<BadCopy>> {
        let (copy, bad, bytes) = match (self.copy(page, 0), self.copy(page, 1)) {
            (Ok(Some(_)), Ok(Some(_))) => return Ok(None),
            (bad, Ok(Some(bytes))) => (0, bad, bytes),
            (Ok(Some(bytes)), bad) => (1, bad, bytes),
            (first, second) => return first.and(second).map(|_| None),
        };
        let name = page.file().names()[copy].clone();
        let is_unreadable = bad.is_err();
        let error = self.damaged_copy(page, copy, bad.err());
        Ok(Some(BadCopy { error, is_unreadable, name, offset: page.address.offset, bytes }))
    }

    pub fn damaged(&self, page: &Page) -> StoreError {
        let at = page.address.offset;
        let what = format_args!("the page at byte {at} fails its checksum, as does its copy");
        self.folder.damaged(&page.file().names()[0], what)
    }

    fn damaged_copy(&self, page: &Page, copy: usize, unread: Option<StoreError>) -> StoreError {
        let fault = unread.map_or("missing or bad".into(), |error| format!("unreadable ({error})"));
        let what = format_args!("the page at byte {} is {fault}", page.address.offset);
        self.folder.damaged(&page.file().names()[copy], what)
    }

    fn copy(&mut self, page: &Page, copy: usize) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.file(page.file(), copy)? else { return Ok(None) };
        if page.bytes > UNCHECKED_BYTES && file.size()? < page.bytes.into() {
            return Ok(None);
        }
        let mut bytes = vec![0; page.bytes as usize];
        let length = file.read(page.address.offset, &mut bytes)?;
        Ok((checksum([&bytes[..length]]) == page.checksum).then_some(bytes))
    }

    fn file(&mut self, wanted: PageFile, copy: usize) -> Result<Option<&File>> {
        let open = &mut self.open[copy];
        if open.as_ref().is_none_or(|(file, _)| *file != wanted) {
            *open = self.folder.file_if_any(&wanted.names()[copy])?.map(|file| (wanted, file));
        }
        Ok(open.as_ref().map(|(_, file)| file))
    }
}

/// One copy of a page that is bad, and what should be there.
pub struct BadCopy {
    pub error: StoreError,
    /// Whether the disk refused to read it.
    pub is_unreadable: bool,
    name: String,
    offset: u64,
    bytes: Vec<u8>,
}

impl BadCopy {
    pub fn mend(&self, folder: &Folder) -> Result {
        let file = open_or_create(folder, &self.name)?;
        file.write(self.offset, &[&self.bytes])?;
        file.sync()
    }
}

/// Writes pages to both copies.
pub struct PageWriter {
    folder: Folder,
    /// The file that has unsynced pages.
    open: Option<(PageFile, [File; COPIES])>,
    pub unsynced_bytes: usize,
}

impl PageWriter {
    pub fn new(folder: Folder) -> Self {
        Self { folder, open: None, unsynced_bytes: 0 }
    }

    /// A write that finds the disk full can be done again.
    pub fn write(&mut self, file: PageFile, offset: u64, bytes: &[u8]) -> Result {
        if self.open.as_ref().is_none_or(|(open, _)| *open != file) {
            self.sync()?;
            let [first, second] = file.names().map(|name| match offset {
                0 => self.folder.create(&name, Access::Buffered),
                _ => open_or_create(&self.folder, &name),
            });
            let copies = [first?, second?];
            if offset == 0 {
                self.folder.sync()?;
            }
            self.open = Some((file, copies));
        }
        self.unsynced_bytes += bytes.len();
        let mut copies = self.open.iter().flat_map(|(_, copies)| copies);
        copies.try_for_each(|copy| copy.write(offset, &[bytes]))
    }

    pub fn sync(&mut self) -> Result {
        self.unsynced_bytes = 0;
        self.open.take().iter().flat_map(|(_, copies)| copies).try_for_each(File::sync)
    }
}

/// A copy may have been lost while its file was still being filled.
fn open_or_create(folder: &Folder, name: &str) -> Result<File> {
    if let Some(file) = folder.file_if_any(name)? {
        return Ok(file);
    }
    let file = folder.create(name, Access::Buffered)?;
    folder.sync().map(|()| file)
}
