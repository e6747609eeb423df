//! TLS sessions over bytes that someone else moves.

mod config;

use std::io::{self, Read, Write};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{
    AlertDescription as Alert, CertificateError as Certificate, ClientConfig, ClientConnection, Error,
};

pub use config::configure;

use crate::plan::Address;
use crate::workload::Outbox;

#[derive(Debug, Clone)]
pub struct Tls {
    pub config: Arc<ClientConfig>,
    pub sni: Option<String>,
}

impl Tls {
    pub fn session(&self, address: &Address) -> Result<ClientConnection, String> {
        let name = self.sni.as_deref().or(address.host()).unwrap_or("localhost");
        let server = ServerName::try_from(name.to_owned())
            .map_err(|_| format!("'{name}' cannot be a TLS server name; give one with --sni"))?;
        let mut session =
            ClientConnection::new(self.config.clone(), server).map_err(|cause| explain(&cause))?;
        session.set_buffer_limit(None);
        Ok(session)
    }
}

/// Appends to `plaintext` what these bytes decrypt to.
pub fn decrypt(
    session: &mut ClientConnection,
    mut bytes: &[u8],
    plaintext: &mut Vec<u8>,
) -> Result<(), String> {
    while !bytes.is_empty() {
        if session.read_tls(&mut bytes).map_err(|cause| explain_io(&cause))? == 0 {
            break;
        }
        let ready = session.process_new_packets().map_err(|cause| explain(&cause))?.plaintext_bytes_to_read();
        let from = plaintext.len();
        plaintext.resize(from + ready, 0);
        session.reader().read_exact(&mut plaintext[from..]).map_err(|cause| explain_io(&cause))?;
    }
    Ok(())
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
    error.get_ref().and_then(|inner| inner.downcast_ref()).map_or_else(|| error.to_string(), explain)
}

/// The cause of a TLS failure, and the fix.
pub fn explain(error: &Error) -> String {
    let advice = match error {
        Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            "its certificate is not signed by an authority that we trust; give the CA with --cacert, or use --insecure"
        }
        Error::InvalidCertificate(
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. },
        ) => {
            "its certificate does not name this host in subjectAltName; give a name that it holds with --sni, \
             issue it again with that name, or use --insecure"
        }
        Error::InvalidCertificate(Certificate::Expired | Certificate::ExpiredContext { .. }) => {
            "its certificate has expired; renew it, or use --insecure"
        }
        Error::InvalidCertificate(cause) if format!("{cause:?}").contains("UnsupportedCertVersion") => {
            "its certificate is X.509 version 1, which cannot name a host; issue it again with a subjectAltName, or use --insecure"
        }
        Error::InvalidCertificate(cause) if format!("{cause:?}").contains("CaUsedAsEndEntity") => {
            "its certificate is marked as a CA; issue it again with basicConstraints=CA:FALSE, or use --insecure"
        }
        Error::InvalidCertificate(_) => {
            "its certificate is not acceptable; issue it again, or use --insecure"
        }
        Error::AlertReceived(Alert::CertificateRequired | Alert::HandshakeFailure) => {
            "it wants a client certificate, or shares no cipher with us, or its key is not RSA, P-256, P-384 \
             or Ed25519; try --cert and --key"
        }
        Error::AlertReceived(
            Alert::UnknownCA | Alert::BadCertificate | Alert::UnsupportedCertificate | Alert::DecryptError,
        ) => "it refused our certificate; give a --cert that its CA signed for client use",
        Error::InvalidMessage(_) => "it does not seem to speak TLS; leave out --tls, or give its TLS port",
        _ => "check the TLS settings on both sides",
    };
    format!("TLS failed ({error}): {advice}")
}
