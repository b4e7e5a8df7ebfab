//! Where and in which dialect a project is built, as its profile in `profiles.yml` says.
//!
//! Only the few settings that incx uses are evaluated, so credentials need not even be set.

mod attachment;
mod external;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use minijinja::Value;

pub use self::attachment::{Attachment, AttachmentKind};
use self::external::ExternalAccess;
use super::Yaml;
use super::files::project_file::{ProjectFile, ProjectOptions};
use crate::template::{Jinja, Record, Session, with_kind};
use crate::{Dialect, Error, ErrorKind, Result, TimeZone};

const PROFILES_FILE: &str = "profiles.yml";

/// Settings that mean nothing here, but that macros read from `target`.
const DETAILS: &str = "user role warehouse account path external_root query_tag authenticator host port protocol";
/// The other settings that dbt has in `target`. Some can hold credentials, so none is evaluated.
const UNREAD: &str = "settings config_options extensions extension_repositories attach filesystems plugins \
    use_credential_provider disable_transactions oauth_client_id proxy_host proxy_port";

/// Where a project is built, and in which dialect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The project's folder, as an absolute path.
    pub root: PathBuf,
    /// The target's name in the profile, or `default`.
    pub name: String,
    /// The profile's name, if the project has one.
    pub profile: Option<String>,
    /// The dialect of the project's SQL.
    pub dialect: Dialect,
    /// The session's time zone, if the profile has one. The default is UTC.
    pub time_zone: Option<TimeZone>,
    /// The database of nodes that name none.
    pub database: String,
    /// The schema of nodes that name none.
    pub schema: String,
    /// How many nodes may run at once, if the profile says.
    pub threads: Option<usize>,
    /// The lake's path or URL, unless the caller has another.
    pub lake: String,
    /// Whether runs are atomic unless they are told otherwise.
    pub atomic: bool,
    /// Those of [`DETAILS`] that the profile has.
    details: Vec<(&'static str, String)>,
    /// The profile's settings that dbt's `target` would have, and this one lacks.
    withheld: Vec<&'static str>,
    pub(crate) external: ExternalAccess,
    /// Whether the target's `type` is `duckdb`.
    is_dbt_duckdb: bool,
}

impl Target {
    /// Reads a project's target without loading its nodes. Gives `None` if no project is named or found.
    pub fn load(options: &ProjectOptions) -> Result<Option<Self>> {
        ProjectFile::find(options)?.map(|project_file| Self::read(&project_file, options)).transpose()
    }

    pub(crate) fn read(project_file: &ProjectFile, options: &ProjectOptions) -> Result<Self> {
        let jinja = &project_file.jinja;
        let defaults = Self {
            root: project_file.root.clone(),
            name: "default".to_owned(),
            profile: None,
            dialect: Dialect::default(),
            time_zone: None,
            database: "lake".to_owned(),
            schema: "main".to_owned(),
            threads: None,
            atomic: false,
            lake: project_file.root.join("lake").display().to_string(),
            details: Vec::new(),
            withheld: Vec::new(),
            external: ExternalAccess::default(),
            is_dbt_duckdb: false,
        };
        let Some((profile_name, profile)) = find_profile(project_file, options)? else {
            return match &options.target {
                // Building it with the defaults would replace the tables that it was meant to leave alone.
                Some(name) if *name != defaults.name => {
                    Err(Error::project(format!("there is no profile to define target `{name}`"))
                        .with_hint("set `profile:` in dbt_project.yml, and list its targets in profiles.yml"))
                }
                _ => Ok(defaults),
            };
        };
        let name = match &options.target {
            Some(name) => name.clone(),
            None => profile.string("target", jinja)?.unwrap_or_else(|| defaults.name.clone()),
        };
        let outputs = profile
            .get("outputs")
            .ok_or_else(|| profile.error(format!("profile `{profile_name}` has no `outputs:`")))?;
        let Some(output) = outputs.get(&name) else {
            let error = outputs.error(format!("profile `{profile_name}` has no target `{name}`"));
            return Err(error.with_hint(format!("its targets are {}", key_list(outputs)?)));
        };
        Self { name, profile: Some(profile_name), ..defaults }.with_output(output, jinja)
    }

    fn with_output(mut self, output: &Yaml, jinja: &Arc<Jinja>) -> Result<Self> {
        let setting = |key| Ok::<_, Error>(output.string(key, jinja)?.filter(|text| !text.is_empty()));
        let fault = |key, message: String| output.get(key).unwrap_or(output).error(message);
        match setting("type")?.unwrap_or_default().as_str() {
            "snowflake" => self.dialect = Dialect::Snowflake,
            "duckdb" => {
                (self.dialect, self.is_dbt_duckdb) = (Dialect::DuckDb, true);
                self.database = duckdb_database(output, jinja)?.unwrap_or(self.database);
            }
            "incx" => {
                if let Some(dialect) = setting("dialect")? {
                    let place = &output.get("dialect").unwrap_or(output).place;
                    self.dialect = dialect.parse().map_err(|error: Error| error.at(place.location()))?;
                }
                if let Some(lake) = setting("lake")? {
                    self.lake = if lake.contains("://") { lake } else { self.root.join(lake).display().to_string() };
                }
            }
            other => {
                return Err(fault("type", format!("incx cannot run a target of type `{other}`"))
                    .with_hint("set `type:` to `snowflake`, `duckdb` or `incx`, or choose another `--target`"));
            }
        }
        self.time_zone = time_zone(output, jinja)?;
        self.database = setting("database")?.unwrap_or(self.database);
        self.schema = setting("schema")?.unwrap_or(self.schema);
        // What follows a `?` in a path can be a token.
        let detail = |key| Some((key, setting(key).ok()??.split('?').next()?.to_owned()));
        self.details = DETAILS.split_whitespace().filter_map(detail).collect();
        let unevaluated = DETAILS.split_whitespace().filter(|key| output.string(key, jinja).is_err());
        self.withheld = unevaluated.chain(UNREAD.split_whitespace().filter(|key| output.get(key).is_some())).collect();
        let defaults = [("path", ":memory:"), ("external_root", ".")].into_iter();
        let defaults = defaults.filter(|(key, _)| self.dialect == Dialect::DuckDb && output.get(key).is_none());
        self.details.extend(defaults.map(|(key, text)| (key, text.to_owned())));
        self.external = ExternalAccess::read(output, jinja)?;
        if let Some(atomic) = setting("atomic")? {
            self.atomic =
                atomic.to_lowercase().parse().map_err(|_| fault("atomic", "`atomic` must be true or false".into()))?;
        }
        if let Some(threads) = setting("threads")? {
            let count = threads.parse().ok().filter(|&count: &usize| count > 0);
            self.threads = Some(count.ok_or_else(|| fault("threads", "`threads` must be a number above 0".into()))?);
        }
        Ok(self)
    }

    /// The databases outside the lake that the profile attaches.
    pub fn attachments(&self) -> &[Attachment] {
        &self.external.attachments
    }

    /// The schema of a bare table name in a model or a hook. dbt-duckdb leaves its session in DuckDB's default schema.
    #[doc(hidden)]
    pub fn session_schema(&self) -> &str {
        if self.is_dbt_duckdb { "main" } else { &self.schema }
    }

    /// Jinja's `target`. Its type is the dialect, since that is what projects branch on.
    pub(crate) fn to_value(&self) -> Value {
        let mut fields = vec![
            ("name", Value::from(&self.name)),
            ("target_name", Value::from(&self.name)),
            ("profile_name", Value::from(&self.profile)),
            ("type", Value::from(self.dialect.to_string())),
            ("database", Value::from(&self.database)),
            ("schema", Value::from(&self.schema)),
            ("threads", Value::from(self.threads.unwrap_or(1))),
        ];
        fields.extend(self.details.iter().map(|(key, text)| (*key, Value::from(text))));
        Value::from_object(Record { fields, withheld: self.withheld.clone() })
    }
}

/// The stem of `path`. What follows a `?` can be a token, and is dropped unread.
fn duckdb_database(output: &Yaml, jinja: &Arc<Jinja>) -> Result<Option<String>> {
    let Some(path) = output.get("path") else { return Ok(None) };
    let written = path.text().unwrap_or_default();
    let written = written
        .split_once('?')
        .filter(|(before, _)| before.matches("{{").count() == before.matches("}}").count())
        .map_or(written.as_str(), |(before, _)| before);
    let rendered = Session::new(jinja, None).evaluate(written, &path.place)?.to_string();
    let file = rendered.split('?').next().unwrap_or_default().trim_start_matches("md:");
    Ok(Path::new(file).file_stem().filter(|stem| *stem != ":memory:").map(|stem| stem.to_string_lossy().into_owned()))
}

fn find_profile(project_file: &ProjectFile, options: &ProjectOptions) -> Result<Option<(String, Yaml)>> {
    let name = match &options.profile {
        Some(name) => Some(name.clone()),
        None => project_file.yaml.string("profile", &project_file.jinja)?,
    };
    let Some(name) = name else {
        if !options.profiles_dir.as_ref().unwrap_or(&project_file.root).join(PROFILES_FILE).is_file() {
            return Ok(None);
        }
        let error =
            project_file.yaml.error(format!("the project names no `profile:`, so {PROFILES_FILE} would be ignored"));
        return Err(error.with_hint("set `profile:` in dbt_project.yml, or pass `--profile`"));
    };
    let folders = match &options.profiles_dir {
        Some(folder) => vec![std::path::absolute(folder).ok()],
        None => {
            let home = project_file.jinja.globals.env_var("HOME")?.map(|home| Path::new(&home).join(".dbt"));
            vec![Some(project_file.root.clone()), std::env::current_dir().ok(), home]
        }
    };
    // A shared file that lacks the profile belongs to other projects, but the project's own file should have it.
    let message = format!("found no {PROFILES_FILE} with profile `{name}`, so the project's dialect is unknown");
    let named_by = project_file.yaml.get("profile").filter(|_| options.profile.is_none());
    let mut missing = named_by.map_or_else(|| Error::project(&message), |key| key.error(&message)).with_hint(format!(
        "name its folder with `--profiles-dir`, or write one beside dbt_project.yml: \
         `{name}: {{target: dev, outputs: {{dev: {{type: incx, dialect: snowflake}}}}}}`, or with `duckdb`"
    ));
    for folder in folders.into_iter().flatten() {
        let Some(profiles) = Yaml::read(&project_file.root, folder.join(PROFILES_FILE), true)? else { continue };
        if let Some(profile) = profiles.get(&name) {
            return Ok(Some((name, profile.clone())));
        }
        if folder == project_file.root || options.profiles_dir.is_some() {
            let error = profiles.error(format!("there is no profile `{name}`"));
            missing = error.with_hint(format!("this file has {}", key_list(&profiles)?));
        }
    }
    Err(missing)
}

/// The output's own `timezone`, or else that among its session's settings.
fn time_zone(output: &Yaml, jinja: &Arc<Jinja>) -> Result<Option<TimeZone>> {
    let settings = ["settings", "session_parameters", "config_options"].into_iter().filter_map(|key| output.get(key));
    for map in std::iter::once(output).chain(settings) {
        let entries = map.entries("this part of profiles.yml")?;
        let Some((key, value)) = entries.iter().find(|(key, _)| key.eq_ignore_ascii_case("timezone")) else { continue };
        if let Some(name) = map.string(key, jinja)?.filter(|name| !name.is_empty()) {
            let zone = name.trim_matches('\'').parse();
            return zone.map(Some).map_err(|error| with_kind(&error, ErrorKind::Project).at(value.place.location()));
        }
    }
    Ok(None)
}

fn key_list(map: &Yaml) -> Result<String> {
    let keys = map.entries("this part of profiles.yml")?.iter().map(|(key, _)| format!("`{key}`")).join(", ");
    Ok(if keys.is_empty() { "none".to_owned() } else { keys })
}
