//! Lays out flame graphs: a bar for each function, as wide as its time, above the functions that it called.
//!
//! The graph of a comparison has both sides in one. It colours only the calls that lead to a sure change.

use std::collections::BTreeMap;

use minijinja::{Value, context};

use crate::report::describe::answers::functions::{pair_title, rows_of, shown_pairs};
use crate::report::describe::run_name;
use crate::report::text::shorten;
use crate::report::{escape_controls, figures};
use crate::results::cpu_profile::{CallPaths, CpuProfile, FunctionCost};
use crate::results::{ResultFile, Run};

const WIDTH: f64 = 1080.0;
const ROW_HEIGHT: f64 = 16.0;
const LETTER_WIDTH: f64 = 6.8;
/// A narrower bar is left out, with all beneath it.
const NARROWEST: f64 = 2.0;
/// In a comparison's graph, a bar is coloured only if its time changed by at least this share of the baseline's CPU time.
const LEAST_COLOURED: f64 = 0.003;
const ROOT: &str = "all";
/// A file of flame graphs has at most this many runs.
const MOST_RUNS: usize = 20;

/// One function at one place in the call tree. Arrays hold the baseline and then the candidate.
#[derive(Clone, Copy, Default)]
struct Frame {
    times: [f64; 2],
    /// The time in the functions that this one called.
    below: [f64; 2],
    /// The time that sets the bar's width. For this function and each one beneath it, the width counts the own time of
    /// the side on which it is slower, so a function that only one side has still gets a bar.
    size: f64,
    /// Whether the function, or one beneath it, has surely changed.
    leads_to_change: bool,
}

/// The frames by their paths, which all begin with `ROOT`.
fn frames<'a>(sides: [&'a CpuProfile; 2], changed: &[&str]) -> BTreeMap<Vec<&'a str>, Frame> {
    let mut frames = BTreeMap::<Vec<&str>, Frame>::new();
    for (side, profile) in sides.into_iter().enumerate() {
        let mut paths: CallPaths = profile.call_paths();
        paths.insert(Vec::new(), profile.ns_per_op);
        for (path, time) in paths {
            frames
                .entry([&[ROOT], &path[..]].concat())
                .or_default()
                .times[side] = time;
        }
    }
    // In reverse order, each function comes before its caller.
    for path in Vec::from_iter(frames.keys().rev().cloned()) {
        let frame = frames.entry(path.clone()).or_default();
        frame.size += [0, 1]
            .map(|side| frame.times[side] - frame.below[side])
            .into_iter()
            .fold(0.0, f64::max);
        frame.leads_to_change |= changed.contains(&path[path.len() - 1]);
        let frame = *frame;
        if let Some(caller) = frames.get_mut(&path[..path.len() - 1]) {
            caller.below = [0, 1].map(|side| caller.below[side] + frame.times[side]);
            caller.size += frame.size;
            caller.leads_to_change |= frame.leads_to_change;
        }
    }
    frames
}

/// `describe` gives the style sheet's class and the tooltip for a frame and its path.
fn lay_out(
    title: &str,
    frames: &BTreeMap<Vec<&str>, Frame>,
    legend: &[(&str, &str)],
    describe: impl Fn(&[&str], &Frame) -> (String, String),
) -> Value {
    let scale = WIDTH / frames.values().next().map_or(1.0, |root| root.size);
    // The left edge of the next bar at each depth of the current path.
    let mut edges = vec![0.0];
    let mut rows = 0;
    let mut bars = Vec::new();
    for (path, frame) in frames {
        let (depth, width) = (path.len() - 1, frame.size * scale);
        edges.resize(depth + 1, 0.0);
        let x = edges[depth];
        edges[depth] += width;
        edges.push(x);
        if width >= NARROWEST {
            let letters = ((width - 6.0) / LETTER_WIDTH) as usize;
            let label = if letters < 3 {
                String::new()
            } else {
                shorten(&escape_controls(path[depth]), letters)
            };
            let (class, tip) = describe(path, frame);
            let tenths = |pixels: f64| (pixels * 10.0).round() / 10.0;
            bars.push(context! { class, label, tip => escape_controls(&tip), x => tenths(x), y => depth as f64 * ROW_HEIGHT, width => tenths(width - 0.5) });
            rows = rows.max(depth + 1);
        }
    }
    context! {
        title => escape_controls(title),
        width => WIDTH,
        height => rows as f64 * ROW_HEIGHT,
        bar_height => ROW_HEIGHT - 1.0,
        bars,
        legend => legend.iter().map(|&(class, name)| context! { class, name }).collect::<Value>(),
    }
}

pub fn of_run(run: &Run) -> Option<Value> {
    let profile = run.cpu_profile.as_ref()?;
    let is_system_call = |name: &&str| {
        profile
            .function(name)
            .is_some_and(FunctionCost::is_mostly_kernel)
    };
    let describe = |path: &[&str], frame: &Frame| {
        let class = if path.iter().any(is_system_call) {
            "system"
        } else {
            "own"
        };
        let (time, share) = (
            figures::nanos(frame.times[0]),
            figures::or_unknown(profile.share_of(frame.times[0]), figures::share),
        );
        (
            class.into(),
            format!(
                "{}: {time} for each operation ({share})",
                path[path.len() - 1]
            ),
        )
    };
    let title = format!(
        "{}: the server's CPU time, with each function above those that it calls",
        run_name(run)
    );
    let legend = [
        ("own", "the server's code"),
        ("system", "system calls and page faults"),
    ];
    Some(lay_out(
        &title,
        &frames([profile; 2], &[]),
        &legend,
        describe,
    ))
}

pub fn of_comparison(result: &ResultFile) -> Vec<Value> {
    let mut graphs = Vec::new();
    for pair in shown_pairs(result) {
        let sure = rows_of(result, pair)
            .into_iter()
            .filter(|row| row.is_sure_change());
        let changed: Vec<_> = sure.map(|row| row.name.as_str()).collect();
        let describe = |path: &[&str], frame: &Frame| {
            let [before, after] = frame.times;
            let name = path[path.len() - 1];
            let direction = if after > before { "slower" } else { "faster" };
            let class = match frame.leads_to_change {
                _ if (after - before).abs() < LEAST_COLOURED * pair.baseline_profile.ns_per_op => {
                    "unchanged".into()
                }
                true if changed.contains(&name) => direction.into(),
                true => format!("{direction} caller"),
                false => "unchanged".into(),
            };
            let [before, after] = frame.times.map(figures::nanos);
            (
                class,
                format!(
                    "{name}: {before} on the baseline and {after} on the candidate, for each operation"
                ),
            )
        };
        let name = pair_title(pair, result);
        let name = if name.is_empty() { &pair.test } else { &name };
        let title = format!(
            "{name}: where the server's CPU time differs, with each function above those that it calls"
        );
        let legend = [
            ("slower", "surely slower"),
            ("slower caller", "their callers"),
            ("faster", "surely faster"),
            ("unchanged", "no sure change"),
        ];
        graphs.push(lay_out(
            &title,
            &frames([&pair.baseline_profile, &pair.candidate_profile], &changed),
            &legend,
            describe,
        ));
    }
    graphs
}

/// The graphs of a result's comparison or, without one, of its runs.
pub fn of_result(result: &ResultFile) -> Vec<Value> {
    match result.profile_pairs.is_empty() {
        true => result
            .runs
            .iter()
            .filter_map(of_run)
            .take(MOST_RUNS)
            .collect(),
        false => of_comparison(result),
    }
}
