//! Parses `--part I/N`. For `--part auto`, the numbers come from the environment variables of Kubernetes or Slurm.

use crate::error::{Result, usage};
use crate::plan::{Part, names, units};

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn parse(text: &str) -> Result<Option<Part>> {
    parse_with(text, &|name| {
        std::env::var(name).ok().filter(|value| !value.is_empty())
    })
}

fn parse_with(text: &str, variables: Variables) -> Result<Option<Part>> {
    let (number, of) = text
        .split_once('/')
        .map_or((text, None), |(number, of)| (number, Some(of)));
    match (names::normalize(number).as_str(), of) {
        ("none" | "off", None) => Ok(None),
        ("auto", of) => from_scheduler(of.map(units::count).transpose()?, variables).map(Some),
        _ => text.parse().map(Some),
    }
}

fn from_scheduler(typed_count: Option<u64>, variables: Variables) -> Result<Part> {
    let (index, count) = index_and_count(variables)?;
    let count = match (typed_count, count) {
        (Some(typed), Some(count)) if typed != count => {
            return Err(usage!(
                "the scheduler started {count} parts, not {typed}; write --part auto"
            ));
        }
        _ => typed_count.or(count).ok_or_else(|| {
            usage!(
                "the scheduler does not say how many parts there are; write --part auto/8 for eight"
            )
        })?,
    };
    format!("{}/{count}", index.saturating_add(1)).parse()
}

/// Returns this process's index among the parts, from 0, and the number of parts if the scheduler gives it.
fn index_and_count(variables: Variables) -> Result<(u64, Option<u64>)> {
    let number = |name: &str| {
        let parse =
            |text: String| units::count(&text).map_err(|cause| usage!("in {name}, {cause}"));
        variables(name).map(parse).transpose()
    };
    if let Some(index) = number("JOB_COMPLETION_INDEX")? {
        return Ok((index, number("JOB_COMPLETIONS")?));
    }
    let tasks = number("SLURM_STEP_NUM_TASKS")?.or(number("SLURM_NTASKS")?);
    // Slurm also reports each job of an array as task 0 of 1, so the array index is used. If the job has several
    // tasks, those are the parts.
    if let Some(id) = number("SLURM_ARRAY_TASK_ID")?
        && tasks.unwrap_or(1) == 1
    {
        let first = number("SLURM_ARRAY_TASK_MIN")?.unwrap_or(0);
        let step = number("SLURM_ARRAY_TASK_STEP")?.unwrap_or(1).max(1);
        return Ok((
            id.saturating_sub(first) / step,
            number("SLURM_ARRAY_TASK_COUNT")?,
        ));
    }
    match number("SLURM_PROCID")? {
        Some(index) => Ok((index, tasks)),
        None => Err(usage!(
            "auto needs JOB_COMPLETION_INDEX from a Kubernetes Indexed Job, or SLURM_PROCID or \
                     SLURM_ARRAY_TASK_ID from Slurm, and none is set; elsewhere write the part, as in 2/8"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(text: &str, environment: &str) -> Result<String> {
        let pairs = || {
            environment
                .split(' ')
                .filter_map(|pair| pair.split_once('='))
        };
        let lookup = |name: &str| {
            pairs()
                .find(|pair| pair.0 == name)
                .map(|pair| pair.1.into())
        };
        parse_with(text, &lookup).map(|part| part.unwrap().to_string())
    }

    #[test]
    fn each_scheduler_is_understood() {
        let array = "SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_ARRAY_TASK_COUNT=3";
        for (text, environment, expected) in [
            ("2/8", "SLURM_PROCID=5", "2/8"),
            ("auto/8", "JOB_COMPLETION_INDEX=0", "1/8"),
            (" AUTO ", "JOB_COMPLETION_INDEX=7 JOB_COMPLETIONS=8", "8/8"),
            ("auto", "SLURM_PROCID=1 SLURM_NTASKS=4", "2/4"),
            (
                "auto",
                "SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=2",
                "2/2",
            ),
            (
                "auto",
                "SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_ARRAY_TASK_ID=3",
                "2/4",
            ),
            (
                "auto",
                &format!("{array} SLURM_ARRAY_TASK_ID=1 SLURM_ARRAY_TASK_MIN=1"),
                "1/3",
            ),
            (
                "auto",
                &format!("{array} SLURM_ARRAY_TASK_ID=8 SLURM_ARRAY_TASK_STEP=4"),
                "3/3",
            ),
        ] {
            assert_eq!(
                part(text, environment).as_deref(),
                Ok(expected),
                "{environment}"
            );
        }
    }

    #[test]
    fn a_guess_is_refused() {
        for (text, environment, advice) in [
            ("auto", "", "none is set"),
            ("auto", "JOB_COMPLETION_INDEX=0", "auto/8"),
            ("auto/2", "JOB_COMPLETION_INDEX=2", "no part 3/2"),
            ("auto/2", "JOB_COMPLETION_INDEX=x", "JOB_COMPLETION_INDEX"),
            ("auto/2", "SLURM_PROCID=0 SLURM_NTASKS=3", "started 3 parts"),
            ("0/2", "", "from 1/2"),
        ] {
            let refusal = part(text, environment).unwrap_err().to_string();
            assert!(refusal.contains(advice), "{text} {environment}");
        }
    }
}
