//! How a server writes the fraction of a second in the lines of MONITOR.

use crate::plan::Span;

/// This many different fractions that all end in 6 are no accident.
const CONVINCING_FRACTIONS: usize = 6;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Stamps {
    /// An ordinary decimal fraction, such as Redis's six digits.
    #[default]
    Decimal,
    /// The microseconds without leading zeros. Kvrocks writes these.
    Unpadded,
    /// The microseconds without leading zeros, followed by a 6. Dragonfly writes `.1376` for 137 µs.
    UnpaddedAndSix,
}

impl Stamps {
    /// Tells Dragonfly's fractions from decimal ones by the first lines of a log. `None` if those could be either.
    pub fn of(lines: &[u8]) -> Option<Stamps> {
        let mut seen = Vec::new();
        for fraction in lines.split(|&byte| byte == b'\n').filter_map(fraction_of) {
            let is_padded = fraction.len() > 2 && fraction[0] == b'0';
            if is_padded || !fraction.ends_with(b"6") || !(2..=7).contains(&fraction.len()) {
                return Some(Stamps::Decimal);
            }
            if !seen.contains(&fraction) && seen.len() < CONVINCING_FRACTIONS {
                seen.push(fraction);
            }
        }
        // A log that was written by hand has short fractions, and Redis's all have six digits.
        let is_convincing = seen.iter().any(|fraction| fraction.len() >= 4)
            && (seen.len() == CONVINCING_FRACTIONS
                || seen.iter().any(|fraction| fraction.len() != 6));
        is_convincing.then_some(Stamps::UnpaddedAndSix)
    }

    /// The time that a fraction with this many digits stands for.
    #[inline]
    pub fn read(self, fraction: u64, digits: usize) -> Span {
        Span(match self {
            Stamps::Unpadded if digits <= 6 => fraction * 1000,
            Stamps::UnpaddedAndSix if digits <= 7 => fraction / 10 * 1000,
            _ => fraction * 10u64.pow(9 - digits as u32),
        })
    }
}

/// The digits of the fraction in a line's time, which stand between the point and the opening bracket.
fn fraction_of(line: &[u8]) -> Option<&[u8]> {
    let time = &line[..memchr::memmem::find(line, b" [")?];
    let fraction = &time[memchr::memrchr(b'.', time)? + 1..];
    fraction.iter().all(u8::is_ascii_digit).then_some(fraction)
}
