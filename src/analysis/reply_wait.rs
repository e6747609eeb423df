//! How much of a run's latency is replies waiting for the generator.

use crate::plan::setting::{CONNECTIONS, RATE, SPIN, THREADS};
use crate::results::{Latencies, Run};

const FEWEST_SAMPLES: u64 = 20;
/// Any program takes about this long to wake.
const USUAL_MICROS: f64 = 20.0;
/// Of the median latency.
const NOTABLE_SHARE: f64 = 0.1;

/// The median of the threads' samples, in microseconds.
pub fn reply_wait<'a>(threads: impl Iterator<Item = &'a Latencies>) -> Option<f64> {
    let mut all = Latencies::default();
    threads.for_each(|own| all.add(own));
    all.summary().p50.filter(|_| all.len() >= FEWEST_SAMPLES)
}

pub fn replies_waited(run: &Run) -> Option<String> {
    let (wait, latency) = (run.environment.reply_wait_us?, run.latency_us.p50?);
    let advice = match run.plan.load.rate {
        None => format!("a {RATE} or fewer {CONNECTIONS}"),
        Some(_) if run.plan.load.spin => format!("more {THREADS}"),
        Some(_) => format!("{SPIN} or more {THREADS}"),
    };
    (wait > USUAL_MICROS && wait > NOTABLE_SHARE * latency).then(|| {
        format!(
            "Replies waited about {:.0} µs for the generator, which counts in their latency. To leave that out, use {advice}.",
            wait.min(latency)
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
            run.environment.reply_wait_us = reply_wait([&thread, &thread].into_iter());
            run.latency_us.p50 = Some(latency);
            replies_waited(&run)
        };
        assert!(note(10, 60, 500.0).unwrap().contains("about 60 µs"));
        assert_eq!(
            [note(10, 40, 500.0), note(10, 15, 40.0), note(9, 60, 500.0)],
            [None, None, None]
        );
    }
}
