//! The plans of a sweep's cells or a comparison's sides, which must be warmed alike.

use super::request::Request;
use super::settings::SettingValue;
use crate::plan::{Group, Warmup};

use crate::error::Result;
use crate::plan::Plan;
use crate::plan::setting::SERVER_SETTING;
use crate::target::spawn;

pub(super) struct Contender {
    pub plans: Vec<Plan>,
    has_own_warmup: bool,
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
            has_own_warmup: request.sets_warmup(overrides),
            varies_cache: server_settings.any(|(name, _)| spawn::shapes_cache(name)),
        })
    }
}

/// If a cache is in question for one, all are warmed until settled: a cold one says nothing of its size.
pub(super) fn warmed_alike(mut contenders: Vec<Contender>) -> Vec<Vec<Plan>> {
    let is_about_cache = contenders.iter().any(|contender| {
        contender.varies_cache || contender.plans.iter().any(Plan::requires_hit_rate)
    });
    let is_cold = |plan: &&mut Plan| {
        let is_prefilled = plan.groups.iter().any(Group::prefills);
        plan.target.is_private() && !is_prefilled && plan.total_load().requests.is_none()
    };
    contenders
        .iter_mut()
        .filter(|contender| is_about_cache && !contender.has_own_warmup)
        .flat_map(|contender| &mut contender.plans)
        .filter(is_cold)
        .for_each(|plan| plan.warmup = Warmup::UNTIL_SETTLED);
    contenders
        .into_iter()
        .map(|contender| contender.plans)
        .collect()
}
