//! Divides a sweep's points into heats: those that are up at once, and take short turns.

use super::Point;
use crate::engine::turns::{Footprint, Obstacle};
use crate::experiment::method;
use crate::plan::Span;

/// Each may have a server of its own, and waits while all the others have their turns.
const MOST_IN_A_HEAT: usize = 16;
/// A point looks for a place in only so many of the latest heats, which keeps a large grid quick.
const OPEN_HEATS: usize = 16;

/// Unless told otherwise, a busy Redis saves a snapshot a minute after it starts.
const LONGEST_HEAT: Span = Span::seconds(45);

pub type Heat = Vec<Entry>;

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub point: usize,
    /// Entries with the same session have the same private server.
    pub session: usize,
}

/// Whether one point's tests can use the server that the other's leave.
pub fn read_alike(ours: &[Footprint], theirs: &[Footprint]) -> bool {
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.reads_the_same_as(b))
}

/// How many of `count` points like this one go in a heat, so that the heats come out about even.
fn heat_size(point: &Point, count: usize) -> usize {
    let may_save = point.plans.iter().any(|plan| {
        let spawn = plan.target.spawn.as_ref();
        spawn.is_some_and(|spawn| !spawn.command.contains("--save"))
    });
    let lengths = point
        .plans
        .iter()
        .filter_map(|plan| Some(plan.time_limit()? + plan.warmup.time));
    let length = lengths.fold(Span::ZERO, |sum, length| sum + length);
    let most = match may_save && length > Span::ZERO {
        true => (LONGEST_HEAT.whole(length) as usize).clamp(2, MOST_IN_A_HEAT),
        false => MOST_IN_A_HEAT,
    };
    count.div_ceil(count.div_ceil(most))
}

/// The heats, and what kept some points out of each other's, if it was not their number or lengths.
pub fn divide(
    points: &[Point],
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
    let (mut heats, mut first_obstacle): (Vec<Heat>, _) = (Vec::new(), None);
    'points: for point in 0..points.len() {
        let size = heat_size(&points[point], points.len());
        let open = heats
            .iter_mut()
            .rev()
            .take(if takes_turns { OPEN_HEATS } else { 0 });
        for heat in
            open.filter(|heat| heat.len() < size && lengths(heat[0].point).eq(lengths(point)))
        {
            let can_share = |other: &&Entry| {
                read_alike(&footprints[other.point], &footprints[point])
                    && targets(other.point).eq(targets(point))
            };
            let session = heat
                .iter()
                .find(can_share)
                .map_or(heat.len(), |other| other.session);
            let entry = Entry { point, session };
            let all = heat
                .iter()
                .chain([&entry])
                .map(|entry| (entry.session, &footprints[entry.point][..]));
            match method::obstacle(&all.collect::<Vec<_>>()) {
                Some(obstacle) => first_obstacle = first_obstacle.or(Some(obstacle)),
                None => {
                    heat.push(entry);
                    continue 'points;
                }
            }
        }
        heats.push(vec![Entry { point, session: 0 }]);
    }
    (heats, first_obstacle)
}
