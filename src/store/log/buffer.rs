//! Memory that suits direct I/O, and goes back to the system when dropped.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use bytes::Bytes;
use memmap2::{MmapMut, MmapRaw};

use crate::store::disk::BLOCK;

/// Zeroed whole blocks, at least `bytes` of them, that cost nothing until they are touched.
pub fn blocks(bytes: usize) -> MmapMut {
    let bytes = bytes.max(1).next_multiple_of(BLOCK);
    MmapMut::map_anon(bytes).unwrap_or_else(|_| {
        handle_alloc_error(Layout::from_size_align(bytes, BLOCK).expect("a size that fits"))
    })
}

/// Like [`blocks`], for memory that will be filled. A huge page takes one fault instead of 512,
/// and goes to the disk as one piece.
pub fn huge_blocks(bytes: usize) -> MmapMut {
    let memory = blocks(bytes);
    // Only a hint: a kernel without huge pages refuses it.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    memory
}

/// Append-only memory, whose filled part other threads may read while more is appended.
///
/// Only this value writes, and only from `length` on. A [`Share`] covers only bytes below `length`,
/// which falls only while there is none.
pub struct Buffer {
    memory: Arc<MmapRaw>,
    base: *mut u8,
    capacity: usize,
    length: usize,
}

// SAFETY: `base` points into `memory`, which is `Send` and moves with it.
unsafe impl Send for Buffer {}

impl Buffer {
    pub fn new(memory: MmapMut) -> Self {
        let memory = MmapRaw::from(memory);
        let (base, capacity) = (memory.as_mut_ptr(), memory.len());
        Self { memory: Arc::new(memory), base, capacity, length: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.capacity - self.length
    }

    #[inline]
    pub fn filled(&self) -> &[u8] {
        // SAFETY: the bytes are mapped and initialized, and change only after a `clear`, which
        // this borrow rules out.
        unsafe { slice::from_raw_parts(self.base, self.length) }
    }

    #[inline(always)]
    pub fn append(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room());
        // SAFETY: the target is within the mapping, and no reference covers it.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.base.add(self.length), bytes.len()) }
        self.length += bytes.len();
    }

    /// Asks the processor for memory that the next few messages will fill. A buffer has left its
    /// caches by the time that it is used again.
    #[inline(always)]
    pub fn look_ahead(&self) {
        #[cfg(target_arch = "x86_64")]
        for line in 16..20 {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let address = self.base.wrapping_add(self.length + 64 * line).cast();
            // SAFETY: a prefetch touches no memory, whatever its address, and x86-64 has SSE.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
        }
    }

    pub fn share(&self, range: Range<usize>) -> Bytes {
        assert!(range.start <= range.end && range.end <= self.length);
        Bytes::from_owner(Share { memory: self.memory.clone(), range })
    }

    /// Empties the buffer unless a share is out, and tells whether it did.
    pub fn clear(&mut self) -> bool {
        let alone = Arc::get_mut(&mut self.memory).is_some();
        if alone {
            self.length = 0;
        }
        alone
    }
}

struct Share {
    memory: Arc<MmapRaw>,
    range: Range<usize>,
}

impl AsRef<[u8]> for Share {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range was filled before this share was made, and the buffer does not write
        // to it again while the share lives.
        unsafe {
            slice::from_raw_parts(self.memory.as_ptr().add(self.range.start), self.range.len())
        }
    }
}
