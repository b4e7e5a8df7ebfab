//! A profile's session settings, plugins, attached databases and S3 endpoint. Where incx does not apply one, it refuses
//! the profile or the source whose answers that would change.

use std::path::Path;
use std::sync::Arc;

use super::Attachment;
use crate::project::Yaml;
use crate::template::{Jinja, with_kind};
use crate::{Error, ErrorKind, Result};
use incx_storage::format::check_setting;

/// The maps of session settings that an output may have.
const SETTINGS: [&str; 3] = ["settings", "config_options", "session_parameters"];

/// dbt-duckdb's own plugins that act only on the sources and models which name them.
const PLUGINS: [&str; 8] = ["delta", "excel", "glue", "gsheet", "iceberg", "motherduck", "pd_utils", "sqlalchemy"];

/// What the profile reaches that is not in the lake.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExternalAccess {
    pub attachments: Vec<Attachment>,
    /// The names of the other attached databases, in lower case.
    attached: Vec<String>,
    /// Whether `s3://` means another server to the profile than it does to incx.
    has_own_endpoint: bool,
}

impl ExternalAccess {
    pub(crate) fn read(output: &Yaml, jinja: &Arc<Jinja>) -> Result<Self> {
        let (mut attachments, mut attached, mut has_endpoint) = (Vec::new(), Vec::new(), false);
        for (key, settings) in SETTINGS.into_iter().filter_map(|key| Some((key, output.get(key)?))) {
            for (name, value) in settings.entries(&format!("`{key}`"))? {
                has_endpoint |= name.eq_ignore_ascii_case("s3_endpoint");
                if !name.eq_ignore_ascii_case("timezone") {
                    check_setting(&name, || Ok(settings.string(&name, jinja)?.unwrap_or_default()))
                        .map_err(|error| with_kind(&error, ErrorKind::Project).at(value.place.location()))?;
                }
            }
        }
        for entry in output.list("attach")? {
            // A path can hold a password, so it is read only for want of an alias.
            let stem = |path: String| {
                Some(Path::new(path.split('?').next()?.rsplit(':').next()?).file_stem()?.display().to_string())
            };
            let alias = entry.string("alias", jinja)?;
            match (Attachment::read(entry, alias.as_deref().unwrap_or_default(), output, jinja)?, alias) {
                (Some(attachment), Some(_)) => attachments.push(attachment),
                (_, alias) => attached.extend(alias.or_else(|| stem(entry.string("path", jinja).ok()??))),
            }
        }
        for plugin in output.list("plugins")? {
            match plugin.string("module", jinja)?.unwrap_or_default().as_str() {
                "postgres" => {
                    let config = plugin.get("config").unwrap_or(plugin);
                    let alias = config.string("duckdb_alias", jinja)?.unwrap_or_else(|| "postgres_db".to_owned());
                    attachments.push(Attachment::of_plugin(config, &alias, output, jinja));
                }
                module if PLUGINS.contains(&module) => {}
                module => {
                    return Err(plugin
                        .error(format!("incx does not run the plugin `{module}`, which may change any answer"))
                        .with_hint("remove it from `plugins`, or choose a `--target` without it"));
                }
            }
        }
        has_endpoint |= output.list("secrets")?.iter().any(|secret| {
            secret.get("endpoint").is_some()
                && secret.get("type").and_then(Yaml::text).is_none_or(|kind| kind != "iceberg")
        });
        let mut endpoints = output.list("filesystems")?.iter().map(|system| system.written().to_string());
        has_endpoint |= endpoints.any(|system| system.contains("endpoint_url"));
        let is_set = |name| Ok::<_, Error>(jinja.globals.env_var(name)?.is_some());
        Ok(Self {
            attachments,
            attached: attached.iter().map(|name| name.to_lowercase()).collect(),
            has_own_endpoint: has_endpoint && !is_set("AWS_ENDPOINT_URL")? && !is_set("AWS_ENDPOINT_URL_S3")?,
        })
    }

    /// Fails if a database is one that the profile attaches.
    pub fn refuse_attached(&self, database: &str) -> Result<()> {
        if !self.attached.contains(&database.to_lowercase()) {
            return Ok(());
        }
        Err(Error::query(format!("`{database}` is a database under the profile's `attach`, which incx does not open"))
            .with_hint("incx opens those with an `alias`, and a `type` of `postgres` or `iceberg`; for another, export its tables, `incx load` them, and remove it from `attach`"))
    }

    /// Fails if SQL reads S3 at another server than the profile would.
    pub fn refuse_own_endpoint(&self, sql: &str) -> Result<()> {
        if !(self.has_own_endpoint && sql.contains("s3://")) {
            return Ok(());
        }
        Err(Error::query("the profile names an S3 endpoint, and incx takes S3's settings from the environment")
            .with_hint("set AWS_ENDPOINT_URL to the same server"))
    }
}
