//! A source entry with `overrides: <package>`, which changes that package's source of the same name.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Loader;
use crate::project::files::yaml::Yaml;
use crate::{Error, Result};

/// By package and source: the entry, and whether it has found its source.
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
