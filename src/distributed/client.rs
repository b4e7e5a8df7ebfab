//! Talks to a scheduler. One that is silent is an error within seconds.

use std::time::Duration;

use ballista_core::JobId;
use itertools::Itertools;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use tokio::time::{Instant, sleep};
use url::Url;

use super::BUILD;
use super::protocol::{BUILD_HEADER, BUSY, JOBS, STATUS, Status, Update, check_build};
use super::secret::{Secret, VARIABLE};
use crate::scan::Progress;
use crate::wire::{from_json, to_json};
use crate::{Engine, Error, ErrorKind, Result};

/// How long a caller waits for a scheduler that was started a moment before it.
const START_TIME: Duration = Duration::from_secs(2);
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// A scheduler sends several updates a second, once it has read the plan.
const MAX_SILENCE: Duration = Duration::from_secs(30);

pub struct Client {
    pub address: String,
    pub url: Url,
    http: reqwest::Client,
}

impl Engine {
    /// Sends heavy builds to the cluster whose scheduler is at `host:port`. It fails if the scheduler does not answer,
    /// or is another [build](BUILD) of incx.
    pub async fn with_cluster(self, scheduler: &str) -> Result<Self> {
        Client::new(scheduler)?.greet(START_TIME).await?;
        Ok(Self { cluster: Some(scheduler.into()), ..self })
    }
}

impl Client {
    pub fn new(address: &str) -> Result<Self> {
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let secret = Secret::of_process()?;
        let scheme = if secret.is_some() { "https" } else { "http" };
        let url =
            Url::parse(&format!("{scheme}://{address}")).ok().filter(|_| has_port && !address.contains(['/', '@']));
        // The text is not shown, since a mistaken URL may hold a password.
        let url =
            url.ok_or_else(|| Error::project("a scheduler's address must be `HOST:PORT`, such as `127.0.0.1:50050`"))?;
        let http = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false);
        let http =
            http.redirect(reqwest::redirect::Policy::none()).connect_timeout(ANSWER_TIME).read_timeout(MAX_SILENCE);
        let http = secret.into_iter().try_fold(http, |http, secret| secret.secure_http(http));
        let http = http.and_then(|http| http.build()).map_err(|error| Error::internal(error.to_string()))?;
        Ok(Self { address: address.to_owned(), url, http })
    }

    /// Waits for the scheduler's first status. Nothing has run yet, so a failure counts as a wrong setting.
    pub async fn greet(&self, patience: Duration) -> Result<Status> {
        let deadline = Instant::now() + patience;
        loop {
            match self.status().await {
                Ok(status) => return Ok(status),
                Err(error) if error.kind() == ErrorKind::Storage && Instant::now() < deadline => {
                    sleep(Duration::from_millis(100)).await;
                }
                Err(error) => {
                    return Err(error.hint().into_iter().fold(Error::project(error.message()), Error::with_hint));
                }
            }
        }
    }

    pub async fn status(&self) -> Result<Status> {
        let answer = async { self.http.get(self.at(STATUS)).timeout(ANSWER_TIME).send().await?.bytes().await };
        let status: Status = from_json(answer.await.map_err(|error| self.unreachable(&error))?).map_err(|_| {
            Error::project(format!("what answers at {} is not an incx scheduler", self.address))
                .with_hint("start one with `incx cluster scheduler`")
        })?;
        check_build(&format!("the scheduler at {}", self.address), &status.build)?;
        Ok(status)
    }

    /// Runs a job, and gives its tasks' reports, or `None` if it was spoilt. Dropping the future cancels the job.
    pub async fn run(&self, plan: Vec<u8>, progress: &Progress) -> Result<Option<Vec<String>>> {
        let sent = self.http.post(self.at(JOBS)).header(BUILD_HEADER, BUILD).body(plan).send().await;
        let mut response = sent.and_then(Response::error_for_status).map_err(|error| self.unreachable(&error))?;
        let (mut line, mut reports, mut counted) = (Vec::new(), Vec::new(), (0, 0));
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            for part in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                if !part.ends_with(b"\n") {
                    continue;
                }
                match from_json(std::mem::take(&mut line))? {
                    Update::Progress { read, written } => {
                        progress.add_read(read.saturating_sub(counted.0));
                        progress.add_written(written.saturating_sub(counted.1));
                        counted = (read.max(counted.0), written.max(counted.1));
                    }
                    Update::Report(report) => reports.push(report),
                    Update::Done => return Ok(Some(reports)),
                    Update::Spoilt => return Ok(None),
                    Update::Failed(failure) => return Err(failure.into()),
                }
            }
        }
        Err(Error::storage(format!("the scheduler at {} hung up", self.address)).with_hint("read its log"))
    }

    /// Tells the scheduler that an executor is running tasks of these jobs.
    pub async fn name(&self, jobs: &[JobId]) -> Result<()> {
        let request = self.http.post(self.at(BUSY)).header(CONTENT_TYPE, "application/json").timeout(ANSWER_TIME);
        request.body(to_json(&jobs)?).send().await.map(drop).map_err(|error| self.unreachable(&error))
    }

    fn at(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(path);
        url
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
        Error::storage(format!("cannot reach the scheduler at {}: {}", self.address, causes.tail(1).join("")))
            .with_hint(format!("check the address, that `incx cluster scheduler` is running and bound to it, and that both have the same {VARIABLE}"))
    }
}
