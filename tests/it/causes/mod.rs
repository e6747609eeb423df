//! Saying why: profiles, the causes of stalls, and the memory that servers really hold.

mod memory;
mod profile;
mod stalls;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::Flavor;

/// Compiles a C file of this folder into `folder`, without frame pointers.
fn compile(source: &str, folder: &Path, name: &str, options: &[&str]) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/it/causes")
        .join(source);
    let output = folder.join(name);
    let mut compiler = Command::new("cc");
    compiler
        .args(["-O2", "-fomit-frame-pointer", "-pthread"])
        .args(options)
        .arg(source)
        .arg("-o")
        .arg(&output);
    assert!(compiler.status().unwrap().success());
    output
}

/// The flag that spawns Redis 8 with these further options.
fn spawn_redis(options: &str) -> String {
    format!(
        "--spawn '{} {options}'",
        Flavor::Redis8.program("server").display()
    )
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn items(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("{value} is no list"))
}
