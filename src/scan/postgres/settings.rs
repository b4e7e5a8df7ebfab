//! Connection settings as libpq finds them: in the URL or the `key=value` text, a service file, the `PG*` variables and
//! the password file, in that order. No message here quotes a value.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// The settings that are honoured, each with its variable.
const SETTINGS: [(&str, &str); 26] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("gssencmode", "PGGSSENCMODE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("client_encoding", ""),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
];
/// Where libpq's builds look for a server on this machine.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

type Values = BTreeMap<String, String>;

pub struct Settings {
    values: Values,
    home: Option<PathBuf>,
}

impl Settings {
    /// `given` has the attachment's `path`, and whatever its secret adds.
    pub fn new(given: &Values, env: &HashMap<String, String>) -> Result<Self> {
        let mut values = given.clone();
        let path = values.remove("path").unwrap_or_default();
        let path = path.trim();
        values.extend(match ["postgresql://", "postgres://"].iter().find_map(|scheme| path.strip_prefix(scheme)) {
            Some(url) => of_url(url)?,
            None => of_pairs(path.strip_prefix("postgres:").unwrap_or(path))?,
        });
        values.retain(|_, value| !value.is_empty());
        let mut settings = Self { values, home: env.get("HOME").map(PathBuf::from) };
        if let Some(service) = settings.values.get("service").or(env.get("PGSERVICE")) {
            let file = env.get("PGSERVICEFILE").map(PathBuf::from).or_else(|| settings.in_home(".pg_service.conf"));
            of_service(service, file)?.into_iter().for_each(|(name, value)| settings.or(&name, value));
        }
        for (name, variable) in SETTINGS {
            env.get(variable).into_iter().for_each(|value| settings.or(name, value.clone()));
        }
        settings.check()?;
        if settings.get("hostaddr").is_none() {
            let port = settings.get("port").unwrap_or("5432");
            let folder =
                SOCKET_FOLDERS.iter().find(|folder| PathBuf::from(format!("{folder}/.s.PGSQL.{port}")).exists());
            settings.or("host", folder.unwrap_or(&"localhost").to_string());
        }
        env.get("USER").into_iter().for_each(|user| settings.or("user", user.clone()));
        settings.stored_password().into_iter().for_each(|password| settings.or("password", password));
        Ok(settings)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// The file that a setting names, or else its usual one if that exists.
    pub fn file(&self, name: &str, usual: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from).or_else(|| self.in_home(usual))
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(path)).filter(|file| file.exists())
    }

    fn or(&mut self, name: &str, value: String) {
        self.values.entry(name.to_owned()).or_insert(value);
    }

    fn check(&self) -> Result<()> {
        // A password with a bare `?` or space would pass for a setting, so an unknown name is not quoted.
        if self.values.keys().any(|name| SETTINGS.iter().all(|(known, _)| known != name)) {
            let known: Vec<_> = SETTINGS.iter().map(|(name, _)| *name).collect();
            return Err(Error::project("it has a setting that incx does not support")
                .with_hint(format!("the settings are {}", known.join(", "))));
        }
        match (self.get("gssencmode"), self.get("require_auth")) {
            (Some("require"), _) => Err(Error::project("incx does not support `gssencmode=require`")),
            (_, Some(_)) => Err(Error::project("incx does not support `require_auth`")),
            _ => Ok(()),
        }
    }

    /// The first line of the password file that matches. As in libpq, a file that others can read is ignored.
    fn stored_password(&self) -> Option<String> {
        use std::os::unix::fs::PermissionsExt;
        let file = self.file("passfile", ".pgpass").filter(|_| self.get("password").is_none())?;
        if std::fs::metadata(&file).ok()?.permissions().mode() & 0o077 != 0 {
            tracing::warn!("`{}` is ignored, since others can read it; run `chmod 600` on it", file.display());
            return None;
        }
        let host = self.get("host").or(self.get("hostaddr"))?.split(',').next()?;
        let (host, user) = (if SOCKET_FOLDERS.contains(&host) { "localhost" } else { host }, self.get("user")?);
        let wanted = [host, self.get("port").unwrap_or("5432"), self.get("dbname").unwrap_or(user), user];
        std::fs::read_to_string(file).ok()?.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
            let mut rest = line;
            let is_match =
                wanted.iter().all(|wanted| [*wanted, "*"].contains(&take_until(&mut rest, |c| c == ':').as_str()));
            is_match.then(|| take_until(&mut rest, |c| c == ':'))
        })
    }
}

/// Takes text up to an end that no backslash escapes, and drops that end.
fn take_until(text: &mut &str, is_end: impl Fn(char) -> bool) -> String {
    let (mut chars, mut taken) = (text.chars(), String::new());
    while let Some(c) = chars.next().filter(|c| !is_end(*c)) {
        taken.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    *text = chars.as_str();
    taken
}

fn malformed() -> Error {
    Error::project("its `path` is neither a `postgresql://` URL nor `key=value` pairs")
        .with_hint("percent-encode `@`, `/`, `?` and `&` in a URL's password, or set PGPASSWORD")
}

fn of_pairs(mut text: &str) -> Result<Values> {
    let mut values = Values::new();
    while !text.trim_start().is_empty() {
        let (name, rest) = text.split_once('=').ok_or_else(malformed)?;
        let is_quoted = rest.trim_start().starts_with('\'');
        text = &rest.trim_start()[usize::from(is_quoted)..];
        let value = take_until(&mut text, |c| if is_quoted { c == '\'' } else { c.is_whitespace() });
        values.insert(name.trim().to_owned(), value);
    }
    Ok(values)
}

/// `url` is what follows the scheme. It may have several hosts, which a URL parser would refuse.
fn of_url(url: &str) -> Result<Values> {
    let (authority, rest) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    let (database, query) = rest.trim_start_matches('/').split_once('?').unwrap_or((rest.trim_start_matches('/'), ""));
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let addresses =
        hosts.split(',').map(|address| match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host.trim_matches(['[', ']']), port),
            None => (address.trim_matches(['[', ']']), ""),
        });
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.unzip();
    // Otherwise a part of the password would be sent, and shown, as a name.
    if database.contains('@') || ports.iter().any(|port| !port.bytes().all(|byte| byte.is_ascii_digit())) {
        return Err(malformed());
    }
    let (hosts, ports) = (hosts.join(","), if ports.concat().is_empty() { String::new() } else { ports.join(",") });
    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').ok_or_else(malformed));
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty()).map(Ok).chain(pairs);
    parts
        .map(|part| part.map(|(name, value)| (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into())))
        .collect()
}

fn of_service(service: &str, file: Option<PathBuf>) -> Result<Values> {
    let (text, header) =
        (file.and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default(), format!("[{service}]"));
    let mut lines =
        text.lines().map(str::trim).filter(|line| !line.starts_with('#')).skip_while(|line| *line != header);
    if lines.next().is_none() {
        return Err(Error::project(format!("there is no service `{service}`"))
            .with_hint("check PGSERVICEFILE or ~/.pg_service.conf"));
    }
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Ok(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &str) -> Result<String> {
        let env = [("PGUSER", "env"), ("PGHOST", "envhost")].map(|(name, value)| (name.into(), value.into()));
        let settings = Settings::new(&[("path".into(), path.into())].into(), &env.into())?;
        Ok(settings.values.iter().map(|(name, value)| format!("{name}={value};")).collect())
    }

    #[test]
    fn a_path_is_a_url_or_pairs_and_comes_before_the_variables() {
        for (path, expected) in [
            ("", "host=envhost;user=env;"),
            (
                "postgresql://me:p%40ss@db:6432/app?sslmode=require",
                "dbname=app;host=db;password=p@ss;port=6432;sslmode=require;user=me;",
            ),
            ("postgres://[::1],b:2", "host=::1,b;port=,2;user=env;"),
            ("postgresql:///app?host=%2Frun", "dbname=app;host=/run;user=env;"),
            (r"dbname = app password='it\'s me' user=a\ b", "dbname=app;host=envhost;password=it's me;user=a b;"),
        ] {
            assert_eq!(read(path).unwrap(), expected);
        }
    }

    #[test]
    fn a_bad_path_is_refused_without_its_password() {
        for path in [
            "postgresql://me:SEC/RET@db/app",
            "postgresql://me:1?SECRET=x@db",
            "password=a SECRET",
            "password=a SECRET=b",
        ] {
            assert!(!read(path).unwrap_err().to_string().contains("SEC"), "{path}");
        }
    }
}
