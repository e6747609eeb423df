//! Any arguments, one on each line, are refused or become plans that can be checked and printed.
#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use respbench::internals::compat;
use respbench::internals::config::scenario;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let arguments: Vec<_> = bytes
        .split(|&byte| byte == b'\n')
        .map(|word| OsString::from_vec(word.into()))
        .collect();
    for name in ["redis-benchmark", "valkey-benchmark", "memtier"] {
        if let Some(Ok(plans)) = compat::translate(name, &arguments)
            // A repeat count can make thousands of steps, which are only slow.
            && plans.iter().all(|plan| plan.groups[0].steps().count() < 200 && plan.validate().is_ok())
        {
            scenario::print(&plans[..plans.len().min(2)]);
        }
    }
});
