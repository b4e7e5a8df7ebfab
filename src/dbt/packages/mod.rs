//! Installs a project's packages.
//!
//! Everything is fetched and unpacked in a scratch folder first, so a failure leaves the old packages and the old lock
//! file. The lock file only pins versions and commits: where a package comes from is always read from `packages.yml`.

mod archive;
mod git;
mod hub;
mod lock;
mod requirement;
mod resolve;
mod secrets;
mod swap;

use std::fmt::Display;
use std::io;

use self::hub::Hub;
use self::lock::Lock;
use self::requirement::Requirement;
use self::resolve::Resolver;
use self::secrets::Scrubber;
use self::swap::Staging;
use crate::project::{Dependencies, LOCK_FILE, ProjectOptions};
use crate::{Error, Result};

/// What [`install`] does about `package-lock.yml`.
#[derive(Clone, Copy, Debug, Default)]
pub struct DepsOptions {
    /// Choose the newest versions and commits that `packages.yml` allows, whatever the lock file says.
    pub upgrade: bool,
    /// Write the lock file, and install nothing.
    pub lock_only: bool,
}

/// What [`install`] did.
#[derive(Clone, Debug, Default)]
pub struct Installed {
    /// Each package, those that others need included.
    pub packages: Vec<Package>,
    /// Whether `package-lock.yml` was written.
    pub wrote_lock: bool,
    /// What looks like a mistake, such as a git package with no revision.
    pub warnings: Vec<Error>,
}

/// A package, at the version that was chosen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Package {
    /// The `name` in the package's `dbt_project.yml`.
    pub name: String,
    /// The package's name on the hub, its URL without credentials, or its path.
    pub source: String,
    /// The package's version on the hub, or its commit.
    pub version: Option<String>,
}

/// Resolves the packages that a project lists, installs them, and records the choice in `package-lock.yml`.
pub async fn install(project: &ProjectOptions, options: DepsOptions) -> Result<Installed> {
    let project = project.clone();
    let work = move || {
        let secrets = Scrubber::of(&project);
        let mut installed = install_blocking(&project, options, &secrets).map_err(|e| secrets.scrubbed(&e))?;
        installed.warnings = installed.warnings.iter().map(|warning| secrets.scrubbed(warning)).collect();
        Ok(installed)
    };
    tokio::task::spawn_blocking(work).await?
}

fn install_blocking(project: &ProjectOptions, options: DepsOptions, secrets: &Scrubber) -> Result<Installed> {
    let project = Dependencies::find(project)?;
    let listed = project.listed_in(project.root())?;
    let wanted = Requirement::read_all(&listed, project.name(), secrets)?;
    let hash = lock::hash(&listed);
    let old = if options.upgrade { None } else { Lock::read(&project)?.filter(|lock| lock.hash == hash) };
    if wanted.is_empty() && !project.root().join(LOCK_FILE).exists() {
        return Ok(Installed::default());
    }
    let staging = Staging::new(&project, options.lock_only)?;
    let hub = Hub::new(project.env_var("DBT_PACKAGE_HUB_URL")?)?;
    let (project, staging, lock) = (&project, &staging, old.as_ref());
    let (chosen, warnings) = Resolver { project, hub, staging, lock, secrets, fetched: [].into() }.resolve(&wanted)?;
    let new = Lock::of(&chosen, hash);
    if !options.lock_only {
        staging.install(&chosen)?;
    }
    let wrote_lock = !old.is_some_and(|old| old.pins_as(&new));
    if wrote_lock {
        new.write(project.root())?;
    }
    Ok(Installed { packages: chosen.into_iter().map(|chosen| chosen.package).collect(), wrote_lock, warnings })
}

/// Turns an I/O error into one that says what was being done.
fn disk(doing: impl Display) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::storage(format!("cannot {doing}: {error}"))
}
