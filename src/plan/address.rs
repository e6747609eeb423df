//! Where a server listens, and the URIs that say so.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::Url;

use super::{Protocol, Secret, Tls, names, password, units};
use crate::error::{Error, Result, usage};
use crate::plan::setting::URI;

pub const REDIS_PORT: u16 = 6379;
pub const MEMCACHE_PORT: u16 = 11211;
pub const SENTINEL_PORT: u16 = 26379;
const SCHEMES: [&str; 9] = [
    "redis",
    "rediss",
    "valkey",
    "valkeys",
    "unix",
    "redis+unix",
    "valkey+unix",
    "memcache",
    "memcached",
];
/// The options of a query that redis-py or redis-rs reads, and that say how to reach a server.
const OPTIONS: [&str; 12] = [
    "db",
    "user",
    "username",
    "pass",
    "password",
    "protocol",
    "ssl_cert_reqs",
    "ssl_check_hostname",
    "ssl_ca_certs",
    "ssl_ca_path",
    "ssl_certfile",
    "ssl_keyfile",
];
/// Options that only configure redis-py itself. They are accepted, so that an application's URI can
/// be pasted.
const LIBRARY_OPTIONS: [&str; 10] = [
    "client_name",
    "decode_responses",
    "encoding",
    "health_check_interval",
    "max_connections",
    "retry_on_timeout",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_timeout",
    "timeout",
];
const INSECURE: &str = "#insecure";

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}
crate::stored_as_text!(Address);

impl Address {
    pub fn tcp(host: &str, port: u16) -> Address {
        let host = host.trim().trim_start_matches('[').trim_end_matches(']');
        Address::Tcp {
            host: host.into(),
            port,
        }
    }

    /// Whether the host is one of the two usual spellings of this machine.
    pub fn is_localhost(&self) -> bool {
        matches!(self.host(), Some("localhost" | "127.0.0.1"))
    }

    pub fn host(&self) -> Option<&str> {
        match self {
            Address::Tcp { host, .. } => Some(host),
            Address::Unix(_) => None,
        }
    }

    pub fn port(&self) -> Option<u16> {
        match self {
            Address::Tcp { port, .. } => Some(*port),
            Address::Unix(_) => None,
        }
    }
}

impl Default for Address {
    fn default() -> Address {
        Address::tcp("127.0.0.1", REDIS_PORT)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Address::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Address::Tcp { host, port } => write!(f, "{host}:{port}"),
            Address::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

/// Reads what `Display` writes, and `host:port` as servers write it, IPv6 without brackets.
impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Address> {
        if let Some(path) = text.strip_prefix("unix://") {
            return Ok(Address::Unix(path.into()));
        }
        let parts = text
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.ok_or_else(|| usage!("'{text}' is not host:port"))?;
        Ok(Address::tcp(host, port))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Uri {
    pub address: Address,
    /// The port, if the URI names one. Otherwise the address has the usual port, which another flag may change.
    pub port: Option<u16>,
    pub tls: Option<Tls>,
    pub protocol: Option<Protocol>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub db: Option<u32>,
}

/// A URI cut into its parts, as typed. A password may hold any character, without percent-encoding.
struct UriParts<'a> {
    scheme: Option<&'a str>,
    credentials: Option<&'a str>,
    location: &'a str,
    query: &'a str,
    is_insecure: bool,
}

impl UriParts<'_> {
    fn of(text: &str) -> UriParts<'_> {
        let text = text.trim();
        let (scheme, rest) = text
            .split_once("://")
            .map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        let (rest, is_insecure) = rest
            .strip_suffix(INSECURE)
            .map_or((rest, false), |rest| (rest, true));
        // An @ after the start of a query is part of the query.
        let starts_query = |&(at, _): &(usize, &str)| {
            let name = rest[at + 1..].split_once('=').map_or("", |(name, _)| name);
            OPTIONS.contains(&name) || LIBRARY_OPTIONS.contains(&name)
        };
        let password_in_query = ["&password=", "&pass="]
            .iter()
            .filter_map(|name| rest[..rest.find(name)?].rfind('?'));
        let query_at = rest
            .match_indices('?')
            .find(starts_query)
            .map(|(at, _)| at)
            .into_iter()
            .chain(password_in_query)
            .min();
        let before_query = &rest[..query_at.unwrap_or(rest.len())];
        let at = if rest.starts_with('/') {
            None
        } else {
            before_query.rfind('@')
        };
        let (credentials, rest) =
            at.map_or((None, rest), |at| (Some(&rest[..at]), &rest[at + 1..]));
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        UriParts {
            scheme,
            credentials,
            location,
            query,
            is_insecure,
        }
    }

    fn user_and_password(&self) -> Option<(&str, &str)> {
        self.credentials
            .map(|credentials| credentials.split_once(':').unwrap_or(("", credentials)))
    }
}

/// The passwords in a word that holds a URI.
pub(super) fn secrets_in_uri(word: &str) -> Vec<Secret> {
    let parts = UriParts::of(word);
    if parts.scheme.is_none() {
        return Vec::new();
    }
    let options = parts
        .query
        .split('&')
        .filter_map(|option| option.split_once('='));
    let in_query = options.filter(|(name, _)| password::names_a_secret(name));
    parts
        .user_and_password()
        .into_iter()
        .chain(in_query)
        .map(|(_, password)| Secret::new(password))
        .collect()
}

/// The URI in `text` without its user and password.
pub fn without_credentials(text: &str) -> String {
    let parts = UriParts::of(text);
    let is_public = |option: &&str| {
        let name = option.split('=').next().unwrap_or_default();
        OPTIONS.contains(&name) && !name.starts_with("user") && !password::names_a_secret(name)
    };
    let options: Vec<_> = parts.query.split('&').filter(is_public).collect();
    let scheme = parts
        .scheme
        .map(|scheme| format!("{scheme}://"))
        .unwrap_or_default();
    let separator = if options.is_empty() { "" } else { "?" };
    let fragment = if parts.is_insecure { INSECURE } else { "" };
    format!(
        "{scheme}{}{separator}{}{fragment}",
        parts.location,
        options.join("&")
    )
}

/// No error quotes the URI, since any part of a malformed one may be the password.
impl FromStr for Uri {
    type Err = Error;

    fn from_str(text: &str) -> Result<Uri> {
        let parts = UriParts::of(text);
        let scheme = parts.scheme.unwrap_or("redis").to_lowercase();
        if !SCHEMES.contains(&scheme.as_str()) {
            let shown = if scheme.chars().all(char::is_alphabetic) {
                &scheme
            } else {
                "..."
            };
            return Err(names::unknown("scheme", shown, &SCHEMES));
        }
        let mut uri = Uri {
            tls: matches!(scheme.as_str(), "rediss" | "valkeys").then(Tls::default),
            protocol: scheme.starts_with("memcache").then_some(Protocol::Memcache),
            ..Uri::default()
        };
        if let Some(tls) = &mut uri.tls {
            tls.insecure = parts.is_insecure;
        }
        if let Some((user, password)) = parts.user_and_password() {
            uri.user = Some(decode(user)?).filter(|user| !user.is_empty());
            uri.password = Some(decode(password)?)
                .filter(|word| !word.is_empty())
                .map(Secret::new);
        }
        let location = parts.location;
        if scheme.ends_with("unix") || location.starts_with('/') {
            if location.is_empty() {
                return Err(usage!(
                    "the URI has no path; write unix:///path/to/redis.sock"
                ));
            }
            uri.address = Address::Unix(decode(location)?.into());
        } else {
            uri.read_host(location)?;
        }
        for (name, value) in url::form_urlencoded::parse(parts.query.as_bytes()) {
            uri.read_option(&name, &value)?;
        }
        Ok(uri)
    }
}

impl Uri {
    fn read_option(&mut self, name: &str, value: &str) -> Result<()> {
        match (name, &mut self.tls) {
            ("db", _) => self.db = Some(database(value)?),
            ("user" | "username", _) => self.user = Some(value.into()),
            ("pass" | "password", _) => self.password = Some(Secret::new(value)),
            ("protocol", _) if self.protocol != Some(Protocol::Memcache) => {
                self.protocol = Some(match value.to_lowercase().trim_start_matches("resp") {
                    "2" => Protocol::Resp2,
                    "3" => Protocol::Resp3,
                    _ => return Err(usage!("the URI's protocol must be 2 or 3")),
                });
            }
            ("ssl_cert_reqs", Some(tls)) => {
                match value.to_lowercase().trim_start_matches("cert_") {
                    "none" => tls.insecure = true,
                    // For a client, both mean that the server's certificate is verified.
                    "optional" | "required" => {}
                    _ => {
                        return Err(usage!(
                            "the URI's ssl_cert_reqs must be none, optional or required"
                        ));
                    }
                }
            }
            // The name is checked whenever the certificate is.
            ("ssl_check_hostname", Some(_)) if units::switch(value).is_ok() => {}
            ("ssl_ca_certs", Some(tls)) => tls.cacert = Some(value.into()),
            ("ssl_ca_path", Some(tls)) => tls.cacertdir = Some(value.into()),
            ("ssl_certfile", Some(tls)) => tls.cert = Some(value.into()),
            ("ssl_keyfile", Some(tls)) => tls.key = Some(value.into()),
            (_, None) if name.starts_with("ssl_") => {
                return Err(usage!("the URI's ssl_ options need rediss://"));
            }
            _ if LIBRARY_OPTIONS.contains(&name) => {}
            _ => {
                return Err(usage!(
                    "the URI's query may hold only {}",
                    OPTIONS.join(", ")
                ));
            }
        }
        Ok(())
    }

    fn read_host(&mut self, location: &str) -> Result<()> {
        let malformed = |cause: &dyn fmt::Display| {
            usage!(
                "not a valid address ({cause}); write redis://user:password@host:port/db, with IPv6 in [brackets]"
            )
        };
        let url = Url::parse(&format!("redis://{location}")).map_err(|cause| malformed(&cause))?;
        let host = url.host_str().ok_or_else(|| malformed(&"no host"))?;
        if host.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(malformed(&"a number alone is no host"));
        }
        let port = url
            .port()
            .unwrap_or(if self.protocol == Some(Protocol::Memcache) {
                MEMCACHE_PORT
            } else {
                REDIS_PORT
            });
        if port == 0 {
            return Err(malformed(&"port 0"));
        }
        (self.address, self.port) = (Address::tcp(host, port), url.port());
        match url.path().trim_matches('/') {
            "" => {}
            number => self.db = Some(database(number)?),
        }
        Ok(())
    }
}

/// Accepts a host alone. The error does not quote the text, since a URI may hold a password.
pub fn bare_host(text: &str) -> Result<String> {
    if text.contains(['/', '@']) || text.matches(':').count() == 1 || text.contains("]:") {
        return Err(usage!(
            "this takes a name or an address alone; give host:port or a URI with -u or {URI}"
        ));
    }
    Ok(text.into())
}

fn database(text: &str) -> Result<u32> {
    text.parse()
        .map_err(|_| usage!("the URI's database must be a number, as in redis://host:6379/2"))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(Into::into)
        .map_err(|_| usage!("the URI's percent-encoding is not UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uri(text: &str) -> Uri {
        text.parse().unwrap()
    }

    #[test]
    fn every_part_is_read() {
        let parsed = uri("redis://:p%40ss@[::1]:6380/2");
        assert_eq!(parsed.address, Address::tcp("::1", 6380));
        assert_eq!(
            (parsed.user, parsed.password, parsed.db),
            (None, Some(Secret::new("p@ss")), Some(2))
        );
        assert_eq!(
            uri("VALKEYS://app:a/b#c@db.example").user.as_deref(),
            Some("app")
        );
        assert_eq!(
            uri("redis://alone@host").password,
            Some(Secret::new("alone"))
        );
        assert_eq!(
            uri("memcache://cache").address,
            Address::tcp("cache", 11211)
        );
        assert_eq!(
            uri("localhost:7000").address,
            Address::tcp("localhost", 7000)
        );
        let socket = uri("unix:///run/a%20b.sock?db=3");
        assert_eq!(
            (socket.address, socket.db),
            (Address::Unix("/run/a b.sock".into()), Some(3))
        );
    }

    #[test]
    fn options_are_read_as_client_libraries_read_them() {
        assert_eq!(
            uri("redis://host?protocol=3").protocol,
            Some(Protocol::Resp3)
        );
        assert_eq!(
            uri("redis://host/1?socket_timeout=5&protocol=resp2").protocol,
            Some(Protocol::Resp2)
        );
        assert_eq!(
            uri("redis+unix:///run/a.sock?db=1").address,
            Address::Unix("/run/a.sock".into())
        );
        for (text, is_insecure) in [
            ("rediss://host?ssl_cert_reqs=none", true),
            ("rediss://host/0?ssl_cert_reqs=CERT_NONE", true),
            ("rediss://host:6380/#insecure", true),
            ("rediss://host?db=1#insecure", true),
            ("rediss://host?ssl_cert_reqs=required", false),
        ] {
            assert_eq!(
                uri(text).tls.map(|tls| tls.insecure),
                Some(is_insecure),
                "{text}"
            );
        }
        assert_eq!(
            uri("rediss://host?ssl_ca_certs=/a.pem").tls.unwrap().cacert,
            Some("/a.pem".into())
        );
        assert!(
            "redis://host?ssl_cert_reqs=none"
                .parse::<Uri>()
                .unwrap_err()
                .to_string()
                .contains("rediss://")
        );
    }

    #[test]
    fn a_password_may_hold_any_sign_in_either_place() {
        for (text, password, public) in [
            ("redis://host?password=p@ss", "p@ss", "redis://host"),
            (
                "redis://host/2?protocol=3&pass=a@b@c",
                "a@b@c",
                "redis://host/2?protocol=3",
            ),
            ("redis://app:a?b=c@host", "a?b=c", "redis://host"),
            (
                "rediss://:p@ss@host#insecure",
                "p@ss",
                "rediss://host#insecure",
            ),
        ] {
            assert_eq!(
                (uri(text).address, uri(text).password),
                (Address::tcp("host", 6379), Some(Secret::new(password)))
            );
            assert_eq!(
                (without_credentials(text).as_str(), secrets_in_uri(text)),
                (public, vec![Secret::new(password)])
            );
        }
    }

    #[test]
    fn errors_keep_the_password_out() {
        for text in [
            "redis://:hunter2@host:port",
            "redis://:hunter2",
            "rdis://:hunter2@h",
            "redis://h/hunter2",
            "redis://h?hunter2",
            ":hunter2@x://h",
        ] {
            let message = text.parse::<Uri>().unwrap_err().to_string();
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
