//! Waits for a store that is away. All requests share one clock, so a store that stays away costs the wait only once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::client::{HttpClient, HttpError, HttpRequest, HttpResponse};
use parking_lot::Mutex;

pub const PATIENCE: Duration = Duration::from_secs(45);
const WARN_AFTER: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A failure that comes this long after the last one is of another outage.
const APART: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Patience {
    /// Whether requests to the store go unsigned. Otherwise those are for credentials, whose absence is no outage.
    is_anonymous: bool,
    outage: Arc<Mutex<Option<Outage>>>,
}

#[derive(Clone, Copy, Debug)]
struct Outage {
    began: Instant,
    last_failure: Instant,
    is_said: bool,
}

impl Patience {
    pub fn new(is_anonymous: bool) -> Self {
        Self { is_anonymous, outage: Arc::default() }
    }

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

    pub async fn send(&self, client: &HttpClient, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_signed = request.headers().contains_key("authorization")
            || request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("sig=")));
        if !self.is_anonymous && !is_signed {
            return client.execute(request).await;
        }
        let (mut pause, mut first_failure) = (FIRST_PAUSE, None);
        loop {
            let outcome = whole(client, request.clone()).await;
            if outcome.as_ref().is_ok_and(|answer| !matches!(answer.status().as_u16(), 500 | 502..=504)) {
                self.outage.lock().take();
                return outcome;
            }
            if self.fail(&request).max(first_failure.get_or_insert_with(Instant::now).elapsed()) > PATIENCE {
                return outcome;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

/// The body is read here, so that one which breaks off is asked for again.
async fn whole(client: &HttpClient, request: HttpRequest) -> Result<HttpResponse, HttpError> {
    let (head, body) = client.execute(request).await?.into_parts();
    Ok(HttpResponse::from_parts(head, body.bytes().await?.into()))
}
