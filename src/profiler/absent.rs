//! Stands in for the profiler on a system that has none.

use crate::error::{Result, usage};
use crate::plan::Span;
use crate::plan::setting::PROFILE;
use crate::results::cpu_profile::CpuProfile;

#[derive(Clone, Default)]
pub struct Binaries;

pub enum Profiler {}

pub fn check(_processes: &[u32], _binaries: &Binaries) -> Result<()> {
    Err(usage!(
        "{PROFILE} needs Linux on x86-64 or Arm64; run the server and respbench there"
    ))
}

impl Profiler {
    pub fn attach(processes: &[u32], _period: Span, binaries: &Binaries) -> Result<Profiler> {
        Err(check(processes, binaries).unwrap_err())
    }

    pub fn during(&self, _work: impl FnOnce()) {
        match *self {}
    }

    pub fn finish(self, _operations: u64) -> Result<CpuProfile> {
        match self {}
    }
}
