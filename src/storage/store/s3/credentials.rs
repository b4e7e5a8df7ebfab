//! AWS credentials, which are fetched when they are first needed and again before they expire.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider};
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider as Provider};
use aws_smithy_http_client::tls;
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3ConfigKey as Key, AwsCredential};
use tokio::sync::Mutex;

use super::Settings;
use super::profile::Profile;
use crate::store::bucket::{Env, is_true};
use crate::store::failure::with_causes;
use crate::{Error, Result};

/// Credentials are renewed this long before they expire, or halfway there if that is later.
const RENEW_BEFORE: Duration = Duration::from_secs(300);
/// The settings by which a profile gives credentials.
const IN_PROFILE: [&str; 7] = [
    "aws_access_key_id",
    "role_arn",
    "web_identity_token_file",
    "sso_session",
    "sso_start_url",
    "credential_process",
    "login_session",
];

/// Where credentials are. Only one place is tried, so that a failure never makes requests as someone else.
pub enum Origin {
    Keys(aws_credential_types::Credentials),
    WebIdentity(StaticConfiguration),
    Profile(Box<Profile>),
    Container,
    Instance,
}

impl Origin {
    pub fn choose(settings: &Settings, env: &Env, profile: Profile) -> Result<Self> {
        let get = |key: Key| settings.get(&key).cloned();
        match (get(Key::AccessKeyId), get(Key::SecretAccessKey)) {
            (Some(id), Some(secret)) => {
                return Ok(Self::Keys(aws_credential_types::Credentials::new(
                    id,
                    secret,
                    get(Key::Token),
                    None,
                    "env",
                )));
            }
            (None, None) => {}
            _ => return Err(Error::project("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set together")),
        }
        Ok(if let Some((file, role_arn)) = get(Key::WebIdentityTokenFile).zip(get(Key::RoleArn)) {
            let session_name = get(Key::RoleSessionName).unwrap_or_else(|| "incx".to_owned());
            Self::WebIdentity(StaticConfiguration { web_identity_token_file: file.into(), role_arn, session_name })
        } else if IN_PROFILE.iter().any(|setting| profile.get(setting).is_some()) {
            Self::Profile(Box::new(profile))
        } else if get(Key::ContainerCredentialsRelativeUri).or(get(Key::ContainerCredentialsFullUri)).is_some() {
            Self::Container
        } else if is_true(env.get("AWS_EC2_METADATA_DISABLED")) {
            return Err(none_found());
        } else {
            Self::Instance
        })
    }

    fn provider(&self, region: &str) -> Provider {
        let config = || {
            let tls = tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring);
            ProviderConfig::without_region()
                .with_region(Some(aws_config::Region::new(region.to_owned())))
                .with_http_client(aws_smithy_http_client::Builder::new().tls_provider(tls).build_https())
        };
        match self {
            Self::Keys(keys) => Provider::new(keys.clone()),
            Self::WebIdentity(identity) => {
                let builder = WebIdentityTokenCredentialsProvider::builder().configure(&config());
                Provider::new(builder.static_configuration(identity.clone()).build())
            }
            Self::Profile(profile) => {
                let builder = ProfileFileCredentialsProvider::builder().configure(&config());
                Provider::new(builder.profile_files(profile.files.clone()).profile_name(&profile.name).build())
            }
            Self::Container => Provider::new(EcsCredentialsProvider::builder().configure(&config()).build()),
            Self::Instance => Provider::new(ImdsCredentialsProvider::builder().configure(&config()).build()),
        }
    }
}

fn none_found() -> Error {
    Error::project("no AWS credentials were found").with_hint(
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a public bucket, AWS_SKIP_SIGNATURE=true",
    )
}

pub struct Credentials {
    origin: Origin,
    region: String,
    provider: OnceLock<Provider>,
    held: Mutex<Option<Held>>,
}

struct Held {
    keys: Arc<AwsCredential>,
    /// When to renew them, and when they expire.
    times: Option<[SystemTime; 2]>,
}

impl Credentials {
    pub fn new(origin: Origin, region: &str) -> Self {
        Self { origin, region: region.to_owned(), provider: OnceLock::new(), held: Mutex::default() }
    }

    async fn fetch(&self) -> Result<Held> {
        let provider = self.provider.get_or_init(|| self.origin.provider(&self.region));
        let given = provider.provide_credentials().await.map_err(|error| match &self.origin {
            Origin::Instance => none_found(),
            Origin::Profile(profile) => Error::project(with_causes(&error))
                .context(format!("cannot get credentials for AWS profile `{}`", profile.name))
                .with_hint("if it uses SSO, run `aws sso login`"),
            _ => Error::project(with_causes(&error)).context("cannot get AWS credentials"),
        })?;
        let (key_id, token) = (given.access_key_id().to_owned(), given.session_token().map(str::to_owned));
        if !token.iter().chain([&key_id]).all(|text| text.chars().all(|c| c.is_ascii_graphic())) {
            return Err(Error::project("the AWS credentials have a character that they cannot hold"));
        }
        let keys = Arc::new(AwsCredential { key_id, secret_key: given.secret_access_key().to_owned(), token });
        Ok(Held { keys, times: given.expiry().map(|expiry| [renewal(expiry), expiry]) })
    }
}

fn renewal(expiry: SystemTime) -> SystemTime {
    expiry - RENEW_BEFORE.min(expiry.duration_since(SystemTime::now()).unwrap_or_default() / 2)
}

#[async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        if let Some(held) = held.as_ref().filter(|held| held.times.is_none_or(|[renew, _]| SystemTime::now() < renew)) {
            return Ok(held.keys.clone());
        }
        match (self.fetch().await, &mut *held) {
            (Ok(fresh), held) => Ok(held.insert(fresh).keys.clone()),
            (Err(_), Some(Held { keys, times: Some([renew, expiry]) })) if SystemTime::now() < *expiry => {
                *renew = renewal(*expiry);
                Ok(keys.clone())
            }
            (Err(error), _) => Err(object_store::Error::Generic { store: "S3", source: Box::new(error) }),
        }
    }
}

/// Leaves out everything, since it is secret.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Origin")
    }
}
