//! Attaches to the servers' processes, and gathers their samples while it is switched on.

mod address_space;
mod binary;
mod names;
mod stacks;
mod summary;

use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use address_space::AddressSpace;
pub use binary::Binaries;
use rustix::event::{PollFd, PollFlags, poll};
use stacks::Stacks;

use crate::error::{Error, Result, failed, usage};
use crate::plan::Span;
use crate::plan::setting::{DURATION, PROFILE};
use crate::results::cpu_profile::CpuProfile;
use crate::system::perf::{self, EventCount, StackSampler};
use crate::system::scheduler::{self, Thread};
use crate::system::{lock, raise_open_file_limit};

/// How often the buffers are emptied once a thread that owns one has ended, as that buffer can no longer be waited on.
const ORPHAN_POLL_PERIOD: Duration = Duration::from_millis(4);

/// Refuses these servers unless they can be sampled and their functions named.
pub fn check(processes: &[u32], binaries: &Binaries) -> Result<()> {
    for &process in processes {
        perf::check_permission(Thread::main_of(process)).map_err(refusal)?;
        let program = binaries.program_of(process).map_err(refusal)?;
        if program.is_stripped {
            let path = std::fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default();
            return Err(usage!(
                "{PROFILE} cannot name the server's functions, as its program, {}, is stripped; use a build that keeps its \
                 symbols, such as one straight from make, or install the distribution's debug symbols for it",
                path.display()
            ));
        }
    }
    Ok(())
}

fn refusal(cause: io::Error) -> Error {
    let advice = match cause.kind() {
        ErrorKind::PermissionDenied => {
            "run 'sudo sysctl kernel.perf_event_paranoid=1' and be the user who owns the server, or run respbench as root; \
             a container also needs --cap-add PERFMON"
        }
        ErrorKind::InvalidData => "only a program in the ELF format can be profiled",
        _ => {
            "it needs a kernel with perf events, and three file descriptors for each of the server's threads on each core"
        }
    };
    usage!("{PROFILE} cannot sample the server: {cause}; {advice}")
}

pub struct Profiler {
    processes: Vec<u32>,
    shared: Arc<Mutex<Collector>>,
    /// Closing this ends the thread that empties the buffers.
    _keep_alive: PipeWriter,
}

/// The kernel's events, and the stacks that have been read from them.
struct Collector {
    sampler: StackSampler,
    instructions: Option<EventCount>,
    cache_misses: Option<EventCount>,
    stacks: Stacks,
    /// Why the events could not be controlled, if that ever failed.
    failure: Option<io::Error>,
}

impl Collector {
    fn set_enabled(&mut self, is_enabled: bool) {
        let mut counts = self.instructions.iter_mut().chain(&mut self.cache_misses);
        let counted = counts.try_for_each(|count| count.set_enabled(is_enabled));
        if let Err(cause) = self.sampler.set_enabled(is_enabled).and(counted) {
            self.failure = Some(cause);
        }
    }

    fn drain(&mut self) {
        self.sampler.drain(|sample| self.stacks.add(&sample));
    }
}

impl Profiler {
    /// Prepares to sample these processes and their descendants, on average once in each `period` of CPU time.
    pub fn attach(processes: &[u32], period: Span, binaries: &Binaries) -> Result<Profiler> {
        Profiler::open(processes, period, binaries).map_err(refusal)
    }

    fn open(processes: &[u32], period: Span, binaries: &Binaries) -> io::Result<Profiler> {
        let family = scheduler::with_descendants(processes.to_vec());
        let threads: Vec<_> = family
            .iter()
            .flat_map(|&process| scheduler::threads_of(process))
            .collect();
        // Each thread needs descriptors on each core, which is often more than the soft limit allows.
        raise_open_file_limit()?;

        let sampler = StackSampler::open(&threads, &scheduler::online_cores(), period)?;
        let descriptors = sampler
            .descriptors()
            .map(|it| it.try_clone_to_owned())
            .collect::<io::Result<_>>()?;
        let spaces = family
            .iter()
            .map(|&process| (process, AddressSpace::of(process, binaries)));
        let shared = Arc::new(Mutex::new(Collector {
            sampler,
            instructions: EventCount::instructions(&threads),
            cache_misses: EventCount::cache_misses(&threads),
            stacks: Stacks::new(spaces.collect(), binaries.kernel()),
            failure: None,
        }));
        let (ended, keep_alive) = io::pipe()?;
        let collector = shared.clone();
        let reader = std::thread::Builder::new().name("profiler".into());
        reader.spawn(move || drain_when_full(&collector, descriptors, &ended))?;
        Ok(Profiler {
            processes: processes.to_vec(),
            shared,
            _keep_alive: keep_alive,
        })
    }

    /// Samples the servers while `work` is done. The samples of a short turn are unwound after it, and so take no core
    /// from it.
    pub fn during(&self, work: impl FnOnce()) {
        lock(&self.shared).set_enabled(true);
        work();
        let mut collector = lock(&self.shared);
        collector.set_enabled(false);
        collector.drain();
    }

    /// The profile, with its times divided by `operations`. The error says why there is none.
    pub fn finish(self, operations: u64) -> Result<CpuProfile> {
        let mut collector = lock(&self.shared);
        let cpu_time = collector
            .failure
            .take()
            .map_or_else(|| collector.sampler.cpu_time(), Err);
        let cpu_time =
            cpu_time.map_err(|cause| failed!("the kernel's sampling failed: {cause}"))?;
        if self
            .processes
            .iter()
            .any(|&process| scheduler::stat_of(process).is_none_or(|stat| stat.state == 'Z'))
        {
            return Err(failed!("a server ended during the run"));
        } else if operations == 0 {
            return Err(failed!("no operation succeeded"));
        } else if collector.stacks.samples() == 0 {
            return Err(failed!(
                "the server used too little CPU time to be sampled; raise {DURATION}"
            ));
        }
        let per_op =
            |count: &mut Option<EventCount>| Some(count.as_mut()?.total()? / operations as f64);
        Ok(CpuProfile {
            instructions_per_op: per_op(&mut collector.instructions),
            cache_misses_per_op: per_op(&mut collector.cache_misses),
            ..summary::of(
                &collector.stacks,
                cpu_time.as_nanos() as f64 / operations as f64,
            )
        })
    }
}

/// Empties the buffers whenever one is half full, until `ended` is closed.
fn drain_when_full(collector: &Mutex<Collector>, buffers: Vec<OwnedFd>, ended: &PipeReader) {
    let mut waited = vec![PollFd::new(ended, PollFlags::IN)];
    waited.extend(
        buffers
            .iter()
            .map(|buffer| PollFd::new(buffer, PollFlags::IN)),
    );
    while matches!(
        poll(&mut waited, None),
        Ok(_) | Err(rustix::io::Errno::INTR)
    ) && waited[0].revents().is_empty()
    {
        lock(collector).drain();
        if waited
            .iter()
            .any(|it| it.revents().contains(PollFlags::HUP))
        {
            std::thread::sleep(ORPHAN_POLL_PERIOD);
        }
    }
}
