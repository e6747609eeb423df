//! What every layer needs of the operating system: clocks, threads, cores, memory, signals, text, locks, its
//! settings, and words for its errors.

pub mod clock;
pub mod cpu_layout;
mod interrupt;
pub mod memory;
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#[allow(unsafe_code)]
pub mod perf;
#[allow(unsafe_code)]
pub mod scheduler;
pub mod side_task;
pub mod signals;
#[allow(unsafe_code)]
pub mod simd;
pub mod source;
pub mod text;
pub mod timer;
#[allow(unsafe_code)]
pub mod timestamps;
pub mod tuning;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use interrupt::Interrupt;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::plan::setting::CONNECTIONS;

/// Locks and ignores poisoning: the data behind these locks is consistent after every write.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets this process open as many files as its hard limit allows.
pub fn raise_open_file_limit() -> io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

/// The operating system's message for an error, with the fix where there is a usual one.
pub fn describe_error(error: &io::Error) -> String {
    let text = error.to_string();
    let words = text.split(" (os error").next().unwrap_or_default();
    let advice = match Errno::from_io_error(error) {
        Some(Errno::CONNREFUSED) => "check that a server listens there".into(),
        Some(Errno::NOENT) => "check the socket's path".into(),
        Some(Errno::MFILE | Errno::NFILE) => {
            format!("raise the limit on open files with ulimit -n, or lower {CONNECTIONS}")
        }
        Some(Errno::ADDRNOTAVAIL) => {
            "local ports may have run out, so reconnect less often or widen net.ipv4.ip_local_port_range"
                .into()
        }
        Some(Errno::NETUNREACH | Errno::HOSTUNREACH) => "check the address and the route to it".into(),
        _ => return words.into(),
    };
    format!("{words}; {advice}")
}
