//! Works out how busy a server was. Each product reports that in its own way, and some figures cannot be believed.

use super::process::{Process, ThreadTimes};
use super::{Fields, product};
use crate::results::server::BusiestThread;

/// Over less time, CPU totals in whole seconds could be more than 5% of a core out.
const COARSE_SECONDS: f64 = 40.0;
/// The most by which the kernel's CPU total may differ from the server's, for the two to count as the same process.
const SAME_PROCESS_SECONDS: f64 = 0.1;

/// A thread is busy if it ran for at least the time of the busiest one divided by this number.
const BUSY_PARTS: f64 = 10.0;

/// Running totals, in seconds.
#[derive(Debug, Clone, Default)]
pub struct CpuTimes {
    total: Option<f64>,
    main_thread: Option<f64>,
    /// The CPU time of child processes that have ended, such as those that save.
    children: Option<f64>,
    /// Whether the totals are cut to whole seconds, as Kvrocks cuts them.
    is_coarse: bool,
    /// The main thread's time outside its wait for sockets, which includes waiting for a disk.
    event_loop: Option<f64>,
    /// Valkey's time at real work, without spinning: the main thread's, then each I/O thread's.
    active: Vec<f64>,
    /// Reads and writes done by I/O threads of the kind that spins while it waits.
    spinning_io: u64,
    /// Threads that run commands, where that is known.
    command_threads: Option<u64>,
    io_threads: u64,
    process: Option<Process>,
}

/// Percentages of one core.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CpuUse {
    pub total: Option<f64>,
    pub main_thread: Option<f64>,
    pub busiest_thread: Option<BusiestThread>,
}

impl CpuTimes {
    /// Reads the CPU fields of INFO. `command_threads` is the count that the server reports.
    pub fn read(fields: &Fields, command_threads: Option<u64>) -> CpuTimes {
        let product = product(fields);
        let number = |name: &str| {
            fields
                .get(name)?
                .trim()
                .parse::<f64>()
                .ok()
                .filter(|value| value.is_finite())
        };
        let seconds = |name: &str| match fields.get(name)?.trim().split_once('.') {
            // Dragonfly does not pad the microseconds, so its 1.5 is 1.000005.
            Some((whole, micros)) if product == "dragonfly" => {
                Some(whole.parse::<u64>().ok()? as f64 + micros.parse::<u64>().ok()? as f64 / 1e6)
            }
            _ => number(name),
        };
        let sum = |user: &str, system: &str| Some(seconds(user)? + seconds(system)?);
        let total = sum("used_cpu_user", "used_cpu_sys").or(sum("rusage_user", "rusage_system"));
        let has_main_thread = command_threads.is_none_or(|threads| threads == 1)
            && !matches!(product, "kvrocks" | "garnet");
        let named_with_prefix =
            |start: &'static str| fields.keys().filter(move |name| name.starts_with(start));
        // Redis 8 lists its I/O threads, the main one among them, and they sleep when idle.
        let listed_io_threads = named_with_prefix("io_thread_").count() as u64;
        let threaded_io = [
            "io_threaded_reads_processed",
            "io_threaded_writes_processed",
        ]
        .map(number);
        let active = named_with_prefix("used_active_time_main_thread")
            .chain(named_with_prefix("used_active_time_io_thread_"));
        CpuTimes {
            total,
            // With several command threads, these fields describe whichever thread answered INFO.
            main_thread: if has_main_thread {
                sum("used_cpu_user_main_thread", "used_cpu_sys_main_thread")
            } else {
                None
            },
            children: sum("used_cpu_user_children", "used_cpu_sys_children"),
            is_coarse: total.is_some_and(|total| total.fract() == 0.0),
            event_loop: number("eventloop_duration_sum").map(|micros| micros / 1e6),
            active: active.filter_map(|name| number(name)).collect(),
            spinning_io: if listed_io_threads > 0 {
                0
            } else {
                threaded_io.into_iter().flatten().sum::<f64>() as u64
            },
            command_threads: command_threads.or(has_main_thread.then_some(1)),
            io_threads: listed_io_threads.saturating_sub(1),
            process: None,
        }
    }

    /// Adds the kernel's figures if they match those that the server reports. In a container, the process id that the
    /// server reports may name another process here.
    pub fn adopt(&mut self, process: Process, product: &str) {
        let is_near = |seconds: f64| {
            self.total
                .is_some_and(|total| (total - process.cpu_seconds).abs() <= seconds)
        };
        let is_same = if self.is_coarse {
            process.name == product && is_near(2.0 + SAME_PROCESS_SECONDS)
        } else {
            is_near(SAME_PROCESS_SECONDS)
        };
        self.process = is_same.then_some(process);
    }

    pub fn process_id(&self) -> Option<u32> {
        Some(self.process.as_ref()?.id)
    }

    /// The seconds that every busy thread waited for a core since `earlier`. One thread's wait proves nothing, as it may
    /// only do background work. Gives `None` for a server whose main thread runs all its commands.
    pub fn workers_wait_since(&self, earlier: &CpuTimes) -> Option<f64> {
        if self.command_threads == Some(1) && self.main_thread.is_some() {
            return None;
        }
        let (now, then) = self.process.as_ref().zip(earlier.process.as_ref())?;
        let threads = thread_percents(now, then, 1.0);
        let most_running = threads.iter().map(|it| it.running).reduce(f64::max)?;
        let busy = threads
            .iter()
            .filter(|it| it.running * BUSY_PARTS >= most_running);
        busy.map(|it| it.waiting / 100.0).reduce(f64::min)
    }

    pub fn children_since(&self, earlier: &CpuTimes) -> f64 {
        self.children
            .zip(earlier.children)
            .map_or(0.0, |(now, then)| now - then)
    }

    /// Replaces each running total with its value in `onto`, plus its growth since `from`. The `info_seconds` that went
    /// into answering INFO are left out.
    pub fn rebase(&mut self, from: &CpuTimes, onto: &CpuTimes, info_seconds: f64) {
        let rebased = |now: Option<f64>, from: Option<f64>, onto: Option<f64>, less: f64| {
            Some(onto? + (now? - from? - less).max(0.0))
        };
        let info_seconds = if self.is_coarse { 0.0 } else { info_seconds };
        self.total = rebased(self.total, from.total, onto.total, info_seconds);
        self.main_thread = rebased(
            self.main_thread,
            from.main_thread,
            onto.main_thread,
            info_seconds,
        );
        self.children = rebased(self.children, from.children, onto.children, 0.0);
        self.event_loop = rebased(
            self.event_loop,
            from.event_loop,
            onto.event_loop,
            info_seconds,
        );
        for ((active, from), onto) in self.active.iter_mut().zip(&from.active).zip(&onto.active) {
            *active += onto - from;
        }
        self.spinning_io = onto.spinning_io + self.spinning_io.saturating_sub(from.spinning_io);
        match (&mut self.process, &from.process, &onto.process) {
            (Some(process), Some(from), Some(onto)) => process.rebase(from, onto),
            _ => self.process = None,
        }
    }

    /// How much CPU the server used in the `seconds` since `earlier`.
    pub fn since(&self, earlier: &CpuTimes, seconds: f64) -> CpuUse {
        // Even answering INFO uses CPU, so a total that has not moved is not a real figure.
        let percent = |now: Option<f64>, then: Option<f64>| {
            Some(100.0 * (now? - then?) / seconds).filter(|&used| used > 0.0 && seconds > 0.0)
        };
        let processes = self.process.as_ref().zip(earlier.process.as_ref());
        let is_too_coarse = self.is_coarse && earlier.is_coarse && seconds < COARSE_SECONDS;
        let total = match processes {
            _ if !is_too_coarse => percent(self.total, earlier.total),
            Some((now, then)) => percent(Some(now.cpu_seconds), Some(then.cpu_seconds)),
            None => None,
        };
        let Some(total) = total else {
            return CpuUse::default();
        };
        let main_thread = if is_too_coarse {
            None
        } else {
            percent(self.main_thread, earlier.main_thread)
        };
        let threads = processes.map(|(now, then)| thread_percents(now, then, seconds));

        let busiest_thread = if self.spinning_io > earlier.spinning_io || self.active.len() > 1 {
            let active = self
                .active
                .iter()
                .zip(&earlier.active)
                .filter_map(|(&now, &then)| percent(Some(now), Some(then)));
            let threads = threads.unwrap_or_default();
            active
                .reduce(f64::max)
                .map(|active| by_active_time(active, &threads, total))
        } else {
            let mut busiest = threads.map_or_else(
                || self.by_totals(total, main_thread),
                |threads| by_kernel(&threads, total),
            );
            if let Some((process, _)) = processes {
                // Threads that each have time to spare may still fill the cores that they share.
                let per_core = (total / f64::from(process.cores)).min(100.0);
                busiest.cpu_percent = busiest.cpu_percent.map(|thread| thread.max(per_core));
                busiest.raise_to(per_core);
            }
            let event_loop = percent(self.event_loop, earlier.event_loop)
                .unwrap_or(0.0)
                .min(100.0);
            busiest.raise_to(event_loop);
            Some(busiest)
        };
        CpuUse {
            total: Some(total),
            main_thread,
            busiest_thread,
        }
    }

    /// Estimates the busiest thread's load from the process's totals. That gives a range, since the threads may have
    /// shared the work evenly, or one may have done it all.
    fn by_totals(&self, total: f64, main_thread: Option<f64>) -> BusiestThread {
        let (least, most) = match (main_thread, self.command_threads) {
            (Some(main), _) => (
                main.max((total - main) / self.io_threads.max(1) as f64),
                main.max(total - main),
            ),
            (None, Some(threads)) => (total / threads.max(1) as f64, total),
            (None, None) => (0.0, total),
        };
        BusiestThread {
            cpu_percent: self.command_threads.map(|_| least.min(100.0)),
            busy_percent: least.min(100.0),
            busy_percent_at_most: most.min(100.0),
            starved_percent: None,
        }
    }
}

/// Each thread's shares of the time, as percentages, the main thread first.
fn thread_percents(now: &Process, then: &Process, seconds: f64) -> Vec<ThreadTimes> {
    let mut threads: Vec<_> = now.threads.iter().collect();
    threads.sort_by_key(|&(&id, _)| id != now.id);
    let shares = |(id, times): (&u32, &ThreadTimes)| {
        let before = then.threads.get(id).copied().unwrap_or_default();
        let percent = |now: f64, then: f64| (100.0 * (now - then) / seconds).clamp(0.0, 100.0);
        ThreadTimes {
            running: percent(times.running, before.running),
            waiting: percent(times.waiting, before.waiting),
        }
    };
    threads.into_iter().map(shares).collect()
}

/// Finds the busiest thread from the kernel's percentages for each thread.
fn by_kernel(threads: &[ThreadTimes], total: f64) -> BusiestThread {
    // Threads that came and went, as one does for each VSIM, count as one.
    let running = (total - threads.iter().map(|thread| thread.running).sum::<f64>()).min(100.0);
    let demand = |thread: &ThreadTimes| thread.running + thread.waiting;
    let mut busiest = ThreadTimes {
        running,
        waiting: 0.0,
    };
    for thread in threads {
        if demand(thread) > demand(&busiest) {
            busiest = *thread;
        }
    }
    let busy_percent = demand(&busiest).min(100.0);
    BusiestThread {
        cpu_percent: Some(busiest.running),
        busy_percent,
        busy_percent_at_most: busy_percent,
        starved_percent: Some(busiest.waiting),
    }
}

/// Describes the busiest thread from the active time that Valkey reports. A thread that spins also waits for a core
/// when it has nothing to do, so only a share of that wait counts.
fn by_active_time(active: f64, threads: &[ThreadTimes], total: f64) -> BusiestThread {
    let active = active.min(100.0);
    // Valkey times its work by the wall clock, which goes on while a thread waits for a core or a disk.
    let running = threads.iter().map(|thread| thread.running);
    let most_on_a_core = running.reduce(f64::max).unwrap_or(total);
    let starved = threads
        .first()
        .map(|main| main.waiting * (active / (main.running + main.waiting).max(active)));
    BusiestThread {
        cpu_percent: Some(active.min(most_on_a_core)),
        busy_percent: active,
        busy_percent_at_most: active,
        starved_percent: starved,
    }
}
