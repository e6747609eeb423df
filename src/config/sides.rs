//! Works out what the sides of a comparison are.

use std::path::PathBuf;

use super::contender::{Contender, warmed_alike};
use super::flags;
use super::request::Request;
use super::settings::{Arity, SettingValue};
use super::vary::{self, OptionName, VariedOption};
use crate::engine::Inputs;
use crate::error::{Error, Result, usage};
use crate::experiment::Labels;
use crate::experiment::compare::Side;
use crate::experiment::sides::number_duplicates;
use crate::plan::setting::*;
use crate::plan::{Plan, Revision, Secret, names};

/// Each of these flags names a server by itself, so several of them make several sides.
const TARGET_FLAGS: [SettingId; 4] = [URI, SOCKET, SPAWN, EMBEDDED];

/// The options of `respbench compare` that define its sides. Repeated servers and repeated files also define sides.
#[derive(Default)]
pub struct SideOptions {
    /// The value of each `--side`, which is a string of flags.
    pub flags: Vec<String>,
    pub varied: Vec<VariedOption>,
    pub are_phases: bool,
    pub names: Option<Vec<String>>,
}

impl SideOptions {
    /// Returns the sides' names from `--names`, or else `default_names`. Equal names are numbered.
    pub fn names(&self, default_names: Vec<String>) -> Result<Vec<String>> {
        match &self.names {
            Some(names) if names.len() != default_names.len() => refuse(format!(
                "--names has {} for {} sides; give one for each",
                names.len(),
                default_names.len()
            )),
            names => Ok(number_duplicates(names.clone().unwrap_or(default_names))),
        }
    }
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Usage(message.into()))
}

/// The scenario files and flags that one side has on top of those that all sides share.
#[derive(Default)]
struct Variant {
    files: Vec<PathBuf>,
    given: Vec<SettingValue>,
    allow_spawn: bool,
}

impl Variant {
    fn of(given: SettingValue) -> Variant {
        Variant {
            given: vec![given],
            ..Variant::default()
        }
    }

    fn parse(flags: &str, inputs: &Inputs) -> Result<Variant> {
        let matches = flags::parse_text(flags).map_err(|cause| {
            usage!(
                "--side: {cause}; it takes target, load and workload flags, as in --side '-P 16'"
            )
        })?;
        let Request {
            files,
            given,
            allow_spawn,
            ..
        } = Request::from_matches(&matches, inputs)?;
        Ok(Variant {
            files,
            given,
            allow_spawn,
        })
    }

    fn contender(&self, shared: &Request) -> Result<Contender> {
        let mut request = shared.clone();
        request.allow_spawn |= self.allow_spawn;
        if !self.files.is_empty() {
            request.files = self.files.clone();
        }
        Contender::new(&request, &self.given)
    }

    fn side(&self, plans: Vec<Plan>) -> Side {
        let secrets = secrets(&plans);
        let setting = |given: &SettingValue| match (given.setting.id, vary::label(given, &secrets))
        {
            (URI | SOCKET | SPAWN | HOST, value) => value,
            (REV, value) => Revision::shown_name(&value).into(),
            (id, value) if given.setting.is_switch() && value == "true" => id.name().into(),
            (_, value) => format!("{}={value}", OptionName::of(given).0),
        };
        let files = self.files.iter().map(|path| path.display().to_string());
        let name = files
            .chain(self.given.iter().map(setting))
            .collect::<Vec<_>>()
            .join(" ");
        Side {
            name: if name.is_empty() {
                "default".into()
            } else {
                name
            },
            labels: Labels::new(),
            plans,
        }
    }
}

/// If `shared` names several servers, removes those flags from it and returns a variant for each server.
fn take_targets(shared: &mut Request) -> Result<Vec<Variant>> {
    let count = |names: &[SettingId]| {
        shared
            .given
            .iter()
            .filter(|given| names.contains(&given.setting.id))
            .count()
    };
    let repeated: Vec<&[SettingId]> = [&TARGET_FLAGS[..], &[HOST], &[PORT], &[REV]]
        .into_iter()
        .filter(|names| count(names) > 1)
        .collect();
    let names = match repeated[..] {
        [] => return Ok(Vec::new()),
        [names] if names != TARGET_FLAGS || count(&[HOST, PORT, SHARD]) == 0 => names,
        _ => {
            return refuse(
                "it is unclear which flags belong to which server; give each as -u host:port, or with --side",
            );
        }
    };
    Ok(shared
        .given
        .extract_if(.., |given| names.contains(&given.setting.id))
        .map(Variant::of)
        .collect())
}

/// If `request` gives the setting several times, takes those values out of it and returns them as an option for a sweep
/// to vary.
pub fn take_repeats_to_vary(request: &mut Request, id: SettingId) -> Option<VariedOption> {
    let repeats: Vec<_> = request.given.iter().filter(|given| given.is(id)).collect();
    let [first, _, ..] = repeats[..] else {
        return None;
    };
    let varied = VariedOption {
        option: OptionName::of(first).0,
        values: repeats.iter().map(|given| given.value.clone()).collect(),
    };
    request.given.retain(|given| !given.is(id));
    Some(varied)
}

/// Refuses a single-valued flag that is given twice with different values. The user may mean one for each server,
/// but the last value would apply to every side.
fn refuse_repeats(shared: &[SettingValue]) -> Result<()> {
    for (at, given) in shared.iter().enumerate() {
        let is_single = matches!(given.setting.arity, Arity::Single | Arity::List)
            && !given.setting.is_switch();
        let differs =
            |other: &SettingValue| other.setting == given.setting && other.value != given.value;
        if is_single && shared[..at].iter().any(differs) {
            let name = given.setting.name;
            return refuse(format!(
                "--{name} is given twice, but applies to all sides; give each its own with --side '--{name} ...'"
            ));
        }
    }
    Ok(())
}

fn secrets(plans: &[Plan]) -> Vec<Secret> {
    plans.iter().flat_map(Plan::secrets).collect()
}

fn phases_as_sides(request: &Request, options: &SideOptions) -> Result<Vec<Side>> {
    let plans = warmed_alike(vec![Contender::new(request, &[])?]).remove(0);
    if plans.len() < 2 {
        return refuse("--phases needs a scenario with two or more phases, or as many --tests");
    }
    // The first plan holds the shared set-up commands and its phase's in one list, so the shared ones cannot be
    // copied to the other sides.
    if !plans[0].outer_group().prepare.setup().is_empty() {
        return refuse(
            "with --phases, set-up commands would reach the first side only; give each side its own file",
        );
    }
    let first = plans[0].clone();
    let names = options.names(plans.iter().map(|plan| plan.redacted().name).collect())?;
    let side = |(name, mut plan): (String, Plan)| {
        if !plan.flushes() && plan.snapshot().is_none() {
            plan.begin_like(&first);
        }
        Side {
            name,
            labels: Labels::new(),
            plans: vec![plan],
        }
    };
    Ok(names.into_iter().zip(plans).map(side).collect())
}

/// Names the sides of `--vary without=...`, as in "without batch" and "with batch".
fn with_and_without(left_out: &[String]) -> Vec<String> {
    let is_none = |group: &String| names::normalize(group) == "none";
    let name = |group| match (is_none(group), left_out) {
        (false, _) => format!("without {group}"),
        (true, [a, b]) => format!("with {}", if is_none(a) { b } else { a }),
        (true, _) => "with all".into(),
    };
    left_out.iter().map(name).collect()
}

pub fn sides(request: &Request, options: &SideOptions) -> Result<Vec<Side>> {
    if options.are_phases {
        return phases_as_sides(request, options);
    }
    let mut shared = request.clone();
    let varied = &options.varied;
    let of_targets = take_targets(&mut shared)?;
    let parse_side = |flags: &String| Variant::parse(flags, &request.inputs);
    let of_flags = options.flags.iter().map(parse_side);
    let mut variant_lists = vec![of_targets, of_flags.collect::<Result<_>>()?];
    if request.files.len() > 1 {
        let of_file = |path: &PathBuf| Variant {
            files: vec![path.clone()],
            ..Variant::default()
        };
        variant_lists.push(request.files.iter().map(of_file).collect());
    }
    variant_lists.extend(varied.iter().map(|axis| {
        (0..axis.values.len())
            .map(|index| Variant::of(axis.at(index)))
            .collect()
    }));
    variant_lists.retain(|variants| !variants.is_empty());
    let variants = match &variant_lists[..] {
        [variants] if variants.len() > 1 => variants,
        [_, _, ..] => {
            return refuse(
                "the sides must come from one of repeated servers, repeated --rev, repeated -f, --side or one --vary; \
                 write each out with --side, or use respbench sweep for a grid",
            );
        }
        _ => {
            return refuse(
                "it takes two or more sides; repeat -u, --spawn, --rev, -f or --side, give --vary OPTION=A,B or --phases, \
                 or name saved results",
            );
        }
    };
    refuse_repeats(&shared.given)?;
    let contenders = variants.iter().map(|variant| variant.contender(&shared));
    let plans = warmed_alike(contenders.collect::<Result<_>>()?);
    let mut sides: Vec<_> = variants
        .iter()
        .zip(plans)
        .map(|(variant, plans)| variant.side(plans))
        .collect();
    let default_names = match &varied[..] {
        [axis] if axis.at(0).setting.id == WITHOUT => with_and_without(&axis.values),
        _ => sides.iter().map(|side| side.name.clone()).collect(),
    };
    let names = options.names(default_names)?;
    for ((side, name), variant) in sides.iter_mut().zip(names).zip(variants) {
        side.name = name;
        if !varied.is_empty() {
            let secrets = secrets(&side.plans);
            let label = |given| {
                let (option, _) = OptionName::of(given);
                (option.to_string(), vary::label(given, &secrets))
            };
            side.labels = variant.given.iter().map(label).collect();
        }
    }
    Ok(sides)
}
