//! Writing to the target folder. A reader sees a file whole or not at all; none is synced, since a run remakes it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use chrono::{DateTime, SecondsFormat, Utc};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};

use crate::project::Project;
use crate::template::{DBT_VERSION, INVOCATION, env_vars};
use crate::{Error, Result};

const BUFFER_BYTES: usize = 256 << 10;

/// The id that this process's artifacts and events share.
pub fn invocation_id() -> String {
    INVOCATION.id.to_string()
}

/// Reads an artifact, whose schema's address must have `kind` in it.
pub fn read_artifact<T: DeserializeOwned>(folder: &Path, name: &str, kind: &str) -> Result<T> {
    let file = folder.join(name);
    let unreadable = |cause: &dyn std::fmt::Display| Error::project(format!("cannot read {}: {cause}", file.display()));
    let bytes = fs::read(&file).map_err(|error| unreadable(&error))?;
    let artifact: Json = serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))?;
    let schema = artifact["metadata"]["dbt_schema_version"].as_str().unwrap_or_default();
    if !schema.contains(&format!("/{kind}/")) {
        return Err(unreadable(&format!("it is not a dbt artifact of the kind `{kind}`")));
    }
    serde_json::from_value(artifact).map_err(|error| unreadable(&error))
}

/// A time as artifacts spell it.
pub fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}

#[doc(hidden)]
impl Project {
    /// The `metadata` of an artifact whose schema is, for example, `sources/v3`.
    pub fn artifact_metadata(&self, schema: &str) -> Json {
        let all = env_vars(self.jinja.globals.environment.as_ref()).into_iter();
        let custom =
            all.filter_map(|(name, text)| Some((name.strip_prefix("DBT_ENV_CUSTOM_ENV_")?.into(), text.into())));
        let mut env: Map<_, _> = custom.collect();
        env.insert("incx_version".to_owned(), env!("CARGO_PKG_VERSION").into());
        json!({
            "dbt_schema_version": format!("https://schemas.getdbt.com/dbt/{schema}.json"),
            "dbt_version": DBT_VERSION,
            "generated_at": timestamp(Utc::now()),
            "invocation_id": INVOCATION.id,
            "invocation_started_at": timestamp(INVOCATION.started_at),
            "env": env,
        })
    }

    /// Saves a text under the target folder, without its secrets, and gives the file's path.
    pub fn write_artifact(&self, relative: impl AsRef<Path>, text: &str) -> Result<PathBuf> {
        let (text, file) = (self.secrets().hide(text.to_owned()), self.target_path().join(&relative));
        // Most SQL is as the last run left it, and reading is cheaper than replacing.
        if fs::read(&file).is_ok_and(|saved| saved == text.as_bytes()) {
            return Ok(file);
        }
        self.replace_artifact(relative.as_ref(), &mut |out| out.write_all(text.as_bytes()))
    }

    /// Like [`Self::write_artifact`], for JSON.
    pub fn write_json(&self, relative: impl AsRef<Path>, value: &Json) -> Result<PathBuf> {
        let mut value = value.clone();
        self.secrets().hide_in(&mut value);
        self.replace_artifact(relative.as_ref(), &mut |out| Ok(serde_json::to_writer(out, &value)?))
    }

    pub(super) fn replace_artifact(
        &self,
        relative: &Path,
        write: &mut dyn FnMut(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<PathBuf> {
        let file = self.target_path().join(relative);
        let mut replace = || -> io::Result<()> {
            let folder = file.parent().unwrap_or(self.target_path());
            fs::create_dir_all(folder)?;
            let draft = tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft))?;
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, draft.as_file());
            write(&mut out)?;
            out.into_inner()?;
            draft.persist(&file)?;
            Ok(())
        };
        replace().map_err(|error| Error::storage(format!("cannot write {}: {error}", file.display())))?;
        Ok(file)
    }
}
