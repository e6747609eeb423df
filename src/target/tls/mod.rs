//! Encrypts and decrypts TLS sessions in memory. The caller moves the bytes to and from the socket.

mod ciphers;
mod config;

use std::io::{self, Read, Write};
use std::sync::Arc;

pub use config::configure;
use rustls::pki_types::ServerName;
use rustls::{
    AlertDescription as Alert, CertificateError as Certificate, ClientConfig, ClientConnection,
    Error,
};

use crate::error::{Result, usage};
use crate::plan::Address;
use crate::plan::setting::{CACERT, CERT, INSECURE, KEY, SNI, TLS};
use crate::workload::Outbox;

/// What is needed to open TLS sessions with a target's nodes.
#[derive(Debug, Clone)]
pub struct TlsConnector {
    pub config: Arc<ClientConfig>,
    sni: Option<String>,
}

impl TlsConnector {
    pub fn session(&self, address: &Address) -> Result<ClientConnection> {
        let name = self
            .sni
            .as_deref()
            .or(address.host())
            .unwrap_or("localhost");
        let server = ServerName::try_from(name.to_owned())
            .map_err(|_| usage!("'{name}' cannot be a TLS server name; give one with {SNI}"))?;
        let mut session = ClientConnection::new(self.config.clone(), server)
            .map_err(|cause| usage!("{}", explain(&cause)))?;
        session.set_buffer_limit(None);
        Ok(session)
    }
}

/// Appends to `plaintext` what these bytes decrypt to.
pub fn decrypt(
    session: &mut ClientConnection,
    mut bytes: &[u8],
    plaintext: &mut Vec<u8>,
) -> io::Result<()> {
    while !bytes.is_empty() && session.read_tls(&mut bytes)? > 0 {
        let ready = session
            .process_new_packets()
            .map_err(io::Error::other)?
            .plaintext_bytes_to_read();
        let from = plaintext.len();
        plaintext.resize(from + ready, 0);
        session.reader().read_exact(&mut plaintext[from..])?;
    }
    Ok(())
}

pub fn is_alert(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(Error::AlertReceived(_))
    )
}

/// Encrypts up to `limit` bytes of `plain` into `out`, after whatever the session itself must send.
pub fn encrypt(
    session: &mut ClientConnection,
    plain: &mut Outbox,
    limit: usize,
    out: &mut Outbox,
) -> io::Result<()> {
    let mut room = limit;
    while !plain.is_empty() && room > 0 {
        let front = plain.front();
        let taken = front.len().min(room);
        session.writer().write_all(&front[..taken])?;
        plain.advance(taken);
        room -= taken;
    }
    while session.wants_write() {
        session.write_tls(&mut out.bytes)?;
    }
    Ok(())
}

pub fn explain_io(error: &io::Error) -> String {
    error
        .get_ref()
        .and_then(|inner| inner.downcast_ref())
        .map_or_else(|| error.to_string(), explain)
}

/// The cause of a TLS failure, and the fix.
fn explain(error: &Error) -> String {
    let advice = match error {
        Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            format!(
                "its certificate is not signed by an authority that we trust; give the CA with {CACERT}, or use {INSECURE}"
            )
        }
        Error::InvalidCertificate(
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. },
        ) => {
            format!(
                "its certificate does not name this host in subjectAltName; give a name that it holds with {SNI}, \
             issue it again with that name, or use {INSECURE}"
            )
        }
        Error::InvalidCertificate(Certificate::Expired | Certificate::ExpiredContext { .. }) => {
            format!("its certificate has expired; renew it, or use {INSECURE}")
        }
        Error::InvalidCertificate(cause)
            if format!("{cause:?}").contains("UnsupportedCertVersion") =>
        {
            format!(
                "its certificate is X.509 version 1, which cannot name a host; issue it again with a subjectAltName, or use {INSECURE}"
            )
        }
        Error::InvalidCertificate(cause) if format!("{cause:?}").contains("CaUsedAsEndEntity") => {
            format!(
                "its certificate is marked as a CA; issue it again with basicConstraints=CA:FALSE, or use {INSECURE}"
            )
        }
        Error::InvalidCertificate(_) => {
            format!("its certificate is not acceptable; issue it again, or use {INSECURE}")
        }
        Error::AlertReceived(Alert::CertificateRequired | Alert::HandshakeFailure) => {
            format!(
                "it wants a client certificate, or shares no cipher with us, or its key is not RSA, P-256, P-384 \
             or Ed25519; try {CERT} and {KEY}"
            )
        }
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::DecryptError,
        ) => format!("it refused our certificate; give a {CERT} that its CA signed for client use"),
        Error::InvalidMessage(_) => {
            format!("it does not seem to speak TLS; leave out {TLS}, or give its TLS port")
        }
        _ => "check the TLS settings on both sides".into(),
    };
    format!("TLS failed ({error}): {advice}")
}
