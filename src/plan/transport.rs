//! What a connection speaks: its protocol, and TLS.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choices;

choices!(Protocol { Resp2 = "resp2", Resp3 = "resp3", Memcache = "memcache" });

impl Protocol {
    /// A command that only asks for an answer.
    pub fn ping(self) -> &'static str {
        if self == Protocol::Memcache {
            "version"
        } else {
            "PING"
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tls {
    pub cacert: Option<PathBuf>,
    pub cacertdir: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    /// The path of the private key; never the key.
    pub key: Option<PathBuf>,
    pub sni: Option<String>,
    pub insecure: bool,
    /// The TLS versions to offer: `1.2`, `1.3`, or empty for both.
    pub versions: Vec<String>,
    /// Cipher suites by their IANA or OpenSSL names, or empty for all.
    pub ciphers: Vec<String>,
}

impl Tls {
    /// Takes over the TLS settings that a URI gave.
    pub fn adopt(&mut self, given: &Tls) {
        self.insecure |= given.insecure;
        self.cacert = given.cacert.clone().or(self.cacert.take());
        self.cacertdir = given.cacertdir.clone().or(self.cacertdir.take());
        self.cert = given.cert.clone().or(self.cert.take());
        self.key = given.key.clone().or(self.key.take());
    }
}
