//! Receive buffers that all connections share, lent to the kernel through a ring.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::Submitter;
use io_uring::types::BufRingEntry;

pub const GROUP: u16 = 0;
const TOTAL_BYTES: usize = 4 << 20;
/// The ring must start on a page, and this is a multiple of every page size that Linux uses.
const ALIGNMENT: usize = 64 << 10;
/// This gap between buffers keeps their first bytes out of each other's cache sets.
const SKEW: usize = 64;

/// One allocation: the ring's entries, then the buffers. It is reached only through raw pointers,
/// because the kernel writes to it.
pub struct Buffers {
    memory: NonNull<u8>,
    layout: Layout,
    count: u16,
    size: usize,
    tail: u16,
}

impl Buffers {
    /// # Safety
    /// The result must not be dropped while the ring can still receive into it.
    pub unsafe fn register(submitter: &Submitter, connections: usize) -> io::Result<Buffers> {
        // There is about one buffer for each connection. The kernel uses them in turn, so more would only cause cache misses.
        let count = (connections + connections / 4)
            .next_power_of_two()
            .clamp(32, 1024);
        let size = TOTAL_BYTES / count;
        let layout = Layout::from_size_align(ALIGNMENT + count * (size + SKEW), ALIGNMENT)
            .map_err(io::Error::other)?;
        // SAFETY: the layout's size is not zero.
        let memory =
            NonNull::new(unsafe { alloc::alloc(layout) }).ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: at most 1024 entries of 16 bytes lie within the first ALIGNMENT bytes.
        unsafe { memory.cast::<BufRingEntry>().write_bytes(0, count) };
        let mut buffers = Buffers {
            memory,
            layout,
            count: count as u16,
            size,
            tail: 0,
        };
        // SAFETY: the entries are page-aligned and zeroed, and the caller keeps them alive.
        unsafe {
            submitter.register_buf_ring_with_flags(
                memory.as_ptr() as u64,
                buffers.count,
                GROUP,
                0,
            )?
        };
        (0..buffers.count).for_each(|id| buffers.lend(id));
        Ok(buffers)
    }

    fn start(&self, id: u16) -> *mut u8 {
        assert!(id < self.count);
        // SAFETY: the allocation holds `count` buffers after the entries.
        unsafe {
            self.memory
                .as_ptr()
                .add(ALIGNMENT + usize::from(id) * (self.size + SKEW))
        }
    }

    /// # Safety
    /// A completion must have reported `length` bytes in buffer `id`, which is not lent again yet.
    #[inline]
    pub unsafe fn received(&self, id: u16, length: usize) -> &[u8] {
        // SAFETY: the kernel initialised these bytes, and leaves them alone until the buffer is lent.
        unsafe { std::slice::from_raw_parts(self.start(id), length.min(self.size)) }
    }

    #[inline]
    pub fn lend(&mut self, id: u16) {
        let entries = self.memory.as_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is masked into the ring. The kernel reads an entry only after the tail
        // passes it, and only within this thread's own system calls.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail & (self.count - 1))) };
        entry.set_addr(self.start(id) as u64);
        entry.set_len(self.size as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned field of the first entry, which only this thread writes.
        unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) }
            .store(self.tail, Ordering::Release);
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: allocated in `register` with this layout.
        unsafe { alloc::dealloc(self.memory.as_ptr(), self.layout) };
    }
}
