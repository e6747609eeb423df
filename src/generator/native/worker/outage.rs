//! A time in which a node answers nothing, and whether the node is back when the run ends.

use crate::generator::Downtime;

/// What has been seen of a node since its outage began. A reply would have ended the outage.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Symptom {
    /// It closed its connections, and no new one has been tried.
    Disconnected,
    RefusesConnections,
    /// It accepted a connection at this time.
    Reconnected(u64),
    /// It takes requests and does not answer them, so a new connection proves nothing.
    IgnoresRequests,
}

#[derive(Debug)]
pub struct OpenOutage {
    pub start: u64,
    pub cause: String,
    pub symptom: Symptom,
}

impl OpenOutage {
    pub fn observe(&mut self, symptom: Symptom) {
        match (self.symptom, symptom) {
            (Symptom::IgnoresRequests, _) | (Symptom::Reconnected(_), Symptom::Reconnected(_)) => {}
            _ => self.symptom = symptom,
        }
    }

    pub fn recover(self, node: usize, now: u64) -> Downtime {
        Downtime { node, start: self.start, end: now, cause: self.cause, recovered: true }
    }

    /// With nothing left to send, a node that takes connections again counts as back.
    pub fn cut_off(self, node: usize, now: u64) -> Downtime {
        match self.symptom {
            Symptom::Reconnected(at) => self.recover(node, at),
            _ => Downtime { recovered: false, ..self.recover(node, now) },
        }
    }
}
