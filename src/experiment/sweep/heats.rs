//! Divides a sweep's points into heats. The points of one heat are all connected at once, and take short
//! turns.

use super::SweepPoint;
use crate::engine::turns::{Footprint, Obstacle};
use crate::experiment::method;
use crate::plan::Span;

/// A heat is kept this small because each point may need a server, and waits while all the others have
/// their turns.
const MAX_IN_A_HEAT: usize = 16;
/// A point tries to join only this many of the latest heats, so that dividing a large grid stays quick.
const OPEN_HEATS: usize = 16;

/// A heat should end within this time, because by default a busy Redis saves a snapshot a minute after it
/// starts.
const LONGEST_HEAT: Span = Span::seconds(45);

pub type Heat = Vec<HeatMember>;

#[derive(Debug, Clone, Copy)]
pub struct HeatMember {
    /// The point's index in the sweep.
    pub point: usize,
    /// Points with the same session share a private server.
    pub session: usize,
}

/// Whether two points' tests only read the same data, so that one can use the server that the other leaves.
pub fn read_alike(ours: &[Footprint], theirs: &[Footprint]) -> bool {
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.reads_the_same_as(b))
}

/// How many of `count` points like this one go in a heat, so that the heats come out about even.
fn heat_size(point: &SweepPoint, count: usize) -> usize {
    let may_save = point.plans.iter().any(|plan| {
        let spawn = plan.target.spawn.as_ref();
        spawn.is_some_and(|spawn| !spawn.command.contains("--save"))
    });
    let lengths = point
        .plans
        .iter()
        .filter_map(|plan| Some(plan.time_limit()? + plan.warmup.time));
    let length = lengths.fold(Span::ZERO, |sum, length| sum + length);
    let most = if may_save && length > Span::ZERO {
        (LONGEST_HEAT.div_floor(length) as usize).clamp(2, MAX_IN_A_HEAT)
    } else {
        MAX_IN_A_HEAT
    };
    count.div_ceil(count.div_ceil(most))
}

/// Returns the heats, and the first obstacle that kept a point out of one. A heat that is full, or whose
/// runs differ in length, is no obstacle.
pub fn divide(
    points: &[SweepPoint],
    footprints: &[Vec<Footprint>],
    takes_turns: bool,
) -> (Vec<Heat>, Option<Obstacle>) {
    let lengths = |point: usize| {
        points[point]
            .plans
            .iter()
            .map(|plan| (plan.time_limit(), plan.total_load().requests))
    };
    let targets = |point: usize| points[point].plans.iter().map(|plan| &plan.target);
    let mut heats: Vec<Heat> = Vec::new();
    let mut first_obstacle = None;
    'points: for point in 0..points.len() {
        let size = heat_size(&points[point], points.len());
        let open = heats
            .iter_mut()
            .rev()
            .take(if takes_turns { OPEN_HEATS } else { 0 });
        for heat in
            open.filter(|heat| heat.len() < size && lengths(heat[0].point).eq(lengths(point)))
        {
            let can_share = |other: &&HeatMember| {
                read_alike(&footprints[other.point], &footprints[point])
                    && targets(other.point).eq(targets(point))
            };
            let session = heat
                .iter()
                .find(can_share)
                .map_or(heat.len(), |other| other.session);
            let member = HeatMember { point, session };
            let all = heat
                .iter()
                .chain([&member])
                .map(|member| (member.session, &footprints[member.point][..]));
            match method::obstacle(&all.collect::<Vec<_>>()) {
                Some(obstacle) => first_obstacle = first_obstacle.or(Some(obstacle)),
                None => {
                    heat.push(member);
                    continue 'points;
                }
            }
        }
        heats.push(vec![HeatMember { point, session: 0 }]);
    }
    (heats, first_obstacle)
}
