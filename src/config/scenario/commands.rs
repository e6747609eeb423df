//! A scenario's `[[command]]` tables and their steps.

use super::document::Field;
use super::misplaced;
use crate::config::builder::{Lua, parse_command};
use crate::config::{settings, text};
use crate::error::{Result, usage};
use crate::plan::line::{self, Piece};
use crate::plan::{Operation, Pause, Pick, Step, names, units};

const COMMAND_KEYS: [&str; 5] = ["name", "weight", "retry-aborted", "rows", "steps"];
const STEP_KEYS: [&str; 16] = [
    "send",
    "lua",
    "script",
    "keys",
    "args",
    "inline",
    "save",
    "pick",
    "if-miss",
    "if-hit",
    "until",
    "carry",
    "carry-limit",
    "carried-name",
    "delivery",
    "pause",
];

/// Reads a `[[command]]` table, which holds either a list of `steps` or the keys of a single step.
pub fn operation(table: &Field) -> Result<Operation> {
    let fields = table.fields()?;
    check_keys(
        &fields,
        "command",
        &[&COMMAND_KEYS[..], &STEP_KEYS].concat(),
    )?;
    let get = |name: &str| fields.iter().find(|field| field.name == name);
    let mut steps = Vec::new();
    match (get("steps"), STEP_KEYS.into_iter().find_map(get)) {
        (Some(_), Some(extra)) => {
            return Err(extra.error("a command that has steps keeps this inside one of them"));
        }
        (None, _) => steps = steps_of(table, &fields)?,
        (Some(list), None) if list.items().is_empty() => {
            return Err(list.error("the list is empty; give something to send"));
        }
        (Some(list), None) => {
            for item in list.items() {
                let more = if item.is_table() {
                    let fields = item.fields()?;
                    check_keys(&fields, "step", &STEP_KEYS)?;
                    if let Some(pause) = lone_pause(&fields)? {
                        add_pause(steps.last_mut(), pause).map_err(|cause| item.error(cause))?;
                        continue;
                    }
                    steps_of(&item, &fields)?
                } else {
                    item.parse(parse_command)?.steps
                };
                steps.extend(more);
            }
        }
    }
    check_saved_names(&steps).map_err(|cause| table.error(cause))?;
    let mut operation = Operation::of(steps);
    if let Some(field) = get("name").or(get("script")) {
        let text = field.parse(|text| settings::nonempty(text).map(String::from))?;
        let name = if field.name == "script" {
            text.rsplit('/').next().unwrap_or_default()
        } else {
            &text
        };
        operation.name = name.into();
    }
    if let Some(field) = get("weight") {
        operation.weight = field.parse(settings::weight)?;
    }
    if let Some(field) = get("rows") {
        operation.rows = Some(names::normalize(&field.text()?));
    }
    if let Some(field) = get("retry-aborted") {
        operation.retry_aborted = field.parse(units::switch)?;
    }
    Ok(operation)
}

/// Returns the pause if these fields hold only `pause`, perhaps with `if-hit` or `if-miss`.
fn lone_pause(fields: &[Field]) -> Result<Option<Pause>> {
    let get = |name: &str| fields.iter().find(|field| field.name == name);
    let is_pause_key =
        |field: &Field| ["pause", "if-hit", "if-miss"].contains(&field.name.as_str());
    let Some(time) = get("pause") else {
        return Ok(None);
    };
    if !fields.iter().all(is_pause_key) {
        return Ok(None);
    }
    let name = |key| {
        get(key)
            .map(|field| field.text().map(|text| names::normalize(&text)))
            .transpose()
    };
    Ok(Some(Pause {
        time: time.parse(str::parse)?,
        if_hit: name("if-hit")?,
        if_miss: name("if-miss")?,
    }))
}

fn add_pause(after: Option<&mut Step>, pause: Pause) -> Result<()> {
    let step = after.ok_or_else(|| usage!("a pause follows a command; put one before it"))?;
    if (&step.if_hit, &step.if_miss) != (&None, &None)
        && (&step.if_hit, &step.if_miss) != (&pause.if_hit, &pause.if_miss)
    {
        return Err(usage!(
            "a pause is left out with the step before it; give it the same if-hit or if-miss"
        ));
    }
    match step.pause.replace(pause) {
        Some(_) => Err(usage!("this follows another pause; join them")),
        None => Ok(()),
    }
}

fn check_keys(fields: &[Field], table: &str, valid: &[&str]) -> Result<()> {
    match fields
        .iter()
        .find(|field| !valid.contains(&field.name.as_str()))
    {
        Some(field) if field.name == "command" => {
            Err(field.error("what to send is written send = \"...\""))
        }
        Some(field) => Err(misplaced(field, table, valid)),
        None => Ok(()),
    }
}

/// Reads a step's table. It gives several steps if `send` holds a sequence of commands.
fn steps_of(table: &Field, fields: &[Field]) -> Result<Vec<Step>> {
    let get = |name: &str| fields.iter().find(|field| field.name == name);
    let source = match (get("lua"), get("script")) {
        (Some(_), Some(file)) => {
            return Err(file.error("give the source as lua or its file as script, not both"));
        }
        (Some(inline), None) => Some(inline.text()?),
        (None, Some(file)) => {
            Some(text::read_source(&file.path()?).map_err(|cause| file.error(cause))?)
        }
        (None, None) => None,
    };
    let mut steps = match (get("send"), source, get("keys").or(get("args"))) {
        (None, None, _) => {
            return Err(table.error("there is nothing to send; add send, steps, lua or script"));
        }
        (Some(_), _, Some(extra)) => {
            return Err(extra.error("this goes with lua or script, in place of send; a distribution of keys goes above the first [table]"));
        }
        (None, Some(source), _) => {
            let words = |name| get(name).map_or(Ok(Vec::new()), Field::texts);
            let lua = Lua {
                source,
                keys: words("keys")?,
                arguments: words("args")?,
            };
            vec![lua.step().map_err(|cause| table.error(cause))?]
        }
        (Some(send), None, None) => send.parse(parse_command)?.steps,
        (Some(send), Some(source), None) => vec![send.parse(|text| evalsha_step(text, source))?],
    };
    for field in fields {
        match field.name.as_str() {
            "inline" | "if-miss" | "if-hit" => {
                for step in &mut steps {
                    apply_field(step, field)?;
                }
            }
            "pause" => {
                return Err(field.error(
                    "a pause is a step of its own; write it as { pause = \"5ms\" } among the steps",
                ));
            }
            "save" | "pick" | "until" | "carry" | "carry-limit" | "carried-name" | "delivery" => {
                let [step] = &mut steps[..] else {
                    return Err(field.error(
                        "this describes one reply; make each command of the sequence a step",
                    ));
                };
                apply_field(step, field)?;
            }
            _ => {}
        }
    }
    Ok(steps)
}

fn apply_field(step: &mut Step, field: &Field) -> Result<()> {
    let name = || field.text().map(|text| Some(names::normalize(&text)));
    match field.name.as_str() {
        "inline" => step.inline = field.parse(units::switch)?,
        "save" => step.save = name()?,
        "if-miss" => step.if_miss = name()?,
        "if-hit" => step.if_hit = name()?,
        "pick" => step.pick = Some(pick(field)?),
        "delivery" => step.delivery = field.parse(units::switch)?,
        "until" => step.until = Some(field.text()?),
        "carry-limit" => step.carry_limit = Some(field.parse(units::count)?),
        "carried-name" => step.carried_name = Some(field.text()?),
        _ => step.carry = Some(field.text()?),
    }
    Ok(())
}

fn pick(field: &Field) -> Result<Pick> {
    let parse_index = |text: &str| {
        if text.contains('.') {
            return Err(usage!("write a path as a list, such as [0, 1, 0]"));
        }
        Ok(units::count(text)? as usize)
    };
    let items = field.items();
    let indices = items.iter().map(|item| item.parse(parse_index));
    match indices.collect::<Result<Vec<_>>>()?[..] {
        [] => {
            Err(field
                .error("the path is empty; give a place such as 0, or a list such as [0, 1, 0]"))
        }
        [only] => Ok(Pick::Element(only)),
        ref path => Ok(Pick::Path(path.to_vec())),
    }
}

/// Makes the step of a table that has both `send` and a script. `send` must then be an EVALSHA of that script.
fn evalsha_step(send: &str, source: String) -> Result<Step> {
    parse_command(send)?;
    let digest = sha1_smol::Sha1::from(&source).digest().to_string();
    if !send.contains(&digest) {
        return Err(usage!(
            "this is not an EVALSHA of the script, whose digest is {digest}; use keys and args in place of send"
        ));
    }
    Ok(Step {
        script: Some(source),
        ..Step::new(send)
    })
}

/// Every reply that a step uses must be saved by some step of the same command.
fn check_saved_names(steps: &[Step]) -> Result<()> {
    let saved: Vec<_> = steps
        .iter()
        .filter_map(|step| step.save.as_deref())
        .collect();
    for step in steps {
        if step.save.is_none()
            && (step.pick.is_some() || step.until.is_some() || step.carry.is_some())
        {
            return Err(usage!(
                "pick, until and carry describe a saved reply; add save = \"NAME\" to that step"
            ));
        }
        if step.carry.is_none() && (step.carry_limit.is_some() || step.carried_name.is_some()) {
            return Err(usage!(
                "carry-limit and carried-name go with carry; add that to the step"
            ));
        }
        let mut used = Vec::new();
        for piece in line::words(&step.send)?.into_iter().flatten() {
            if let Piece::Reply { name, .. } = piece {
                used.push(name);
            }
        }
        used.extend(step.if_miss.iter().chain(&step.if_hit).cloned());
        if let Some(pause) = &step.pause {
            used.extend(pause.if_hit.iter().chain(&pause.if_miss).cloned());
        }
        match used
            .into_iter()
            .find(|name| !saved.contains(&name.as_str()))
        {
            Some(name) if saved.is_empty() => {
                return Err(usage!(
                    "no step saves a reply as '{name}'; add save = \"{name}\" to one"
                ));
            }
            Some(name) => return Err(names::unknown("saved reply", &name, &saved)),
            None => {}
        }
    }
    Ok(())
}
