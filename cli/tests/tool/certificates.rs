use std::fs;
use std::process::Command;

use tempfile::TempDir;

/// A directory of keys and certificates, with an authority called `ca`.
pub struct Certificates(pub TempDir);

impl Certificates {
    pub fn new() -> Self {
        let certificates = Self(TempDir::new().unwrap());
        certificates.request("ca", "-x509");
        certificates.issue("node", "subjectAltName=IP:127.0.0.1,IP:127.0.0.2");
        certificates
    }

    pub fn openssl(&self, arguments: &str) {
        let mut openssl = Command::new("openssl");
        let output = openssl
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .output();
        let output = output.expect("openssl is needed");
        assert!(output.status.success(), "{output:?}");
    }

    pub fn request(&self, name: &str, options: &str) {
        self.openssl(&format!(
            "req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {options}"
        ));
    }

    pub fn sign(&self, name: &str, options: &str) {
        self.request(name, &format!("-out {name}.csr"));
        self.openssl(&format!(
            "x509 -req -in {name}.csr -CA ca.pem -CAkey ca.key -out {name}.pem {options}"
        ));
    }

    pub fn issue(&self, name: &str, extension: &str) {
        fs::write(self.0.path().join("extension"), extension).unwrap();
        self.sign(name, "-extfile extension");
    }
}
