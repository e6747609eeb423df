//! `--prometheus`: serves a run's counters and histograms over HTTP while it lasts.

mod metrics;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use metrics::Metrics;

use crate::error::{Result, usage};
use crate::plan::Address;
use crate::report::streams;
use crate::results::{Observer, Progress};

const MAX_SCRAPES_AT_ONCE: usize = 64;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

/// An HTTP server for the metrics, which runs until the process ends.
#[derive(Clone, Default)]
pub struct Exporter(Arc<Mutex<Metrics>>);

/// Parses the value of `--prometheus` into a host and a port. A bare port listens on loopback only.
pub fn address(text: &str) -> Result<(String, u16)> {
    let text = text.trim();
    let address = match text.trim_start_matches(':').parse() {
        Ok(port) => Ok(Address::tcp(&Ipv4Addr::LOCALHOST.to_string(), port)),
        Err(_) => text.parse(),
    };
    match address {
        Ok(Address::Tcp { host, port })
            if !host.contains(['/', '@']) && !text.starts_with("::") =>
        {
            Ok((host, port))
        }
        _ => Err(usage!(
            "--prometheus takes a port, as in 9464, or a host and a port, as in 0.0.0.0:9464"
        )),
    }
}

impl Exporter {
    pub fn start(text: &str) -> Result<Exporter> {
        let (host, port) = address(text)?;
        let exporter = Exporter::default();
        let listen = || {
            let listener = TcpListener::bind((host.as_str(), port))?;
            let (bound, server) = (listener.local_addr()?, exporter.clone());
            thread::Builder::new()
                .name("metrics".into())
                .spawn(move || server.accept(&listener))?;
            io::Result::Ok(bound)
        };
        let bound = listen().map_err(|cause| {
            let address = Address::tcp(&host, port);
            usage!("--prometheus cannot listen on {address}: {cause}; choose another address")
        })?;
        streams::err(&format!("Metrics are at http://{bound}/metrics\n"));
        Ok(exporter)
    }

    fn metrics(&self) -> MutexGuard<'_, Metrics> {
        crate::system::lock(&self.0)
    }

    /// Each scrape has a thread, so that a silent client holds up no other.
    fn accept(&self, listener: &TcpListener) {
        for connection in listener.incoming() {
            match connection {
                Ok(stream) if Arc::strong_count(&self.0) < MAX_SCRAPES_AT_ONCE => {
                    let server = self.clone();
                    // Errors are ignored here, since the scraper reports a failed scrape.
                    let _ = thread::Builder::new().spawn(move || server.answer(&stream));
                }
                Ok(_) => {}
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    }

    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(SCRAPE_TIMEOUT))?;
        stream.set_write_timeout(Some(SCRAPE_TIMEOUT))?;
        let lines = BufReader::new(stream.take(MAX_REQUEST_BYTES)).lines();
        let is_head = |line: &io::Result<String>| !line.as_ref().is_ok_and(String::is_empty);
        let head: Vec<String> = lines.take_while(is_head).collect::<io::Result<_>>()?;
        let mut words = head
            .first()
            .into_iter()
            .flat_map(|line| line.split([' ', '?']));
        let method = words.next();
        let (status, body) = match (method, words.next()) {
            (Some("GET" | "HEAD"), Some("/metrics" | "/")) => ("200 OK", self.metrics().render()),
            (Some("GET" | "HEAD"), _) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
            _ => ("405 Method Not Allowed", "Ask with GET /metrics.\n".into()),
        };
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
            body.len(),
            if method == Some("HEAD") { "" } else { &body }
        );
        stream.write_all(response.as_bytes())
    }
}

impl Observer for Exporter {
    fn observe(&mut self, progress: &Progress) {
        self.metrics().observe(progress);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_named_host_leaves_loopback() {
        for (text, host) in [
            ("9464", "127.0.0.1"),
            (":9464", "127.0.0.1"),
            ("0.0.0.0:9464", "0.0.0.0"),
            ("[::]:9464", "::"),
        ] {
            assert_eq!(address(text), Ok((host.into(), 9464)));
        }
        for text in ["", "localhost", "70000", "-1", "http://a:1", "unix:///a"] {
            assert!(address(text).is_err(), "{text}");
        }
    }
}
