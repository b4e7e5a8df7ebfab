//! A node's config: gathered from `dbt_project.yml`, properties and `config()`, in that order, and read by type.
//!
//! `validate` then turns the config into a [`NodeKind`]. Each other file has the config of one kind of node or feature.

mod contract;
mod data_test;
mod dbt_snapshot;
mod freshness;
mod hooks;
pub(super) mod materialization;
mod merge_clauses;
mod microbatch;
mod replaced_macros;
mod unit_test;
pub(super) mod validate;

use std::sync::Arc;

use serde_json::Value as Json;

pub use self::contract::Contract;
pub use self::data_test::{StoreFailures, TestConfig, Verdict};
pub use self::dbt_snapshot::{Change, HardDeletes, MetaColumns, SnapshotConfig};
pub use self::freshness::{Freshness, Threshold};
use self::hooks::is_blank_hook;
pub use self::hooks::{HookTime, ModelHook, ModelHooks, ProjectHook};
pub(super) use self::hooks::{decoded, hook_sql, project_hooks};
pub use self::materialization::*;
pub use self::merge_clauses::{MergeAction, MergeClause, When};
pub use self::microbatch::{BatchSize, Microbatch};
pub use self::unit_test::{Fixture, UnitTest};
pub use self::validate::{NodeKind, SeedConfig};
use super::{Node, Yaml};
use crate::template::{Jinja, SourcePlace};
use crate::{Error, Result};

pub(super) const HOOKS: [&str; 2] = ["pre-hook", "post-hook"];

const MERGED_BY_KEY: [&str; 7] = ["meta", "quoting", "column_types", "docs", "contract", "grants", "persist_docs"];

/// One config key, as one place sets it.
#[derive(Clone, Debug)]
pub(super) struct Setting {
    pub key: String,
    pub value: Json,
    /// The value before Jinja, if Jinja changed it.
    pub written: Option<Json>,
    pub place: SourcePlace,
}

impl Setting {
    pub(crate) fn read(key: &str, yaml: &Yaml, jinja: &Arc<Jinja>) -> Result<Self> {
        let key = usual_spelling(key.trim_start_matches('+').trim()).to_owned();
        // These configs hold SQL, whose Jinja is rendered only when the node runs.
        let is_deferred = HOOKS.contains(&key.as_str()) || key == "sql_header" || key == "loaded_at_query";
        let written = yaml.written();
        let value = if is_deferred { written.clone() } else { yaml.rendered(jinja, &[])? };
        Ok(Self { key, written: (written != value).then_some(written), value, place: yaml.place.clone() })
    }

    /// Whether this setting adds to, and does not replace, what other places set.
    pub fn adds_up(&self) -> bool {
        self.key == "tags" || HOOKS.contains(&self.key.as_str())
    }

    /// What an entry sets: the `legacy` keys, between spaces, that may stand beside `config:`, then those in it.
    pub(crate) fn of_entry(entry: &Yaml, legacy: &str, jinja: &Arc<Jinja>) -> Result<Vec<Self>> {
        let beside = legacy.split_whitespace().filter_map(|key| Some((key.to_owned(), entry.get(key)?)));
        let under = entry.get("config").map(|config| config.entries("`config`")).transpose()?.unwrap_or_default();
        beside.chain(under).map(|(key, value)| Self::read(&key, value, jinja)).collect()
    }
}

fn usual_spelling(key: &str) -> &str {
    match key {
        "pre_hook" => HOOKS[0],
        "post_hook" => HOOKS[1],
        other => other,
    }
}

/// A section of `dbt_project.yml`, such as `models:`, whose keys follow the project's folders.
#[derive(Debug, Default)]
pub(super) struct ConfigTree {
    settings: Vec<Setting>,
    children: Vec<(String, SourcePlace, ConfigTree)>,
}

impl ConfigTree {
    pub fn read(section: Option<&Yaml>, setting: &dyn Fn(&str, &Yaml) -> Result<Setting>) -> Result<Self> {
        let mut tree = Self::default();
        let Some(section) = section else { return Ok(tree) };
        for (key, value) in section.entries("a section of configs")? {
            if key.starts_with('+') || !value.is_map() {
                tree.settings.push(setting(&key, value)?);
            } else {
                tree.children.push((key, value.place.clone(), Self::read(Some(value), setting)?));
            }
        }
        Ok(tree)
    }

    /// The settings that apply to a node, shallowest first.
    pub fn settings_for(&self, fqn: &[String]) -> Vec<Setting> {
        let mut parts = fqn.iter();
        let levels = std::iter::successors(Some(self), |level| {
            let part = parts.next()?;
            level.children.iter().find(|(name, ..)| name == part).map(|(.., child)| child)
        });
        levels.flat_map(|level| level.settings.iter().cloned()).collect()
    }

    /// Warns of each branch that leads to none of `fqns`.
    pub fn warn_of_unused(&self, fqns: &[&[String]], warnings: &mut Vec<Error>) {
        for (name, place, child) in &self.children {
            let split = || fqns.iter().filter_map(|fqn| fqn.split_first());
            let below: Vec<_> = split().filter(|(first, _)| *first == name).map(|(_, rest)| rest).collect();
            if below.is_empty() {
                let warning = Error::project(format!("the configs under `{name}` apply to nothing"))
                    .at(place.location())
                    .with_hint(format!("if it is a config and not a folder, write `+{name}`"))
                    .with_suggestion(name, split().map(|(first, _)| first.as_str()));
                warnings.push(warning.named("UnusedResourceConfigPath"));
            } else {
                child.warn_of_unused(&below, warnings);
            }
        }
    }
}

/// The items of a list. A single value stands for a list of one, and null for none.
pub(crate) fn as_list(value: &Json) -> &[Json] {
    match value {
        Json::Null => &[],
        Json::Array(items) => items,
        single => std::slice::from_ref(single),
    }
}

/// A whole number, which Jinja may have given as text.
fn as_count(value: &Json) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.trim().parse().ok())
}

impl Node {
    /// Applies settings over the present ones: tags and hooks add up, some maps merge, and the rest are replaced.
    pub(super) fn configure(&mut self, settings: impl IntoIterator<Item = Setting>) {
        for setting in settings {
            let setting = Setting { key: usual_spelling(&setting.key).to_owned(), ..setting };
            let adds_up = setting.adds_up();
            let Setting { key, value, written, place } = setting;
            self.unrendered_config.insert(key.clone(), written.unwrap_or_else(|| value.clone()));
            match (self.config.entry(&key).or_insert(Json::Null), value) {
                (present, value) if adds_up => {
                    if is_blank_hook(&value) && !present.is_null() {
                        continue;
                    }
                    *present = Json::Array([as_list(present), as_list(&value)].concat());
                }
                (Json::Object(present), Json::Object(value)) if MERGED_BY_KEY.contains(&key.as_str()) => {
                    present.extend(value);
                }
                (present, value) => *present = value,
            }
            self.origins.retain(|(name, _)| *name != key);
            self.origins.push((key, place));
        }
    }

    /// A fault in the config `key`, at the place that last set it.
    pub(crate) fn config_error(&self, key: &str, message: impl Into<String>) -> Error {
        Error::query(message).at(self.origin(key).location())
    }

    pub(crate) fn origin(&self, key: &str) -> &SourcePlace {
        self.origins.iter().find(|(name, _)| name == key).map_or(&self.place, |(_, place)| place)
    }

    pub(crate) fn wrong_type(&self, key: &str, expected: &str) -> Error {
        let found = self.setting(key).unwrap_or(&Json::Null);
        self.config_error(key, format!("`{key}` must be {expected}, not {found}"))
    }

    /// A config's value. Setting it to none unsets it.
    pub(crate) fn setting(&self, key: &str) -> Option<&Json> {
        self.config.get(key).filter(|value| !value.is_null())
    }

    /// A config's value as `read` gives it. What that refuses is not what is `expected`.
    fn typed<'a, T>(&'a self, key: &str, expected: &str, read: impl Fn(&'a Json) -> Option<T>) -> Result<Option<T>> {
        self.setting(key).map(|value| read(value).ok_or_else(|| self.wrong_type(key, expected))).transpose()
    }

    pub(crate) fn text(&self, key: &str) -> Result<Option<&str>> {
        self.typed(key, "text", Json::as_str)
    }

    pub(crate) fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "true or false", |set| {
            set.as_bool().or_else(|| set.as_str()?.trim().to_lowercase().parse().ok())
        })
    }

    /// A text or a list of texts, without blank ones.
    pub(crate) fn texts(&self, key: &str) -> Result<Vec<String>> {
        let texts =
            self.typed(key, "text or a list of texts", |set| as_list(set).iter().map(Json::as_str).collect())?;
        let texts: Vec<&str> = texts.unwrap_or_default();
        Ok(texts.into_iter().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned).collect())
    }

    /// The meaning of a config that is one of a few words.
    pub(crate) fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.text(key)? else { return Ok(None) };
        let unknown = |hint| self.config_error(key, format!("incx does not know the `{key}` `{word}`")).with_hint(hint);
        choose(word, choices).map(Some).map_err(unknown)
    }
}

/// The meaning of `word`, or a hint that lists the choices.
pub(super) fn choose<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    chosen.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("`{name}`")).collect();
        format!("use one of {}", names.join(", "))
    })
}
