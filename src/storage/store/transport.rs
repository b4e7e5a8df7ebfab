//! What happens to a request between a cloud's client and the network.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use super::odd_keys;
use super::outage::Patience;
use super::s3::Region;

#[derive(Clone, Debug)]
pub struct Transport {
    pub patience: Option<Patience>,
    pub region: Option<Arc<Region>>,
}

#[derive(Debug)]
struct Client(HttpClient, Transport);

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Client(ReqwestConnector::default().connect(options)?, self.clone())))
    }
}

impl Client {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let request = match &self.1.region {
            Some(region) => region.address(request).await?,
            None => request,
        };
        match &self.1.patience {
            Some(patience) => patience.send(&self.0, request).await,
            None => self.0.execute(request).await,
        }
    }
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = odd_keys::is_listing(&request);
        let mut answer = self.send(request.clone()).await?;
        if self.1.region.as_ref().is_some_and(|region| region.learn(&answer)) {
            answer = self.send(request).await?;
        }
        if !is_listing {
            return Ok(answer);
        }
        let (head, body) = answer.into_parts();
        Ok(HttpResponse::from_parts(head, odd_keys::mark(body.bytes().await?).into()))
    }
}
