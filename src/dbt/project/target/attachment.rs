//! The databases under a profile's `attach` that incx reads: Postgres, and Iceberg catalogs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::project::Yaml;
use crate::template::{Globals, Jinja};
use crate::{Error, Result};

type Settings = BTreeMap<String, String>;

/// What an attached database is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachmentKind {
    /// A PostgreSQL database.
    Postgres,
    /// An Iceberg REST catalog.
    Iceberg,
}

/// A database outside the lake, which queries read under a name. Its settings are never shown.
#[derive(Clone)]
pub struct Attachment {
    alias: String,
    kind: AttachmentKind,
    /// A fault here fails only what reads the database, so other commands need no credentials.
    settings: Result<Settings>,
}

impl Attachment {
    /// `path` is a Postgres URL or `key=value` text, or an Iceberg warehouse. `options` are named as in a profile.
    pub fn new(alias: &str, kind: AttachmentKind, path: &str, options: &[(&str, &str)]) -> Self {
        let settings = options.iter().copied().chain([("path", path)]);
        let settings = settings.map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        Self { alias: alias.to_lowercase(), kind, settings: Ok(settings.collect()) }
    }

    /// The database's name in SQL, in lower case.
    pub fn alias(&self) -> &str {
        &self.alias
    }

    /// What it is.
    pub fn kind(&self) -> AttachmentKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn settings(&self) -> Result<&Settings> {
        self.settings.as_ref().map_err(Error::clone)
    }

    /// An entry of `attach`, unless it is of another kind.
    pub(super) fn read(entry: &Yaml, alias: &str, output: &Yaml, jinja: &Arc<Jinja>) -> Result<Option<Self>> {
        let jinja = &with_secrets(jinja);
        let option = |name| {
            let holder = [Some(entry), entry.get("options")].into_iter().flatten().find(|own| own.get(name).is_some());
            holder.map_or(Ok(None), |holder| holder.string(name, jinja))
        };
        let path = || entry.string("path", jinja);
        let kind = match option("type")?.map(|kind| kind.to_lowercase()).as_deref() {
            Some("postgres" | "postgresql" | "postgres_scanner") => AttachmentKind::Postgres,
            Some("iceberg") => AttachmentKind::Iceberg,
            None if path().ok().flatten().is_some_and(|path| is_postgres(&path)) => AttachmentKind::Postgres,
            _ => return Ok(None),
        };
        let settings = || {
            let mut settings = secret(output, kind, option("secret")?, jinja)?;
            settings
                .extend(entry.get("options").map(|options| values(options, jinja)).transpose()?.unwrap_or_default());
            settings.extend(path()?.map(|path| ("path".to_owned(), path)));
            Ok(settings)
        };
        Ok(Some(Self { alias: alias.to_lowercase(), kind, settings: settings() }))
    }

    /// What dbt-duckdb's `postgres` plugin attaches.
    pub(super) fn of_plugin(config: &Yaml, alias: &str, output: &Yaml, jinja: &Arc<Jinja>) -> Self {
        let jinja = &with_secrets(jinja);
        let settings = || {
            let mut settings = secret(output, AttachmentKind::Postgres, config.string("secret", jinja)?, jinja)?;
            settings.extend(config.string("dsn", jinja)?.map(|dsn| ("path".to_owned(), dsn)));
            Ok(settings)
        };
        Self { alias: alias.to_lowercase(), kind: AttachmentKind::Postgres, settings: settings() }
    }
}

/// These settings reach no SQL and no message, so they may use `DBT_ENV_SECRET` variables.
fn with_secrets(jinja: &Jinja) -> Arc<Jinja> {
    Jinja::new(Globals { reads_secrets: true, ..Globals::clone(&jinja.globals) })
}

fn is_postgres(path: &str) -> bool {
    path.starts_with("postgres:") || path.starts_with("postgresql:")
}

/// The settings in the secret of this name, or else in the first of its kind that has no name.
fn secret(output: &Yaml, kind: AttachmentKind, name: Option<String>, jinja: &Arc<Jinja>) -> Result<Settings> {
    for secret in output.list("secrets")? {
        let is_of_kind =
            secret.string("type", jinja)?.is_some_and(|own| own.eq_ignore_ascii_case(&format!("{kind:?}")));
        if is_of_kind && secret.string("name", jinja)? == name {
            return values(secret, jinja);
        }
    }
    name.map_or(Ok(Settings::new()), |name| Err(output.error(format!("`secrets` has no {kind:?} secret `{name}`"))))
}

/// A map's entries, but for those that only DuckDB needs.
fn values(map: &Yaml, jinja: &Arc<Jinja>) -> Result<Settings> {
    let mut settings = Settings::new();
    for (key, _) in map.entries("this part of profiles.yml")? {
        let name = match key.to_lowercase().as_str() {
            "type" | "name" | "secret" | "persistent" | "read_only" | "schema" => continue,
            "database" => "dbname".to_owned(),
            "username" => "user".to_owned(),
            name => name.to_owned(),
        };
        settings.extend(map.string(&key, jinja)?.map(|value| (name, value)));
    }
    Ok(settings)
}

impl PartialEq for Attachment {
    fn eq(&self, other: &Self) -> bool {
        (&self.alias, self.kind, self.settings().ok()) == (&other.alias, other.kind, other.settings().ok())
    }
}

impl Eq for Attachment {}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({})", self.kind, self.alias)
    }
}
