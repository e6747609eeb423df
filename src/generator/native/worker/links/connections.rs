//! A worker's connections, and what the driver has yet to do for them.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut, Range};

use super::connection::{Connection, State};
use super::window::Window;
use crate::plan::Protocol;
use crate::system::clock::Instant;

/// Outside a storm, at most this many connections are opening at once, since more would overflow a server's listen queue.
const MAX_OPENING: usize = 64;
/// In a storm any number may be opening, but only this many are begun between two looks at the sockets. Otherwise the
/// time that the thread spent on beginning the others would count in each one's time to connect.
const BEGUN_AT_ONCE: usize = 8;

pub struct Connections {
    protocol: Protocol,
    all: Vec<Connection>,
    /// For each connection, whether the driver has been asked to fill it and has not yet done so.
    awaits_fill: Vec<bool>,
    opening: usize,
    /// In a storm, how many more connections may be opened before the driver has looked at its sockets again.
    storm_allowance: Option<usize>,
    to_open: VecDeque<usize>,
    to_close: VecDeque<usize>,
    to_write: VecDeque<usize>,
}

impl Connections {
    pub fn new(protocol: Protocol) -> Connections {
        Connections {
            protocol,
            all: Vec::new(),
            awaits_fill: Vec::new(),
            opening: 0,
            storm_allowance: None,
            to_open: VecDeque::new(),
            to_close: VecDeque::new(),
            to_write: VecDeque::new(),
        }
    }

    pub fn ids(&self) -> Range<usize> {
        0..self.all.len()
    }

    /// Adds `count` connections to a node. The first `wanted` are opened, and the others start retired.
    pub fn add(&mut self, node: usize, count: usize, wanted: usize) {
        for ordinal in 0..count {
            let mut connection = Connection::new(node, ordinal, self.protocol);
            if ordinal < wanted {
                self.to_open.push_back(self.all.len());
            } else {
                connection.state = State::ClosedUntil(Instant::ZERO);
                connection.is_retired = true;
            }
            self.all.push(connection);
            self.awaits_fill.push(false);
        }
    }

    /// Allows the next `BEGUN_AT_ONCE` connections of a storm to start connecting. Once this has been called,
    /// `MAX_OPENING` no longer applies.
    #[inline]
    pub fn renew_storm_allowance(&mut self) {
        self.storm_allowance = Some(BEGUN_AT_ONCE);
    }

    /// Whether some connections of a storm cannot start connecting until `renew_storm_allowance` is called again.
    #[inline]
    pub fn are_awaiting_storm_allowance(&self) -> bool {
        self.storm_allowance == Some(0) && !self.to_open.is_empty()
    }

    pub fn are_any_opening(&self) -> bool {
        self.opening > 0 || !self.to_open.is_empty()
    }

    #[inline]
    pub fn next_to_close(&mut self) -> Option<usize> {
        self.to_close.pop_front()
    }

    #[inline]
    pub fn next_to_open(&mut self, now: Instant) -> Option<usize> {
        let may_open = self
            .storm_allowance
            .map_or(self.opening < MAX_OPENING, |left| left > 0);
        let id = self.to_open.pop_front_if(|_| may_open)?;
        self.storm_allowance = self.storm_allowance.map(|left| left - 1);
        self.opening += 1;
        self.all[id].state = State::Connecting;
        self.all[id].opening.began_at = now;
        Some(id)
    }

    #[inline]
    pub fn next_to_write(&mut self) -> Option<usize> {
        self.to_write.pop_front()
    }

    #[inline]
    pub fn have_writes(&self) -> bool {
        !self.to_write.is_empty()
    }

    /// Asks the driver to fill this connection, unless that is already asked.
    #[inline]
    pub fn want_write(&mut self, id: usize) {
        if !std::mem::replace(&mut self.awaits_fill[id], true) {
            self.to_write.push_back(id);
        }
    }

    #[inline]
    pub fn mark_filled(&mut self, id: usize) {
        self.awaits_fill[id] = false;
    }

    pub fn mark_ready(&mut self, id: usize, window: Window) {
        self.opening -= 1;
        self.all[id].state = State::Ready;
        self.all[id].window = window;
    }

    /// Closes a connection, and returns it as it was.
    pub fn close(&mut self, id: usize, reopen_at: Instant) -> Connection {
        let old = self.all[id].close(reopen_at, self.protocol);
        if matches!(old.state, State::Connecting | State::Greeting) {
            self.opening -= 1;
        }
        self.awaits_fill[id] = false;
        self.to_write.retain(|&other| other != id);
        self.to_close.push_back(id);
        old
    }

    pub fn reopen(&mut self, id: usize) {
        self.all[id].state = State::Queued;
        self.to_open.push_back(id);
    }
}

impl Index<usize> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, id: usize) -> &Connection {
        &self.all[id]
    }
}

impl IndexMut<usize> for Connections {
    #[inline]
    fn index_mut(&mut self, id: usize) -> &mut Connection {
        &mut self.all[id]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Instant = Instant::ZERO;

    #[test]
    fn only_so_many_open_at_once() {
        let mut connections = Connections::new(Protocol::Resp2);
        connections.add(0, 100, 100);
        assert_eq!(
            std::iter::from_fn(|| connections.next_to_open(NOW)).count(),
            MAX_OPENING
        );
        connections.mark_ready(0, Window::default());
        connections.close(1, NOW);
        assert_eq!(
            std::iter::from_fn(|| connections.next_to_open(NOW)).count(),
            2
        );
    }

    #[test]
    fn a_write_is_asked_for_once_and_not_after_a_close() {
        let mut connections = Connections::new(Protocol::Resp2);
        connections.add(0, 2, 2);
        for id in [0, 1, 0, 1] {
            connections.want_write(id);
        }
        connections.close(0, NOW);
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| connections.next_to_write())),
            [1]
        );
    }
}
