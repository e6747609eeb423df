//! A small blocking RESP client that shares no code with respbench.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::PATIENCE;

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Null,
    /// Also RESP3's doubles, booleans and big numbers, as written.
    Simple(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    /// Also RESP3's sets and pushes, and its maps as key, value, key, value.
    Array(Vec<Reply>),
}

impl Reply {
    pub fn read(from: &mut impl BufRead) -> io::Result<Reply> {
        let mut line = String::new();
        from.read_line(&mut line)?;
        let line = line
            .strip_suffix("\r\n")
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let (kind, rest) = line.split_at_checked(1).ok_or(io::ErrorKind::InvalidData)?;
        let number = || rest.parse::<i64>().map_err(io::Error::other);
        Ok(match kind {
            "_" => Reply::Null,
            "$" | "*" if rest == "-1" => Reply::Null,
            "+" | "," | "#" | "(" => Reply::Simple(rest.into()),
            "-" => Reply::Error(rest.into()),
            ":" => Reply::Integer(number()?),
            "$" | "=" => {
                let mut body = vec![0; number()? as usize + 2];
                from.read_exact(&mut body)?;
                assert_eq!(body.split_off(body.len() - 2), b"\r\n");
                Reply::Bulk(body)
            }
            "*" | "~" | ">" | "%" => {
                let items = number()? * if kind == "%" { 2 } else { 1 };
                Reply::Array(
                    (0..items)
                        .map(|_| Reply::read(from))
                        .collect::<io::Result<_>>()?,
                )
            }
            _ => return Err(io::Error::other(format!("not RESP: {line}"))),
        })
    }

    #[track_caller]
    pub fn text(&self) -> String {
        match self {
            Reply::Simple(text) => text.clone(),
            Reply::Bulk(bytes) => String::from_utf8_lossy(bytes).into(),
            Reply::Integer(number) => number.to_string(),
            other => panic!("expected text, got {other:?}"),
        }
    }

    /// An integer, or a string that holds one.
    #[track_caller]
    pub fn integer(&self) -> i64 {
        self.text()
            .parse()
            .unwrap_or_else(|_| panic!("expected a number, got {self:?}"))
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self {
            Reply::Array(items) => items,
            other => panic!("expected an array, got {other:?}"),
        }
    }
}

pub fn encode(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    bytes.extend(words.iter().flat_map(bulk));
    bytes
}

pub fn bulk(body: impl AsRef<[u8]>) -> Vec<u8> {
    [
        format!("${}\r\n", body.as_ref().len()).as_bytes(),
        body.as_ref(),
        b"\r\n",
    ]
    .concat()
}

pub struct Client {
    stream: BufReader<TcpStream>,
}

impl Client {
    pub fn connect(port: u16) -> Client {
        Client::connect_to("127.0.0.1", port)
    }

    pub fn connect_to(host: &str, port: u16) -> Client {
        let stream = TcpStream::connect((host, port)).expect("cannot connect");
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Client {
            stream: BufReader::new(stream),
        }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.stream.get_mut().write_all(bytes).expect("cannot send");
    }

    pub fn receive(&mut self) -> Reply {
        Reply::read(&mut self.stream).expect("no reply")
    }

    /// All that the server sends until it hangs up.
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        self.stream
            .read_to_end(&mut bytes)
            .expect("the server did not hang up");
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Reply {
        self.send(&encode(words));
        self.receive()
    }

    /// Sends a command written as in a shell, and returns any reply, an error too.
    pub fn ask(&mut self, line: &str) -> Reply {
        self.call(&shlex::split(line).expect("unbalanced quotes"))
    }

    /// Like `ask`, but an error fails the test.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Reply {
        let reply = self.ask(line);
        assert!(!matches!(reply, Reply::Error(_)), "{line}: {reply:?}");
        reply
    }

    /// One field of `INFO all`.
    pub fn info(&mut self, field: &str) -> Option<String> {
        let info = self.run("INFO all").text();
        info.lines()
            .find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.into()))
    }

    #[track_caller]
    pub fn info_number(&mut self, field: &str) -> u64 {
        self.info(field)
            .unwrap_or_else(|| panic!("INFO lacks {field}"))
            .parse()
            .unwrap()
    }

    /// How often the server ran `command`, by its commandstats.
    pub fn calls(&mut self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{}", command.to_lowercase()));
        stats.map_or(0, |stats| {
            stats.split([',', '=']).nth(1).unwrap().parse().unwrap()
        })
    }

    pub fn dbsize(&mut self) -> u64 {
        self.run("DBSIZE").integer() as u64
    }

    /// The keys that match `pattern`, sorted.
    pub fn keys(&mut self, pattern: &str) -> Vec<String> {
        let mut keys: Vec<_> = self
            .call(&["KEYS", pattern])
            .items()
            .iter()
            .map(Reply::text)
            .collect();
        keys.sort();
        keys
    }
}
