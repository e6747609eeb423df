//! Works out what the sides of a comparison are.

use crate::error::{Error, Result, usage};
use crate::plan::Prepare;
use std::path::PathBuf;

use super::contender::{Contender, warmed_alike};
use super::flags;
use super::request::Request;
use super::settings::{Arity, SettingValue};
use super::vary::{self, OptionName, Varied};
use crate::engine::Inputs;
use crate::experiment::Labels;
use crate::experiment::compare::Side;
use crate::experiment::sides::numbered_apart;
use crate::plan::setting::*;
use crate::plan::{Plan, Secret, names};

const TARGETS: [SettingId; 4] = [URI, SOCKET, SPAWN, EMBEDDED];

/// The options that say what the sides are, besides repeated servers and files.
pub struct SideOptions {
    /// The flags of each side, as one text.
    pub flags: Vec<String>,
    pub varied: Vec<Varied>,
    pub are_phases: bool,
    pub names: Option<Vec<String>>,
}

impl SideOptions {
    /// The names that were given, or else the usual ones.
    pub fn names(&self, usual: Vec<String>) -> Result<Vec<String>> {
        match &self.names {
            Some(names) if names.len() != usual.len() => refuse(format!(
                "--names has {} for {} sides; give one for each",
                names.len(),
                usual.len()
            )),
            names => Ok(numbered_apart(names.clone().unwrap_or(usual))),
        }
    }
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Usage(message.into()))
}

/// What sets one side apart from what all share.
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

/// Takes the flags that name servers out of `shared`, if there are several.
fn take_targets(shared: &mut Request) -> Result<Vec<Variant>> {
    let count = |names: &[SettingId]| {
        shared
            .given
            .iter()
            .filter(|given| names.contains(&given.setting.id))
            .count()
    };
    let repeated: Vec<&[SettingId]> = [&TARGETS[..], &[HOST], &[PORT]]
        .into_iter()
        .filter(|names| count(names) > 1)
        .collect();
    let names = match repeated[..] {
        [] => return Ok(Vec::new()),
        [names] if names != TARGETS || count(&[HOST, PORT, SHARD]) == 0 => names,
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

/// Flags are not tied to the server that they follow, so the last value would go to every side.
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
    // The first plan holds the shared set-up and its own as one list, so the others cannot be given theirs.
    if !plans[0].outer_group().prepare.setup().is_empty() {
        return refuse(
            "with --phases, set-up commands would reach the first side only; give each side its own file",
        );
    }
    let flush = plans[0].flushes();
    let names = options.names(plans.iter().map(|plan| plan.redacted().name).collect())?;
    let side = |(name, mut plan): (String, Plan)| {
        if flush {
            plan.prepare.set(Prepare::Flush, true);
        }
        Side {
            name,
            labels: Labels::new(),
            plans: vec![plan],
        }
    };
    Ok(names.into_iter().zip(plans).map(side).collect())
}

/// Names the sides that each leave out a group, or none.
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
    let mut ways = vec![take_targets(&mut shared)?];
    ways.push(
        options
            .flags
            .iter()
            .map(|flags| Variant::parse(flags, &request.inputs))
            .collect::<Result<_>>()?,
    );
    if request.files.len() > 1 {
        ways.push(
            request
                .files
                .iter()
                .map(|path| Variant {
                    files: vec![path.clone()],
                    ..Variant::default()
                })
                .collect(),
        );
    }
    ways.extend(varied.iter().map(|axis| {
        (0..axis.values.len())
            .map(|place| Variant::of(axis.at(place)))
            .collect()
    }));
    ways.retain(|variants| !variants.is_empty());
    let variants = match &ways[..] {
        [variants] if variants.len() > 1 => variants,
        [_, _, ..] => {
            return refuse(
                "the sides must come from one of repeated servers, repeated -f, --side or one --vary; \
                 write each out with --side, or use respbench sweep for a grid",
            );
        }
        _ => {
            return refuse(
                "compare needs two or more sides; repeat -u, --spawn, -f or --side, give --vary OPTION=A,B or --phases, \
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
    let usual = match &varied[..] {
        [axis] if axis.at(0).setting.id == WITHOUT => with_and_without(&axis.values),
        _ => sides.iter().map(|side| side.name.clone()).collect(),
    };
    let names = options.names(usual)?;
    for ((side, name), variant) in sides.iter_mut().zip(names).zip(variants) {
        side.name = name;
        let given = variant.given.iter().filter(|_| !varied.is_empty());
        side.labels = given
            .map(|given| {
                (
                    OptionName::of(given).0.to_string(),
                    vary::label(given, &secrets(&side.plans)),
                )
            })
            .collect();
    }
    Ok(sides)
}
