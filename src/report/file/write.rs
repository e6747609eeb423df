//! Writes output files so that each is replaced completely or not at all. Devices, pipes and symbolic
//! links are written through, and never replaced.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Access, OFlags};
use rustix::io::Errno;
use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::report::escape_controls;

/// How long to wait for a reader to open a named pipe.
const READER_TIMEOUT: Duration = Duration::from_secs(5);
/// A path in one of these folders stands for a file descriptor that this process inherited.
const DESCRIPTOR_FOLDERS: [&str; 2] = ["/dev/fd", "/proc"];

enum PathKind {
    /// A regular file with links followed, or a name that leads to nothing yet.
    File(PathBuf),
    /// A device, a pipe, or a file that we inherited open, as `/dev/stdout` may be.
    Stream(Metadata),
}

/// Whether `path` is a device or a pipe. Each write to one adds to the last, so it should be written only once.
pub fn is_stream(path: &Path) -> bool {
    matches!(classify(path), Ok(PathKind::Stream(_)))
}

/// Checks that `path` can be written, and leaves it unchanged. A pipe is not opened, since its reader
/// would take the close for the end of the output.
pub fn check_writable(path: &Path) -> Result<()> {
    let check = || match classify(path)? {
        PathKind::File(file) if !file.exists() => {
            // Only creating the file proves that its name is allowed.
            File::create(&file)?;
            fs::remove_file(file.canonicalize()?)
        }
        PathKind::Stream(metadata) if standard_stream(&metadata).is_some() => Ok(()),
        PathKind::Stream(metadata) if metadata.file_type().is_socket() => {
            Err(io::Error::other("it is a socket; name a file"))
        }
        _ => Ok(rustix::fs::access(path, Access::WRITE_OK)?),
    };
    check().map_err(|error| Error::Usage(write_error(path, &error)))
}

pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = classify(path).and_then(|kind| match kind {
        // Renaming over a link that dangles would put a file in its place.
        PathKind::File(file) if file.is_symlink() => fs::write(file, bytes),
        PathKind::File(file) => replace(&file, bytes),
        PathKind::Stream(metadata) => write_stream(path, &metadata, bytes),
    });
    written.map_err(|error| Error::Failed(write_error(path, &error)))
}

fn write_error(path: &Path, error: &io::Error) -> String {
    let cause = match error.kind() {
        ErrorKind::NotFound => "its folder does not exist; create it, or name another".into(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::StorageFull => {
            format!("{}; name another place", super::cause(error))
        }
        ErrorKind::FileTooLarge => {
            "it is past the limit on a file's size; raise that with ulimit -f".into()
        }
        _ => super::cause(error),
    };
    format!(
        "cannot write '{}': {cause}",
        escape_controls(&path.to_string_lossy())
    )
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn classify(path: &Path) -> io::Result<PathKind> {
    let spelling = path.as_os_str().as_encoded_bytes();
    if spelling.is_empty() {
        return Err(io::Error::other(
            "the path is empty; name a file, or - for stdout",
        ));
    }
    if spelling.ends_with(b"/") || path.is_dir() {
        return Err(io::Error::other("it is a folder; name a file in it"));
    }
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(PathKind::File(path.into()));
        }
        outcome => outcome?,
    };
    let is_inherited = DESCRIPTOR_FOLDERS
        .iter()
        .any(|folder| path.starts_with(folder))
        || (path.is_symlink() && standard_stream(&metadata).is_some());
    if metadata.is_file() && !is_inherited {
        path.canonicalize().map(PathKind::File)
    } else {
        Ok(PathKind::Stream(metadata))
    }
}

fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let existing = fs::metadata(file).ok();
    let renamed = temporary_beside(file).and_then(|mut temporary| {
        if let Some(existing) = &existing {
            // Some file systems have no permissions to set.
            let _ = temporary.as_file().set_permissions(existing.permissions());
        }
        temporary.as_file_mut().write_all(bytes)?;
        temporary.as_file().sync_all()?;
        temporary
            .persist(file)
            .map(drop)
            .map_err(|failure| failure.error)
    });
    // A file in a read-only folder, or one mounted into a container, can be written but not replaced.
    let is_irreplaceable = |error: &io::Error| {
        matches!(
            error.kind(),
            ErrorKind::PermissionDenied | ErrorKind::ResourceBusy | ErrorKind::ReadOnlyFilesystem
        )
    };
    match renamed {
        Err(error) if existing.is_some() && is_irreplaceable(&error) => fs::write(file, bytes),
        outcome => outcome,
    }
}

fn temporary_beside(file: &Path) -> io::Result<NamedTempFile> {
    // The umask narrows these permissions, as for any new file.
    let permissions = Permissions::from_mode(0o666);
    tempfile::Builder::new()
        .prefix(".respbench-")
        .permissions(permissions)
        .tempfile_in(folder_of(file))
}

/// Returns a copy of stdout or stderr if it is the file with this metadata. Opening that file anew
/// would lose the stream's offset in it.
fn standard_stream(metadata: &Metadata) -> Option<File> {
    let matching = |descriptor: BorrowedFd| {
        let file = File::from(descriptor.try_clone_to_owned().ok()?);
        let opened = file.metadata().ok()?;
        ((opened.dev(), opened.ino()) == (metadata.dev(), metadata.ino())).then_some(file)
    };
    matching(io::stdout().as_fd()).or_else(|| matching(io::stderr().as_fd()))
}

fn write_stream(path: &Path, metadata: &Metadata, bytes: &[u8]) -> io::Result<()> {
    if let Some(mut standard) = standard_stream(metadata) {
        let flushed = io::stdout().flush();
        return match flushed.and_then(|()| standard.write_all(bytes)) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome,
        };
    }
    // A blocking open of a pipe that nobody reads would never return.
    let deadline = Instant::now() + READER_TIMEOUT;
    let mut file = loop {
        match OpenOptions::new()
            .append(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(path)
        {
            Err(error)
                if metadata.file_type().is_fifo()
                    && Errno::from_io_error(&error) == Some(Errno::NXIO) =>
            {
                if Instant::now() > deadline {
                    return Err(io::Error::other(
                        "nothing is reading this pipe; start its reader first",
                    ));
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            opened => break opened?,
        }
    };
    rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
    file.write_all(bytes)
}
