//! When a comparison may look at its trials, and how much of the 5% risk each look spends.
//! Stopping whenever the usual interval looked decided would find differences in noise.

/// The share of the risk that all early looks have together. The last has the rest.
const EARLY_SHARE: f64 = 0.25;
/// Half of that share goes to this many first looks.
const FIRST_LOOKS: f64 = 8.0;
const FIRST_LOOK_TRIALS: u32 = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Look {
    /// The number of trials was fixed beforehand.
    #[default]
    Only,
    /// After this many trials, with more to come unless it decides.
    Early(u32),
    /// When the budget is spent.
    Last,
}

/// The numbers of trials after which to look: each one at first, and then each quarter more.
fn planned() -> impl Iterator<Item = u32> {
    std::iter::successors(Some(FIRST_LOOK_TRIALS), |trials| {
        trials.checked_add((trials / 4).max(1))
    })
}

pub fn is_planned(trials: u32) -> bool {
    planned().find(|&planned| planned >= trials) == Some(trials)
}

impl Look {
    /// Over all the looks that a comparison can take, these add up to 1.
    pub fn share_of_risk(self) -> f64 {
        match self {
            Look::Only => 1.0,
            Look::Last => 1.0 - EARLY_SHARE,
            Look::Early(trials) => {
                let place =
                    FIRST_LOOKS + planned().take_while(|&planned| planned < trials).count() as f64;
                EARLY_SHARE * FIRST_LOOKS / (place * (place + 1.0))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_looks_together_spend_no_more_than_the_risk() {
        let early = (1..10_000)
            .filter(|&trials| is_planned(trials))
            .map(Look::Early);
        let spent: f64 = early.chain([Look::Last]).map(Look::share_of_risk).sum();
        assert!((0.9..=1.0).contains(&spent), "{spent}");
        assert!(planned().take(9).eq([3, 4, 5, 6, 7, 8, 10, 12, 15]));
    }
}
