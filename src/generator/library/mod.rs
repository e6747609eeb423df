//! Sends a plan's load through a client library, from Tokio tasks, as a service would.

#[cfg(feature = "clients")]
mod client;
#[cfg(feature = "clients")]
mod fred;
#[cfg(feature = "clients")]
mod outages;
#[cfg(feature = "clients")]
mod recorders;
#[cfg(feature = "clients")]
mod redis_rs;
#[cfg(feature = "clients")]
mod runner;
#[cfg(feature = "clients")]
mod task;
#[cfg(all(test, feature = "clients"))]
mod tests;
#[cfg(feature = "clients")]
#[cfg_attr(not(feature = "trace"), path = "trace/absent.rs")]
mod trace;
#[cfg(feature = "clients")]
mod work;

use std::sync::Arc;

use super::RunContext;
use super::load_threads::Generator;
use crate::error::Result;
use crate::plan::clients::Library;

/// The threads that run the plan's library, or `None` if the engine's own workers send the load.
pub fn generators(context: &Arc<RunContext>) -> Result<Option<Vec<Generator>>> {
    match context.plan.clients.as_ref().filter(|clients| clients.library != Library::Raw) {
        None => Ok(None),
        #[cfg(feature = "clients")]
        Some(clients) => Ok(Some(vec![runner::generator(context.clone(), clients.clone())])),
        #[cfg(not(feature = "clients"))]
        Some(_) => Err(crate::error::Error::Usage("this build has no client libraries".into())),
    }
}
