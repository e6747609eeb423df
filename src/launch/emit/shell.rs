//! The scripts for Slurm and for SSH.

use super::arguments::PassedFlag;
use super::{Launch, Start};
use crate::report::escape_controls;

/// Quotes one word for bash. Control codes are escaped, so that a terminal does not act on them when the script is
/// printed.
fn quote(word: &str) -> String {
    match shlex::try_quote(word) {
        Ok(quoted) if word.split('\n').all(|line| escape_controls(line) == line) => quoted.into(),
        _ => ansi_c_quote(word),
    }
}

fn ansi_c_quote(word: &str) -> String {
    format!("$'{}'", word.as_bytes().escape_ascii())
}

fn line(flag: &PassedFlag) -> String {
    flag.words()
        .iter()
        .map(|word| quote(word))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Writes the flags for `respbench merge`, each after a space. They stay on one line, so they are safe in a
/// comment.
pub fn merge_flags(launch: &Launch) -> String {
    let on_one_line = |word: String| {
        if word.contains('\n') {
            ansi_c_quote(&word)
        } else {
            quote(&word)
        }
    };
    launch
        .outputs
        .iter()
        .flat_map(PassedFlag::words)
        .map(|word| format!(" {}", on_one_line(word)))
        .collect()
}

/// Writes the `respbench run` command of one part, with each flag on a separate line.
fn run_command(launch: &Launch, part: &str, indent: &str) -> String {
    let mut lines = vec![format!(
        r#""$respbench" run --part {part} --start-at "$start""#
    )];
    lines.extend(launch.flags.iter().map(line));
    if let Some(scenario) = &launch.scenario {
        lines.push(format!("--file - <<<{}", quote(scenario)));
    }
    lines.join(&format!(" \\\n{indent}"))
}

fn preamble(launch: &Launch) -> String {
    let start = match launch.start {
        Start::At(time) => time.to_string(),
        // The clock is read in whole seconds, so one more makes up for the fraction.
        Start::After(delay) => format!("$(($(date +%s) + {} + 1))", delay.as_seconds().ceil()),
    };
    let if_unset = if launch.needs_password {
        "?set it to the password"
    } else {
        "-"
    };
    let sentinel = if launch.needs_sentinel_password {
        "export REDIS_SENTINEL_PASSWORD=${REDIS_SENTINEL_PASSWORD:?set it to the password of the Sentinel}\n"
    } else {
        ""
    };
    format!(
        "set -eu\nexport REDISCLI_AUTH=${{REDISCLI_AUTH:-${{REDIS_PASSWORD:{if_unset}}}}}\n{sentinel}\
         respbench=${{RESPBENCH:-respbench}}\nstart={start}"
    )
}

pub fn slurm(launch: &Launch) -> String {
    let parts = launch.parts;
    let preamble = preamble(launch);
    let outputs = merge_flags(launch);
    let run = run_command(launch, "auto", "  ");
    format!(
        r#"#!/usr/bin/env bash
#SBATCH --job-name=respbench
#SBATCH --nodes={parts}
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --no-requeue
# One run in {parts} parts. Submit it with sbatch, from a folder that all nodes share.
{preamble}
folder=respbench-$SLURM_JOB_ID
mkdir -p "$folder"

# A part that fails leaves the others running; the merge decides the exit code.
srun --kill-on-bad-exit=0 --cpu-bind=none --output="$folder/part-%t.json" --error="$folder/part-%t.log" \
  {run} || true

"$respbench" merge --all-parts "$folder"/part-*.json{outputs}
"#
    )
}

/// The plan and the password travel on ssh's stdin, so that `ps` cannot show the password and
/// parallel cannot take a `{1}` in the plan for its own placeholder.
pub fn ssh(launch: &Launch) -> String {
    let parts = launch.parts;
    let preamble = preamble(launch);
    let outputs = merge_flags(launch);
    let sentinel = if launch.needs_sentinel_password {
        " REDIS_SENTINEL_PASSWORD"
    } else {
        ""
    };
    let run = run_command(launch, &format!(r#""$1/{parts}""#), "    ");
    format!(
        r#"#!/usr/bin/env bash
# One run in {parts} parts. Usage: bash THIS_SCRIPT HOST...
# This machine needs GNU parallel; each host needs bash and respbench.
if (($# < 1 || $# > {parts})); then
  echo "usage: $0 HOST... (at most {parts}; with fewer, a host takes several parts)" >&2
  exit 2
fi
{preamble}

run_part() {{
  {run} &
  # The load must not outlive the connection, as after Ctrl-C.
  while kill -0 $! 2>/dev/null; do
    kill -0 $PPID 2>/dev/null || kill $!
    sleep 0.5
  done
}}

# Through stdin, so that no command line shows a password.
send_part() {{
  {{ declare -p respbench start REDISCLI_AUTH{sentinel}; declare -f run_part; echo "run_part $1"; }} |
    ${{PARALLEL_SSH:-ssh -o BatchMode=yes}} -- "$2" exec bash
}}

export respbench start PARALLEL_SHELL=$BASH
export -f run_part send_part
# A part that fails leaves the others running; the merge decides the exit code.
parallel --jobs {parts} --link send_part ::: {{1..{parts}}} ::: "$@" >"respbench-$start.log" || true

"$respbench" merge --all-parts "respbench-$start.log"{outputs}
"#
    )
}
