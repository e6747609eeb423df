//! A look is a check of whether a comparison can stop. Checking early gives noise more chances to pass for
//! a result. So each look gets only a share of the accepted risk of a wrong verdict, and the overall error
//! rate stays at 5%.

/// The early looks together get this share of the risk. The last look gets the rest.
const EARLY_SHARE: f64 = 0.25;
/// The first this many looks get half of `EARLY_SHARE`, and all later early looks get the other half.
const FIRST_LOOKS: f64 = 8.0;
const FIRST_LOOK_TRIALS: u32 = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Look {
    /// The number of trials was fixed beforehand, so there is just one look.
    #[default]
    Only,
    /// A look after this many trials. More trials follow unless it settles the comparison.
    Early(u32),
    /// The look that is taken when the time budget is spent.
    Last,
}

/// Yields the numbers of trials after which to look: every trial at first, and later each time the number
/// has grown by a quarter.
fn planned() -> impl Iterator<Item = u32> {
    std::iter::successors(Some(FIRST_LOOK_TRIALS), |trials| {
        trials.checked_add((trials / 4).max(1))
    })
}

pub fn is_planned(trials: u32) -> bool {
    planned().find(|&planned| planned >= trials) == Some(trials)
}

impl Look {
    /// Returns this look's share of the risk. The shares of all the looks of one comparison add up to at
    /// most 1.
    pub fn share_of_risk(self) -> f64 {
        match self {
            Look::Only => 1.0,
            Look::Last => 1.0 - EARLY_SHARE,
            Look::Early(trials) => {
                // The sum of k / (n (n + 1)) over all n from k upwards is 1.
                let n =
                    FIRST_LOOKS + planned().take_while(|&planned| planned < trials).count() as f64;
                EARLY_SHARE * FIRST_LOOKS / (n * (n + 1.0))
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
