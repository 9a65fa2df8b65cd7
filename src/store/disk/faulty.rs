//! A seeded disk in memory that fails in the ways that `docs/storage.md` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;

use super::{Access, BLOCK, Disk, DiskFile, Space};

/// The most that a disk writes whole or not at all.
const SECTOR: usize = 512;

/// A disk for tests. Clones share it, and the same seed and calls give the same faults.
#[derive(Clone)]
pub struct FaultyDisk(Arc<Mutex<Machine>>);

type Inode = Arc<Mutex<Contents>>;

struct Machine {
    rng: Rng,
    names: BTreeMap<String, Inode>,
    durable_names: BTreeMap<String, Inode>,
    unsynced_names: Vec<Renaming>,
    /// Rises with each power cut, which ends the files that were open.
    boot: u64,
    calls: u64,
    /// The number of the first call that fails, and whether all after it fail too.
    failure: Option<(u64, bool)>,
    /// How the name of a new file starts, and how many calls after it the failure comes.
    ambush: Option<(&'static str, u64)>,
    capacity: Option<u64>,
    ignores_sync: bool,
}

/// One change to the folder, which survives whole or not at all.
struct Renaming {
    from: Option<String>,
    to: Option<(String, Inode)>,
}

#[derive(Default)]
struct Contents {
    current: Vec<u8>,
    durable_size: usize,
    /// Where each unsynced write went, and the bytes that it replaced.
    unsynced: Vec<(usize, Vec<u8>)>,
    /// The numbers of the blocks that cannot be read until they are written whole.
    unreadable: BTreeSet<usize>,
}

struct FaultyFile {
    disk: FaultyDisk,
    inode: Inode,
    access: Access,
    boot: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl FaultyDisk {
    /// An empty disk that works until it is told otherwise.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            rng: Rng::with_seed(seed),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            boot: 0,
            calls: 0,
            failure: None,
            ambush: None,
            capacity: None,
            ignores_sync: false,
        })))
    }

    /// Loses a random part of all that was not synced, ends every open file, and starts again
    /// with no failure pending.
    ///
    /// A store with threads must be dropped first; call `fail_from(0)` before that to freeze it.
    pub fn power_cut(&self) {
        let machine = &mut *lock(&self.0);
        for renaming in mem::take(&mut machine.unsynced_names) {
            if machine.rng.bool() {
                renaming.apply(&mut machine.durable_names);
            }
        }
        machine.names = machine.durable_names.clone();
        for inode in machine.names.values() {
            lock(inode).cut(&mut machine.rng);
        }
        machine.boot += 1;
        (machine.failure, machine.ambush) = (None, None);
    }

    /// Lets `calls` more calls succeed and fails all later ones, until a power cut or a
    /// [`heal`](Self::heal). With a power cut, this stops the machine in the middle of anything.
    pub fn fail_from(&self, calls: u64) {
        let mut machine = lock(&self.0);
        machine.failure = Some((machine.calls + calls, true));
    }

    /// Lets `calls` more calls succeed and fails the next one only.
    pub fn fail_once(&self, calls: u64) {
        let mut machine = lock(&self.0);
        machine.failure = Some((machine.calls + calls, false));
    }

    /// Like [`fail_from`](Self::fail_from), counted from when a file whose name starts with
    /// `prefix` is next made.
    pub fn fail_after_creating(&self, prefix: &'static str, calls: u64) {
        lock(&self.0).ambush = Some((prefix, calls));
    }

    /// Takes back a pending failure.
    pub fn heal(&self) {
        let mut machine = lock(&self.0);
        (machine.failure, machine.ambush) = (None, None);
    }

    /// Refuses to let the files together grow beyond `bytes`.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        lock(&self.0).capacity = bytes;
    }

    /// Makes every sync report success and do nothing.
    pub fn ignore_sync(&self, ignore: bool) {
        lock(&self.0).ignores_sync = ignore;
    }

    /// Flips one bit of the byte at `offset`, for good.
    ///
    /// # Panics
    /// If there is no such byte.
    pub fn flip_bit(&self, name: &str, offset: u64) {
        let mut machine = lock(&self.0);
        let bit = 1 << machine.rng.u8(..8);
        let mut contents = lock(&machine.names[name]);
        contents.current[offset as usize] ^= bit;
        for (start, replaced) in &mut contents.unsynced {
            let byte = replaced.get_mut((offset as usize).wrapping_sub(*start));
            byte.into_iter().for_each(|byte| *byte ^= bit);
        }
    }

    /// Fails each read of the block at `offset` of a file, and each write of a part of it.
    pub fn spoil(&self, name: &str, offset: u64) {
        lock(&lock(&self.0).names[name]).unreadable.insert(offset as usize / BLOCK);
    }

    /// Each file's name and bytes.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let copy = |(name, inode): (&String, &Inode)| (name.clone(), lock(inode).current.clone());
        lock(&self.0).names.iter().map(copy).collect()
    }

    /// The bytes of one file.
    pub fn file_bytes(&self, name: &str) -> Option<Vec<u8>> {
        lock(&self.0).names.get(name).map(|inode| lock(inode).current.clone())
    }

    /// The size of all files together.
    pub fn used_bytes(&self) -> u64 {
        lock(&self.0).used_bytes()
    }

    /// Counts a call, and fails it if its time has come.
    fn call(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = lock(&self.0);
        let call = machine.calls;
        machine.calls += 1;
        match machine.failure {
            Some((first, lasting)) if call == first || lasting && call > first => {
                Err(io::Error::other("simulated I/O error"))
            }
            _ => Ok(machine),
        }
    }

    fn file(&self, machine: &Machine, inode: Inode, access: Access) -> Box<dyn DiskFile> {
        Box::new(FaultyFile { disk: self.clone(), inode, access, boot: machine.boot })
    }
}

impl Machine {
    fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| lock(inode).current.len() as u64).sum()
    }

    fn find(&self, name: &str) -> io::Result<Inode> {
        self.names.get(name).cloned().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn change(&mut self, from: Option<&str>, to: Option<(&str, Inode)>) {
        let to = to.map(|(name, inode)| (name.to_owned(), inode));
        let renaming = Renaming { from: from.map(str::to_owned), to };
        renaming.apply(&mut self.names);
        self.unsynced_names.push(renaming);
    }

    fn grow(&self, inode: &Inode, size: usize) -> io::Result<()> {
        let growth = size.saturating_sub(lock(inode).current.len()) as u64;
        if growth > 0 && self.capacity.is_some_and(|bytes| self.used_bytes() + growth > bytes) {
            return Err(ErrorKind::StorageFull.into());
        }
        extend(&mut lock(inode).current, size);
        Ok(())
    }
}

impl Renaming {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if let Some(name) = &self.from {
            names.remove(name);
        }
        names.extend(self.to.clone());
    }
}

impl Contents {
    fn sync(&mut self) {
        self.durable_size = self.current.len();
        self.unsynced.clear();
    }

    /// Keeps each unsynced write whole, not at all, up to some sector, or in random sectors.
    fn cut(&mut self, rng: &mut Rng) {
        // Takes the writes back, which leaves their own bytes in the list.
        for (start, bytes) in self.unsynced.iter_mut().rev() {
            self.current[*start..][..bytes.len()].swap_with_slice(bytes);
        }
        if !rng.bool() {
            self.current.truncate(self.durable_size);
        }
        for (start, bytes) in self.unsynced.drain(..) {
            let (fate, end) = (rng.u8(..5), start + bytes.len());
            let chosen = rng.usize(start..=end) / SECTOR;
            for sector in start / SECTOR..end.div_ceil(SECTOR) {
                let kept = match fate {
                    0 => true,
                    1 => false,
                    2 => sector < chosen,
                    3 => sector != chosen,
                    _ => rng.bool(),
                };
                if kept {
                    let (from, to) = (start.max(sector * SECTOR), end.min((sector + 1) * SECTOR));
                    put(&mut self.current, from, &bytes[from - start..to - start]);
                }
            }
        }
        self.sync();
    }
}

fn extend(file: &mut Vec<u8>, size: usize) {
    file.reserve(size.saturating_sub(file.len()));
    while file.len() < size {
        file.extend_from_slice(&[0; BLOCK][..BLOCK.min(size - file.len())]);
    }
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    extend(file, offset + bytes.len());
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl Disk for FaultyDisk {
    fn path(&self) -> &Path {
        Path::new("faulty-disk")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.call()?.names.keys().cloned().collect())
    }

    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let (mut machine, inode) = (self.call()?, Inode::default());
        machine.change(None, Some((name, inode.clone())));
        if let Some((_, calls)) = machine.ambush.take_if(|(prefix, _)| name.starts_with(*prefix)) {
            machine.failure = Some((machine.calls + calls, true));
        }
        Ok(self.file(&machine, inode, access))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let machine = self.call()?;
        Ok(self.file(&machine, machine.find(name)?, access))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.call()?;
        let inode = machine.find(from)?;
        machine.change(Some(from), Some((to, inode)));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut machine = self.call()?;
        machine.find(name)?;
        machine.change(Some(name), None);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.call()?;
        if !machine.ignores_sync {
            machine.unsynced_names.drain(..).for_each(|it| it.apply(&mut machine.durable_names));
        }
        Ok(())
    }

    fn salt(&self) -> u64 {
        lock(&self.0).rng.u64(..)
    }

    fn space(&self) -> io::Result<Space> {
        let machine = lock(&self.0);
        let space = |total: u64| Space { total, free: total.saturating_sub(machine.used_bytes()) };
        Ok(machine.capacity.map_or(Space::UNLIMITED, space))
    }
}

impl FaultyFile {
    fn call(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.call()?;
        if machine.boot == self.boot { Ok(machine) } else { Err(io::Error::other("power cut")) }
    }

    /// Refuses what direct I/O on a real disk would.
    fn check_alignment(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let bits = offset as usize | bytes.len() | bytes.as_ptr().addr();
        if self.access == Access::Direct && !bytes.is_empty() && !bits.is_multiple_of(BLOCK) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "unaligned direct I/O"));
        }
        Ok(())
    }
}

fn check_blocks(unreadable: &BTreeSet<usize>, start: usize, length: usize) -> io::Result<()> {
    match unreadable.range(start / BLOCK..(start + length).div_ceil(BLOCK)).next() {
        Some(_) if length > 0 => Err(io::Error::other("a bad sector")),
        _ => Ok(()),
    }
}

impl DiskFile for FaultyFile {
    fn size(&self) -> io::Result<u64> {
        let _machine = self.call()?;
        Ok(lock(&self.inode).current.len() as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let _machine = self.call()?;
        self.check_alignment(offset, buffer)?;
        let contents = lock(&self.inode);
        let rest = contents.current.get(offset as usize..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        check_blocks(&contents.unreadable, offset as usize, count)?;
        buffer[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }

    fn write(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        let machine = self.call()?;
        parts.iter().try_for_each(|part| self.check_alignment(offset, part))?;
        let (start, length) = (offset as usize, parts.iter().map(|part| part.len()).sum::<usize>());
        machine.grow(&self.inode, start + length)?;
        let Contents { current, unsynced, unreadable, .. } = &mut *lock(&self.inode);
        let whole = start.div_ceil(BLOCK)..(start + length) / BLOCK;
        unreadable.retain(|block| !whole.contains(block));
        check_blocks(unreadable, start, length)?;
        let mut place = &mut current[start..][..length];
        unsynced.push((start, place.to_vec()));
        parts.iter().try_for_each(|part| place.write_all(part))?;
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.call()?.grow(&self.inode, size as usize)
    }

    fn shrink(&self, size: u64) -> io::Result<()> {
        let machine = self.call()?;
        let mut names = machine.durable_names.values();
        let may_return = names.any(|inode| Arc::ptr_eq(inode, &self.inode));
        assert!(!may_return || machine.ignores_sync, "a power cut could bring this file back");
        lock(&self.inode).current.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let machine = self.call()?;
        if !machine.ignores_sync {
            lock(&self.inode).sync();
        }
        Ok(())
    }
}
