//! Chooses one version of each package that the project needs, directly or through others.
//!
//! Each round chooses for all that is asked for, and then reads what those choices ask for, until nothing changes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value as Json;

use super::git::Repository;
use super::hub::{Hub, Release};
use super::lock::Lock;
use super::requirement::{Requirement, Source};
use super::secrets::Scrubber;
use super::swap::Staging;
use super::{Package, archive};
use crate::project::{Dependencies, Listed};
use crate::{Error, Result};

/// The most rounds of choosing, and so the longest chain of packages that need each other.
const MAX_ROUNDS: usize = 32;

/// A package whose files are at hand.
#[derive(Clone)]
pub(super) struct Chosen {
    pub requirement: Requirement,
    pub package: Package,
    pub folder: PathBuf,
    needs: Vec<Requirement>,
    warnings: Vec<Error>,
}

/// A package's key, and the version or revision that is asked of it.
type Choice = (String, Option<String>);

pub(super) struct Resolver<'a> {
    pub project: &'a Dependencies,
    pub hub: Hub,
    pub staging: &'a Staging,
    pub lock: Option<&'a Lock>,
    pub secrets: &'a Scrubber,
    pub fetched: HashMap<Choice, Chosen>,
}

impl Resolver<'_> {
    /// The packages to install, and warnings about them.
    pub fn resolve(mut self, wanted: &[Requirement]) -> Result<(Vec<Chosen>, Vec<Error>)> {
        let mut choices = Vec::<Choice>::new();
        for _ in 0..MAX_ROUNDS {
            let mut asked = IndexMap::<_, Vec<Requirement>>::new();
            for requirement in wanted.iter().chain(choices.iter().flat_map(|choice| &self.fetched[choice].needs)) {
                asked.entry(requirement.key()).or_default().push(requirement.clone());
            }
            let next = asked.values().map(|asks| self.choose(asks).map_err(|error| asks[0].blame(error)));
            let next = next.collect::<Result<Vec<_>>>()?;
            if next == choices {
                return self.finish(&choices);
            }
            choices = next;
        }
        Err(Error::project("the packages' needs do not settle on one version of each")
            .with_hint("give exact versions in packages.yml"))
    }

    /// Chooses what all the requirements of one package allow, and fetches it.
    fn choose(&mut self, asks: &[Requirement]) -> Result<Choice> {
        let version = match &asks[0].source {
            Source::Hub { name, .. } => Some(self.release(name, asks)?),
            Source::Git { .. } => revision(asks)?,
            Source::Tarball { .. } | Source::Local { .. } => None,
        };
        let choice = (asks[0].key(), version);
        if !self.fetched.contains_key(&choice) {
            let chosen = self.fetch(&asks[0], choice.1.as_deref())?;
            self.fetched.insert(choice.clone(), chosen);
        }
        Ok(choice)
    }

    fn release(&mut self, name: &str, asks: &[Requirement]) -> Result<String> {
        let listing = self.hub.listing(name)?;
        let ranges = asks.iter().filter_map(|ask| match &ask.source {
            Source::Hub { range, prereleases, .. } => Some((ask, range, *prereleases)),
            _ => None,
        });
        let ranges = ranges.collect_vec();
        let fits = |release: &&Release| {
            (release.version.pre.is_empty() || ranges.iter().any(|&(.., prereleases)| prereleases))
                && ranges.iter().all(|(_, range, _)| range.allows(&release.version))
        };
        let pinned = self.lock.and_then(|lock| lock.pin(&asks[0])).map(|pin| {
            listing.releases.iter().find(|release| release.label == pin).ok_or_else(|| {
                Error::project(format!("package-lock.yml has version {pin}, which the hub does not"))
                    .with_hint("choose again with `incx deps --upgrade`")
            })
        });
        let newest = || listing.releases.iter().filter(fits).max_by_key(|release| release.is_compatible);
        let release = pinned.transpose()?.filter(fits).or_else(newest).ok_or_else(|| {
            let needs = ranges.iter().map(|(ask, range, _)| format!("`{}` needs {}", ask.by, range.written)).join("; ");
            let known = listing.releases.iter().tail(8).map(|release| &release.label).join(", ");
            Error::project(format!("no version fits: {needs}")).with_hint(format!("its newest versions are {known}"))
        })?;
        Ok(release.label.clone())
    }

    fn fetch(&mut self, requirement: &Requirement, asked: Option<&str>) -> Result<Chosen> {
        let scratch = self.staging.scratch()?;
        let (mut warnings, mut version, mut on_hub) = (Vec::new(), asked.map(str::to_owned), None);
        let folder = match &requirement.source {
            Source::Local { path } => self.local(path, &requirement.by)?,
            Source::Tarball { url } => self.download(url, &scratch, &mut warnings)?,
            Source::Hub { name, .. } => {
                let listing = self.hub.listing(name)?;
                let release = listing.releases.iter().find(|release| Some(&*release.label) == asked);
                let release = release.ok_or_else(|| Error::internal("the chosen release is not listed"))?;
                warnings.extend(listing.renamed.iter().map(|new| Error::project(format!("it is now named `{new}`"))));
                let listed = |entry: &Json| Listed { written: entry.clone(), rendered: entry.clone(), location: None };
                on_hub = Some(release.packages.iter().map(listed).collect());
                self.download(&release.tarball, &scratch, &mut warnings)?
            }
            Source::Git { url, subdirectory, warns, .. } => {
                let is_commit = |pin: &&str| pin.len() >= 40 && pin.bytes().all(|byte| byte.is_ascii_hexdigit());
                let pinned = self.lock.and_then(|lock| lock.pin(requirement)).filter(is_commit);
                if *warns && pinned.is_none() && matches!(asked, None | Some("HEAD" | "main" | "master")) {
                    let warning = Error::project("it follows a branch, so any change there can break this project");
                    warnings.push(warning.with_hint("set `revision` to a tag or a commit, or `warn-unpinned: false`"));
                }
                let bare = self.staging.scratch()?;
                let repository = Repository::create(&bare, self.project.root())?;
                let commit = repository.fetch(url, pinned.or(asked).unwrap_or("HEAD"))?;
                warnings.extend(repository.unpack(&commit, subdirectory.as_deref(), &scratch)?);
                version = Some(commit);
                scratch
            }
        };
        let name = self.project.name_in(&folder)?;
        let listed = on_hub.map_or_else(|| self.project.listed_in(&folder), Ok)?;
        Ok(Chosen {
            requirement: requirement.clone(),
            needs: Requirement::read_all(&listed, &name, self.secrets)?,
            package: Package { name, source: requirement.shown.clone(), version },
            folder,
            warnings: warnings.into_iter().map(|warning| requirement.blame(warning)).collect(),
        })
    }

    /// A local package's folder. As in dbt, its path starts from the root project, or else from the package that asks.
    fn local(&self, path: &str, by: &str) -> Result<PathBuf> {
        let askers = self.fetched.values().filter(|chosen| chosen.package.name == by && chosen.is_local());
        let mut bases = [self.project.root()].into_iter().chain(askers.map(|chosen| chosen.folder.as_path()));
        bases
            .find_map(|base| base.join(path).canonicalize().ok())
            .ok_or_else(|| Error::project("there is no such folder"))
    }

    /// Unpacks an archive, and gives the folder in it that is the package.
    fn download(&self, url: &str, into: &Path, warnings: &mut Vec<Error>) -> Result<PathBuf> {
        warnings.extend(archive::unpack(self.hub.download(url)?.as_slice(), into)?);
        let inner = into.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let inner = inner.filter(|folder| Dependencies::is_project(folder)).exactly_one().ok();
        Ok(inner.filter(|_| !Dependencies::is_project(into)).unwrap_or_else(|| into.to_owned()))
    }

    fn finish(&self, choices: &[Choice]) -> Result<(Vec<Chosen>, Vec<Error>)> {
        // Two paths can lead to one folder.
        let chosen =
            choices.iter().map(|choice| &self.fetched[choice]).unique_by(|chosen| &chosen.folder).collect_vec();
        let mut names = HashMap::from([(self.project.name(), "this project".to_owned())]);
        for Chosen { requirement, package, .. } in &chosen {
            if let Some(first) = names.insert(&package.name, format!("`{}`", package.source)) {
                let error = Error::project(format!("it is named `{}`, and so is {first}", package.name));
                return Err(requirement.blame(error.with_hint("ask for each package from one place only")));
            }
        }
        let warnings = chosen.iter().flat_map(|chosen| chosen.warnings.clone()).collect();
        Ok((chosen.into_iter().cloned().collect(), warnings))
    }
}

impl Chosen {
    pub fn is_local(&self) -> bool {
        matches!(self.requirement.source, Source::Local { .. })
    }
}

/// The one revision that is asked of a git package, if any is.
fn revision(asks: &[Requirement]) -> Result<Option<String>> {
    let revisions = asks.iter().filter_map(|ask| match &ask.source {
        Source::Git { revision, .. } => Some((&ask.by, revision.as_ref()?)),
        _ => None,
    });
    match revisions.unique_by(|&(_, revision)| revision).at_most_one() {
        Ok(only) => Ok(only.map(|(_, revision)| revision.clone())),
        Err(several) => {
            let needs = several.map(|(by, revision)| format!("`{by}` needs `{revision}`")).join("; ");
            Err(Error::project(format!("no revision fits: {needs}")).with_hint("make them name the same one"))
        }
    }
}
