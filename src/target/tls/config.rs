//! Builds the TLS configuration from the files that a target names.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, version};

use super::{TlsConnector, ciphers};
use crate::error::{Error, Result, usage};
use crate::plan::setting::{CACERT, CACERTDIR, CERT, INSECURE, KEY, SettingId};
use crate::plan::{self, Layout, Target};

pub fn configure(target: &Target) -> Result<Option<TlsConnector>> {
    let Some(settings) = &target.tls else {
        return Ok(None);
    };
    // Each shard is a server of its own, so one's certificate says nothing of another.
    let given_host = if target.layout == Layout::Shards || settings.sni.is_some() {
        None
    } else {
        let address = target.address();
        address
            .host()
            .and_then(|host| ServerName::try_from(host.to_owned()).ok())
    };
    Ok(Some(TlsConnector {
        config: Arc::new(client_config(settings, given_host)?),
        sni: settings.sni.clone(),
    }))
}

fn client_config(
    settings: &plan::Tls,
    given_host: Option<ServerName<'static>>,
) -> Result<ClientConfig> {
    let provider = Arc::new(provider(&settings.ciphers)?);
    let versions: Vec<_> = [("1.2", &version::TLS12), ("1.3", &version::TLS13)]
        .into_iter()
        .filter(|(name, _)| {
            settings.versions.is_empty() || settings.versions.iter().any(|asked| asked == name)
        })
        .map(|(_, version)| version)
        .collect();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)
        .map_err(|_| usage!("no cipher suits these TLS versions; TLS 1.2 and 1.3 are supported"))?;
    let verifier: Arc<dyn ServerCertVerifier> = if settings.insecure {
        Arc::new(TrustAnything(provider.clone()))
    } else {
        let standard =
            WebPkiServerVerifier::builder_with_provider(roots(settings)?.into(), provider.clone())
                .build()
                .map_err(|cause| Error::Usage(cause.to_string()))?;
        Arc::new(NodeOrGivenHost {
            standard,
            given_host,
        })
    };
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match (&settings.cert, &settings.key) {
        (Some(cert), Some(key)) => {
            builder.with_client_cert_resolver(Arc::new(identity(cert, key, &provider)?))
        }
        _ => builder.with_no_client_auth(),
    };
    // A test of reconnecting should pay for whole handshakes, as most clients do.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config)
}

fn provider(list: &[String]) -> Result<CryptoProvider> {
    // Deprecated for lacking post-quantum key exchange; the alternative needs a long C build.
    #[allow(deprecated)]
    let mut provider = ring::default_provider();
    provider.cipher_suites = ciphers::choose(list, &provider.cipher_suites)?;
    Ok(provider)
}

fn certificates(flag: SettingId, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(usage!(
            "{flag} {} holds no certificate; give a PEM file",
            path.display()
        )),
        Err(cause) => Err(usage!("cannot read {flag} {}: {cause}", path.display())),
    }
}

fn roots(settings: &plan::Tls) -> Result<RootCertStore> {
    let mut found = settings
        .cacert
        .as_ref()
        .map_or(Ok(Vec::new()), |path| certificates(CACERT, path))?;
    if let Some(folder) = &settings.cacertdir {
        let entries = std::fs::read_dir(folder)
            .map_err(|cause| usage!("cannot read {CACERTDIR} {}: {cause}", folder.display()))?;
        found.extend(
            entries
                .flatten()
                .flat_map(|entry| certificates(CACERTDIR, &entry.path()))
                .flatten(),
        );
    } else if found.is_empty() {
        found = rustls_native_certs::load_native_certs().certs;
    }
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(found) {
        (0, _) => Err(usage!(
            "there is no CA certificate to trust; give one with {CACERT}, or use {INSECURE}"
        )),
        _ => Ok(roots),
    }
}

/// Loads the client's certificate and key. They are put together by hand, because rustls's constructor refuses the
/// version 1 certificates that Redis's test script makes.
fn identity(cert: &Path, key: &Path, provider: &CryptoProvider) -> Result<SingleCertAndKey> {
    // The parser's message is left out, since it can quote a line of the key.
    let unusable = || {
        usage!(
            "cannot use {KEY} {}; give a readable PEM private key without a passphrase",
            key.display()
        )
    };
    let der = PrivateKeyDer::from_pem_file(key).map_err(|_| unusable())?;
    let signer = provider.key_provider.load_private_key(der).map_err(|_| {
        usage!(
            "{KEY} {} is of a kind that is not supported; use RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519",
            key.display()
        )
    })?;
    let identity = CertifiedKey::new(certificates(CERT, cert)?, signer);
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => Err(usage!(
            "{KEY} {} is not the key of {CERT} {}",
            key.display(),
            cert.display()
        )),
        _ => Ok(identity.into()),
    }
}

/// Verifies a certificate in the standard way, for the node's address or else for the host that the user gave. The
/// nodes of a managed cluster often announce IP addresses, and all show the certificate of the cluster's one name.
#[derive(Debug)]
struct NodeOrGivenHost {
    standard: Arc<WebPkiServerVerifier>,
    given_host: Option<ServerName<'static>>,
}

impl ServerCertVerifier for NodeOrGivenHost {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        node: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        let verify = |name| {
            self.standard
                .verify_server_cert(certificate, intermediates, name, ocsp, now)
        };
        verify(node).or_else(|refusal| match &self.given_host {
            Some(host) => verify(host).map_err(|_| refusal),
            None => Err(refusal),
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.standard
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.standard
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

/// The verifier for `--insecure`. Signatures go unchecked too: they prove nothing about an unverified certificate, and
/// checking them would refuse one of version 1.
#[derive(Debug)]
struct TrustAnything(Arc<CryptoProvider>);

type Checked<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for TrustAnything {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
