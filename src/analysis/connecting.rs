//! Tells when the generator, and not the server, set the time that connections took to open.

use super::BUSY_PERCENT;
use crate::plan::setting::THREADS;
use crate::results::Measured;

pub fn slow_generator(measured: Measured) -> Option<String> {
    let percent = measured.connecting.as_ref()?.generator_cpu_percent?;
    (percent >= BUSY_PERCENT).then(|| {
        format!(
            "A generator thread used {percent:.0}% of a core while it opened connections, so their times include waiting \
             for it, and real clients would storm faster. Add {THREADS}, and give every stage at least one connection for each thread."
        )
    })
}
