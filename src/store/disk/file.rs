//! A folder of the real file system.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::io::{pread, pwritev, retry_on_intr};
use smallvec::SmallVec;

use super::{Access, BLOCK, Disk, DiskFile, Space};
use crate::store::StoreError;

const LOCK: &str = "lock";

/// A data folder, locked against other processes for as long as this value lives.
#[derive(Debug)]
pub struct FileDisk {
    path: PathBuf,
    folder: File,
    /// With none, it is only read.
    lock: Option<File>,
}

impl FileDisk {
    /// Makes the folder if it is missing, and locks it.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let failed = |action| move |error| StoreError::io(action, path.display(), error);
        make_folder(path).map_err(failed("make the data folder"))?;
        let folder = File::open(path).map_err(failed("open the data folder"))?;
        let lock = options().create(true).open(path.join(LOCK));
        let lock = lock.map_err(failed("write to the data folder"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), folder, lock: Some(lock) }),
            Err(TryLockError::WouldBlock) => Err(StoreError::locked(path.display())),
            Err(TryLockError::Error(error)) => Err(failed("lock the data folder")(error)),
        }
    }

    /// Opens a folder to read it, whether or not a broker runs in it. For as long as this value
    /// lives, that broker removes and reuses no file that its checkpoints needed.
    pub fn observe(path: &Path) -> Result<Self, StoreError> {
        let failed = |error| StoreError::io("open the data folder", path.display(), error);
        let folder = File::open(path).map_err(failed)?;
        folder.lock_shared().map_err(failed)?;
        Ok(Self { path: path.to_owned(), folder, lock: None })
    }

    fn file(&self, name: &str, how: &OpenOptions, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let file = how.open(self.path.join(name))?;
        let direct = access == Access::Direct && bypass_cache(&file);
        Ok(Box::new(OpenFile { file, direct }))
    }
}

/// Makes a folder and its missing parents, each durable in its own parent.
fn make_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

/// Switches to direct I/O, and tells whether the file system has it.
#[cfg(target_os = "linux")]
fn bypass_cache(file: &File) -> bool {
    rustix::fs::fcntl_setfl(file, rustix::fs::OFlags::DIRECT).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn bypass_cache(_: &File) -> bool {
    false
}

impl Disk for FileDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(&self.path)?.map(|entry| entry.map(name)).collect()
    }

    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        self.file(name, options().create(true).truncate(true), access)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        self.file(name, options().write(self.lock.is_some()), access)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.folder.sync_all()
    }

    fn salt(&self) -> u64 {
        // The standard library keys this hasher from the system's secure random source.
        RandomState::new().hash_one(())
    }

    fn space(&self) -> io::Result<Space> {
        let status = rustix::fs::fstatvfs(&self.folder)?;
        let [total, free] = [status.f_blocks, status.f_bavail]
            .map(|blocks| blocks.saturating_mul(status.f_frsize).min(Space::UNLIMITED.free));
        // Some file systems tell no size.
        Ok(if total == 0 { Space::UNLIMITED } else { Space { total, free } })
    }

    fn is_being_copied(&self) -> bool {
        let probe = self.folder.try_lock();
        // Unlocking an open file does not fail.
        let _ = self.folder.unlock();
        matches!(probe, Err(TryLockError::WouldBlock))
    }
}

struct OpenFile {
    file: File,
    direct: bool,
}

impl DiskFile for OpenFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            let at = offset + filled as u64;
            let count = retry_on_intr(|| pread(&self.file, &mut buffer[filled..], at))?;
            filled += count;
            // A direct read stops within a block only at the end, and cannot go on from there.
            if count == 0 || self.direct && !count.is_multiple_of(BLOCK) {
                break;
            }
        }
        Ok(filled)
    }

    fn write(&self, mut offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        let parts = parts.iter().filter(|part| !part.is_empty());
        let mut slices: SmallVec<[IoSlice; 8]> = parts.map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let count = retry_on_intr(|| pwritev(&self.file, rest, offset))?;
            if count == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            offset += count as u64;
            IoSlice::advance_slices(&mut rest, count);
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        {
            use rustix::fs::{FallocateFlags, fallocate};
            match retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), 0, size)) {
                Err(rustix::io::Errno::NOTSUP) => {}
                result => return Ok(result?),
            }
        }
        self.file.set_len(size)
    }

    fn shrink(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
