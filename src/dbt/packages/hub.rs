//! dbt's package hub, and downloads.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use itertools::Itertools;
use reqwest::{Client, StatusCode};
use semver::Version;
use serde_json::Value as Json;
use tokio::runtime::Handle;

use super::archive::{MAX_BYTES, too_large};
use super::requirement::{Range, is_hub_name, parse_version};
use crate::template::DBT_VERSION;
use crate::{Error, Result};

const PUBLIC_HUB: &str = "https://hub.getdbt.com";

const PATIENCE: Duration = Duration::from_secs(30);

const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

/// What the hub says about a package.
pub(super) struct Listing {
    /// The package's releases, oldest first.
    pub releases: Vec<Release>,
    /// The package's new name, if it has been renamed.
    pub renamed: Option<String>,
}

pub(super) struct Release {
    pub version: Version,
    /// The version, as the hub spells it.
    pub label: String,
    pub tarball: String,
    /// The entries of the release's `packages.yml`.
    pub packages: Vec<Json>,
    /// Whether the release's `require-dbt-version` allows [`DBT_VERSION`].
    pub is_compatible: bool,
}

pub(super) struct Hub {
    base: String,
    client: Client,
    listings: HashMap<String, Rc<Listing>>,
}

impl Hub {
    pub fn new(base: Option<String>) -> Result<Self> {
        let client = Client::builder().user_agent("incx").connect_timeout(PATIENCE).read_timeout(PATIENCE).build();
        Ok(Self {
            base: base.as_deref().filter(|url| !url.is_empty()).unwrap_or(PUBLIC_HUB).trim_end_matches('/').to_owned(),
            client: client.map_err(failed)?,
            listings: HashMap::new(),
        })
    }

    /// A package's releases. For a renamed package, those of the old name come before those of the new one.
    pub fn listing(&mut self, name: &str) -> Result<Rc<Listing>> {
        if let Some(listing) = self.listings.get(name) {
            return Ok(listing.clone());
        }
        let mut listing = self.ask(name)?;
        if let Some(Ok(moved)) = listing.renamed.as_deref().map(|renamed| self.ask(renamed)) {
            listing.releases.extend(moved.releases);
        }
        listing.releases.sort_by(|a, b| a.version.cmp(&b.version));
        listing.releases.dedup_by(|a, b| a.version == b.version);
        Ok(self.listings.entry(name.to_owned()).or_insert(Rc::new(listing)).clone())
    }

    fn ask(&self, name: &str) -> Result<Listing> {
        let answer = self.get(&format!("{}/api/v1/{name}.json", self.base))?;
        let answer = answer.ok_or_else(|| Error::project("the hub has no such package"))?;
        let answer = serde_json::from_slice::<Json>(&answer).ok().filter(Json::is_object);
        let answer = answer.ok_or_else(|| Error::storage("the hub's answer is not a package's description"))?;
        let releases = answer["versions"].as_object().into_iter().flatten().filter_map(|(label, release)| {
            Some(Release {
                version: parse_version(label)?,
                label: label.clone(),
                tarball: release["downloads"]["tarball"].as_str()?.to_owned(),
                packages: release["packages"].as_array().cloned().unwrap_or_default(),
                is_compatible: Range::read(&release["require_dbt_version"])
                    .zip(parse_version(DBT_VERSION))
                    .is_none_or(|(range, dbt)| range.allows(&dbt)),
            })
        });
        let parts = name.split('/').zip(["redirectnamespace", "redirectname"]);
        let renamed = parts.map(|(old, key)| answer[key].as_str().unwrap_or(old)).join("/");
        Ok(Listing {
            releases: releases.collect(),
            renamed: (renamed != name && is_hub_name(&renamed)).then_some(renamed),
        })
    }

    pub fn download(&self, url: &str) -> Result<Vec<u8>> {
        self.get(url)?.ok_or_else(|| Error::storage("cannot download it: the server has no such file"))
    }

    /// The body at a URL, or `None` if there is none.
    fn get(&self, url: &str) -> Result<Option<Vec<u8>>> {
        let mut pauses = PAUSES.into_iter();
        loop {
            match Handle::current().block_on(self.body(url)) {
                Ok(body) => return body.map(Some).ok_or_else(too_large),
                Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => return Ok(None),
                Err(error) => {
                    let is_final = error.is_builder() || error.status().is_some_and(|code| code.is_client_error());
                    std::thread::sleep(pauses.next().filter(|_| !is_final).ok_or_else(|| failed(error))?);
                }
            }
        }
    }

    /// The body at a URL, or `None` if the body is too large.
    async fn body(&self, url: &str) -> reqwest::Result<Option<Vec<u8>>> {
        let mut response = self.client.get(url).send().await?.error_for_status()?;
        let (declared, mut body) = (response.content_length().unwrap_or(0), Vec::new());
        while declared.max(body.len() as u64) <= MAX_BYTES {
            match response.chunk().await? {
                Some(chunk) => body.extend_from_slice(&chunk),
                None => return Ok(Some(body)),
            }
        }
        Ok(None)
    }
}

/// The error of a failed download. It names only the host, since the rest of a URL can hold a token.
fn failed(error: reqwest::Error) -> Error {
    let host = error.url().and_then(|url| url.host_str()).map(|host| format!(" from {host}")).unwrap_or_default();
    let error = error.without_url();
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    Error::storage(format!("cannot download it{host}: {}", causes.join(": ")))
}
