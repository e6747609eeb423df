//! The user's own data files and vectors, through the binary.

mod dialects;
mod rows;
mod vectors;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::{Respbench, respbench};

/// A folder of files, in which the binary runs.
struct Folder(TempDir);

impl Folder {
    fn with<B: AsRef<[u8]>>(files: impl IntoIterator<Item = (&'static str, B)>) -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        for (name, bytes) in files {
            fs::write(folder.path(name), bytes).unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn respbench(&self, line: &str) -> Respbench {
        respbench(line).current_dir(self.0.path())
    }
}
