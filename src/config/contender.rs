//! Gives the cells of a sweep, or the sides of a comparison, the same kind of warm-up.

use super::request::Request;
use super::settings::SettingValue;
use crate::error::Result;
use crate::plan::setting::SERVER_SETTING;
use crate::plan::{Group, Plan, Warmup};
use crate::target::spawn;

/// One cell of a sweep, or one side of a comparison.
pub(super) struct Contender {
    plans: Vec<Plan>,
    has_explicit_warmup: bool,
    varies_cache: bool,
}

impl Contender {
    pub fn new(request: &Request, overrides: &[SettingValue]) -> Result<Contender> {
        let mut server_settings = overrides
            .iter()
            .filter(|given| given.is(SERVER_SETTING))
            .filter_map(|given| given.value.split_once('='));
        Ok(Contender {
            plans: request.experiment_plans(overrides)?,
            has_explicit_warmup: request.sets_warmup(overrides),
            varies_cache: server_settings.any(|(name, _)| spawn::shapes_cache(name)),
        })
    }
}

/// Returns the plans of each contender. If any contender varies a cache setting or requires a hit rate, the plans
/// that would start with an empty cache warm up until they settle, since a cold cache's hit rate says nothing about
/// its size.
pub(super) fn warmed_alike(contenders: Vec<Contender>) -> Vec<Vec<Plan>> {
    let is_about_cache = contenders.iter().any(|contender| {
        contender.varies_cache || contender.plans.iter().any(Plan::requires_hit_rate)
    });
    let is_cold = |plan: &Plan| {
        let is_prefilled = plan.snapshot().is_some() || plan.groups.iter().any(Group::prefills);
        plan.target.is_private() && !is_prefilled && plan.total_load().requests.is_none()
    };
    let mut all_plans = Vec::new();
    for mut contender in contenders {
        for plan in &mut contender.plans {
            if is_about_cache && !contender.has_explicit_warmup && is_cold(plan) {
                plan.warmup = Warmup::UNTIL_SETTLED;
            }
        }
        all_plans.push(contender.plans);
    }
    all_plans
}
