//! The folder in which builds are kept, and the lock that keeps building and measuring apart.
//!
//! Each build has a folder named by its key. That holds the checkout, the build's log and, once the build has
//! succeeded, a file with its size.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use crate::error::{Error, Result, failed, usage};
use crate::plan::Span;
use crate::system::Interrupt;

const MOST_BUILDS: usize = 32;
const MOST_BYTES: u64 = 10 << 30;
const CHECKOUT: &str = "checkout";
const SIZE_FILE: &str = "size";
const POLL_PERIOD: Span = Span::millis(20);

/// The folder in which respbench keeps what it can make again.
pub fn root() -> Result<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let in_home = || Some(std::env::home_dir()?.join(".cache"));
    match named.filter(|path| path.is_absolute()).or_else(in_home) {
        Some(folder) => Ok(folder.join("respbench")),
        None => Err(usage!(
            "there is no home folder to keep builds in; set XDG_CACHE_HOME"
        )),
    }
}

fn builds_folder() -> Result<PathBuf> {
    Ok(root()?.join("builds"))
}

pub(super) fn unwritable(path: &Path, cause: io::Error) -> Error {
    failed!(
        "cannot keep builds in {} ({cause}); set XDG_CACHE_HOME to another folder",
        path.display()
    )
}

/// The place of one build in the cache.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Slot(PathBuf);

impl Slot {
    pub fn of(key: &str) -> Result<Slot> {
        Ok(Slot(builds_folder()?.join(key)))
    }

    pub fn checkout(&self) -> PathBuf {
        self.0.join(CHECKOUT)
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// The size of the build, or `None` if it was never finished.
    fn bytes(&self) -> Option<u64> {
        fs::read_to_string(self.0.join(SIZE_FILE))
            .ok()?
            .parse()
            .ok()
    }

    pub fn is_built(&self) -> bool {
        self.bytes().is_some() && self.checkout().is_dir()
    }

    /// Removes the build. Its size goes first, so that a build which is only partly removed counts as unfinished.
    pub fn clear(&self) -> Result<()> {
        let _ = fs::remove_file(self.0.join(SIZE_FILE));
        match fs::remove_dir_all(&self.0) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(unwritable(&self.0, cause))
            }
            _ => Ok(()),
        }
    }

    /// Marks the build as finished. Its files are written to the disk now, or the kernel would write them during a
    /// measurement.
    pub fn finish(&self) -> Result<()> {
        let entries = WalkDir::new(&self.0).into_iter().flatten();
        let bytes: u64 = entries
            .flat_map(|entry| entry.metadata())
            .map(|file| file.len())
            .sum();
        rustix::fs::sync();
        fs::write(self.0.join(SIZE_FILE), bytes.to_string())
            .map_err(|cause| unwritable(&self.0, cause))
    }

    /// Notes that the build is in use now, so that older ones are removed before it.
    pub fn touch(&self) {
        let _ = File::open(&self.0).and_then(|folder| folder.set_modified(SystemTime::now()));
    }

    fn last_used(&self) -> Option<SystemTime> {
        self.0.metadata().ok()?.modified().ok()
    }
}

/// Removes the builds that were used longest ago until the cache is within its bounds. Those `in_use` always stay.
pub(super) fn trim(in_use: &[Slot]) -> Result<()> {
    let entries = fs::read_dir(builds_folder()?)
        .into_iter()
        .flatten()
        .flatten();
    let folders = entries
        .map(|entry| entry.path())
        .filter(|path| path.is_dir());
    let mut slots: Vec<_> = folders.map(Slot).collect();
    slots.sort_by_cached_key(|slot| std::cmp::Reverse((in_use.contains(slot), slot.last_used())));
    let mut bytes: u64 = 0;
    for (index, slot) in slots.iter().enumerate() {
        bytes = bytes.saturating_add(slot.bytes().unwrap_or(0));
        if in_use.contains(slot) {
            continue;
        }
        if index >= MOST_BUILDS || bytes > MOST_BYTES {
            slot.clear()?;
        } else if !slot.is_built() {
            // Of a build that failed or was cut short, only the log is of any use.
            let _ = fs::remove_dir_all(slot.checkout());
        }
    }
    Ok(())
}

/// What a process does with the cache.
#[derive(Debug, Clone, Copy)]
pub(super) enum Access {
    /// Any number of processes may measure builds at once.
    Measure,
    /// A process builds, and removes old builds, only while no other builds or measures.
    Build,
}

/// Waits for this access to the cache, which lasts until the file is closed. `on_wait` is called if it has to wait.
pub(super) fn lock(access: Access, interrupt: &Interrupt, on_wait: impl FnOnce()) -> Result<File> {
    let folder = builds_folder()?;
    let opened = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("lock")));
    let file = opened.map_err(|cause| unwritable(&folder, cause))?;
    let mut on_wait = Some(on_wait);
    loop {
        let attempt = match access {
            Access::Measure => file.try_lock_shared(),
            Access::Build => file.try_lock(),
        };
        match attempt {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(unwritable(&folder, cause)),
            Err(TryLockError::WouldBlock) => on_wait.take().into_iter().for_each(|call| call()),
        }
        pause(interrupt)?;
    }
}

/// Sleeps briefly, and fails if a signal has come.
pub(super) fn pause(interrupt: &Interrupt) -> Result<()> {
    interrupt.sleep(POLL_PERIOD);
    interrupt
        .signal()
        .map(Error::BuildInterrupted)
        .map_or(Ok(()), Err)
}
