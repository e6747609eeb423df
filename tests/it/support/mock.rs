//! A RESP server that records each command and does what a closure says.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Reply;
use super::client::bulk;

#[derive(Debug, Clone)]
pub struct Request {
    /// Connections are numbered from 0 as they are accepted.
    pub connection: usize,
    pub words: Vec<Vec<u8>>,
    pub inline: bool,
}

impl Request {
    /// The command's name in capitals.
    pub fn name(&self) -> String {
        self.word(0).to_uppercase()
    }

    /// Empty if there is no such word.
    pub fn word(&self, index: usize) -> String {
        self.words
            .get(index)
            .map(|word| String::from_utf8_lossy(word).into())
            .unwrap_or_default()
    }

    /// The words joined by spaces.
    pub fn line(&self) -> String {
        String::from_utf8_lossy(&self.words.join(&b' ')).into()
    }
}

#[derive(Debug, Clone)]
pub enum Action {
    Send(Vec<u8>),
    Sleep(Duration),
    /// Answers nothing, and reads on.
    Ignore,
    Close,
    Each(Vec<Action>),
}

impl Action {
    pub fn raw(bytes: impl AsRef<[u8]>) -> Action {
        Action::Send(bytes.as_ref().into())
    }

    pub fn ok() -> Action {
        Action::raw("+OK\r\n")
    }

    pub fn error(text: &str) -> Action {
        Action::raw(format!("-{text}\r\n"))
    }

    pub fn bulk(body: impl AsRef<[u8]>) -> Action {
        Action::Send(bulk(body))
    }

    pub fn after(self, delay: Duration) -> Action {
        Action::Each(vec![Action::Sleep(delay), self])
    }

    /// What a small server would answer: it has a value for every key and tells nothing of itself.
    pub fn usual(request: &Request) -> Action {
        match request.name().as_str() {
            "PING" => Action::raw("+PONG\r\n"),
            "GET" => Action::bulk("value"),
            "HELLO" => Action::raw("%1\r\n$5\r\nproto\r\n:3\r\n"),
            "INFO" | "CONFIG" | "COMMAND" | "CLUSTER" | "TIME" => {
                Action::error("ERR unknown command")
            }
            _ => Action::ok(),
        }
    }

    fn perform(self, stream: &mut TcpStream) -> io::Result<()> {
        match self {
            Action::Send(bytes) => stream.write_all(&bytes)?,
            Action::Sleep(time) => thread::sleep(time),
            Action::Ignore => {}
            Action::Close => stream.shutdown(Shutdown::Both)?,
            Action::Each(actions) => actions
                .into_iter()
                .try_for_each(|action| action.perform(stream))?,
        }
        Ok(())
    }
}

/// Each connection has a thread, which reads nothing while it writes or sleeps.
pub struct Mock {
    port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    stopping: Arc<AtomicBool>,
    acceptor: Option<JoinHandle<()>>,
}

impl Mock {
    pub fn start(script: impl Fn(&Request) -> Action + Send + Sync + 'static) -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut mock = Mock {
            port,
            requests: Arc::default(),
            stopping: Arc::default(),
            acceptor: None,
        };
        let (requests, stopping) = (mock.requests.clone(), mock.stopping.clone());
        let respond = Arc::new(move |request: Request| {
            requests.lock().unwrap().push(request.clone());
            script(&request)
        });
        mock.acceptor = Some(thread::spawn(move || {
            let mut accepted = Vec::new();
            for stream in listener
                .incoming()
                .take_while(|_| !stopping.load(Ordering::SeqCst))
                .flatten()
            {
                let (connection, respond) = (accepted.len(), respond.clone());
                let stream = Arc::new(stream);
                accepted.push(Arc::downgrade(&stream));
                thread::spawn(move || serve(&stream, connection, &*respond));
            }
            for stream in accepted.iter().filter_map(|stream| stream.upgrade()) {
                let _ = stream.shutdown(Shutdown::Both);
            }
        }));
        mock
    }

    /// Gives [`Action::usual`] to everything.
    pub fn usual() -> Mock {
        Mock::start(Action::usual)
    }

    /// Follows `script` for the command `name`, and gives [`Action::usual`] to the others.
    pub fn on(
        name: &'static str,
        script: impl Fn(&Request) -> Action + Send + Sync + 'static,
    ) -> Mock {
        Mock::start(move |request| {
            if request.name() == name {
                script(request)
            } else {
                Action::usual(request)
            }
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Everything received so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The requests for the command `name`, in capitals.
    pub fn named(&self, name: &str) -> Vec<Request> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.name() == name)
            .cloned()
            .collect()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        // One last connection wakes the acceptor.
        if let (Ok(_), Some(acceptor)) = (
            TcpStream::connect(("127.0.0.1", self.port)),
            self.acceptor.take(),
        ) {
            let _ = acceptor.join();
        }
    }
}

fn serve(
    stream: &TcpStream,
    connection: usize,
    respond: &dyn Fn(Request) -> Action,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut writer) = (BufReader::new(stream), stream.try_clone()?);
    while let Some(&first) = reader.fill_buf()?.first() {
        let inline = first != b'*';
        let words = if inline {
            let mut line = String::new();
            reader.read_line(&mut line)?;
            line.split_whitespace().map(Vec::from).collect()
        } else {
            let bytes = |word: &Reply| match word {
                Reply::Bulk(bytes) => bytes.clone(),
                other => panic!("a request holds {other:?}"),
            };
            Reply::read(&mut reader)?
                .items()
                .iter()
                .map(bytes)
                .collect()
        };
        respond(Request {
            connection,
            words,
            inline,
        })
        .perform(&mut writer)?;
    }
    Ok(())
}
