//! Closing and dropping a driver while the kernel still holds its sends and receives.

use std::io::{ErrorKind, Read};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::dataset::Datasets;
use crate::generator::native::worker::Generated;
use crate::generator::{GroupContext, Pass, assignments};
use crate::plan::{Address, Group, Load, Operation, Plan, Sizes, Source, Span};
use crate::target::topology::{Endpoint, Topology};
use crate::workload::{Hints, Program};

const CONNECTIONS: usize = 8;
const VALUE_BYTES: u64 = 32 << 20;

/// A worker whose every connection is stuck in the middle of a send to a server that never reads.
fn blocked(io: Io, timeout: Span) -> (Box<dyn Driver<Generated>>, Worker<Generated>, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut plan = Plan::of(Group {
        load: Load {
            connections: CONNECTIONS as u32,
            timeout,
            ..Load::default()
        },
        ..Group::default()
    });
    plan.groups[0].source = Source::mix(vec![Operation::parse("SET a __data__").unwrap()]);
    (plan.groups[0].data.sizes, plan.groups[0].data.contents) =
        (Sizes::Fixed(VALUE_BYTES), crate::plan::Contents::Constant);
    let topology = Topology::single(
        Address::default(),
        Endpoint::Tcp(listener.local_addr().unwrap()),
    );
    let program = Program::compile(&plan.group(0), &Hints::new(), &Datasets::default()).unwrap();
    let context = Arc::new(GroupContext::alone(plan, program, None, topology).unwrap());
    let assignment = assignments(&context, 1).remove(0);
    let mut worker = Worker::new(context, assignment, Clock::SYSTEM.now());
    let mut driver = open(io, CONNECTIONS).unwrap().0;
    while !worker.is_finished() {
        driver.run_once(&mut worker, Clock::SYSTEM).unwrap();
    }
    worker.begin(Pass {
        start: Clock::SYSTEM.now(),
        requests: Some(CONNECTIONS as u64),
        ..Pass::default()
    });
    (0..5).for_each(|_| driver.run_once(&mut worker, Clock::SYSTEM).unwrap());
    (driver, worker, listener)
}

/// Each connection must end, having carried an undamaged start of its command and no more.
fn assert_all_cut_off(listener: &TcpListener) {
    let header = format!("*3\r\n$3\r\nSET\r\n$1\r\na\r\n${VALUE_BYTES}\r\n");
    for stream in listener.incoming().take(CONNECTIONS) {
        let (mut stream, mut bytes) = (stream.unwrap(), Vec::new());
        stream
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        let outcome = stream.read_to_end(&mut bytes).map_err(|cause| cause.kind());
        assert!(
            matches!(outcome, Ok(_) | Err(ErrorKind::ConnectionReset)),
            "{outcome:?}"
        );
        let value = bytes.strip_prefix(header.as_bytes()).unwrap();
        assert!(value.len() < VALUE_BYTES as usize && value == vec![b'x'; value.len()]);
    }
}

fn drivers() -> &'static [Io] {
    let has_uring = cfg!(target_os = "linux") && std::env::var_os("RESPBENCH_NO_URING").is_none();
    if has_uring {
        &[Io::Uring, Io::Poll]
    } else {
        &[Io::Poll]
    }
}

#[test]
fn dropping_a_driver_cancels_what_is_in_flight() {
    for &io in drivers() {
        let (driver, worker, listener) = blocked(io, Span::seconds(60));
        drop((worker, driver));
        assert_all_cut_off(&listener);
    }
}

#[test]
fn a_timeout_cancels_a_blocked_send() {
    for &io in drivers() {
        let (mut driver, mut worker, listener) = blocked(io, Span::seconds(1));
        while !worker.is_finished() {
            driver.run_once(&mut worker, Clock::SYSTEM).unwrap();
        }
        driver.run_once(&mut worker, Clock::SYSTEM).unwrap();
        let lost: u64 = std::iter::from_fn(|| worker.poll_slice())
            .map(|slice| slice.recorders[0].operations[0].lost)
            .sum();
        assert_eq!(lost, CONNECTIONS as u64);
        assert_all_cut_off(&listener);
    }
}
