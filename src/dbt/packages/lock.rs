//! `package-lock.yml`, as dbt reads and writes it.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use itertools::Itertools;
use serde_json::{Map, Value as Json, json};
use sha1::{Digest, Sha1};

use super::disk;
use super::requirement::{Requirement, Source};
use super::resolve::Chosen;
use crate::Result;
use crate::project::{Dependencies, LOCK_FILE, Listed, spelled};
use crate::template::python_json;

type Entry = BTreeMap<String, String>;

/// The packages that were chosen for one state of `packages.yml`.
pub(super) struct Lock {
    /// The [`hash`] of that state.
    pub hash: String,
    entries: Vec<Entry>,
}

impl Lock {
    pub fn read(project: &Dependencies) -> Result<Option<Self>> {
        let damaged = |error: crate::Error| error.with_hint("`incx deps --upgrade` writes it afresh");
        let Some(lock) = project.lock().map_err(damaged)? else { return Ok(None) };
        let entries = lock["packages"].as_array().into_iter().flatten().filter_map(Json::as_object);
        let entries = entries.map(|entry| entry.iter().map(|(key, value)| (key.clone(), spelled(value))).collect());
        Ok(Some(Self { hash: spelled(&lock["sha1_hash"]), entries: entries.collect() }))
    }

    pub fn of(chosen: &[Chosen], hash: String) -> Self {
        let entries = chosen.iter().map(|Chosen { requirement, package, .. }| {
            let mut entry = identity(requirement);
            entry.insert("name".to_owned(), package.name.clone());
            entry.extend(package.version.clone().map(|version| (pin_key(requirement).to_owned(), version)));
            entry
        });
        Self { hash, entries: entries.collect() }
    }

    /// The version or the commit that is recorded for a package.
    pub fn pin(&self, requirement: &Requirement) -> Option<&str> {
        let plain = |value: &String| value.trim_end_matches('/').trim_end_matches(".git").to_owned();
        let wanted = identity(requirement);
        let is_same = |entry: &&Entry| {
            ["package", "git", "subdirectory"]
                .iter()
                .all(|&key| entry.get(key).map(plain) == wanted.get(key).map(plain))
        };
        self.entries.iter().find(is_same)?.get(pin_key(requirement)).map(String::as_str)
    }

    /// Whether two lock files make the same choices, however they spell and order them.
    pub fn pins_as(&self, other: &Self) -> bool {
        let pins = |lock: &Self| {
            let pin = |entry: &Entry| entry.get("version").or(entry.get("revision")).cloned();
            lock.entries.iter().map(pin).sorted().collect_vec()
        };
        pins(self) == pins(other)
    }

    pub fn write(&self, root: &Path) -> Result<()> {
        let spell = |entry: &Entry| entry.iter().map(|(key, value)| format!("{key}: {}", scalar(value))).join("\n    ");
        let entries: String = self.entries.iter().map(|entry| format!("\n  - {}", spell(entry))).collect();
        let entries = if entries.is_empty() { " []" } else { &entries };
        let write = || {
            let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(root)?;
            writeln!(file, "packages:{entries}\nsha1_hash: {}", scalar(&self.hash))?;
            file.persist(root.join(LOCK_FILE)).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(disk(format!("write {LOCK_FILE}")))
    }
}

/// The keys that say which package an entry is.
fn identity(requirement: &Requirement) -> Entry {
    let (kind, subdirectory) = match &requirement.source {
        Source::Hub { .. } => ("package", None),
        Source::Git { subdirectory, .. } => ("git", subdirectory.clone()),
        Source::Tarball { .. } => ("tarball", None),
        Source::Local { .. } => ("local", None),
    };
    let subdirectory = subdirectory.map(|folder| ("subdirectory".to_owned(), folder));
    [(kind.to_owned(), requirement.shown.clone())].into_iter().chain(subdirectory).collect()
}

fn pin_key(requirement: &Requirement) -> &'static str {
    if matches!(requirement.source, Source::Git { .. }) { "revision" } else { "version" }
}

/// A text as YAML, quoted only if it could be read as something else.
fn scalar(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "./_-+:@".contains(c))
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || "./".contains(c))
        && !text.ends_with(':')
        && text.parse::<f64>().is_err()
        && !["true", "false", "yes", "no", "on", "off", "null"].contains(&text.to_lowercase().as_str());
    if is_plain { text.to_owned() } else { Json::from(text).to_string() }
}

/// dbt's hash of the entries of `packages.yml`, so that each tool honours the other's lock file.
pub(super) fn hash(listed: &[Listed]) -> String {
    let spell = |Listed { written, rendered, .. }: &Listed| {
        let mut fields = match rendered {
            _ if rendered.get("package").is_some() => {
                json!({"package": null, "version": null, "install_prerelease": false})
            }
            _ if rendered.get("git").is_some() => {
                json!({"git": null, "revision": null, "subdirectory": null, "warn-unpinned": null})
            }
            _ if rendered.get("tarball").is_some() => json!({"tarball": null}),
            _ => json!({"local": null}),
        };
        for (key, value) in rendered.as_object().unwrap_or(&Map::new()) {
            if key == "name" || fields.get(key).is_some() {
                fields[key] = value.clone();
            }
        }
        fields["unrendered"] = written.clone();
        python_json(&fields, true)
    };
    hex::encode(Sha1::digest(listed.iter().map(spell).sorted().join("\n")))
}
