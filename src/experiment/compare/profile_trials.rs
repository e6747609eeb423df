//! The trials of a comparison that are made only for their profiles.

use super::Trials;
use crate::error::Result;
use crate::experiment::method;
use crate::plan::CpuSampling;

/// The fewest and the most trials that are made only for their profiles. With fewer, the intervals of dozens of functions
/// would be too wide to show anything.
const FEWEST_PROFILE_TRIALS: u32 = 8;
const MOST_PROFILE_TRIALS: u32 = 20;

/// How many trials are made for their profiles, if the user asked for this number of trials.
pub(super) fn count_for(trials: u32) -> u32 {
    trials.max(FEWEST_PROFILE_TRIALS).next_multiple_of(2)
}

impl Trials<'_> {
    /// Makes the trials that are sampled. They follow the others, so that sampling changes no verdict.
    pub(super) fn run_profile_trials(&mut self) -> Result<()> {
        let began = self.executor.now();
        self.judge();
        self.profile_trials_done = Some(0);
        while self.run_trial()? {
            let done = self.profile_trials_done.unwrap_or(0) + 1;
            self.profile_trials_done = Some(done);
            let is_enough = match self.method.trials {
                Some(trials) => done >= trials,
                None => {
                    done >= MOST_PROFILE_TRIALS
                        || method::is_spent(self.budget(), self.executor.now() - began, done)
                }
            };
            // In each pair of trials the sides run in both orders, which cancels drift.
            if is_enough && done >= FEWEST_PROFILE_TRIALS && done.is_multiple_of(2) {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn has_profile_trials(&self) -> bool {
        self.sides[0].plans[0].sampling == CpuSampling::Later
    }
}
