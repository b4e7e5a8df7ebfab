//! Sources: tables in the lake, or files by dbt-duckdb's `external_location`.
//!
//! An entry with `overrides: <package>` changes that package's source of the same name.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value as Json;

use super::generic_test::Subject;
use super::{Loader, quoting};
use crate::project::node::Quoting;
use crate::project::{Body, Draft, Node, Resource, Setting, Yaml, spelled};
use crate::template::Reference;
use crate::{Error, RelationName, Result};

const LOCATION: &str = "external_location";
const FIELD: &str = "loaded_at_field";
const QUERY: &str = "loaded_at_query";
const FRESHNESS: [&str; 3] = ["freshness", FIELD, QUERY];

impl Loader {
    /// Adds a source's tables, and their tests, to `drafts`.
    pub(super) fn source(&self, entry: &Yaml, folders: &[String], drafts: &mut Vec<Draft>) -> Result<()> {
        let jinja = &self.jinja;
        let source = entry.name("this source", jinja)?;
        let database = entry.string("database", jinja)?.unwrap_or_else(|| self.target.database.clone());
        let schema = entry.string("schema", jinja)?.unwrap_or_else(|| source.clone());
        // As in dbt, the project's `quoting` does not reach its sources.
        let (shared, shared_quoting) = (settings(entry, self)?, quoting(entry, Quoting::default(), jinja)?);
        for entry in entry.list("tables")? {
            let table = entry.name("this table", jinja)?;
            let mut draft =
                self.draft(Resource::Source, folders, &[&source, &table], entry.place.clone(), Body::Nothing);
            let node = &mut draft.node;
            let identifier = entry.string("identifier", jinja)?.unwrap_or_else(|| table.clone());
            node.relation = RelationName::new(&database, &schema, identifier);
            node.quoting = quoting(entry, shared_quoting, jinja)?;
            let own: Vec<_> = shared.iter().cloned().chain(settings(entry, self)?).collect();
            let tags = own.iter().filter(|setting| setting.key == "tags").cloned().collect();
            let own = with_freshness(node, own);
            node.configure(own);
            node.description = entry.string("description", jinja)?.unwrap_or_default();
            let external = &self.target.external;
            let reachable = files(node, &source).and_then(|sql| {
                let checked = match &sql {
                    Some(sql) => external.refuse_own_endpoint(sql),
                    None => external.refuse_attached(&database),
                };
                checked.map(|()| sql).map_err(|error| error.context(format!("source `{source}.{table}`")))
            });
            node.body = reachable.transpose().map_or(Body::Nothing, Body::Files);
            let reference = Reference::Source { source: source.clone(), table };
            let subject = Subject { reference: &reference, folders, column: None, tags };
            node.columns = self.columns_and_tests(entry, &subject, drafts)?;
            drafts.push(draft);
        }
        Ok(())
    }
}

/// What a source or a table sets. A location in `meta` counts as a config, so that a table's beats its source's.
fn settings(entry: &Yaml, loader: &Loader) -> Result<Vec<Setting>> {
    // Here `null` undoes what is inherited, so it must not be taken for a missing key.
    let beside = entry.entries("a source")?.into_iter().filter(|(key, _)| FRESHNESS.contains(&key.as_str()));
    let mut settings =
        beside.map(|(key, value)| Setting::read(&key, value, &loader.jinja)).collect::<Result<Vec<_>>>()?;
    settings.extend(Setting::of_entry(entry, "meta tags", &loader.jinja)?);
    let is_set = |key: &str| settings.iter().any(|setting| setting.key == key && !setting.value.is_null());
    if is_set(FIELD) && is_set(QUERY) {
        return Err(entry.error(format!("`{FIELD}` and `{QUERY}` are both set")).with_hint("keep one"));
    }
    // Setting `loaded_at_field` or `loaded_at_query` replaces both of those that are inherited.
    if let Some(own) = settings.iter().find(|setting| [FIELD, QUERY].contains(&setting.key.as_str())).cloned() {
        settings.splice(0..0, [FIELD, QUERY].map(|key| Setting { key: key.into(), value: Json::Null, ..own.clone() }));
    }
    let metas = [entry.get("config"), Some(entry)].into_iter().filter_map(|holder| holder?.get("meta"));
    for location in metas.filter_map(|meta| meta.get(LOCATION)) {
        settings.insert(0, Setting::read(LOCATION, location, &loader.jinja)?);
    }
    Ok(settings)
}

/// Makes each `freshness` among the settings keep the thresholds and the filter that it does not set itself.
fn with_freshness(node: &Node, mut settings: Vec<Setting>) -> Vec<Setting> {
    let mut inherited = node.setting("freshness").cloned().unwrap_or_default();
    for setting in settings.iter_mut().filter(|setting| setting.key == "freshness") {
        match (&mut inherited, setting.value.take()) {
            (Json::Object(inherited), Json::Object(own)) => inherited.extend(own),
            (inherited, own) => *inherited = own,
        }
        setting.value = inherited.clone();
    }
    settings
}

/// The SQL that reads a source's files, if it is files.
fn files(node: &Node, source: &str) -> Result<Option<String>> {
    let option = |key: &str| node.setting(key).or_else(|| node.setting("meta")?.get(key)).filter(|set| !set.is_null());
    let fault = |message: String| node.config_error(LOCATION, format!("source `{source}.{}`: {message}", node.name));
    if let Some(path) = option("delta_table_path").filter(|_| option("plugin").is_some_and(|plugin| plugin == "delta"))
    {
        let quoted = |value: &Json| format!("'{}'", spelled(value).replace('\'', "''"));
        let moments = [("as_of_version", "version"), ("as_of_datetime", "timestamp")].into_iter();
        let moments: String =
            moments.filter_map(|(key, name)| Some(format!(", {name} = {}", quoted(option(key)?)))).collect();
        return Ok(Some(format!("delta_scan({}{moments})", quoted(path))));
    }
    if let Some(plugin) = option("plugin") {
        return Err(fault(format!("incx does not run dbt-duckdb's `plugin` {plugin}")));
    }
    let Some(written) = option(LOCATION) else { return Ok(None) };
    let written = written.as_str().ok_or_else(|| node.wrong_type(LOCATION, "text"))?.trim();
    let is_sql = is_sql(written);
    let value = |name: &str| {
        let text = match name {
            "name" => node.name.clone(),
            "identifier" => node.relation.name.clone(),
            "schema" => node.relation.schema.clone(),
            "database" => node.relation.database.clone(),
            _ => option(name).map(spelled)?,
        };
        Some(if is_sql { text.replace('\'', "''") } else { text })
    };
    let filled = match option("formatter").and_then(Json::as_str) {
        None | Some("newstyle") => fill(written, ("{", "}"), &["{{", "}}"], &value),
        Some("oldstyle") => fill(written, ("%(", ")s"), &["%%"], &value),
        Some(other) => return Err(fault(format!("incx does not support the `formatter` `{other}`"))),
    };
    let location = filled.map_err(|name| {
        fault(format!("`{LOCATION}` has the unknown placeholder `{name}`"))
            .with_hint("use `name`, `identifier`, `schema`, `database` or a key of `meta`")
    })?;
    if is_sql {
        return Ok(Some(location));
    }
    let function = reader(&location).ok_or_else(|| {
        fault(format!("cannot tell the format of `{location}`"))
            .with_hint("end it in `.parquet`, `.csv` or `.json`, or write a call such as `read_parquet('...')`")
    })?;
    Ok(Some(format!("{function}('{}')", location.replace('\'', "''"))))
}

/// Whether a location is a function call, a subquery or a quoted path, and not a bare path.
fn is_sql(location: &str) -> bool {
    let after_name = location.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').trim_start();
    (after_name.starts_with('(') && location.ends_with(')')) || (location.starts_with('\'') && location.ends_with('\''))
}

fn reader(path: &str) -> Option<&'static str> {
    let path = path.to_lowercase();
    let mut extensions = path.rsplit('.').skip_while(|extension| matches!(*extension, "gz" | "zst" | "bz2" | "xz"));
    match extensions.next()? {
        "parquet" => Some("read_parquet"),
        "csv" | "tsv" => Some("read_csv"),
        "json" | "jsonl" | "ndjson" => Some("read_json"),
        _ => None,
    }
}

/// Replaces each name between the two marks, and each doubled character in `escapes`. An error is an unknown name.
fn fill(
    template: &str,
    (open, close): (&str, &str),
    escapes: &[&str],
    value: &dyn Fn(&str) -> Option<String>,
) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some(first) = rest.chars().next() {
        let placeholder = rest.strip_prefix(open).and_then(|inside| inside.split_once(close));
        match placeholder.filter(|(name, _)| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_'))
        {
            Some((name, after)) => {
                filled += &value(name).ok_or(name)?;
                rest = after;
            }
            None => {
                filled.push(first);
                rest = escapes.iter().find_map(|escape| rest.strip_prefix(escape)).unwrap_or(&rest[first.len_utf8()..]);
            }
        }
    }
    Ok(filled)
}

/// The entries with `overrides`, by package and source: the entry, and whether it has found its source.
#[derive(Default)]
pub(super) struct SourceOverrides<'a>(HashMap<(String, String), (&'a Yaml, AtomicBool)>);

impl<'a> SourceOverrides<'a> {
    /// Adds the overrides of a properties file.
    pub fn add(&mut self, loader: &Loader, file: &'a Yaml) -> Result<()> {
        for entry in file.list("sources")? {
            let Some(package) = entry.string("overrides", &loader.jinja)? else { continue };
            let name = entry.name("this source", &loader.jinja)?;
            if let Some((first, _)) = self.0.insert((package, name.clone()), (entry, AtomicBool::new(false))) {
                let message = format!("source `{name}` is also overridden in {}", first.place.file.path.display());
                return Err(entry.error(message).with_hint("merge the two entries"));
            }
        }
        Ok(())
    }

    /// A source's entry with any override laid over it, or `None` if it is an override itself.
    pub fn apply<'b>(&self, loader: &Loader, source: &'b Yaml) -> Result<Option<Cow<'b, Yaml>>> {
        if source.get("overrides").is_some() {
            return Ok(None);
        }
        let key = (loader.package.name.clone(), source.name("this source", &loader.jinja)?);
        let Some((changes, is_used)) = self.0.get(&key) else { return Ok(Some(Cow::Borrowed(source))) };
        is_used.store(true, Ordering::Relaxed);
        let name = |table: &Yaml| table.get("name").and_then(Yaml::text);
        let mut tables = source.list("tables")?.to_vec();
        for changed in changes.list("tables")? {
            tables
                .iter_mut()
                .filter(|table| name(table) == name(changed))
                .for_each(|table| *table = table.overlaid(changed));
        }
        Ok(Some(Cow::Owned(source.overlaid(changes).with_list("tables", tables))))
    }

    /// A warning for each override that has found no source.
    pub fn unused(&self) -> impl Iterator<Item = Error> {
        let unused = self.0.iter().filter(|(_, (_, is_used))| !is_used.load(Ordering::Relaxed));
        unused.map(|((package, source), (entry, _))| {
            entry.error(format!("package `{package}` has no source `{source}` to override")).named("UnusedTables")
        })
    }
}
