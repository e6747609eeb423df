//! Has Linux sample the call stacks of some threads, and count what they do, through perf_event_open(2).
//!
//! The threads and the children that a followed thread starts are followed too.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::data::Record;
use perf_event::events::{Event, Hardware, Software};
use perf_event::{Builder, Counter, ReadFormat, SampleFlag, Sampler};

use super::scheduler::Thread;
use crate::plan::Span;

/// How much of a thread's stack each sample copies. Callers that lie deeper are lost.
const STACK_BYTES: u32 = 16 << 10;
/// How many timers take the samples, each with a period of its own that is drawn at random.
///
/// A busy server's event loop takes about as long as the time between two samples. With one timer the loop falls into step
/// with the samples, which then favour some of its parts by as much as a fifth.
const TIMERS: u64 = 3;
/// The sizes of one core's buffer, which are tried in turn. By default the last is all that a user may lock in memory,
/// on each of two sides.
const BUFFER_SIZES: [usize; 3] = [4 << 20, 1 << 20, 256 << 10];
/// The buffers of all cores take at most this much memory, unless the smallest size needs more.
const MOST_BUFFER_BYTES: usize = 128 << 20;
/// The request `PERF_EVENT_IOC_SET_OUTPUT`, which sends an event's samples to another event's buffer.
const SET_OUTPUT: libc::Ioctl = 0x2405;
/// In a call chain, values from this one on are markers and not addresses.
const FIRST_MARKER: u64 = -4095i64 as u64;

/// The registers bp, sp and ip, by their numbers in the kernel's `perf_regs.h`.
#[cfg(target_arch = "x86_64")]
const REGISTERS: u64 = 1 << 6 | 1 << 7 | 1 << 8;
/// The registers x29, lr, sp and pc.
#[cfg(target_arch = "aarch64")]
const REGISTERS: u64 = 1 << 29 | 1 << 30 | 1 << 31 | 1 << 32;

/// Where one thread was at one moment.
pub struct StackSample<'a> {
    /// The followed process that the thread belongs to, or descends from.
    pub process: u32,
    /// The addresses in the kernel, the innermost first.
    pub kernel: &'a [u64],
    /// The values of the thread's registers outside the kernel, in the order of their numbers.
    pub registers: &'a [u64],
    /// A copy of the stack from its pointer on.
    pub stack: &'a [u8],
}

/// Samples threads by their CPU time. That needs no hardware counters.
pub struct StackSampler {
    /// One event on each core owns the buffer of that core.
    buffers: Vec<Sampler>,
    others: Vec<Counter>,
    processes_by_event: HashMap<u64, u32>,
}

fn following<'a>(event: impl Event, thread: Thread) -> Builder<'a> {
    let mut builder = Builder::new(event);
    builder
        .observe_pid(thread.id as libc::pid_t)
        .inherit(true)
        .include_kernel();
    builder
}

/// Gives `None` in place of the error for a thread that has ended since it was listed.
fn unless_ended(opened: io::Result<Counter>) -> io::Result<Option<Counter>> {
    match opened {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        opened => opened.map(Some),
    }
}

/// Finds out whether the kernel allows this thread to be sampled.
pub fn check_permission(thread: Thread) -> io::Result<()> {
    following(Software::TASK_CLOCK, thread).build().map(drop)
}

impl StackSampler {
    /// Opens the events, which take no samples until they are enabled. The kernel lets children inherit a sampling event
    /// only if it is for one core, so each timer has one for each thread on each core. `period` is the mean CPU time between
    /// two samples.
    pub fn open(threads: &[Thread], cores: &[u32], period: Span) -> io::Result<StackSampler> {
        let fits = |size: &usize| size * cores.len() <= MOST_BUFFER_BYTES;
        let [larger @ .., smallest] = BUFFER_SIZES;
        let open = |size| StackSampler::with_buffers(threads, cores, period, size);
        let roomy = larger
            .into_iter()
            .filter(fits)
            .find_map(|size| open(size).ok());
        roomy.map_or_else(|| open(smallest), Ok)
    }

    fn with_buffers(
        threads: &[Thread],
        cores: &[u32],
        period: Span,
        size: usize,
    ) -> io::Result<StackSampler> {
        let mut sampler = StackSampler {
            buffers: Vec::new(),
            others: Vec::new(),
            processes_by_event: HashMap::new(),
        };
        let draw_period = |_| (period * TIMERS).as_nanos() * rand::random_range(700..1300) / 1000;
        let periods: Vec<_> = (0..TIMERS).map(draw_period).collect();
        for &core in cores {
            let mut buffer: Option<Sampler> = None;
            let timers = threads
                .iter()
                .flat_map(|&thread| periods.iter().map(move |&nanos| (thread, nanos)));
            for (thread, nanos) in timers {
                let opened = following(Software::TASK_CLOCK, thread)
                    .one_cpu(core as usize)
                    .sample_period(nanos)
                    .sample(
                        SampleFlag::ID
                            | SampleFlag::CALLCHAIN
                            | SampleFlag::REGS_USER
                            | SampleFlag::STACK_USER,
                    )
                    .exclude_callchain_user(true)
                    .sample_regs_user(REGISTERS)
                    .sample_stack_user(STACK_BYTES)
                    .wakeup_watermark(size / 2)
                    .build();
                let Some(event) = unless_ended(opened)? else {
                    continue;
                };
                sampler
                    .processes_by_event
                    .insert(event.id(), thread.process);
                let Some(buffer) = &buffer else {
                    buffer = Some(event.sampled(size)?);
                    continue;
                };
                // SAFETY: both descriptors are open, and the request takes the second one by value.
                if unsafe { libc::ioctl(event.as_raw_fd(), SET_OUTPUT, buffer.as_raw_fd()) } != 0 {
                    return Err(io::Error::last_os_error());
                }
                sampler.others.push(event);
            }
            sampler.buffers.extend(buffer);
        }
        Ok(sampler)
    }

    fn events(&mut self) -> impl Iterator<Item = &mut Counter> {
        self.buffers
            .iter_mut()
            .map(Sampler::as_counter_mut)
            .chain(&mut self.others)
    }

    pub fn set_enabled(&mut self, is_enabled: bool) -> io::Result<()> {
        self.events().try_for_each(if is_enabled {
            Counter::enable
        } else {
            Counter::disable
        })
    }

    /// The exact CPU time of all the threads while the events were enabled, whether or not any samples were lost.
    pub fn cpu_time(&mut self) -> io::Result<Span> {
        self.events()
            .map(Counter::read)
            .sum::<io::Result<u64>>()
            .map(|nanos| Span(nanos / TIMERS))
    }

    /// The descriptors that become readable when a buffer is half full.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        // SAFETY: each descriptor stays open for as long as `self` is borrowed.
        self.buffers
            .iter()
            .map(|buffer| unsafe { BorrowedFd::borrow_raw(buffer.as_raw_fd()) })
    }

    /// Passes on the samples that the buffers hold, and empties them.
    pub fn drain(&mut self, mut take: impl FnMut(StackSample)) {
        for buffer in &mut self.buffers {
            while let Some(record) = buffer.next_record() {
                if let Ok(Record::Sample(sample)) = record.parse_record()
                    && let Some(&process) =
                        sample.id().and_then(|id| self.processes_by_event.get(&id))
                {
                    let chain = sample.callchain().unwrap_or_default();
                    let markers = chain
                        .iter()
                        .take_while(|&&address| address >= FIRST_MARKER)
                        .count();
                    take(StackSample {
                        process,
                        kernel: &chain[markers..],
                        registers: sample.regs_user().map_or(&[], |registers| &registers.regs),
                        stack: sample.stack_user().unwrap_or_default(),
                    });
                }
            }
        }
    }
}

/// Counts one kind of event in some threads.
pub struct EventCount(Vec<Counter>);

impl EventCount {
    /// Gives `None` where the machine has no such counter, as most virtual machines have none.
    pub fn instructions(threads: &[Thread]) -> Option<EventCount> {
        EventCount::open(Hardware::INSTRUCTIONS, threads)
    }

    pub fn cache_misses(threads: &[Thread]) -> Option<EventCount> {
        EventCount::open(Hardware::CACHE_MISSES, threads)
    }

    fn open(event: impl Event + Copy, threads: &[Thread]) -> Option<EventCount> {
        let format = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
        let open = |&thread: &Thread| {
            unless_ended(following(event, thread).read_format(format).build()).transpose()
        };
        threads
            .iter()
            .filter_map(open)
            .collect::<io::Result<_>>()
            .ok()
            .map(EventCount)
    }

    pub fn set_enabled(&mut self, is_enabled: bool) -> io::Result<()> {
        self.0.iter_mut().try_for_each(if is_enabled {
            Counter::enable
        } else {
            Counter::disable
        })
    }

    /// The count, scaled up for any time in which other events had the hardware. It is `None` if nothing was counted.
    pub fn total(&mut self) -> Option<f64> {
        let mut total = 0.0;
        for counter in &mut self.0 {
            let reading = counter.read_count_and_time().ok()?;
            total += reading.count as f64 * reading.time_enabled as f64
                / reading.time_running.max(1) as f64;
        }
        (total > 0.0).then_some(total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::{clock, scheduler};

    #[test]
    fn a_count_covers_new_threads_and_only_the_time_that_it_was_enabled() {
        let thread = Thread {
            process: std::process::id(),
            id: scheduler::thread_id().unwrap(),
        };
        let mut count = EventCount::open(Software::TASK_CLOCK, &[thread])
            .expect("set kernel.perf_event_paranoid to 1 or less");
        let work = || {
            std::thread::spawn(|| while clock::thread_cpu() < Span::millis(20) {})
                .join()
                .unwrap()
        };
        work();
        assert_eq!(count.total(), None);
        count.set_enabled(true).unwrap();
        work();
        count.set_enabled(false).unwrap();
        let counted = count.total().unwrap();
        assert!(counted >= 19e6, "{counted}");
        work();
        assert_eq!(count.total(), Some(counted));
    }
}
