//! Whether one side found fewer of its keys than another. A miss is less work than a hit.

use crate::analysis::warming::hit_rate_noise;
use crate::results::{Ledger, Measured};

/// How far hit rates may differ, beyond what chance explains, before speeds cannot be compared.
pub const HIT_GAP: f64 = 0.005;

/// Whose count of hits and misses is taken.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Witness {
    Replies,
    /// For replies that do not tell, as when they are dropped or the reads are inside a script.
    Server,
}

impl Witness {
    /// One for all the runs, since the two count some commands differently.
    pub fn of<'a>(runs: impl IntoIterator<Item = Measured<'a>>) -> Witness {
        let (mut replies_tell, mut server_tells) = (true, true);
        for run in runs {
            replies_tell &= run.hit_rate.is_some();
            server_tells &= Witness::Server.hit_rate(run).is_some();
        }
        match server_tells && !replies_tell {
            true => Witness::Server,
            false => Witness::Replies,
        }
    }

    fn ledger(self, run: Measured) -> Ledger {
        match run.server().filter(|_| self == Witness::Server) {
            Some(server) => Ledger {
                hits: server.hits,
                misses: server.misses,
                ..run.ledger
            },
            None => run.ledger,
        }
    }

    pub fn hit_rate(self, run: Measured) -> Option<f64> {
        match self {
            Witness::Replies => run.hit_rate,
            Witness::Server => run.server().and(self.ledger(run).hit_rate()),
        }
    }

    pub fn pooled<'a>(self, runs: impl IntoIterator<Item = Measured<'a>>) -> Ledger {
        let mut total = Ledger::default();
        runs.into_iter()
            .for_each(|run| total.add(&self.ledger(run)));
        total
    }
}

/// Whether `own` hits less than `other`, beyond chance.
pub fn hits_less(own: &Ledger, other: &Ledger) -> bool {
    other
        .hit_rate()
        .is_some_and(|rate| falls_short(own, other, rate))
}

/// Whether a cache that began empty would hit as little as `own` with only this share of `other`'s
/// writes. However keys are drawn, the share of misses is then at most raised to that power.
pub fn is_explained_by_fewer_writes(own: &Ledger, other: &Ledger, share: f64) -> bool {
    let least = other.hit_rate().map(|rate| 1.0 - (1.0 - rate).powf(share));
    !least.is_some_and(|least| falls_short(own, other, least))
}

fn falls_short(own: &Ledger, other: &Ledger, expected: f64) -> bool {
    own.hit_rate()
        .zip(hit_rate_noise(own, other))
        .is_some_and(|(own, noise)| expected - own > HIT_GAP + 3.0 * noise)
}
