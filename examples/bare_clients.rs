//! The INCR loop of `respbench clients` with nothing recorded, to show what recording costs.
//!
//!     cargo run --release --example bare_clients -- fred|redis-rs-bb8 PORT TASKS POOL REQUESTS THREADS
//!
//! It prints commands a second. Timeouts and TCP_NODELAY are set as respbench sets them.

use std::error::Error;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fred::prelude::{Builder, ClientLike, Config, KeysInterface, ServerConfig};
use redis::IntoConnectionInfo;
use redis::io::tcp::TcpSettings;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const USAGE: &str = "usage: bare_clients fred|redis-rs-bb8 PORT TASKS POOL REQUESTS THREADS";
const TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the tasks, each with a key of its own and a way to ask whether any work is left.
async fn race<F>(tasks: u64, requests: u64, task: impl Fn(String, Work) -> F) -> Result<f64>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (work, start) = (
        Work {
            taken: Arc::default(),
            requests,
        },
        Instant::now(),
    );
    let key = |number| format!("task:{:012x}:{number:012}", std::process::id());
    let handles: Vec<_> = (0..tasks)
        .map(|number| tokio::spawn(task(key(number), work.clone())))
        .collect();
    for handle in handles {
        handle.await??;
    }
    Ok(requests as f64 / start.elapsed().as_secs_f64())
}

#[derive(Clone)]
struct Work {
    taken: Arc<AtomicU64>,
    requests: u64,
}

impl Work {
    fn take(&self) -> bool {
        self.taken.fetch_add(1, Relaxed) < self.requests
    }
}

async fn with_fred(port: u16, tasks: u64, size: u32, requests: u64) -> Result<f64> {
    let server = ServerConfig::new_centralized("127.0.0.1", port);
    let pool = Builder::from_config(Config {
        server,
        ..Config::default()
    })
    .with_connection_config(|connection| connection.tcp.nodelay = Some(true))
    .with_performance_config(|performance| performance.default_command_timeout = TIMEOUT)
    .build_pool(size as usize)?;
    pool.init().await?;
    race(tasks, requests, |key, work| {
        let (pool, key) = (pool.clone(), fred::types::Key::from(key));
        async move {
            while work.take() {
                let _: i64 = pool.next().incr(&key).await?;
            }
            Ok(())
        }
    })
    .await
}

async fn with_bb8(port: u16, tasks: u64, size: u32, requests: u64) -> Result<f64> {
    let info = ("127.0.0.1", port).into_connection_info()?;
    let client =
        redis::Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    let builder = bb8::Pool::builder()
        .max_size(size)
        .min_idle(size)
        .connection_timeout(TIMEOUT);
    let pool = builder.test_on_check_out(false).build(client).await?;
    race(tasks, requests, |key, work| {
        let pool = pool.clone();
        async move {
            while work.take() {
                let mut connection = pool.get().await?;
                connection.set_response_timeout(TIMEOUT);
                let _: i64 = redis::cmd("INCR")
                    .arg(&key)
                    .query_async(&mut *connection)
                    .await?;
            }
            Ok(())
        }
    })
    .await
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [library, port, tasks, pool, requests, threads] = &arguments[..] else {
        return Err(USAGE.into());
    };
    let (port, tasks, pool, requests) = (
        port.parse()?,
        tasks.parse()?,
        pool.parse()?,
        requests.parse()?,
    );
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads.parse()?)
        .enable_all()
        .build()?;
    let rate = match library.as_str() {
        "fred" => runtime.block_on(with_fred(port, tasks, pool, requests))?,
        "redis-rs-bb8" => runtime.block_on(with_bb8(port, tasks, pool, requests))?,
        _ => return Err(USAGE.into()),
    };
    Ok(writeln!(std::io::stdout(), "{rate:.0}")?)
}
