//! How much of a run's latency is the generator's own: replies that waited for it, and sends that it made late.

use crate::plan::setting::{CONNECTIONS, CPUS, RATE, SPIN, THREADS};
use crate::results::{Latencies, Run};

const FEWEST_SAMPLES: u64 = 20;
/// Any program takes about this long to wake, so a shorter wait is not reported.
const USUAL_WAIT_MICROS: f64 = 20.0;
/// A send may be this late without a stall behind it.
const USUAL_LAG_MICROS: f64 = 100.0;
/// A delay is reported only if it makes up more than this share of the latency.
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

pub fn replies_waited(run: &Run) -> Option<String> {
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

/// A note for when late sends raised p99. A stall that is too rare for the `late-sends` warning can still do that.
pub fn sends_lagged(run: &Run) -> Option<String> {
    let lag = run.total.send_lag_us.p99?;
    let latency = run.total.latency_us.p99?;
    let service = run.total.service_time_us.p99?;
    let linger = run.plan.total_load().linger.as_micros();
    let raised = latency - service - linger;
    // If the lag explains less than half of the rise, operations waited for a connection, which is the server's doing.
    let is_due_to_lag = lag - linger > raised / 2.0;
    (is_due_to_lag && raised > USUAL_LAG_MICROS && raised > NOTABLE_SHARE * latency).then(|| {
        format!(
            "The generator sent one in a hundred operations {:.2} ms late or more, which raises p99 from about {:.2} ms. \
             To leave that out, give it idle cores with {CPUS}, or more {THREADS}.",
            lag / 1e3,
            (service + linger) / 1e3
        )
    })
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
    fn a_tail_of_our_own_late_sends_is_told() {
        let note = |latency, service, lag, linger| {
            let mut run = Run::default();
            (run.total.latency_us.p99, run.total.service_time_us.p99) =
                (Some(latency), Some(service));
            (run.total.send_lag_us.p99, run.plan.groups[0].load.linger) =
                (Some(lag), Span::micros(linger));
            sends_lagged(&run)
        };
        let told = note(2750.0, 2020.0, 1200.0, 0).unwrap();
        assert!(
            told.contains("1.20 ms late") && told.contains("about 2.02 ms"),
            "{told}"
        );
        let (slight, waking) = (note(2200.0, 2020.0, 1200.0, 0), note(120.0, 50.0, 70.0, 0));
        let (backlog, lingering) = (
            note(950e3, 300.0, 1200.0, 0),
            note(1100.0, 50.0, 1050.0, 1000),
        );
        assert_eq!(
            [slight, waking, backlog, lingering],
            [None, None, None, None]
        );
    }
}
