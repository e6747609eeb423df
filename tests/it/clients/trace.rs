//! Spans reach stdout or a collector, and a missing collector costs only a warning.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Sender, channel};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::Value;

use super::{LIBRARIES, clients};
use crate::support::binary::warnings;
use crate::support::{Port, Redis};

/// Serves one connection as a collector does.
fn collect(mut stream: TcpStream, exports: &Sender<ExportTraceServiceRequest>) {
    let mut reader = BufReader::new(stream.try_clone().unwrap());
    loop {
        let lines = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .map(|line| line.to_lowercase());
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(length) = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "))
        else {
            return;
        };
        assert_eq!(head[0], "post /v1/traces http/1.1");
        assert!(
            head.iter()
                .any(|line| line == "content-type: application/x-protobuf")
        );
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        exports
            .send(ExportTraceServiceRequest::decode(&body[..]).unwrap())
            .unwrap();
        stream
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
    }
}

#[test]
fn the_export_decodes_with_the_official_types() {
    let (redis, listener) = (Redis::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let trace = format!(
        "-n 200 --threads 2 --trace otlp=http://{}",
        listener.local_addr().unwrap()
    );
    let (sender, exports) = channel();
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|stream| collect(stream, &sender))
    });
    for library in LIBRARIES {
        let run = clients(library, &trace)
            .port(redis.port())
            .run()
            .succeeds()
            .only_run();
        let resources: Vec<_> = exports
            .try_iter()
            .flat_map(|export| export.resource_spans)
            .collect();
        assert!(format!("{:?}", resources[0].resource).contains("respbench"));
        let spans: Vec<_> = resources
            .iter()
            .flat_map(|part| &part.scope_spans)
            .flat_map(|scope| &scope.spans)
            .collect();
        assert_eq!(
            run["notes"][0].as_str().unwrap().replace(',', ""),
            format!("Exported {} spans and dropped 0.", spans.len())
        );

        let ours: Vec<_> = spans.iter().filter(|span| span.name == "incr").collect();
        assert_eq!(ours.len(), 200);
        assert!(
            ours.iter()
                .all(|span| span.end_time_unix_nano > span.start_time_unix_nano)
        );
        let within_ours = spans.iter().filter(|span| {
            ours.iter()
                .any(|parent| parent.span_id == span.parent_span_id)
        });
        let expected = if library == "fred" && cfg!(feature = "partial-tracing") {
            200
        } else {
            0
        };
        assert_eq!(
            within_ours
                .filter(|span| span.name == "fred.command")
                .count(),
            expected
        );
        assert_eq!(
            run["environment"]["library"]["tracing-feature"] == "full-tracing",
            cfg!(feature = "full-tracing")
        );
    }
}

#[test]
fn stdout_gets_a_line_for_each_span() {
    let redis = Redis::start();
    let output = clients("redis-rs", "-n 50 --trace stdout")
        .port(redis.port())
        .run()
        .succeeds();
    let spans = output
        .stdout
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    assert_eq!(
        spans
            .filter(|span| span["name"] == "incr" && span["duration_us"].is_f64())
            .count(),
        50
    );
}

#[test]
fn an_absent_or_silent_collector_only_warns() {
    let (redis, absent, silent) = (
        Redis::start(),
        Port::reserve(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    for port in [absent.number, silent.local_addr().unwrap().port()] {
        let command = clients(
            "redis-rs",
            &format!("-n 5000 --trace otlp=http://127.0.0.1:{port}"),
        );
        let run = command.port(redis.port()).run().succeeds().only_run();
        assert_eq!(run["ledger"]["ok"], 5000);
        assert!(warnings(&run).contains(&"tracing"));
        assert_eq!(run["notes"][0], "Exported 0 spans and dropped 5,000.");
    }
}
