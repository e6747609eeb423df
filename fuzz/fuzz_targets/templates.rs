//! Any command text is refused, or encodes to well-formed RESP that holds exactly its words.
#![no_main]

use respbench::internals::dataset::Datasets;
use respbench::internals::plan::{Layout, Operation, Plan, Prepare, Protocol, Sizes, Source, line};
use respbench::internals::protocol::encode;
use respbench::internals::workload::{Draw, Hints, Outbox, Program, Ticket, prefill};

libfuzzer_sys::fuzz_target!(|text: &str| {
    respbench::internals::plan::secrets::redact(text, &[]);
    respbench::internals::plan::secrets::redact_shell_line(text);
    line::mistyped_placeholder(text);
    assert_eq!(
        line::literal(&line::words(&line::quote(text.as_bytes())).unwrap()[0]),
        Some(text.as_bytes())
    );
    let Ok(operation) = Operation::parse(text) else {
        return;
    };
    let mut plan = Plan::default();
    plan.groups[0].source = Source::mix(vec![operation]);
    let group = &mut plan.groups[0];
    group.data.sizes = Sizes::Range(0, 20);
    group.data.expiry = "1s-99s".parse().ok();
    group.prepare.add(Prepare::Prefill);
    for (protocol, layout) in [
        (Protocol::Resp2, Layout::Single),
        (Protocol::Memcache, Layout::Shards),
    ] {
        (plan.target.protocol, plan.target.layout) = (protocol, layout);
        let Ok(program) = Program::compile(&plan.group(0), &Hints::new(), &Datasets::default())
        else {
            continue;
        };
        for command in &program.commands {
            let (mut out, draw) = (Outbox::default(), Draw::of(Ticket(7)));
            command.template.encode(&draw, &mut out);
            assert!(
                protocol == Protocol::Memcache
                    || out.bytes == encode(protocol, &command.arguments(&draw))
            );
        }
        if protocol == Protocol::Resp2 {
            prefill::plans(&plan.group(0), &Datasets::default())
                .iter()
                .flatten()
                .for_each(|prefill| {
                    drop(
                        Program::compile(
                            &prefill.plan.group(0),
                            &Hints::new(),
                            &Datasets::default(),
                        )
                        .unwrap(),
                    )
                });
        }
    }
});
