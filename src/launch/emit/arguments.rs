//! Turns a request back into flags that mean the same on another machine, without its password.

use crate::config::request::Request;
use crate::config::scenario;
use crate::config::settings::{Arity, SettingValue, ValueType};
use crate::error::{Result, usage};
use crate::plan::Plan;
use crate::plan::address::without_credentials;
use crate::plan::setting::*;

#[derive(Clone)]
pub struct PassedFlag {
    pub name: String,
    pub value: Option<String>,
}

impl PassedFlag {
    pub fn new(name: &str, value: impl Into<String>) -> PassedFlag {
        PassedFlag {
            name: name.into(),
            value: Some(value.into()),
        }
    }

    pub fn switch(name: &str) -> PassedFlag {
        PassedFlag {
            name: name.into(),
            value: None,
        }
    }

    pub fn words(&self) -> Vec<String> {
        std::iter::once(format!("--{}", self.name))
            .chain(self.value.clone())
            .collect()
    }
}

/// Returns the flags for another machine, and perhaps a scenario's text. The scenario replaces the typed flags if
/// they may name files that only this machine has.
pub fn portable(request: &Request, plans: &[Plan]) -> Result<(Vec<PassedFlag>, Option<String>)> {
    check_secrets(plans)?;
    let has = |id| request.has(id);
    if !request.files.is_empty() || has(SCRIPT) || has(FUNCTION) || has(GROUP) {
        let mut plans = plans.to_vec();
        for plan in &mut plans {
            plan.start_at = None;
        }
        let spawns = plans.iter().any(|plan| plan.target.spawn.is_some());
        return Ok((
            Vec::from_iter(spawns.then(|| PassedFlag::switch("allow-spawn"))),
            Some(scenario::print(&plans)),
        ));
    }
    let mut flags: Vec<PassedFlag> = request.given.iter().filter_map(flag).collect();
    // The user name may have come from a URI or the environment.
    if let Some(user) = &plans[0].target.user {
        flags.push(PassedFlag::new("user", user));
    }
    Ok((flags, None))
}

fn check_secrets(plans: &[Plan]) -> Result<()> {
    for plan in plans {
        if plan
            .group_plans()
            .any(|group| group.target.password != plan.target.password)
        {
            return Err(usage!(
                "--emit hands on one password, and a group has another; print the plan, and start the parts yourself"
            ));
        }
        let mut public = plan.clone();
        public.target.password = None;
        public.target.sentinel_password = None;
        for login in public.groups.iter_mut().flat_map(|group| &mut group.login) {
            login.password = None;
        }
        if plan.redacted() != public {
            return Err(usage!(
                "a command holds a password, which --emit will not print; \
                 take it out, and authenticate with --user and --password"
            ));
        }
    }
    let first = &plans[0].target;
    if plans
        .iter()
        .any(|plan| plan.target.passwords() != first.passwords() || plan.target.tls != first.tls)
    {
        return Err(usage!(
            "--emit hands every phase the same password and certificates; emit these phases one by one"
        ));
    }
    Ok(())
}

fn flag(SettingValue { setting, value }: &SettingValue) -> Option<PassedFlag> {
    let name = setting.name;
    Some(match setting.id {
        _ if setting.is_secret() => return None,
        PASSWORD_FILE | USER | START_AT | PART => return None,
        _ if setting.is_switch() && value == "true" => PassedFlag::switch(name),
        _ if setting.is_switch() => PassedFlag::switch(&format!("no-{name}")),
        _ if matches!(setting.arity, Arity::Optional(default) if default == value) => {
            PassedFlag::switch(name)
        }
        _ if setting.value_type == ValueType::Uri => match without_credentials(value) {
            public if public == *value || public.contains("://") => PassedFlag::new(name, public),
            public => PassedFlag::new(name, format!("redis://{public}")),
        },
        _ => PassedFlag::new(name, value),
    })
}
