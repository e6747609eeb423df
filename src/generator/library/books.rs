//! A recorder for each of Tokio's threads, and the slices that they add up to.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use crate::generator::{SLICE, Slice};
use crate::plan::units::MILLISECOND;
use crate::results::recorder::Recorder;
use crate::system::clock;
use crate::system::lock;
use crate::workload::Program;

/// A thread's CPU time costs a system call, so it is read only this often.
const CPU_SAMPLE_GAP: u64 = 5 * MILLISECOND;
/// Its wait for a core costs the reading of a file.
const WAIT_SAMPLE_GAP: u64 = 100 * MILLISECOND;

thread_local! {
    static SEAT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Gives the calling thread the book with this number.
pub fn take_seat(number: usize) {
    SEAT.set(Some(number));
}

/// The first and the latest reading of a running total of time, each with when it was made.
#[derive(Clone, Copy, Default)]
struct Meter(Option<[(u64, u64); 2]>);

impl Meter {
    #[inline]
    fn sample(&mut self, now: u64, gap: u64, read: fn() -> u64) {
        if self.0.is_none_or(|[_, (at, _)]| now >= at + gap) {
            let latest = (now, read());
            self.0 = Some([self.0.map_or(latest, |[first, _]| first), latest]);
        }
    }

    fn percent(self) -> Option<f64> {
        let [(from, before), (to, after)] = self.0.filter(|[first, latest]| latest.0 > first.0)?;
        Some((100.0 * after.saturating_sub(before) as f64 / (to - from) as f64).min(100.0))
    }
}

pub struct Book {
    pub recorder: Recorder,
    /// When the server last answered on this thread.
    pub heard_at: u64,
    slice: u64,
    finished: Vec<Slice>,
    cpu: Meter,
    wait: Meter,
}

impl Book {
    #[inline]
    fn turn_to(&mut self, slice: u64) {
        if slice > self.slice {
            let index = std::mem::replace(&mut self.slice, slice);
            self.finished.push(Slice { index, recorder: self.recorder.take() });
        }
    }
}

/// Keeps two threads' books out of one cache line.
#[repr(align(128))]
struct Padded(Mutex<Book>);

/// Only its own thread takes a book's lock, apart from a glance each slice, so it is never contended.
pub struct Books {
    start: u64,
    /// The last is for threads that are not Tokio's workers.
    books: Vec<Padded>,
}

impl Books {
    pub fn new(program: &Program, threads: usize, start: u64) -> Books {
        let book = |_| {
            let recorder = Recorder::new(program.rows.len(), program.commands.len());
            Padded(Mutex::new(Book {
                recorder,
                heard_at: 0,
                slice: 0,
                finished: Vec::new(),
                cpu: Meter::default(),
                wait: Meter::default(),
            }))
        };
        Books { start, books: (0..=threads).map(book).collect() }
    }

    #[inline]
    pub fn slice_at(&self, now: u64) -> u64 {
        now.saturating_sub(self.start) / SLICE
    }

    /// The calling thread's book, open at this time.
    #[inline]
    pub fn own(&self, now: u64) -> MutexGuard<'_, Book> {
        let spare = self.books.len() - 1;
        let seat = SEAT.get().filter(|&seat| seat < spare);
        let mut book = lock(&self.books[seat.unwrap_or(spare)].0);
        book.turn_to(self.slice_at(now));
        if seat.is_some() {
            book.cpu.sample(now, CPU_SAMPLE_GAP, clock::thread_cpu);
            book.wait.sample(now, WAIT_SAMPLE_GAP, || clock::thread_starvation().unwrap_or(0));
        }
        book
    }

    pub fn heard_at(&self) -> u64 {
        self.books.iter().map(|book| lock(&book.0).heard_at).max().unwrap_or(0)
    }

    /// Closes the slices before this one, and returns those not yet collected, in order.
    pub fn collect(&self, open: u64) -> impl Iterator<Item = Slice> {
        let mut slices = BTreeMap::<u64, Recorder>::new();
        for book in &self.books {
            let mut book = lock(&book.0);
            book.turn_to(open);
            let closed: Vec<_> = book.finished.extract_if(.., |slice| slice.index < open).collect();
            drop(book);
            closed.iter().for_each(|slice| slices.entry(slice.index).or_default().add(&slice.recorder));
        }
        slices.into_iter().map(|(index, recorder)| Slice { index, recorder })
    }

    /// For each worker that was seen long enough, the percentage of a core that it used.
    pub fn cpu_percent(&self) -> Vec<f64> {
        self.books.iter().filter_map(|book| lock(&book.0).cpu.percent()).collect()
    }

    /// The most that a worker waited for a core, where the kernel tells.
    pub fn starved_percent(&self) -> Option<f64> {
        clock::thread_starvation()?;
        self.books.iter().filter_map(|book| lock(&book.0).wait.percent()).reduce(f64::max)
    }
}
