//! Chooses how long turns last. Shorter ones cancel more of the machine's drift, and lose less to a disturbance.

use crate::engine::coordinator::TurnLength;
use crate::plan::{Plan, Span};

const SHORTEST_TURN: Span = Span::millis(10);
/// A turn lasts long enough for this many round trips to the server.
pub const ROUND_TRIPS: u64 = 10;
/// A turn of a load on a schedule lasts long enough for this many operations to fall due, up to `LONGEST_PACED_TURN`.
const PACED_OPERATIONS: f64 = 100.0;
const LONGEST_PACED_TURN: Span = Span::millis(50);
/// A server's threads contend for a core if one waits for the others for longer than the turn divided by this number.
const CONTENDED_PARTS: u64 = 20;
/// A turn lasts at least this many times as long as reading the server's statistics before and after it.
const STATS_TIME_FACTOR: u64 = 4;
/// The lead-in is the start of a turn, whose latencies are left out because they are not yet steady. It lasts at least
/// this long and `LEAD_IN_ROUND_TRIPS` round trips, but no longer than the turn divided by `LEAD_IN_PARTS`.
const SHORTEST_LEAD_IN: Span = Span::MILLISECOND;
const LEAD_IN_ROUND_TRIPS: u64 = 3;
const LEAD_IN_PARTS: u64 = 3;

pub struct Lengths {
    /// The length that the user gave.
    given: Option<Span>,
    is_paced: bool,
    /// The shortest turn that suits the plans and their servers.
    least: Span,
    /// The longest median round trip of any side, in each of the last two rounds.
    round_trips: [Option<Span>; 2],
    /// The longest time, in the last round, that reading a server's statistics before and after a turn took.
    stats_time: Span,
}

impl Lengths {
    pub fn new(given: Option<Span>, plans: &[&Plan]) -> Lengths {
        let groups = plans.iter().flat_map(|plan| &plan.groups);
        let slowest_rate = groups
            .filter_map(|group| group.schedule.mean_rate())
            .reduce(f64::min);
        let paced = slowest_rate.map_or(Span::ZERO, |rate| Span::from(PACED_OPERATIONS / rate));
        Lengths {
            given,
            is_paced: slowest_rate.is_some(),
            least: paced.clamp(SHORTEST_TURN, LONGEST_PACED_TURN),
            round_trips: [None; 2],
            stats_time: Span::ZERO,
        }
    }

    pub fn note_round(&mut self, round_trip: Option<Span>, stats_time: Span) {
        if round_trip.is_some() {
            self.round_trips = [self.round_trips[1], round_trip];
        }
        self.stats_time = stats_time;
    }

    /// Lengthens the turns of a schedule once a server's threads or children compete for a core. The kernel's time
    /// slices last milliseconds, so a short turn would show too few of those waits.
    pub fn note_contention(&mut self, waited: Span, turn: Span) {
        if self.is_paced && waited > turn.max(SHORTEST_TURN) / CONTENDED_PARTS {
            self.least = LONGEST_PACED_TURN;
        }
    }

    /// The usual round trip. It is the shorter of the last two, since a stall says nothing of the next turn.
    fn round_trip(&self) -> Option<Span> {
        self.round_trips.into_iter().flatten().min()
    }

    /// The length of the next round's turns.
    pub fn time(&self) -> Span {
        let for_round_trips = self.round_trip().unwrap_or_default() * ROUND_TRIPS;
        self.given.unwrap_or(
            self.least
                .max(for_round_trips)
                .max(self.stats_time * STATS_TIME_FACTOR),
        )
    }

    /// A turn of this plan that is to last `time`.
    pub fn turn(&self, plan: &Plan, time: Span) -> TurnLength {
        // Threads that count their own round trips end at different times. So they count only before a round trip has
        // been measured, or with a client library.
        let has_library = plan.groups.iter().any(|group| group.generator.is_library());
        let counts_round_trips =
            self.given.is_none() && (has_library || self.round_trip().is_none());
        let lead_in = self.round_trip().unwrap_or_default() * LEAD_IN_ROUND_TRIPS;
        TurnLength {
            time,
            latencies: if counts_round_trips { ROUND_TRIPS } else { 0 },
            lead_in: lead_in
                .max(SHORTEST_LEAD_IN)
                .min(self.time() / LEAD_IN_PARTS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Schedule;

    #[test]
    fn a_turn_holds_a_hundred_operations_of_a_schedule_within_bounds() {
        let millis = |rate: Option<f64>| {
            let mut plan = Plan::default();
            plan.groups[0].schedule = rate.map_or(Schedule::ClosedLoop, Schedule::constant);
            Lengths::new(None, &[&plan]).time().as_millis().round()
        };
        assert_eq!(
            [None, Some(100_000.0), Some(4000.0), Some(10.0)].map(millis),
            [10.0, 10.0, 25.0, 50.0]
        );
    }

    #[test]
    fn turns_on_a_schedule_grow_once_a_servers_threads_contend() {
        let mut plan = Plan::default();
        plan.groups[0].schedule = Schedule::constant(10_000.0);
        let mut lengths = Lengths::new(None, &[&plan]);
        let mut after = |micros| {
            lengths.note_contention(Span::micros(micros), SHORTEST_TURN);
            lengths.time().as_millis()
        };
        assert_eq!([100, 1400, 0].map(&mut after), [10.0, 50.0, 50.0]);
    }

    #[test]
    fn a_turn_follows_the_round_trip_and_not_one_stall() {
        let mut lengths = Lengths::new(None, &[]);
        let mut after = |millis| {
            lengths.note_round(Some(Span::millis(millis)), Span::ZERO);
            let turn = lengths.turn(&Plan::default(), lengths.time());
            (turn.time.as_millis(), turn.lead_in.as_millis())
        };
        assert_eq!(
            [3, 900, 4].map(&mut after),
            [(30.0, 9.0), (30.0, 9.0), (40.0, 12.0)]
        );
    }
}
