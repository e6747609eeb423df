//! Samples the servers on this machine, to tell which functions take their CPU time.
//!
//! The kernel copies the top of a thread's stack with each sample, and `address_space` unwinds that by the program's own
//! tables. So a server needs no frame pointers.

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
mod absent;
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod linux;

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
pub use absent::{Binaries, Profiler, check};
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
pub use linux::{Binaries, Profiler, check};
