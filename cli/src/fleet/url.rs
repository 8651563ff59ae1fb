//! `--url`, in the forms that redis-cli and the usual clients take. No error repeats it, since it
//! may hold a password.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use super::Address;
use crate::text::{has_login_after_host, note, printable};

const FORM: &str = "--url must look like redis://[user:password@]host[:port][/database], \
                    rediss:// for TLS, or unix:///path; write / ? # @ in a password as \
                    %2F %3F %23 %40";
const DEFAULT_PORT: u16 = 6379;

pub struct ServerUrl {
    pub address: Address,
    pub is_tls: bool,
    /// It ends with `#insecure`.
    pub is_insecure: bool,
    /// With no password beside it, this may be the password.
    pub user: Option<Vec<u8>>,
    pub password: Option<Vec<u8>>,
    pub database: Option<u32>,
}

impl ServerUrl {
    pub fn parse(text: &str) -> Result<Self> {
        let mut url = match text.split_once("://") {
            None if text.starts_with('/') => Url::from_file_path(text).ok(),
            // The standard has no login without a host, but clients write `unix://user@/path`.
            Some((scheme, _)) if scheme.ends_with("unix") => {
                Url::parse(&text.replacen("@/", "@localhost/", 1)).ok()
            }
            _ => Url::parse(text).ok(),
        }
        .context(FORM)?;
        let decoded = |part: &str| Some(percent_decode_str(part).collect::<Vec<u8>>());
        let is_tls = matches!(url.scheme(), "rediss" | "valkeys");
        let (address, database) = match url.scheme() {
            "redis" | "rediss" | "valkey" | "valkeys" => {
                ensure!(!has_login_after_host(&url), FORM);
                let host = url.host_str().context(FORM)?;
                let address = Address::tcp(host, url.port().unwrap_or(DEFAULT_PORT));
                let path = Some(url.path().trim_matches('/')).filter(|path| !path.is_empty());
                (address, path.map(parse_database).transpose()?)
            }
            "unix" | "redis+unix" | "valkey+unix" | "file" => (
                Address::Socket(url.to_file_path().ok().context(FORM)?),
                None,
            ),
            _ => bail!(FORM),
        };
        let is_insecure = is_tls && url.fragment() == Some("insecure");
        if is_insecure {
            url.set_fragment(None);
        }
        ensure!(!is_tls || url.fragment().is_none(), FORM);
        let mut parsed = Self {
            address,
            is_tls,
            is_insecure,
            user: decoded(url.username()).filter(|user| !user.is_empty()),
            password: url.password().and_then(decoded),
            database,
        };
        let mut follows_password = false;
        for (name, value) in url.query_pairs() {
            parsed.set_parameter(&name, &value, follows_password)?;
            follows_password |= matches!(&*name, "pass" | "password");
        }
        Ok(parsed)
    }

    fn set_parameter(&mut self, name: &str, value: &str, follows_password: bool) -> Result<()> {
        match name {
            "db" | "database" => set_once(&mut self.database, parse_database(value)?, "databases"),
            "user" | "username" => set_once(&mut self.user, value.into(), "users"),
            "pass" | "password" => set_once(&mut self.password, value.into(), "passwords"),
            // The tool gives the same results with either version.
            "protocol" => Ok(()),
            // It may be the rest of the password.
            _ if follows_password => {
                note(
                    "cacheguard: note: a part of the URL after the password has no effect; \
                     write & in a password as %26",
                );
                Ok(())
            }
            _ => {
                let name = printable(name);
                note(format!(
                    "cacheguard: note: ?{name} in the URL has no effect"
                ));
                Ok(())
            }
        }
    }
}

fn parse_database(text: &str) -> Result<u32> {
    let number = text.parse().ok();
    number.context("the database in --url must be a number, such as /2 or ?db=2")
}

fn set_once<T: PartialEq>(place: &mut Option<T>, value: T, plural: &str) -> Result<()> {
    ensure!(
        place.as_ref().is_none_or(|earlier| *earlier == value),
        "--url names two different {plural}"
    );
    *place = Some(value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String> {
        let url = ServerUrl::parse(text)?;
        let [user, password] =
            [url.user, url.password].map(|part| printable(part.unwrap_or_default()));
        let database = url.database.unwrap_or(0);
        Ok(format!("{user}|{password}|{}|{database}", url.address))
    }

    #[test]
    fn each_clients_spelling_gives_the_same_parts() {
        for (text, parts) in [
            ("redis://host", "||host:6379|0"),
            ("valkeys://u:p%2F@[::1]:7/2#insecure", "u|p/|[::1]:7|2"),
            (
                "redis://host/2?db=2&username=u&password=p",
                "u|p|host:6379|2",
            ),
            ("/run/a b@1.sock", "||/run/a b@1.sock|0"),
            ("unix://u:p@/run/r.sock?db=3", "u|p|/run/r.sock|3"),
            (
                "redis+unix:///run/r.sock?user=u&pass=p",
                "u|p|/run/r.sock|0",
            ),
        ] {
            assert_eq!(read(text).unwrap(), parts);
        }
    }

    #[test]
    fn a_url_that_could_mean_two_things_is_refused() {
        for (text, cause) in [
            ("redis://host/1?db=2", "two different databases"),
            ("redis://:a@host?password=b", "two different passwords"),
            ("redis://host?db=two", "must be a number"),
            ("redis://u:1/2@host", "%2F"),
            ("unix://run/r.sock", "unix:///path"),
            ("host:6379", "must look like"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
