//! Waits for a store that is away. All requests share one clock, so a store that stays away costs the wait only once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use parking_lot::Mutex;

pub const PATIENCE: Duration = Duration::from_secs(45);
const WARN_AFTER: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A failure that comes this long after the last one is of another outage.
const APART: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub struct Patience {
    /// Whether requests to the store go unsigned. Otherwise those are for credentials, whose absence is no outage.
    pub is_anonymous: bool,
    pub outage: Arc<Mutex<Option<Outage>>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Outage {
    began: Instant,
    last_failure: Instant,
    is_said: bool,
}

#[derive(Debug)]
struct PatientClient(HttpClient, Patience);

impl HttpConnector for Patience {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(PatientClient(ReqwestConnector::default().connect(options)?, self.clone())))
    }
}

impl Patience {
    /// Notes a failure, and gives the length of the outage so far.
    fn fail(&self, request: &HttpRequest) -> Duration {
        let (mut known, now) = (self.outage.lock(), Instant::now());
        known.take_if(|outage| now - outage.last_failure > APART);
        let outage = known.get_or_insert(Outage { began: now, last_failure: now, is_said: false });
        outage.last_failure = now;
        if now - outage.began > WARN_AFTER && !std::mem::replace(&mut outage.is_said, true) {
            let host = request.uri().host().unwrap_or_default();
            tracing::warn!("the store at {host} is not answering; trying for up to {} seconds", PATIENCE.as_secs());
        }
        now - outage.began
    }
}

impl PatientClient {
    /// The body is read here, so that one which breaks off is asked for again.
    async fn whole(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = self.0.execute(request).await?.into_parts();
        Ok(HttpResponse::from_parts(head, body.bytes().await?.into()))
    }
}

#[async_trait]
impl HttpService for PatientClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let signature = request.headers().get("authorization");
        if !self.1.is_anonymous && !signature.is_some_and(|signature| signature.as_bytes().starts_with(b"AWS4")) {
            return self.0.execute(request).await;
        }
        let (mut pause, mut first_failure) = (FIRST_PAUSE, None);
        loop {
            let outcome = self.whole(request.clone()).await;
            if outcome.as_ref().is_ok_and(|answer| !matches!(answer.status().as_u16(), 500 | 502..=504)) {
                self.1.outage.lock().take();
                return outcome;
            }
            if self.1.fail(&request).max(first_failure.get_or_insert_with(Instant::now).elapsed()) > PATIENCE {
                return outcome;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
