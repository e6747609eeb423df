//! Finds obstacles to short turns: reasons why a side would measure differently if it rested while the
//! others ran, than if it ran in one piece.

use crate::dataset::Datasets;
use crate::plan::{Address, Group, Plan, Span, line};
use crate::results::Run;
use crate::target::watch::RestWork;
use crate::workload::{Hints, Program};

/// The sides together may open this many connections to one server. By default memcached allows 1,024.
const MAX_CONNECTIONS_TO_ONE_SERVER: u32 = 1000;
/// Words of a command or a script that give a key a time to live.
const EXPIRY_WORDS: [&str; 4] = ["ex", "px", "exat", "pxat"];
/// Writes that leave the data in the same state, however often they come.
const OVERWRITES: [&str; 3] = ["set", "mset", "incr"];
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
    #[error("keys would go on expiring while their side rests")]
    Expiry,
    #[error("messages would wait for their subscribers while a side rests")]
    Subscribers,
    #[error("one group would have to rest while another waits for its replies")]
    Groups,
    #[error("jobs would wait for their consumers while a side rests")]
    Queue,
    #[error("a backlog would be worked off at the end of each turn, and not in its stage")]
    Stages,
    #[error("a turn would end with most connections waiting for a few pauses")]
    Pauses,
    #[error("a recording's bursts would be cut, and its keys would expire while their side rests")]
    Replay,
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

/// What a plan does to its server, as far as that could affect another plan that takes turns with it.
pub struct Footprint {
    /// The target's addresses. A private server has none.
    addresses: Vec<Address>,
    database: u32,
    connections: u32,
    /// What the plan stores and reads: its group without the load, and without what is drawn afresh for each run.
    workload: Group,
    flushes: bool,
    /// Whether the plan is a benchmark specification, which empties its server and loads data that no other
    /// run knows of.
    needs_own_server: bool,
    only_reads: bool,
    only_overwrites: bool,
    /// How long the run lasts, if that is known.
    length: Option<Span>,
    /// An obstacle that this plan has whatever the other plans are.
    inherent_obstacle: Option<Obstacle>,
}

impl Footprint {
    pub fn of(plan: &Plan, datasets: &Datasets) -> Footprint {
        let group = plan.outer_group();
        let clients = group.generator.clients();
        let mut workload = Group {
            source: group.source.clone(),
            data: group.data.as_stored(),
            receivers: group.receivers.clone(),
            prepare: group.prepare.clone(),
            ..Group::default()
        };
        if clients.is_some_and(|clients| clients.own_keys) {
            workload.data.keys.prefix.clear();
        }
        let mut program = None;
        if !plan.has_named_groups() && !plan.has_replay() {
            program = Program::compile(&plan.group(0), &Hints::new(), datasets).ok();
        }
        let overwrites = |program: &Program| {
            let mut writes = program
                .commands
                .iter()
                .filter(|command| !command.traits.is_read_only());
            writes.all(|command| {
                OVERWRITES.contains(&command.name.as_str()) && command.condition.is_none()
            })
        };
        let inherent_obstacles = [
            (!plan.events.is_empty(), Obstacle::Events),
            (!plan.drill.is_empty(), Obstacle::Drill),
            (
                plan.target
                    .spawn
                    .as_ref()
                    .is_some_and(|spawn| spawn.replicas > 0 || spawn.down_after.is_some()),
                Obstacle::Replicas,
            ),
            (plan.has_named_groups(), Obstacle::Groups),
            (plan.has_replay(), Obstacle::Replay),
            (group.subscribers().is_some(), Obstacle::Subscribers),
            (group.queue().is_some(), Obstacle::Queue),
            (plan.has_profile(), Obstacle::Stages),
            (
                workload.steps().any(|step| step.pause.is_some()),
                Obstacle::Pauses,
            ),
            (
                clients.is_some_and(|clients| clients.trace.is_some()),
                Obstacle::Tracing,
            ),
            (
                workload.steps().any(|step| sets_expiry(&step.send)),
                Obstacle::Expiry,
            ),
        ];
        Footprint {
            addresses: if plan.target.is_private() {
                Vec::new()
            } else {
                plan.target.addresses.clone()
            },
            database: plan.target.database(),
            connections: group.load.connections,
            flushes: plan.flushes(),
            needs_own_server: plan.specification.is_some(),
            only_reads: program.as_ref().is_some_and(|program| !program.may_write()),
            only_overwrites: program.as_ref().is_some_and(overwrites),
            length: plan.time_limit().map(|limit| limit + plan.warmup.time),
            inherent_obstacle: inherent_obstacles
                .into_iter()
                .find_map(|(applies, obstacle)| applies.then_some(obstacle)),
            workload,
        }
    }

    pub fn only_reads(&self) -> bool {
        self.only_reads
    }

    pub fn shares_address_with(&self, other: &Footprint) -> bool {
        self.addresses
            .iter()
            .any(|address| other.addresses.contains(address))
    }

    /// Whether this plan only reads the data that `other` prepares, so that it can use the server that
    /// `other` leaves.
    pub fn reads_the_same_as(&self, other: &Footprint) -> bool {
        self.only_reads && !self.needs_own_server && self.has_same_data_as(other)
    }

    fn has_same_data_as(&self, other: &Footprint) -> bool {
        self.workload == other.workload && self.flushes == other.flushes
    }

    fn prepares_data(&self) -> bool {
        let workload = &self.workload;
        self.flushes
            || workload.prefills()
            || !workload.prepare.setup().is_empty()
            || workload.builds_vector_set()
    }

    /// Whether this plan touches none of the data of `other`, as a plan of PINGs does.
    fn ignores(&self, other: &Footprint) -> bool {
        let is_unused_by_other = |word: &str| {
            !word.contains("__") && other.workload.steps().all(|step| !step.send.contains(word))
        };
        let mut arguments = self
            .workload
            .steps()
            .flat_map(|step| step.send.split_whitespace().skip(1));
        self.only_reads && !self.prepares_data() && arguments.all(is_unused_by_other)
    }

    /// Whether both plans would find the same data if they took turns on one server as if they ran one
    /// after the other.
    fn can_share_server_with(&self, other: &Footprint) -> bool {
        let (ours, theirs) = (&self.workload, &other.workload);
        if self.needs_own_server || other.needs_own_server {
            return false;
        }
        if self.ignores(other) || other.ignores(self) {
            return true;
        }
        if ours.prepare.setup() != theirs.prepare.setup() {
            return false;
        }
        if self.database != other.database {
            return true;
        }
        if self.only_reads && other.only_reads {
            return self.has_same_data_as(other)
                || !(self.prepares_data() || other.prepares_data());
        }
        // Without turns, each run would begin from freshly prepared data. Turns match that only if the
        // writes leave the data as it was prepared.
        let keeps_state = self.only_overwrites && ours.prefills() && !self.flushes;
        self.has_same_data_as(other) && !ours.data.verify && (keeps_state || !self.prepares_data())
    }
}

fn sets_expiry(command: &str) -> bool {
    let text = command.to_ascii_lowercase();
    let name = line::command_name(command).to_ascii_lowercase();
    let mut words = text.split(|c: char| c.is_whitespace() || "'\"(),;".contains(c));
    name.ends_with("setex")
        || words.any(|word| {
            EXPIRY_WORDS.contains(&word) || word.trim_end_matches("at").ends_with("expire")
        })
}

/// Finds an obstacle in the plans alone, before any has run. `share_server` says whether the plans with two
/// indexes use the same server.
pub fn obstacle_in_plans(
    footprints: &[&Footprint],
    share_server: impl Fn(usize, usize) -> bool,
) -> Option<Obstacle> {
    let all_lengths: Option<Span> = footprints
        .iter()
        .try_fold(Span::ZERO, |sum, footprint| Some(sum + footprint.length?));
    for (index, footprint) in footprints.iter().enumerate() {
        // A key that lives far longer than the trial expires neither with turns nor without.
        let expires = |shortest| all_lengths.is_none_or(|trial| shortest < trial * 4);
        if footprint
            .workload
            .data
            .expiry
            .is_some_and(|expiry| expires(expiry.shortest))
        {
            return Some(Obstacle::Expiry);
        }
        if footprint.inherent_obstacle.is_some() {
            return footprint.inherent_obstacle;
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

/// Whether the server's `save` setting could start a snapshot within this time.
pub(super) fn saves_within(run: &Run, time: Span) -> bool {
    let save = run
        .total
        .environment
        .server
        .as_ref()
        .and_then(|server| server.settings.get("save"));
    let periods = save.into_iter().flat_map(|save| save.split(' ').step_by(2));
    periods
        .filter_map(|seconds| seconds.parse().ok())
        .any(|seconds| Span::seconds(seconds) <= time)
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
    use crate::plan::{Operation, Prepare, Sizes, Source};

    fn plan(command: &str, change: impl Fn(&mut Plan)) -> Plan {
        let mut plan = Plan::default();
        plan.groups[0].source = Source::mix(vec![Operation::parse(command).unwrap()]);
        change(&mut plan);
        plan
    }

    fn footprint(plan: &Plan) -> Footprint {
        Footprint::of(plan, &Datasets::default())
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
    fn keys_that_may_expire_within_the_trial_need_whole_runs() {
        let alone = |plan: Plan| obstacle_in_plans(&[&footprint(&plan)], |_, _| false);
        for command in [
            "SET a b EX 1",
            "PEXPIRE a 5",
            "SETEX a 1 b",
            "EVAL \"redis.call('expireat', 'a', 1)\" 0",
        ] {
            assert_eq!(
                alone(plan(command, |_| {})),
                Some(Obstacle::Expiry),
                "{command}"
            );
        }
        let expiring = |text: &'static str| {
            plan("SET __key__ __data__", move |plan| {
                plan.groups[0].data.expiry = text.parse().ok()
            })
        };
        assert_eq!(
            [alone(expiring("5s")), alone(expiring("1h"))],
            [Some(Obstacle::Expiry), None]
        );
    }

    #[test]
    fn memory_is_judged_before_the_next_side_starts() {
        assert!(will_fit(1000, 700, 1, 2));
        assert!(!will_fit(1000, 700, 1, 3));
        assert!(!will_fit(1000, 150, 2, 2));
    }
}
