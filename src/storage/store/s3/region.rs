//! A bucket's own region. S3 names it when it refuses a request for another, so a right setting costs no request.

use std::sync::OnceLock;

use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpError, HttpErrorKind, HttpRequest, HttpResponse};

const HEADER: &str = "x-amz-bucket-region";

#[derive(Debug)]
pub struct Region {
    /// The region that the client addresses its requests to.
    configured: String,
    found: OnceLock<String>,
    credentials: Option<AwsCredentialProvider>,
}

impl Region {
    pub fn new(configured: &str, credentials: Option<AwsCredentialProvider>) -> Self {
        Self { configured: configured.to_owned(), found: OnceLock::new(), credentials }
    }

    /// Whether an answer says that its request should have gone to another region.
    pub fn learn(&self, answer: &HttpResponse) -> bool {
        let named = answer.headers().get(HEADER).and_then(|region| region.to_str().ok());
        let is_other =
            |region: &&str| *region != self.configured && region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let other = named.filter(is_other).filter(|_| matches!(answer.status().as_u16(), 301 | 400));
        other.map(|region| self.found.get_or_init(|| region.to_owned())).is_some()
    }

    /// A request for the configured region, as one for the bucket's.
    pub async fn address(&self, mut request: HttpRequest) -> Result<HttpRequest, HttpError> {
        let Some(region) = self.found.get() else { return Ok(request) };
        let [from, to] = [&self.configured, region].map(|region| format!("s3.{region}.amazonaws.com/"));
        let uri = request.uri().to_string().replacen(&from, &to, 1).parse();
        *request.uri_mut() = uri.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        if let Some(credentials) = &self.credentials {
            let keys = credentials.get_credential().await;
            let keys = keys.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
            // The body is the same, and so is its hash.
            let digest = request.headers().get("x-amz-content-sha256").and_then(|digest| hex::decode(digest).ok());
            ["authorization", "x-amz-security-token"].iter().for_each(|name| drop(request.headers_mut().remove(*name)));
            let signer = AwsAuthorizer::new(&keys, "s3", region).with_sign_payload(digest.is_some());
            signer.authorize(&mut request, digest.as_deref());
        }
        Ok(request)
    }
}
