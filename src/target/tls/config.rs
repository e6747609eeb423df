//! Builds the TLS configuration from the files that a target names.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, version};

use super::Tls;
use crate::error::{Error, Result};
use crate::plan::setting::{CACERT, CACERTDIR, CERT, INSECURE, KEY, SettingId};
use crate::plan::{self, Target};

pub fn configure(target: &Target) -> Result<Option<Tls>> {
    let build = |settings: &plan::Tls| {
        Ok(Tls {
            config: Arc::new(client_config(settings)?),
            sni: settings.sni.clone(),
        })
    };
    target
        .tls
        .as_ref()
        .map(build)
        .transpose()
        .map_err(Error::Usage)
}

fn client_config(settings: &plan::Tls) -> Result<ClientConfig, String> {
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
        .map_err(|_| "no cipher suits these TLS versions; TLS 1.2 and 1.3 are supported")?;
    let builder = match settings.insecure {
        true => builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(TrustAnything(provider.clone()))),
        false => builder.with_root_certificates(roots(settings)?),
    };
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

/// Choosing suites of one TLS version leaves those of the other as they are, as in OpenSSL.
fn provider(ciphers: &[String]) -> Result<CryptoProvider, String> {
    // Deprecated for lacking post-quantum key exchange; the alternative needs a long C build.
    #[allow(deprecated)]
    let mut provider = ring::default_provider();
    let essence = |name: &str| {
        let name = name
            .to_uppercase()
            .replace("TLS13", "")
            .replace("TLS", "")
            .replace("WITH", "");
        name.replace(['_', '-'], "")
            .replace("POLY1305SHA256", "POLY1305")
    };
    let name = |suite: &rustls::SupportedCipherSuite| {
        format!("{:?}", suite.suite()).replace("TLS13", "TLS")
    };
    let mut chosen = Vec::new();
    let (exclusions, ciphers): (Vec<_>, Vec<_>) = ciphers
        .iter()
        .partition(|cipher| cipher.starts_with(['-', '!']));
    // Every suite that there is here is in each of these sets of OpenSSL's.
    for cipher in ciphers
        .into_iter()
        .filter(|cipher| !["DEFAULT", "ALL", "HIGH"].contains(&cipher.as_str()))
    {
        let Some(suite) = provider
            .cipher_suites
            .iter()
            .find(|suite| essence(&name(suite)) == essence(cipher))
        else {
            let valid: Vec<_> = provider.cipher_suites.iter().map(name).collect();
            return Err(format!(
                "the cipher '{cipher}' is not supported; use one of: {}",
                valid.join(", ")
            ));
        };
        chosen.push(*suite);
    }
    provider.cipher_suites.retain(|suite| {
        !chosen
            .iter()
            .any(|picked| picked.version() == suite.version())
    });
    provider.cipher_suites.extend(chosen);
    provider.cipher_suites.retain(|suite| {
        let is_excluded =
            |exclusion: &&String| essence(&name(suite)).contains(&essence(&exclusion[1..]));
        suite.version() == &rustls::version::TLS13 || !exclusions.iter().any(is_excluded)
    });
    Ok(provider)
}

fn certificates(flag: SettingId, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(format!(
            "{flag} {} holds no certificate; give a PEM file",
            path.display()
        )),
        Err(cause) => Err(format!("cannot read {flag} {}: {cause}", path.display())),
    }
}

fn roots(settings: &plan::Tls) -> Result<RootCertStore, String> {
    let mut found = settings
        .cacert
        .as_ref()
        .map_or(Ok(Vec::new()), |path| certificates(CACERT, path))?;
    if let Some(folder) = &settings.cacertdir {
        let entries = std::fs::read_dir(folder)
            .map_err(|cause| format!("cannot read {CACERTDIR} {}: {cause}", folder.display()))?;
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
        (0, _) => Err(format!(
            "there is no CA certificate to trust; give one with {CACERT}, or use {INSECURE}"
        )),
        _ => Ok(roots),
    }
}

/// Put together by hand, because rustls's own way refuses the version 1 certificates that Redis's
/// test script makes.
fn identity(
    cert: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> Result<SingleCertAndKey, String> {
    // The parser's message is left out, since it can quote a line of the key.
    let unusable = || {
        format!(
            "cannot use {KEY} {}; give a readable PEM private key without a passphrase",
            key.display()
        )
    };
    let der = PrivateKeyDer::from_pem_file(key).map_err(|_| unusable())?;
    let signer = provider.key_provider.load_private_key(der).map_err(|_| {
        format!("{KEY} {} is of a kind that is not supported; use RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519", key.display())
    })?;
    let identity = CertifiedKey::new(certificates(CERT, cert)?, signer);
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err(format!(
                "{KEY} {} is not the key of {CERT} {}",
                key.display(),
                cert.display()
            ))
        }
        _ => Ok(identity.into()),
    }
}

/// For `--insecure`. Signatures go unchecked too: they prove nothing about an unverified
/// certificate, and checking them would refuse one of version 1.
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
