//! Finds obstacles to short turns: reasons why a side would measure differently if it rested while the
//! others ran, than if it ran in one piece.

use super::expiry;
use super::footprint::Footprint;
use crate::target::watch::RestWork;

/// The sides together may open this many connections to one server. By default memcached allows 1,024.
const MAX_CONNECTIONS_TO_ONE_SERVER: u32 = 1000;
/// The share of a core that a resting server may use. Idle, Redis uses a fiftieth of this.
const IDLE_CPU_SHARE: f64 = 0.1;
/// A server's CPU use is judged only after this much rest. Over a shorter time, one late wake-up could pass
/// for work.
const SHORTEST_REST_SECONDS: f64 = 0.2;
/// The share of the free memory that the sides may take together.
const MEMORY_SHARE: f64 = 0.8;

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("what an event starts would go on while its side rests")]
    Events,
    #[error("a drill's servers would take a rest for a failure")]
    Drill,
    #[error("replicas would catch up while their side rests")]
    Replicas,
    #[error("a server would go on taking new connections while its side rests")]
    Storm,
    #[error("some keys would live for too few turns")]
    BriefExpiry,
    #[error("keys would go on expiring while their side rests")]
    Expiry,
    #[error("a trace would take in the other sides' turns")]
    Tracing,
    #[error("the sides would change each other's data or settings on one server")]
    SharedData,
    #[error("the sides' connections would be too many together")]
    Connections,
    #[error("the sides would not fit in memory together")]
    Memory,
    #[error("a server saves by the clock, which runs on while it rests")]
    Snapshots,
    #[error("a server saved or rewrote its files while it rested")]
    SavesAtRest,
    #[error("a server used {0:.0}% of a core while it rested")]
    WorksAtRest(f64),
}

/// Finds an obstacle in the plans alone, before any has run. `share_server` says whether the plans with two
/// indexes use the same server.
pub fn obstacle_in_plans(
    footprints: &[&Footprint],
    share_server: impl Fn(usize, usize) -> bool,
) -> Option<Obstacle> {
    if expiry::are_lifetimes_too_short(footprints) {
        return Some(Obstacle::BriefExpiry);
    }
    for (index, footprint) in footprints.iter().enumerate() {
        let inherent = [
            (footprint.has_events, Obstacle::Events),
            (footprint.is_drill, Obstacle::Drill),
            (footprint.has_replicas, Obstacle::Replicas),
            (footprint.has_connection_stages, Obstacle::Storm),
            (footprint.is_traced, Obstacle::Tracing),
        ];
        if let Some((_, obstacle)) = inherent.into_iter().find(|&(applies, _)| applies) {
            return Some(obstacle);
        }
        let neighbours = || {
            (0..index)
                .filter(|&other| share_server(index, other))
                .map(|other| footprints[other])
        };
        if !neighbours().all(|other| footprint.can_share_server_with(other)) {
            return Some(Obstacle::SharedData);
        }
        let others: u32 = neighbours().map(|other| other.connections).sum();
        if others > 0 && others + footprint.connections > MAX_CONNECTIONS_TO_ONE_SERVER {
            return Some(Obstacle::Connections);
        }
    }
    None
}

/// Finds an obstacle in what a server did while its side was resting.
pub(super) fn obstacle_at_rest(work: RestWork) -> Option<Obstacle> {
    let share = work.cpu_seconds / work.seconds;
    if work.has_saved {
        Some(Obstacle::SavesAtRest)
    } else {
        (work.seconds >= SHORTEST_REST_SECONDS && share > IDLE_CPU_SHARE)
            .then_some(Obstacle::WorksAtRest(100.0 * share))
    }
}

/// Whether all the `sides` will fit in memory, given that the first `started` of them took the free memory
/// from `before` to `now`.
pub(super) fn will_fit(before: u64, now: u64, started: usize, sides: usize) -> bool {
    let each = before.saturating_sub(now) as f64 / started.max(1) as f64;
    each * sides as f64 <= MEMORY_SHARE * before as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Inputs;
    use crate::plan::{Group, Operation, Plan, Prepare, Sizes, Source};

    fn plan(command: &str, change: impl Fn(&mut Plan)) -> Plan {
        let mut plan = Plan::default();
        plan.groups[0].source = Source::mix(vec![Operation::parse(command).unwrap()]);
        change(&mut plan);
        plan
    }

    fn footprint(plan: &Plan) -> Footprint {
        Footprint::of(plan, &Inputs::default())
    }

    fn on_one_server(a: &Plan, b: &Plan) -> Option<Obstacle> {
        obstacle_in_plans(&[&footprint(a), &footprint(b)], |_, _| true)
    }

    #[test]
    fn sides_share_a_server_only_if_neither_changes_what_the_other_finds() {
        let (get, set, push) = ("GET __key__", "SET __key__ __data__", "LPUSH a __data__");
        let plain = |command| plan(command, |_| {});
        let prefilled =
            |command| plan(command, |plan| plan.groups[0].prepare.add(Prepare::Prefill));
        let flushed = |command| plan(command, |plan| plan.prepare.add(Prepare::Flush));
        let larger = plan(get, |plan| {
            plan.groups[0].prepare.add(Prepare::Prefill);
            plan.groups[0].data.sizes = Sizes::Fixed(999);
        });
        let elsewhere = plan(set, |plan| plan.target.db = 1);
        let configured = plan(get, |plan| {
            plan.outer_setup()
                .set_setup(vec!["CONFIG SET hz 100".into()])
        });
        for (a, b, can_share) in [
            (prefilled(get), prefilled(get), true),
            (plain(get), plain("EXISTS __key__"), true),
            (plain(set), plain(set), true),
            (prefilled(set), prefilled(set), true),
            (flushed(push), plain("PING"), true),
            (prefilled(get), elsewhere, true),
            (prefilled(get), larger, false),
            (plain(get), plain(set), false),
            (plain("LLEN a"), plain(push), false),
            (flushed(push), flushed(push), false),
            (plain(get), configured, false),
        ] {
            assert_eq!(
                on_one_server(&a, &b).is_none(),
                can_share,
                "{:?} and {:?}",
                a.groups,
                b.groups
            );
        }
    }

    #[test]
    fn named_groups_share_a_server_if_those_of_only_one_side_only_read() {
        let named = |commands: &[(&str, &str)]| {
            let group = |&(name, command): &(&str, &str)| Group {
                name: name.into(),
                ..plan(command, |_| {}).groups.remove(0)
            };
            let mut plan = Plan::default();
            plan.name_groups(commands.iter().map(group).collect(), &Group::default());
            plan
        };
        let web = ("web", "SET __key__ __data__");
        let beside = |batch| on_one_server(&named(&[web]), &named(&[web, ("batch", batch)]));
        assert_eq!(
            [beside("HGETALL a"), beside("DEL __key__")],
            [None, Some(Obstacle::SharedData)]
        );
    }

    #[test]
    fn only_keys_that_live_for_a_few_turns_need_whole_runs() {
        let alone =
            |command| obstacle_in_plans(&[&footprint(&plan(command, |_| {}))], |_, _| false);
        assert_eq!(
            ["PEXPIRE a 5", "SET a b PX 500", "SETEX a 1 b"].map(alone),
            [Some(Obstacle::BriefExpiry), None, None]
        );
    }

    #[test]
    fn memory_is_judged_before_the_next_side_starts() {
        assert!(will_fit(1000, 700, 1, 2));
        assert!(!will_fit(1000, 700, 1, 3));
        assert!(!will_fit(1000, 150, 2, 2));
    }
}
