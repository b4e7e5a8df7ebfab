//! One entry of `packages.yml`, validated.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::path::{Component, Path};

use itertools::Itertools;
use semver::Version;
use serde_json::Value as Json;

use super::secrets::Scrubber;
use crate::project::{Listed, spelled};
use crate::{Error, Location, Result};

/// A package that a project asks for.
#[derive(Clone, Debug)]
pub(super) struct Requirement {
    pub source: Source,
    /// The package's name, URL or path as written, less any credentials. Only this is ever shown or recorded.
    pub shown: String,
    /// The project that asks for the package.
    pub by: String,
    location: Option<Location>,
}

/// Where a package comes from, after Jinja.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Hub { name: String, range: Range, prereleases: bool },
    Git { url: String, revision: Option<String>, subdirectory: Option<String>, warns: bool },
    Tarball { url: String },
    Local { path: String },
}

const KINDS: [&str; 5] = ["package", "git", "tarball", "local", "private"];

impl Requirement {
    pub fn read_all(entries: &[Listed], by: &str, secrets: &Scrubber) -> Result<Vec<Self>> {
        let read = |entry: &Listed| {
            let place = |error| entry.location.clone().into_iter().fold(error, Error::at);
            let (kind, source) = Source::read(&entry.rendered).map_err(place)?;
            let shown = secrets.scrub(entry.written[kind].as_str().unwrap_or_default());
            Ok(Self { source, shown, by: by.to_owned(), location: entry.location.clone() })
        };
        entries.iter().map(read).collect()
    }

    /// What two requirements share when they mean one package.
    pub fn key(&self) -> String {
        match &self.source {
            Source::Hub { name, .. } => format!("package {name}"),
            Source::Git { url, subdirectory, .. } => {
                let repository = url.trim_end_matches('/').trim_end_matches(".git");
                format!("git {repository} {}", subdirectory.as_deref().unwrap_or_default())
            }
            Source::Tarball { url } => format!("tarball {url}"),
            Source::Local { path } => format!("local {path}"),
        }
    }

    /// Says which package an error is about, and where it is asked for.
    pub fn blame(&self, error: Error) -> Error {
        self.location.clone().into_iter().fold(error.context(format!("package `{}`", self.shown)), Error::at)
    }
}

impl Source {
    fn read(entry: &Json) -> Result<(&'static str, Self)> {
        let text = |key: &str| match &entry[key] {
            Json::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Json::Number(number) => Some(number.to_string()),
            _ => None,
        };
        let kinds: Vec<_> = KINDS.into_iter().filter_map(|kind| Some((kind, text(kind)?))).collect();
        let Ok([(kind, value)]) = <[_; 1]>::try_from(kinds) else {
            return Err(Error::project("a package needs exactly one of `package`, `git`, `tarball` and `local`"));
        };
        let source = match kind {
            "package" => Self::hub(value, entry)?,
            "git" => Self::git(value, text("revision"), text("subdirectory"), entry["warn-unpinned"] != false)?,
            "tarball" => Self::Tarball { url: value },
            "local" => Self::Local { path: value },
            _ => {
                return Err(Error::project("incx cannot install a `private` package")
                    .with_hint("give its URL under `git`, with a token from `env_var('DBT_ENV_SECRET_...')`"));
            }
        };
        Ok((kind, source))
    }

    fn hub(name: String, entry: &Json) -> Result<Self> {
        if !is_hub_name(&name) {
            return Err(Error::project(format!("`{name}` is not the name of a package on the hub"))
                .with_hint("write it as `owner/name`, such as `dbt-labs/dbt_utils`"));
        }
        let range = Range::read(&entry["version"]).ok_or_else(|| {
            let message = match &entry["version"] {
                Json::Null => format!("package `{name}` needs a `version`"),
                other => format!("cannot read the `version` {other} of package `{name}`"),
            };
            Error::project(message).with_hint(r#"write one version, or bounds such as `[">=1.0.0", "<2.0.0"]`"#)
        })?;
        let asked = ["install_prerelease", "install-prerelease"].iter().any(|key| entry[key] == true);
        Ok(Self::Hub { prereleases: asked || range.names_a_prerelease(), name, range })
    }

    fn git(url: String, revision: Option<String>, subdirectory: Option<String>, warns: bool) -> Result<Self> {
        if url.starts_with('-') {
            return Err(Error::project("the URL of a git package cannot start with `-`"));
        }
        // `git fetch` would read any other name as an option or as a refspec.
        let is_plain = |name: &str| !name.starts_with(['-', '+', '^']) && !name.contains([':', '*', ' ', '\n']);
        if let Some(revision) = revision.as_deref().filter(|revision| !is_plain(revision)) {
            return Err(Error::project(format!("the `revision` `{revision}` is not a branch, a tag or a commit")));
        }
        let mut folders = Vec::new();
        for part in Path::new(subdirectory.as_deref().unwrap_or_default()).components() {
            match part {
                Component::Normal(name) => folders.push(name.to_string_lossy()),
                Component::CurDir => {}
                _ => return Err(Error::project("`subdirectory` must be a folder inside the repository")),
            }
        }
        let subdirectory = (!folders.is_empty()).then(|| folders.join("/"));
        Ok(Self::Git { url, revision, subdirectory, warns })
    }
}

/// Whether a name is `owner/name`, and so is safe in a URL.
pub(super) fn is_hub_name(name: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name))
}

const OPERATORS: [(&str, &[Ordering]); 7] = [
    (">=", &[Equal, Greater]),
    ("<=", &[Less, Equal]),
    ("==", &[Equal]),
    ("=", &[Equal]),
    (">", &[Greater]),
    ("<", &[Less]),
    ("", &[Equal]),
];

/// The versions that a requirement allows. As in dbt, a bare version is exact, and all the bounds of a list must hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub written: String,
    bounds: Vec<(&'static [Ordering], Version)>,
}

impl Range {
    /// Reads a bound, a list of them, or a text of them between commas.
    pub fn read(value: &Json) -> Option<Self> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let written = items.iter().map(spelled).join(", ");
        let bounds = written.split(',').map(str::trim).map(|bound| {
            let (operator, orderings) = OPERATORS.into_iter().find(|(operator, _)| bound.starts_with(operator))?;
            Some((orderings, parse_version(&bound[operator.len()..])?))
        });
        Some(Self { bounds: bounds.collect::<Option<_>>()?, written })
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.bounds.iter().all(|(orderings, bound)| orderings.contains(&version.cmp_precedence(bound)))
    }

    pub fn names_a_prerelease(&self) -> bool {
        self.bounds.iter().any(|(_, bound)| !bound.pre.is_empty())
    }
}

/// Reads a version as the hub has them: `v1.2.3`, `1.2` and `1.0.0b1` are all in use.
pub(super) fn parse_version(text: &str) -> Option<Version> {
    let text = text.trim().trim_start_matches('v');
    let (numbers, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let padding = ".0".repeat(2_usize.saturating_sub(numbers.matches('.').count()));
    let dash = if rest.starts_with(char::is_alphabetic) { "-" } else { "" };
    Version::parse(&[numbers, &padding, dash, rest].concat()).ok()
}
