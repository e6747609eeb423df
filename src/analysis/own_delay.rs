//! How much of a run's latency is the generator's own: replies that waited for it, and sends that it made late.

use super::rate;
use crate::plan::LatencyClock;
use crate::plan::setting::{CONNECTIONS, RATE, SPIN, THREADS};
use crate::results::{Latencies, Measured, Run};

const FEWEST_SAMPLES: u64 = 20;
/// Any program takes about this long to wake, so a shorter wait is not reported.
const USUAL_WAIT_MICROS: f64 = 20.0;
/// A send may be this late without a stall behind it.
const USUAL_LAG_MICROS: f64 = 100.0;
/// A generator that makes one send in ten this late has fallen behind.
const LATE_SEND_MICROS: f64 = 1000.0;
/// The seen latency is worth showing once it is this many times the latency.
const NOTABLE_RATIO: f64 = 1.25;
/// A wait is reported only if it makes up more than this share of the latency.
const NOTABLE_SHARE: f64 = 0.1;

/// The median time in microseconds that a reply waited to be read, over the samples of all threads.
pub fn reply_wait<'a>(threads: impl Iterator<Item = &'a Latencies>) -> Option<f64> {
    let mut all = Latencies::default();
    threads.for_each(|samples| all.add(samples));
    if all.len() < FEWEST_SAMPLES {
        return None;
    }
    all.summary().p50
}

/// A note for when replies lay unread, and the clock that timed them counts that.
pub fn replies_waited(run: &Run) -> Option<String> {
    if run.total.latency_clock == Some(LatencyClock::Kernel) {
        return None;
    }
    let wait = run.total.environment.reply_wait_us?;
    let latency = run.total.latency_us.p50?;
    let advice = match run.measured_total().rate() {
        None => format!("a {RATE} or fewer {CONNECTIONS}"),
        Some(_) if run.plan.total_load().spin => format!("more {THREADS}"),
        Some(_) => format!("{SPIN} or more {THREADS}"),
    };
    (wait > USUAL_WAIT_MICROS && wait > NOTABLE_SHARE * latency).then(|| {
        format!(
            "Replies waited about {:.0} µs for the generator, which counts in their latency. To leave that out, use {advice}.",
            wait.min(latency)
        )
    })
}

/// Whether the generator made so many sends late that the server did not get the load as it was scheduled.
pub fn sends_were_late(measured: Measured) -> bool {
    let figures = measured.send_lag_us.p90.zip(measured.seen_latency().p90);
    figures.is_some_and(|(lag, latency)| {
        let unplanned = lag - measured.load().linger.as_micros();
        unplanned > LATE_SEND_MICROS && unplanned > latency / 4.0
    })
}

/// Whether the schedule was not kept. The server may then have had an easier load than was asked for, so limits are
/// judged on the latency that includes the generator's delays.
pub fn fell_behind(measured: Measured) -> bool {
    measured.seen_latency_us.max.is_some()
        && (sends_were_late(measured) || !rate::was_kept(measured))
}

/// Whether the latency that the generator saw is much higher than the server's own, at p50 or p99.
pub fn is_notable(measured: Measured) -> bool {
    let (seen, own) = (&measured.seen_latency_us, &measured.latency_us);
    let pairs = [seen.p50.zip(own.p50), seen.p99.zip(own.p99)];
    (pairs.into_iter().flatten())
        .any(|(seen, own)| seen - own > USUAL_LAG_MICROS && seen > NOTABLE_RATIO * own)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Span;

    #[test]
    fn a_wait_is_told_once_it_is_a_tenth_of_the_latency() {
        let note = |samples, wait: u64, latency| {
            let (mut run, mut thread) = (Run::default(), Latencies::default());
            thread.record(Span(wait * 1000), samples);
            run.total.environment.reply_wait_us = reply_wait([&thread, &thread].into_iter());
            run.total.latency_us.p50 = Some(latency);
            replies_waited(&run)
        };
        assert!(note(10, 60, 500.0).unwrap().contains("about 60 µs"));
        assert_eq!(
            [note(10, 40, 500.0), note(10, 15, 40.0), note(9, 60, 500.0)],
            [None, None, None]
        );
    }

    #[test]
    fn the_generators_delays_are_notable_once_they_add_a_quarter_and_more_than_waking_takes() {
        let is_notable = |own, seen| {
            let mut run = Run::default();
            (run.total.latency_us.p99, run.total.seen_latency_us.p99) = (Some(own), Some(seen));
            is_notable(run.measured_total())
        };
        assert_eq!(
            [
                is_notable(100.0, 530.0),
                is_notable(50.0, 120.0),
                is_notable(2020.0, 2200.0)
            ],
            [true, false, false]
        );
    }
}
