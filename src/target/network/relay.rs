//! A thread that accepts connections on loopback, and passes their bytes through a simulated network to real servers.
//! It ends with this process, so it can leave nothing behind.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Arc, Mutex};

use mio::{Token, Waker};
use slab::Slab;
use socket2::Socket;

use super::poller::Poller;
use super::port::Port;
use super::simulation::{CutWatch, Simulation};
use super::stream::Stream;
use crate::plan::Span;
use crate::results::Latencies;
use crate::system::clock::{Clock, Instant};
use crate::system::{lock, raise_open_file_limit};
use crate::target::topology::Endpoint;

/// A connection's two ports have the tokens `2 * number` and `2 * number + 1`. A listener's token is this plus its index.
const FIRST_LISTENER: usize = usize::MAX / 2;
const WAKER: Token = Token(usize::MAX - 1);
/// The kernel lowers this to its own limit.
const LISTEN_BACKLOG: i32 = 65_535;
/// Reading the thread's CPU time takes a system call, so that is done only this often.
const CPU_READING_PERIOD: Span = Span::millis(5);

/// Where the connections to one of the relay's addresses lead.
#[derive(Debug, Clone)]
pub struct Route {
    pub destination: Endpoint,
    /// The node that listens at the destination. That may be the node's cluster bus, so the two can differ.
    pub node: Endpoint,
    /// The address from which that node opens its own connections, if the relay carries those too.
    pub node_source: Option<IpAddr>,
}

/// How hard a relay had to work.
#[derive(Debug, Default)]
pub struct RelayUsage {
    /// How long after they were due the relay passed bytes on.
    pub lateness: Latencies,
    pub cpu_time: Span,
}

/// Dropping a relay closes its listeners and connections.
pub struct Relay {
    pub simulation: Arc<Simulation>,
    usage: Arc<Mutex<RelayUsage>>,
    /// The thread ends when it wakes and finds this sender dropped.
    new_listeners: Option<Sender<(Socket, Route)>>,
    waker: Waker,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Relay {
    /// Starts the relay's thread, which first calls `on_start`. A relay that `is_exact` spins in order to keep its times.
    pub fn start(
        simulation: Arc<Simulation>,
        is_exact: bool,
        on_start: impl FnOnce() + Send + 'static,
    ) -> io::Result<Relay> {
        // Each connection takes two more files here. If the limit cannot be raised, a few connections still fit.
        let _ = raise_open_file_limit();
        let poller = Poller::new(is_exact)?;
        let waker = Waker::new(poller.registry(), WAKER)?;
        let (sender, new_listeners) = channel();
        let usage = Arc::<Mutex<RelayUsage>>::default();
        let mut forwarder = Forwarder {
            simulation: simulation.clone(),
            usage: usage.clone(),
            poller,
            new_listeners,
            listeners: Vec::new(),
            connections: Slab::new(),
            cuts: CutWatch::default(),
        };
        let thread = std::thread::Builder::new()
            .name("relay".into())
            .spawn(move || {
                on_start();
                // A failure closes every connection, which their owners then report.
                let _ = forwarder.run();
            })?;
        Ok(Relay {
            simulation,
            usage,
            new_listeners: Some(sender),
            waker,
            thread: Some(thread),
        })
    }

    /// Listens at this address, and returns it with the port that the kernel chose if it had none.
    pub fn listen(&self, address: SocketAddr, route: Route) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address)?;
        let address = listener.local_addr()?;
        let socket = Socket::from(listener);
        socket.listen(LISTEN_BACKLOG)?;
        socket.set_nonblocking(true)?;
        if let Some(sender) = &self.new_listeners {
            sender
                .send((socket, route))
                .map_err(|_| ErrorKind::BrokenPipe)?;
        }
        self.waker.wake()?;
        Ok(address)
    }

    /// What the relay has done since this was last called.
    pub fn take_usage(&self) -> RelayUsage {
        std::mem::take(&mut lock(&self.usage))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.new_listeners = None;
        // The thread also wakes by itself within a second.
        let _ = self.waker.wake();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct Connection {
    route: Route,
    /// The node that opened the connection, if it is known.
    opener: Option<Endpoint>,
    /// The port towards the side that opened the connection.
    near: Port,
    /// The port towards the destination. It is not opened while the connection is cut.
    far: Option<Port>,
    outward: Stream,
    back: Stream,
    is_cut: bool,
}

impl Connection {
    fn follow_cuts(&mut self, cuts: &CutWatch, now: Instant) {
        let mut nodes = self.opener.iter().chain([&self.route.node]);
        self.is_cut = nodes.any(|node| cuts.is_cut_off(node));
        self.outward.set_cut(self.is_cut, now);
        self.back.set_cut(self.is_cut, now);
    }
}

/// The state of the relay's thread.
struct Forwarder {
    simulation: Arc<Simulation>,
    usage: Arc<Mutex<RelayUsage>>,
    poller: Poller,
    new_listeners: Receiver<(Socket, Route)>,
    listeners: Vec<(Socket, Route)>,
    connections: Slab<Connection>,
    cuts: CutWatch,
}

impl Forwarder {
    fn run(&mut self) -> io::Result<()> {
        let (mut cpu_time, mut cpu_read_at) = (self.poller.working_time(), Instant::ZERO);
        let mut ready = Vec::new();
        loop {
            self.poller
                .wait(Clock::SYSTEM.now() + self.cuts.longest_sleep())?;
            let now = Clock::SYSTEM.now();
            if !self.take_new_listeners()? {
                return Ok(());
            }
            if self.cuts.update(&self.simulation) {
                for (number, connection) in &mut self.connections {
                    connection.follow_cuts(&self.cuts, now);
                    self.poller.wake_at(number, now);
                }
            }
            for event in self.poller.events().filter(|event| event.token() != WAKER) {
                let Token(token) = event.token();
                match (self.connections.get_mut(token / 2), token % 2) {
                    (Some(connection), 0) => connection.near.note(event),
                    (Some(Connection { far: Some(far), .. }), _) => far.note(event),
                    _ => {}
                }
                ready.push(token);
            }
            for token in ready.drain(..) {
                match token.checked_sub(FIRST_LISTENER) {
                    Some(listener) => self.accept(listener),
                    None => self.serve(token / 2),
                }
            }
            // A connection that always has work is due again at once, so the sockets are polled in between.
            let now = Clock::SYSTEM.now();
            while let Some(number) = self.poller.take_wakeup(now) {
                self.serve(number);
            }
            if now - cpu_read_at >= CPU_READING_PERIOD {
                let earlier = std::mem::replace(&mut cpu_time, self.poller.working_time());
                let mut usage = lock(&self.usage);
                usage.cpu_time = usage.cpu_time + (cpu_time - earlier);
                cpu_read_at = now;
            }
        }
    }

    /// Returns false once the relay has been dropped.
    fn take_new_listeners(&mut self) -> io::Result<bool> {
        loop {
            match self.new_listeners.try_recv() {
                Ok((socket, route)) => {
                    self.poller
                        .register(&socket, Token(FIRST_LISTENER + self.listeners.len()))?;
                    self.listeners.push((socket, route));
                }
                Err(cause) => return Ok(cause == TryRecvError::Empty),
            }
        }
    }

    fn accept(&mut self, listener: usize) {
        loop {
            let (socket, peer) = match self.listeners[listener].0.accept() {
                Ok(accepted) => accepted,
                Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => continue,
                Err(_) => return,
            };
            let number = self.connections.vacant_key();
            let Ok(near) = Port::accepted(socket, &self.poller, Token(2 * number)) else {
                continue;
            };
            let source = peer.as_socket().map(|peer| peer.ip());
            let mut routes = self.listeners.iter().map(|(_, route)| route);
            let opener = routes.find(|route| source.is_some() && route.node_source == source);
            let (outward, back) = self.simulation.streams_for_relay();
            let mut connection = Connection {
                route: self.listeners[listener].1.clone(),
                opener: opener.map(|route| route.node.clone()),
                near,
                far: None,
                outward,
                back,
                is_cut: false,
            };
            connection.follow_cuts(&self.cuts, Clock::SYSTEM.now());
            self.connections.insert(connection);
            self.serve(number);
        }
    }

    /// Moves a connection's bytes as far as they may go now, and closes it if it has ended.
    fn serve(&mut self, number: usize) {
        let Some(connection) = self.connections.get_mut(number) else {
            return;
        };
        let Connection {
            near,
            far,
            outward,
            back,
            ..
        } = connection;
        let now = Clock::SYSTEM.now();
        near.receive(outward, &mut self.poller, now);
        // A connection that was given up during a cut would never have been opened on a real network.
        let mut is_open = far.is_some() || !(connection.is_cut && outward.is_closed());
        if far.is_none() && !connection.is_cut {
            *far = Port::connect(
                &connection.route.destination,
                back,
                &self.poller,
                Token(2 * number + 1),
                now,
            );
        }
        let mut next = Instant::NEVER;
        let record = |lateness| lock(&self.usage).lateness.record(lateness, 1);
        if let Some(far) = far {
            far.receive(back, &mut self.poller, now);
            is_open &= far.deliver(outward, Clock::SYSTEM.now(), record);
            next = far.next_receive(back).min(far.next_delivery(outward));
        }
        is_open &= near.deliver(back, Clock::SYSTEM.now(), record);
        if !is_open {
            self.connections.remove(number);
            return;
        }
        let next = next
            .min(near.next_receive(outward))
            .min(near.next_delivery(back));
        self.poller.wake_at(number, next.max(now + Span(1)));
    }
}
