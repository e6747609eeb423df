//! The counts and times of connecting, which add up over threads, groups and parts.

use crate::error::Result;
use crate::results::Latencies;
use crate::results::connecting::Connecting;

/// [`Connecting`] documents the fields.
#[derive(Debug, Clone, Default)]
pub struct ConnectionTotals {
    pub opened: u64,
    pub refused: u64,
    pub failed: u64,
    pub opened_before: u64,
    pub latencies: Latencies,
    pub tcp: Latencies,
    pub tls: Latencies,
    pub login: Latencies,
    pub generator_cpu_percent: Option<f64>,
}

impl ConnectionTotals {
    pub fn add(&mut self, other: &ConnectionTotals) {
        self.opened = self.opened.saturating_add(other.opened);
        self.refused = self.refused.saturating_add(other.refused);
        self.failed = self.failed.saturating_add(other.failed);
        self.opened_before = self.opened_before.saturating_add(other.opened_before);
        self.latencies.add(&other.latencies);
        self.tcp.add(&other.tcp);
        self.tls.add(&other.tls);
        self.login.add(&other.login);
        let percents = self
            .generator_cpu_percent
            .into_iter()
            .chain(other.generator_cpu_percent);
        self.generator_cpu_percent = percents.reduce(f64::max);
    }

    pub fn as_result(&self) -> Connecting {
        Connecting {
            opened: self.opened,
            refused: self.refused,
            failed: self.failed,
            opened_before: self.opened_before,
            latency_us: self.latencies.summary(),
            histogram: self.latencies.encode(),
            tcp_us: self.tcp.summary(),
            tcp_histogram: self.tcp.encode(),
            tls_us: self.tls.summary(),
            tls_histogram: self.tls.encode(),
            login_us: self.login.summary(),
            login_histogram: self.login.encode(),
            generator_cpu_percent: self.generator_cpu_percent,
        }
    }

    pub fn of_result(saved: &Connecting) -> Result<ConnectionTotals> {
        Ok(ConnectionTotals {
            opened: saved.opened,
            refused: saved.refused,
            failed: saved.failed,
            opened_before: saved.opened_before,
            latencies: Latencies::decode(&saved.histogram, &saved.latency_us)?,
            tcp: Latencies::decode(&saved.tcp_histogram, &saved.tcp_us)?,
            tls: Latencies::decode(&saved.tls_histogram, &saved.tls_us)?,
            login: Latencies::decode(&saved.login_histogram, &saved.login_us)?,
            generator_cpu_percent: saved.generator_cpu_percent,
        })
    }
}
