//! Any text is a specification that gives a plan, or says why it cannot run.
#![no_main]

use respbench::internals::compat::suite::{file, translate};
use respbench::internals::config::suite::SuiteContext;
use respbench::internals::plan::Plan;

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Some(file) = file::parse(source, "file") {
        let run = SuiteContext {
            base: &Plan::default(),
            is_experiment: false,
            inputs: &Default::default(),
        };
        assert!(translate::plan(&file, run).specification.is_some());
    }
});
