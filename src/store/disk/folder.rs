//! A [`Disk`] whose errors name the file.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Access, Disk, DiskFile, Space};
use crate::store::error::{Result, StoreError};

/// How much room is given back in one step.
const FREED_BYTES: u64 = 8 << 20;
/// Ends the name of a file that is still being made.
const DRAFT: &str = ".draft";

#[derive(Clone)]
pub struct Folder(Arc<dyn Disk>);

pub struct File {
    file: Box<dyn DiskFile>,
    path: PathBuf,
}

impl Folder {
    /// Removes the drafts of an earlier process, and makes the names that it left durable.
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self> {
        let folder = Self(disk);
        for name in folder.list()?.iter().filter(|name| name.ends_with(DRAFT)) {
            folder.remove(name)?;
        }
        folder.sync()?;
        Ok(folder)
    }

    /// Changes nothing, since another process may be at work in the folder.
    pub fn observe(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    pub fn list(&self) -> Result<Vec<String>> {
        self.0.list().map_err(|error| StoreError::io("list", self.0.path().display(), error))
    }

    /// The numbers that follow `prefix` in the names of files, in order.
    pub fn numbered(&self, prefix: &str) -> Result<Vec<u64>> {
        let number = |name: &String| name.strip_prefix(prefix)?.parse().ok();
        let mut numbers: Vec<u64> = self.list()?.iter().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn file(&self, name: &str, access: Access) -> Result<File> {
        let file = self.named("open", name, self.0.open(name, access))?;
        Ok(File { file, path: self.path(name) })
    }

    /// Opens a file for buffered access, unless it is missing.
    pub fn file_if_any(&self, name: &str) -> Result<Option<File>> {
        match self.0.open(name, Access::Buffered) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(Some(File { file: self.named("open", name, file)?, path: self.path(name) })),
        }
    }

    pub fn read_whole(&self, name: &str) -> Result<Vec<u8>> {
        let file = self.file(name, Access::Buffered)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read(0, &mut bytes)?;
        Ok(bytes)
    }

    pub fn create(&self, name: &str, access: Access) -> Result<File> {
        let file = self.named("create", name, self.0.create(name, access))?;
        Ok(File { file, path: self.path(name) })
    }

    /// Makes a file that gets its name only when it is [published](Self::publish).
    pub fn draft(&self, name: &str, access: Access) -> Result<File> {
        self.create(&format!("{name}{DRAFT}"), access)
    }

    /// Makes a file of `bytes`, and names it once it is prepared. A failure leaves nothing behind.
    pub fn allocate(&self, name: &str, bytes: u64, prepare: impl Fn(&File) -> Result) -> Result {
        let file = self.draft(name, Access::Direct)?;
        let made = file.allocate(bytes).and_then(|()| prepare(&file));
        // A failed allocation may keep the room that it did get.
        made.and_then(|()| self.publish(name)).or_else(|error| self.discard(name).and(Err(error)))
    }

    pub fn publish(&self, name: &str) -> Result {
        self.named("publish", name, self.0.rename(&format!("{name}{DRAFT}"), name))
    }

    pub fn discard(&self, name: &str) -> Result {
        self.remove(&format!("{name}{DRAFT}"))
    }

    pub fn remove(&self, name: &str) -> Result {
        self.named("remove", name, self.0.remove(name))
    }

    /// Removes a file of `bytes` durably, and gives its room back a step at a time. A disk may trim
    /// all that is freed at once or at the next sync, and the log's writes wait for that.
    pub fn remove_gently(&self, name: &str, bytes: u64) -> Result {
        let file = (bytes > FREED_BYTES).then(|| self.file(name, Access::Buffered)).transpose()?;
        self.remove(name)?;
        self.sync()?;
        let Some(file) = file else { return Ok(()) };
        // If a step fails, the rest goes at once as the file is closed.
        _ = (1..bytes.div_ceil(FREED_BYTES)).rev().try_for_each(|steps| {
            file.file.shrink(steps * FREED_BYTES).and_then(|()| file.file.sync())
        });
        Ok(())
    }

    pub fn sync(&self) -> Result {
        self.0.sync().map_err(|error| StoreError::io("sync", self.0.path().display(), error))
    }

    pub fn space(&self) -> Result<Space> {
        self.0.space().map_err(|error| StoreError::io("measure", self.0.path().display(), error))
    }

    pub fn is_being_copied(&self) -> bool {
        self.0.is_being_copied()
    }

    pub fn salt(&self) -> u64 {
        self.0.salt()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn damaged(&self, name: &str, what: impl Display) -> StoreError {
        StoreError::damaged(self.path(name).display(), what)
    }

    fn named<T>(&self, action: &'static str, name: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| StoreError::io(action, self.path(name).display(), error))
    }
}

impl File {
    pub fn size(&self) -> Result<u64> {
        self.named("measure", self.file.size())
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.named("read", self.file.read(offset, buffer))
    }

    pub fn write(&self, offset: u64, parts: &[&[u8]]) -> Result {
        self.named("write", self.file.write(offset, parts))
    }

    pub fn allocate(&self, size: u64) -> Result {
        self.named("allocate", self.file.allocate(size))
    }

    pub fn sync(&self) -> Result {
        self.named("sync", self.file.sync())
    }

    pub fn damaged(&self, what: impl Display) -> StoreError {
        StoreError::damaged(self.path.display(), what)
    }

    fn named<T>(&self, action: &'static str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| StoreError::io(action, self.path.display(), error))
    }
}
