//! Doing less work is not winning.

use respbench::internals::experiment::{compare, regression};
use respbench::internals::plan::{Plan, Spawn};
use respbench::internals::results::answers::{Figure, Verdict};
use respbench::internals::results::server::ServerStats;
use respbench::internals::results::{Comparison, ResultFile};

use super::compare::{at_speed, sides, within};
use super::model::{Model, served, trials};
use crate::support::binary::warnings;
use crate::support::{Redis, respbench};

const CACHE: &str = "--spawn 'redis-server --maxmemory-policy allkeys-lru' -t get --prefill -r 5k -d 4kb -n 2000 -c 4";

fn row(file: &ResultFile, figure: Figure) -> &Comparison {
    file.comparisons
        .iter()
        .find(|row| row.figure() == figure)
        .unwrap()
}

fn figures_of_a_plain_load() -> impl Iterator<Item = Figure> {
    use Figure::*;
    let of_other_loads = [
        QueueP99,
        DeliveryP50,
        DeliveryP99,
        Outage,
        LostWrites,
        Recall,
        BuildTime,
        IndexMemory,
        ServerTime,
        PeakRss,
        Fragmentation,
        CopyOnWrite,
        ForkTime,
    ];
    Figure::ALL
        .iter()
        .copied()
        .filter(move |figure| !of_other_loads.contains(figure) && !figure.is_occasional())
}

#[test]
fn a_cache_that_misses_wins_nothing_and_fails_the_gate() {
    let output =
        respbench("compare --vary server.maxmemory=64mb,4mb --trials 2 --fail-if-worse 99%")
            .line(CACHE)
            .json()
            .run()
            .exits(3)
            .says("against 100.0% on server.maxmemory=64mb")
            .says("warning[unequal-hits]");
    let file: ResultFile = serde_json::from_value(output.json()).unwrap();
    let figures = file.comparisons.iter().map(Comparison::figure);
    // The peak has a row only where memory fell from it, which depends on when the allocator gives memory back.
    assert!(
        figures
            .filter(|&figure| figure != Figure::PeakRss)
            .eq(figures_of_a_plain_load())
    );
    assert!(
        file.comparisons
            .iter()
            .all(|row| row.verdict != Verdict::Better)
    );
    assert!(row(&file, Figure::HitRate).candidate_value < Some(0.2));
    assert!(row(&file, Figure::Memory).candidate_value < Some(5e6));
    assert!((4096.0..6000.0).contains(&row(&file, Figure::BytesPerKey).baseline_value.unwrap()));
}

#[test]
fn nor_when_only_the_server_knows_its_hits() {
    respbench(
        "compare --vary server.maxmemory=64mb,4mb --trials 2 --fail-if-worse 99% --replies drop",
    )
    .line(CACHE)
    .run()
    .exits(3)
    .says("against 100.0% on server.maxmemory=64mb");
}

#[test]
fn memcached_and_redis_are_compared_by_the_memory_for_each_key_alone() {
    let output = respbench("compare --spawn redis-server --spawn memcached --trials 2")
        .line("-t get --prefill -r 5k -d 1000 -n 100")
        .json()
        .run()
        .succeeds();
    let file: ResultFile = serde_json::from_value(output.json()).unwrap();
    let has = |figure| file.comparisons.iter().any(|row| row.figure() == figure);
    assert!(has(Figure::BytesPerKey) && !has(Figure::Memory));
}

#[test]
fn bytes_for_each_key_are_unknown_where_the_servers_own_needs_would_swamp_them() {
    let bytes_per_key = |keys| {
        let output = respbench("run --spawn redis-server -t get --prefill -d 1000 -n 100")
            .line(keys)
            .json()
            .run()
            .exits(0);
        output.json()["runs"][0]["bytes_per_key"].as_f64()
    };
    assert_eq!(bytes_per_key("-r 100"), None);
    assert!((1000.0..1250.0).contains(&bytes_per_key("-r 5k").unwrap()));
}

#[test]
fn a_cold_cache_that_hits_less_for_being_slower_is_held_only_to_the_limit_on_speed() {
    let regressions = |candidate_hits: f64, evictions| {
        let mut model = Model::new(|plan: &Plan| {
            let side = plan.target.db as usize;
            let mut run = served(plan, [1e6, 0.9e6][side], 100.0);
            let hits = (run.total.ledger.ok as f64 * [0.6, candidate_hits][side]) as u64;
            (run.total.ledger.hits, run.total.ledger.misses) =
                (Some(hits), Some(run.total.ledger.ok - hits));
            run.total.hit_rate = run.total.ledger.hit_rate();
            run.server = Some(ServerStats {
                evictions: Some(evictions),
                ..ServerStats::default()
            });
            run
        });
        let file =
            compare::live(&mut model, &sides(&["GET a"; 2]), trials(2), within(0.03)).unwrap();
        regression::gate(&file.comparisons, regression::Limit::of(0.2))
            .regressions
            .len()
    };
    // With nine tenths of the writes, 40% of misses become 0.4^0.9, or 43.8%.
    assert_eq!(regressions(0.562, 0), 0);
    assert_eq!(regressions(0.55, 0), 1);
    assert_eq!(regressions(0.562, 1), 1);
}

#[test]
fn evicting_is_no_way_to_save_memory() {
    let output = respbench("compare --vary server.maxmemory=64mb,4mb --trials 3")
        .line("--spawn 'redis-server --maxmemory-policy allkeys-lru' -t set -r 5k -d 4kb -n 5000")
        .json()
        .run()
        .succeeds();
    let file: ResultFile = serde_json::from_value(output.json()).unwrap();
    let memory = row(&file, Figure::Memory);
    assert!(memory.high < Some(0.9) && memory.withheld, "{memory:?}");
}

#[test]
fn sides_that_leave_their_data_on_one_server_are_not_compared_by_memory() {
    let redis = Redis::start();
    let tells_memory = |sides: &str| {
        let output = respbench(&format!(
            "compare -p {} -t set -n 1000 --trials 2",
            redis.port()
        ))
        .line(sides)
        .json()
        .run()
        .succeeds();
        let file: ResultFile = serde_json::from_value(output.json()).unwrap();
        file.comparisons
            .iter()
            .any(|row| row.figure() == Figure::Memory)
    };
    assert!(!tells_memory(
        "--side '--db 0 -d 64' --side '--db 1 -d 4KiB'"
    ));
    assert!(tells_memory("--flush --vary value-size=64,4KiB"));
}

#[test]
fn a_cache_that_misses_is_not_the_best_cell_of_a_sweep() {
    let output = respbench("sweep --vary server.maxmemory=4mb,64mb --trials 1")
        .line(CACHE)
        .json()
        .run()
        .succeeds();
    let sweep = serde_json::from_value::<ResultFile>(output.says("not ranked for speed").json())
        .unwrap()
        .sweep
        .unwrap();
    let [small, large] = &sweep.cells[..] else {
        panic!("{sweep:?}")
    };
    assert!(!small.best && small.hit_rate < Some(0.2) && large.hit_rate == Some(1.0));
    assert!(
        figures_of_a_plain_load().all(|figure| large.figure(figure).is_some()),
        "{large:?}"
    );
}

#[test]
fn a_slower_side_saves_no_memory_by_writing_less() {
    let verdict = |figure: Figure, candidate: u64, growth: i64| {
        let mut model = Model::new(|plan: &Plan| {
            let side = plan.target.db as usize;
            let mut run = at_speed(plan, [1.0, 0.5][side]);
            run.server = Some(ServerStats {
                memory_bytes: Some([1000, candidate][side]),
                memory_growth_bytes: Some(growth),
                ..ServerStats::default()
            });
            run.bytes_per_key = run.memory_bytes().map(|bytes| bytes as f64 / 10.0);
            run.plan.target.spawn = Some(Spawn::default());
            run
        });
        let file = compare::live(
            &mut model,
            &sides(&["LPUSH a b"; 2]),
            trials(2),
            within(0.03),
        )
        .unwrap();
        row(&file, figure).verdict
    };
    let per_key = |candidate, growth| verdict(Figure::BytesPerKey, candidate, growth);
    assert_eq!(per_key(1200, 900), Verdict::Inconclusive);
    assert_eq!(per_key(1200, 0), Verdict::Worse);
    assert_eq!(per_key(3000, 900), Verdict::Worse);

    let memory = |candidate, growth| verdict(Figure::Memory, candidate, growth);
    assert_eq!(memory(600, 900), Verdict::Inconclusive);
    assert_eq!(memory(300, 900), Verdict::Better);
    assert_eq!(memory(600, 0), Verdict::Better);
    assert_eq!(memory(1200, 900), Verdict::Worse);
}

#[test]
fn a_cache_that_still_warms_is_named_unless_that_is_expected_or_waited_for() {
    let run = |flags: &str| {
        respbench("run --spawn redis-server --command 'GET __key__ ; SET __key__ x' -r 2k --rate 2k -n 2000")
            .line(flags).json().run().succeeds().only_run()
    };
    assert!(warnings(&run("")).contains(&"still-warming"));

    let expecting = run("--expect still-warming");
    assert!(!warnings(&expecting).contains(&"still-warming"));
    assert!(
        expecting["notes"]
            .to_string()
            .contains("As expected (still-warming)")
    );

    let warm = run("--warmup auto");
    assert!(
        warm["hit_rate"].as_f64() > Some(0.9),
        "{}",
        warm["hit_rate"]
    );
    assert!((1.0..50.0).contains(&warm["warmup_seconds"].as_f64().unwrap()));
}

#[test]
fn a_row_that_cannot_be_cleared_fails_only_on_request() {
    let folder = tempfile::TempDir::new().unwrap();
    let mut speeds = [1.0, 1.2, 0.9].into_iter().cycle();
    let mut model = Model::new(|plan: &Plan| at_speed(plan, speeds.next().unwrap()));
    let file = compare::live(&mut model, &sides(&["GET a"; 2]), trials(4), within(0.03)).unwrap();
    std::fs::write(
        folder.path().join("a.json"),
        serde_json::to_string(&file).unwrap(),
    )
    .unwrap();
    let gate = |flags: &str| {
        respbench("compare a.json")
            .line(flags)
            .current_dir(&folder)
            .run()
    };
    gate("--fail-if-worse 5% --title 'Release <check>'")
        .succeeds()
        .says("no regression is proven")
        .says("Release <check>");
    gate("--fail-if-worse 5% --fail-if-unsure")
        .exits(3)
        .says("not cleared");
    gate("--fail-if-unsure").exits(2).says("--fail-if-worse");
}
