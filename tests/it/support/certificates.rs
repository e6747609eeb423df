//! Certificates made with openssl by the steps that Redis's documentation has people follow.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::process::program;

/// A private authority and what it signed. Each pair is `NAME.crt` and `NAME.key`:
///
/// - `ca`: the authority.
/// - `redis`: as in Redis's guide, for both ends, with no extension and so no host name.
/// - `server`, `client`: as in the guide, restricted to one end, with no host name.
/// - `localhost`: for both ends, naming `localhost`, `127.0.0.1` and `::1`.
pub struct Certificates {
    folder: TempDir,
}

impl Certificates {
    pub fn generate() -> Certificates {
        let made = Certificates {
            folder: TempDir::new().unwrap(),
        };
        made.openssl("genrsa -out ca.key 2048");
        made.openssl(
            "req -x509 -new -nodes -sha256 -key ca.key -days 30 -subj /O=Test/CN=Authority -out ca.crt",
        );
        // RSA keys are slow to make, so the leaves share one.
        made.openssl("genrsa -out leaf.key 2048");
        let usage = "keyUsage = digitalSignature, keyEncipherment";
        made.sign("redis", "Generic-cert", "");
        made.sign(
            "server",
            "Server-only",
            &format!("{usage}\nnsCertType = server"),
        );
        made.sign(
            "client",
            "Client-only",
            &format!("{usage}\nnsCertType = client"),
        );
        made.sign(
            "localhost",
            "localhost",
            "subjectAltName = DNS:localhost, IP:127.0.0.1, IP:::1",
        );
        made
    }

    /// Adds the pair `name`, with `extensions` in the syntax of openssl's configuration.
    pub fn sign(&self, name: &str, common_name: &str, extensions: &str) {
        fs::copy(self.path("leaf.key"), self.path(&format!("{name}.key"))).unwrap();
        fs::write(self.path("extensions"), extensions).unwrap();
        let extend = if extensions.is_empty() {
            ""
        } else {
            "-extfile extensions"
        };
        self.openssl(&format!(
            "req -new -sha256 -subj /O=Test/CN={common_name} -key leaf.key -out request"
        ));
        self.openssl(&format!(
            "x509 -req -sha256 -in request -CA ca.crt -CAkey ca.key -CAcreateserial -days 30 {extend} -out {name}.crt"
        ));
    }

    /// The full path of a file such as `ca.crt`.
    pub fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    /// Runs openssl in the certificates' folder.
    pub fn openssl(&self, words: &str) {
        let mut command = Command::new(program("openssl"));
        let output = command
            .args(words.split_whitespace())
            .current_dir(&self.folder)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "openssl {words}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
