//! Refuses memtier_benchmark flags that contradict each other, and warns about flags whose effect may surprise.

use super::commands::NEEDS_SCAN;
use super::options::{KeyOrder, MemtierOptions};
use crate::compat::flags::applicable;
use crate::error::{Result, usage};
use crate::plan::load::{MAX_CONNECTIONS, MAX_REQUESTS};
use crate::plan::{Protocol, ReadFrom, Tls};

/// The limit for `--client-stats`, which keeps a histogram for each client and kind of request.
const MAX_COUNTED_CLIENTS: u64 = 2000;

fn refuse_if_any(rules: &[(bool, &'static str)]) -> Result<()> {
    match applicable(rules).first() {
        Some(message) => Err(usage!("{message}")),
        None => Ok(()),
    }
}

impl MemtierOptions {
    /// The patterns of the commands that name a key.
    fn patterns_in_use(&self) -> Vec<KeyOrder> {
        if self.commands.is_empty() {
            let (set, get) = self.patterns.unwrap_or_default();
            let (sets, gets) = self.ratio();
            return [(sets > 0).then_some(set), (gets > 0).then_some(get)]
                .into_iter()
                .flatten()
                .collect();
        }
        let keyed = self
            .commands
            .iter()
            .filter(|command| command.key_count() > 0);
        keyed.map(|command| command.pattern).collect()
    }

    pub fn refuse_contradictions(&self) -> Result<()> {
        refuse_if_any(&[
            (
                self.key_minimum > self.key_maximum,
                "--key-minimum is above --key-maximum",
            ),
            (
                self.connections() > MAX_CONNECTIONS,
                "-t times -c is past the limit of 1,000,000 connections",
            ),
        ])?;
        let is_custom = !self.commands.is_empty();
        let imports = self.data_import.is_some();
        let memcache = self.target.protocol == Protocol::Memcache;
        let size_flags = [
            self.data_size.is_some(),
            self.size_range.is_some(),
            self.size_list.is_some(),
        ];
        let ids = self.key_minimum as f64..=self.key_maximum as f64;
        let total = self
            .requests_per_connection()
            .unwrap_or(1)
            .saturating_mul(self.connections());
        let staircase = [
            self.clients_start.is_some(),
            self.clients_step.is_some(),
            self.step_duration.is_some(),
        ];
        refuse_if_any(&[
            (
                staircase.contains(&true)
                    && (staircase.contains(&false) || self.test_time.is_none()),
                "--clients-start, --clients-step and --step-duration go together, and with --test-time",
            ),
            (
                self.clients_start > Some(self.clients),
                "--clients-start is above -c, which is where the steps end",
            ),
            (
                self.shares_stream()
                    && (self.client_stats.is_some()
                        || self.patterns_in_use().contains(&KeyOrder::Parallel)),
                "with --clients-start or monitor lines in order, all clients share one sequence; leave out --client-stats and the pattern P",
            ),
            (
                self.client_stats.is_some() && self.connections() > MAX_COUNTED_CLIENTS,
                "--client-stats takes up to 2,000 clients; lower -t or -c",
            ),
            (
                self.scan_limit.is_some() && !self.follow_scan,
                "--scan-incremental-max-iterations needs --scan-incremental-iteration",
            ),
            (
                self.is_transaction && !is_custom,
                "--transaction keeps the --commands together; give some",
            ),
            (
                self.is_transaction && self.target.read_from != ReadFrom::Primary,
                "--transaction goes to a primary; leave out --read-preference",
            ),
            (
                self.monitor_input.is_some() && !is_custom,
                "--monitor-input needs a command that sends its lines; add --command __monitor_line@__",
            ),
            (
                self.requests.is_some() && self.test_time.is_some(),
                "-n and --test-time each say when to stop; keep one",
            ),
            (
                total > MAX_REQUESTS,
                "-n times the connections is past the limit of 10^12 requests",
            ),
            (self.ratio() == (0, 0), "--ratio 0:0 sends nothing"),
            (
                !imports && (self.data_verify || self.no_expiry),
                "--data-verify, --verify-only and --no-expiry go with --data-import; without a file, 'respbench run --prefill --verify' checks values",
            ),
            (
                imports && (size_flags.contains(&true) || self.random_data),
                "--data-import gives the values; leave out the data size and --random-data",
            ),
            (
                self.imports_keys() && (self.has_key_flags || self.multi_key_get > 0),
                "--data-import gives the keys; for --key-prefix, --key-minimum, --key-maximum or --multi-key-get, add --generate-keys",
            ),
            (
                imports && is_custom,
                "--data-import is for SET and GET; 'respbench run --data FILE' puts a file's columns in any command",
            ),
            (
                self.data_verify
                    && (self.test_time.is_some()
                        || self.data_offset > 0
                        || self.target.layout.is_partitioned()),
                "--data-verify reads back -n whole values from one server; leave out --test-time, --data-offset and --cluster-mode",
            ),
            (
                is_custom && self.ratio.is_some(),
                "--ratio is for SET and GET; give a --command its --command-ratio",
            ),
            (
                is_custom && self.patterns.is_some(),
                "--key-pattern is for SET and GET; give a --command its --command-key-pattern",
            ),
            (
                is_custom && (self.sends_waits() || self.multi_key_get > 0 || self.data_offset > 0),
                "--wait-ratio, --multi-key-get and --data-offset are for SET and GET; write them as a --command",
            ),
            (
                size_flags.iter().filter(|&&given| given).count() > 1,
                "--data-size, --data-size-range and --data-size-list each set the size; keep one",
            ),
            (
                self.size_by_key && self.size_range.is_none(),
                "--data-size-pattern S needs --data-size-range",
            ),
            (
                self.data_offset > 0 && (self.expiry.is_some() || self.multi_key_get > 0),
                "--data-offset works with neither --expiry-range nor --multi-key-get",
            ),
            (
                memcache && (self.sends_waits() || self.data_offset > 0),
                "--wait-ratio and --data-offset need a RESP server",
            ),
            (
                self.sends_waits() && (self.wait_ratio.0 == 0 || self.ratio().0 == 0),
                "--wait-ratio sends WAIT after SETs; let it and --ratio each start with 1 or more",
            ),
            (
                self.multi_key_get > 1 && self.target.layout.is_partitioned(),
                "--multi-key-get would span a cluster's slots; use a --command whose keys share a {hash tag}",
            ),
            (
                self.key_median.is_some_and(|median| !ids.contains(&median)),
                "--key-median must lie between --key-minimum and --key-maximum",
            ),
            (
                self.key_stddev
                    .is_some_and(|deviation| deviation > self.key_count() as f64),
                "--key-stddev is wider than the key range; use the pattern R",
            ),
            (self.follow_scan && self.commands.len() != 1, NEEDS_SCAN),
            (
                self.follow_scan && (self.pipeline > 1 || self.target.layout.is_partitioned()),
                "--scan-incremental-iteration follows one server's cursor; leave out --pipeline and --cluster-mode",
            ),
        ])
    }

    /// Returns warnings about effects that may surprise whoever typed these flags. Call it only after the plan was
    /// accepted.
    pub fn warnings(&self) -> Vec<&'static str> {
        let patterns = self.patterns_in_use();
        let uses = |pattern| patterns.contains(&pattern);
        let is_random = uses(KeyOrder::Uniform) || uses(KeyOrder::Gaussian) || uses(KeyOrder::Zipf);
        let warnings = [
            (
                is_random
                    && !self.distinct_seeds
                    && self.connections() > 1
                    && !self.shares_stream(),
                "every connection draws the same random keys, as in memtier_benchmark. Add --distinct-client-seed to spread them.",
            ),
            (
                self.has_random_lines
                    && self.sends_any_line()
                    && !self.distinct_seeds
                    && self.connections() > 1
                    && !self.shares_stream(),
                "every connection draws the same monitor lines, as in memtier_benchmark. Add --distinct-client-seed to spread them.",
            ),
            (
                self.staircase().is_ok_and(|steps| {
                    steps.is_some_and(|steps| (steps.highest() as u64) < self.connections())
                }),
                "--test-time is over before the steps reach -c.",
            ),
            (
                self.has_stray_words,
                "an argument that belongs to no flag is ignored. Check the quoting.",
            ),
            (
                uses(KeyOrder::Zipf) && self.key_minimum > 1,
                "the pattern Z ranks keys from id 1, as in memtier_benchmark, so --key-minimum cuts off the hottest.",
            ),
            (
                self.target.read_from == ReadFrom::Any,
                "nearest spreads reads over a primary and its replicas, however near each is.",
            ),
            (
                !uses(KeyOrder::Gaussian)
                    && (self.key_stddev.is_some() || self.key_median.is_some()),
                "--key-stddev and --key-median are ignored without the pattern G.",
            ),
            (
                !uses(KeyOrder::Zipf) && self.zipf_exponent.is_some(),
                "--key-zipf-exp is ignored without the pattern Z.",
            ),
            (
                !self.commands.is_empty() && self.expiry.is_some(),
                "--expiry-range is ignored with --command. Write the expiry in the command.",
            ),
            (
                !self.sends_waits() && (self.wait_replicas.1 > 0 || self.wait_timeout.1 > 0),
                "--num-slaves and --wait-timeout are ignored without --wait-ratio.",
            ),
            (
                self.jitter != (0, 0),
                "the --thread-conn-start jitter is ignored: every connection is opened before the clock starts.",
            ),
            (
                self.target.tls.is_none() && self.tls != Tls::default(),
                "the TLS options are ignored without --tls.",
            ),
        ];
        applicable(&warnings)
    }
}
