//! The one way to the disk, so that tests can tear, reorder, corrupt and fill it.

mod faulty;
mod file;
mod folder;

use std::io;
use std::path::Path;

pub use self::faulty::FaultyDisk;
pub use self::file::FileDisk;
pub(super) use self::folder::{File, Folder};

/// The unit of direct I/O, and of a batch's place in the log.
pub(super) const BLOCK: usize = 4096;

/// How a file is read and written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Through the operating system's cache.
    Buffered,
    /// Past that cache, where possible. Offsets, lengths and addresses are multiples of 4096.
    Direct,
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// All of it.
    pub total: u64,
    /// What this process may still use.
    pub free: u64,
}

impl Space {
    /// More than any disk has, and little enough to add to.
    pub const UNLIMITED: Self = Self { total: 1 << 60, free: 1 << 60 };
}

/// A flat folder of files. A change to its names is durable only after [`sync`](Self::sync).
pub trait Disk: Send + Sync {
    /// The folder's path, for messages.
    fn path(&self) -> &Path;
    /// The names of all files.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file, in the place of any that has this name.
    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file that exists.
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file in one step, replacing any file named `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the folder's names durable.
    fn sync(&self) -> io::Result<()>;
    /// A number that no client can guess. A simulated disk derives it from its seed.
    fn salt(&self) -> u64;
    /// The size of the file system, and what is free of it.
    fn space(&self) -> io::Result<Space> {
        Ok(Space::UNLIMITED)
    }
    /// Whether a backup is reading the folder, so that no file may be removed or reused.
    fn is_being_copied(&self) -> bool {
        false
    }
}

/// An open file. Its bytes and size are durable only after [`sync`](Self::sync).
pub trait DiskFile: Send + Sync {
    /// The size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` from `offset`, and returns less than its length only at the end of the file.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// Writes all of `parts`, one after the other, from `offset`.
    fn write(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()>;
    /// Grows the file to `size` with zeros, and reserves the room where possible.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Cuts a file that has been removed down to `size`, which gives the rest of its room back.
    fn shrink(&self, size: u64) -> io::Result<()>;
    /// Makes the bytes and the size durable.
    fn sync(&self) -> io::Result<()>;
}
