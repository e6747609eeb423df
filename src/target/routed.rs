//! A blocking client that follows a cluster's MOVED and ASK redirects.

use std::time::Duration;

use super::Servers;
use super::client::{Client, KeepWaiting, NoReply};
use crate::error::Error;
use crate::plan::{Layout, Target};
use crate::protocol::Value;
use crate::results::ErrorKind;

/// A slot that is moving takes a MOVED and then an ASK, and the nodes may disagree for a moment.
const MAX_REDIRECTS: usize = 6;

/// Why a routed command got no reply. [`RoutedClient::current`] is the connection that was in use.
#[derive(Debug)]
pub enum RouteError {
    /// The node that a redirect named could not be reached, or refused the login.
    Connect(Error),
    /// ASKING got no reply, so the command was not sent behind it.
    Asking(NoReply),
    /// The command was sent, and may have been carried out.
    Command(NoReply),
}

/// Sends a command on a borrowed connection, and then to whichever nodes the redirects name.
///
/// The connections that redirects opened are public, so that a caller may keep them for its next command.
pub struct RoutedClient<'a> {
    servers: &'a Servers,
    /// Gives new connections their login and database.
    target: &'a Target,
    first: &'a mut Client,
    /// How long a new connection may take to open. Its replies may take as long as those of `first`.
    connect_timeout: Duration,
    /// The connection to the node that the latest MOVED named.
    pub new_owner: Option<Client>,
    /// The connection to the node that is importing the slot, if the latest redirect was an ASK.
    /// One that is here before a call is used again if a redirect names its node.
    pub importer: Option<Client>,
}

impl<'a> RoutedClient<'a> {
    pub fn new(
        servers: &'a Servers,
        target: &'a Target,
        first: &'a mut Client,
        connect_timeout: Duration,
    ) -> Self {
        RoutedClient {
            servers,
            target,
            first,
            connect_timeout,
            new_owner: None,
            importer: None,
        }
    }

    /// The connection on which the command was last sent.
    pub fn current(&mut self) -> &mut Client {
        let redirected = self.importer.as_mut().or(self.new_owner.as_mut());
        redirected.unwrap_or(self.first)
    }

    pub fn was_redirected(&self) -> bool {
        self.importer.is_some() || self.new_owner.is_some()
    }

    /// An error reply is returned as a value, and so is a redirect that cannot be followed or is past the limit.
    pub fn call(
        &mut self,
        words: &[impl AsRef<[u8]>],
        keep_waiting: Option<KeepWaiting>,
    ) -> Result<Value, RouteError> {
        let mut spare = self.importer.take();
        let send = |client: &mut Client| {
            client
                .ask_while(words, keep_waiting)
                .map_err(RouteError::Command)
        };
        let mut reply = send(self.current())?;
        if self.target.layout != Layout::Cluster {
            return Ok(reply);
        }
        for _ in 0..MAX_REDIRECTS {
            let Value::Error(error) = &reply else { break };
            let kind = ErrorKind::of_reply(error);
            if !matches!(kind, ErrorKind::Ask | ErrorKind::Moved) {
                break;
            }
            let topology = self.servers.topology();
            let Some((_, address)) = topology.redirect(error, &self.current().address) else {
                break;
            };
            let tls = self.servers.tls.as_ref();
            let mut client = match spare.take_if(|client| client.address == address) {
                Some(client) => client,
                None => Client::connect_with(self.target, tls, &address, self.connect_timeout)
                    .map_err(RouteError::Connect)?,
            };
            client.timeout = self.first.timeout;
            if kind == ErrorKind::Ask {
                self.importer
                    .insert(client)
                    .ask_while(&["ASKING"], keep_waiting)
                    .map_err(RouteError::Asking)?;
            } else {
                self.new_owner = Some(client);
                self.importer = None;
            }
            reply = send(self.current())?;
        }
        Ok(reply)
    }
}
