//! Chooses cipher suites by a list in OpenSSL's syntax, such as `HIGH:!aNULL:!DH`.

use crate::error::{Result, usage};
use rustls::{SupportedCipherSuite, version};

/// OpenSSL's names for sets that hold every TLS 1.2 suite that rustls has.
const FULL_SETS: [&str; 9] = [
    "DEFAULT", "ALL", "HIGH", "TLSv1.2", "ECDH", "ECDHE", "EECDH", "kECDHE", "kEECDH",
];
/// OpenSSL's names for smaller sets, each with a part of the IANA names of its suites.
const SETS: [(&str, &str); 8] = [
    ("aRSA", "_RSA_"),
    ("aECDSA", "_ECDSA_"),
    ("ECDSA", "_ECDSA_"),
    ("AES", "_AES_"),
    ("AESGCM", "_GCM_"),
    ("AES128", "_AES_128_"),
    ("AES256", "_AES_256_"),
    ("CHACHA20", "_CHACHA20_"),
];

fn iana_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13", "TLS")
}

/// Reduces a suite's name so that its IANA and OpenSSL spellings are equal.
fn normalize(name: &str) -> String {
    let name = name.to_uppercase().replace("TLS13", "");
    name.replace("TLS", "")
        .replace("WITH", "")
        .replace(['_', '-'], "")
        .replace("POLY1305SHA256", "POLY1305")
}

/// Whether an entry of the list selects this suite. `A+B` selects the suites that are in both sets.
fn selects(entry: &str, suite: &SupportedCipherSuite) -> bool {
    let name = iana_name(suite);
    let is_in_set = |set: &str| {
        FULL_SETS.contains(&set)
            || SETS
                .iter()
                .any(|&(listed, part)| listed == set && name.contains(part))
    };
    normalize(entry) == normalize(&name)
        || (suite.version() == &version::TLS12 && entry.split('+').all(is_in_set))
}

/// Applies the list to the available suites. As in OpenSSL, an entry that selects none of them is ignored, and a list
/// that names only suites of one TLS version leaves those of the other as they are.
pub fn choose(
    list: &[String],
    available: &[SupportedCipherSuite],
) -> Result<Vec<SupportedCipherSuite>> {
    let additions: Vec<_> = list
        .iter()
        .filter(|entry| !entry.starts_with(['!', '-', '+', '@']))
        .collect();
    let is_added =
        |suite: &SupportedCipherSuite| additions.iter().any(|entry| selects(entry, suite));
    if let Some(first) = additions.first()
        && !available.iter().any(is_added)
    {
        let valid: Vec<_> = available.iter().map(iana_name).collect();
        return Err(usage!(
            "the cipher '{first}' is not supported; use one of: {}",
            valid.join(", ")
        ));
    }
    let is_left_as_it_is = |suite: &SupportedCipherSuite| {
        let mut of_version = available
            .iter()
            .filter(|other| other.version() == suite.version());
        !of_version.any(is_added)
    };
    let mut chosen: Vec<_> = available.iter().copied().filter(is_left_as_it_is).collect();
    let mut allowed = available.to_vec();
    for entry in list {
        let meant = entry.trim_start_matches(['!', '-', '+']);
        let is_meant = |suite: &SupportedCipherSuite| selects(meant, suite);
        match entry.chars().next() {
            Some('!') => {
                allowed.retain(|suite| !is_meant(suite));
                chosen.retain(|suite| !is_meant(suite));
            }
            Some('-') => chosen.retain(|suite| !is_meant(suite)),
            Some('+') => chosen.sort_by_key(is_meant),
            _ => {
                let added = allowed
                    .iter()
                    .filter(|suite| is_meant(suite) && !chosen.contains(suite));
                chosen.extend(added.copied().collect::<Vec<_>>());
            }
        }
    }
    Ok(chosen)
}
