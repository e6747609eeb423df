use crate::plan::drill::Audit;
use crate::plan::*;

fn valid() -> Plan {
    Plan::of(Group {
        source: Source::mix(vec![Operation::parse("GET __key__").unwrap()]),
        ..Group::default()
    })
}

fn spawn(plan: &mut Plan) -> &mut Spawn {
    plan.target.spawn.insert(Spawn {
        command: "redis-server".into(),
        ..Spawn::default()
    })
}

fn name_groups(plan: &mut Plan, names: impl Iterator<Item = usize>) {
    let named = |number: usize| Group {
        name: number.to_string(),
        ..plan.groups[0].clone()
    };
    plan.groups = names.map(named).collect();
    plan.group_defaults = Some(Default::default());
}

#[test]
fn a_plan_that_no_flags_could_give_is_refused() {
    type Change = fn(&mut Plan);
    let cases: [(Change, &str); 17] = [
        (|plan| plan.groups.clear(), "nothing to send"),
        (|plan| plan.groups.push(Group::default()), "need names"),
        (|plan| name_groups(plan, 0..101), "more than 100 groups"),
        (|plan| name_groups(plan, [7, 7].into_iter()), "called '7'"),
        (|plan| plan.part = Some(Part::nth(2, 2)), "no part 3/2"),
        (|plan| spawn(plan).nodes = 0, "--spawn-nodes"),
        (|plan| spawn(plan).replicas = 11, "--spawn-replicas"),
        (
            |plan| spawn(plan).down_after = Some(Span::ZERO),
            "--down-after",
        ),
        (
            |plan| {
                plan.drill.audit = Some(Audit {
                    rate: 0.0,
                    wait: None,
                })
            },
            "--audit-rate",
        ),
        (
            |plan| plan.groups[0].operations_mut()[0].weight = u64::MAX,
            "--weight",
        ),
        (
            |plan| plan.groups[0].data.keys.hit_rate = Some(2.0),
            "--hit-rate",
        ),
        (
            |plan| plan.groups[0].data.sizes = Sizes::Fixed(1 << 30),
            "--value-size",
        ),
        (|plan| plan.groups[0].data.dataset.top = Some(0), "--top"),
        (
            |plan| plan.groups[0].source = Source::Recording(Replay::default()),
            "needs a file",
        ),
        (
            |plan| {
                plan.groups[0].schedule = Schedule::Recorded {
                    speed: 1.0,
                    mean_rate: None,
                }
            },
            "goes with a recording",
        ),
        (
            |plan| plan.groups[0].receivers = Some(Receivers::Subscribers(Subscribers::default())),
            "--subscribers",
        ),
        (
            |plan| {
                plan.groups[0].generator = Generator::Raw(Clients {
                    pool: 3,
                    ..Clients::default()
                })
            },
            "set by --pool",
        ),
    ];
    assert_eq!(valid().validate(), Ok(()));
    for (change, cause) in cases {
        let mut plan = valid();
        change(&mut plan);
        let refusal = plan.validate().unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
