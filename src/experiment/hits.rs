//! Compares the hit rates of two sides. A miss is less work than a hit, so it must not count as being
//! faster.

use crate::analysis::warming::hit_rate_noise;
use crate::results::{Ledger, Measured};

/// How far hit rates may differ, beyond what chance explains, before speeds cannot be compared.
pub const HIT_GAP: f64 = 0.005;

/// Where the counts of hits and misses come from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HitSource {
    Replies,
    /// The server's statistics are used when the replies do not show hits, as when they are dropped or the
    /// reads are inside a script.
    Server,
}

impl HitSource {
    /// Chooses one source for all the trials, since the two sources count some commands differently.
    pub fn of<'a>(trials: impl IntoIterator<Item = Measured<'a>>) -> HitSource {
        let mut replies_have_hits = true;
        let mut server_has_hits = true;
        for measured in trials {
            replies_have_hits &= measured.hit_rate.is_some();
            server_has_hits &= HitSource::Server.hit_rate(measured).is_some();
        }
        if server_has_hits && !replies_have_hits {
            HitSource::Server
        } else {
            HitSource::Replies
        }
    }

    fn ledger(self, measured: Measured) -> Ledger {
        match measured.server() {
            Some(server) if self == HitSource::Server => Ledger {
                hits: server.hits,
                misses: server.misses,
                ..measured.ledger
            },
            _ => measured.ledger,
        }
    }

    pub fn hit_rate(self, measured: Measured) -> Option<f64> {
        match self {
            HitSource::Replies => measured.hit_rate,
            HitSource::Server => measured.server().and(self.ledger(measured).hit_rate()),
        }
    }

    /// Adds up the trials' ledgers, with the hits and misses from this source.
    pub fn pooled<'a>(self, trials: impl IntoIterator<Item = Measured<'a>>) -> Ledger {
        let mut total = Ledger::default();
        for measured in trials {
            total.add(&self.ledger(measured));
        }
        total
    }
}

/// Whether `side` has a lower hit rate than `rival`, by more than chance explains.
pub fn hits_less(side: &Ledger, rival: &Ledger) -> bool {
    rival
        .hit_rate()
        .is_some_and(|rate| falls_short(side, rival, rate))
}

/// Whether `side` may hit less only because it made just this `share` of the writes of `rival`, and so
/// filled an empty cache less. However keys are drawn, its miss rate is then at most the rival's raised to
/// the power of `share`.
pub fn is_explained_by_fewer_writes(side: &Ledger, rival: &Ledger, share: f64) -> bool {
    let least = rival.hit_rate().map(|rate| 1.0 - (1.0 - rate).powf(share));
    !least.is_some_and(|least| falls_short(side, rival, least))
}

fn falls_short(side: &Ledger, rival: &Ledger, expected: f64) -> bool {
    side.hit_rate()
        .zip(hit_rate_noise(side, rival))
        .is_some_and(|(rate, noise)| expected - rate > HIT_GAP + 3.0 * noise)
}
