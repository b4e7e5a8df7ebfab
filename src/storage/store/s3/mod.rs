//! From the standard AWS settings to a client. No message here quotes a setting's value.

mod credentials;
mod profile;
mod region;

use std::collections::HashMap;
use std::sync::Arc;

use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredentialProvider};
use url::Url;

use self::credentials::{Credentials, Origin};
use self::profile::Profile;
pub use self::region::Region;
use super::bucket::{self, DEFAULT_TIMEOUT, Env, is_true};
use super::transport::Transport;
use crate::{Error, Result};

const DEFAULT_REGION: &str = "us-east-1";

type Settings = HashMap<Key, String>;

/// A client for a bucket. No request is made yet.
pub fn connect(name: &str, env: &Env) -> Result<AmazonS3> {
    let attempts = env.get("AWS_MAX_ATTEMPTS").map(|attempts| attempts.parse::<usize>()).transpose();
    let attempts = attempts.map_err(|_| Error::project("AWS_MAX_ATTEMPTS must be a whole number"))?;
    let (settings, origin) = settings(env)?;
    let (region, is_anonymous) = (settings.get(&Key::Region).map_or(DEFAULT_REGION, String::as_str), origin.is_none());
    let credentials = origin.map(|origin| Arc::new(Credentials::new(origin, region)) as AwsCredentialProvider);
    let transport = Transport {
        patience: bucket::patient(is_anonymous).patience.filter(|_| attempts.is_none()),
        region: Some(Arc::new(Region::new(region, credentials.clone()))),
    };
    let builder = AmazonS3Builder::new().with_bucket_name(name).with_http_connector(transport);
    let builder = credentials.into_iter().fold(builder, AmazonS3Builder::with_credentials);
    let builder = settings.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let built = builder.with_retry(attempts.map_or_else(bucket::retries, bucket::attempts)).build();
    built.map_err(|error| Error::project(format!("the AWS settings are not usable: {error}")))
}

/// The client's settings, and where its credentials are unless it needs none. Variables come before the profile.
fn settings(env: &Env) -> Result<(Settings, Option<Origin>)> {
    let (mut settings, profile): (Settings, _) = (bucket::settings(env, "AWS_"), Profile::load(env)?);
    for (key, fallback, in_profile) in
        [(Key::Region, Key::DefaultRegion, profile.get("region")), (Key::S3Endpoint, Key::Endpoint, profile.endpoint())]
    {
        if let Some(value) = settings.remove(&fallback).or(in_profile.map(str::to_owned)) {
            settings.entry(key).or_insert(value);
        }
    }
    settings.entry(Key::Client(ClientConfigKey::Timeout)).or_insert_with(|| DEFAULT_TIMEOUT.to_owned());
    check(&settings)?;
    let is_anonymous = is_true(settings.get(&Key::SkipSignature));
    let origin = (!is_anonymous).then(|| Origin::choose(&settings, env, profile)).transpose()?;
    Ok((settings, origin))
}

/// Refuses bad settings. The client would panic on some of them, and give no cause for the others.
fn check(settings: &Settings) -> Result<()> {
    for key in [Key::AccessKeyId, Key::Token, Key::Region] {
        let is_valid = |c: char| c.is_ascii_alphanumeric() || c == '-' || (key != Key::Region && c.is_ascii_graphic());
        if settings.get(&key).is_some_and(|value| !value.chars().all(is_valid)) {
            return Err(Error::project(format!("`{}` has a character that it cannot hold", key.as_ref())));
        }
    }
    let Some(endpoint) = settings.get(&Key::S3Endpoint) else { return Ok(()) };
    let is_plain = endpoint.chars().all(|c| c.is_ascii_alphanumeric() || "-._:/[]".contains(c));
    match Url::parse(endpoint).as_ref().map(Url::scheme) {
        Ok("http") if is_plain && !is_true(settings.get(&Key::Client(ClientConfigKey::AllowHttp))) => {
            Err(Error::project("the S3 endpoint is not encrypted").with_hint("use https, or set AWS_ALLOW_HTTP=true"))
        }
        Ok("http" | "https") if is_plain && endpoint.contains("://") => Ok(()),
        _ => Err(Error::project("the S3 endpoint must have the form `https://host:port`, with no credentials in it")
            .with_hint("check AWS_ENDPOINT_URL")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "
[default]
region = eu-west-1
[profile  local] # a comment
region=eu-north-1
services = mine
s3 =
  region = ignored
[services mine]
s3 =
  endpoint_url = https://localhost:9000
[profile sso]
sso_session = work
[profile web]
role_arn = arn
web_identity_token_file = /token
";
    const CREDENTIALS: &str = "
[default]
aws_access_key_id = DEFAULT
aws_secret_access_key = SECRET=
; aws_session_token = commented
[local]
aws_access_key_id = LOCAL
aws_secret_access_key = SECRET
aws_session_token = TOKEN
";

    /// Where the credentials are, the region and the endpoint.
    fn resolve(variables: &str) -> Result<String> {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        std::fs::write(home.path().join(".aws/config"), CONFIG).unwrap();
        std::fs::write(home.path().join(".aws/credentials"), CREDENTIALS).unwrap();
        let variables = variables.split(' ').filter_map(|pair| pair.split_once('='));
        let mut env: Env = variables.map(|(name, value)| (format!("AWS_{name}"), value.to_owned())).collect();
        env.insert("HOME".to_owned(), home.path().display().to_string());
        let (settings, origin) = settings(&env)?;
        let origin = match origin {
            None => "none".to_owned(),
            Some(Origin::Keys(keys)) => format!("{}/{}", keys.access_key_id(), keys.session_token().unwrap_or("-")),
            Some(Origin::Profile(profile)) => format!("profile/{}", profile.name),
            Some(Origin::WebIdentity(identity)) => format!("web/{}", identity.role_arn),
            Some(Origin::Container) => "container".to_owned(),
            Some(Origin::Instance) => "instance".to_owned(),
        };
        let [region, endpoint] =
            [Key::Region, Key::S3Endpoint].map(|key| settings.get(&key).map_or("-", String::as_str));
        Ok(format!("{origin} {region} {endpoint}"))
    }

    #[test]
    fn variables_come_before_the_profile_and_credentials_never_mix() {
        for (variables, expected) in [
            ("", "profile/default eu-west-1 -"),
            ("SESSION_TOKEN=STRAY DEFAULT_REGION=a", "profile/default a -"),
            ("PROFILE=local", "profile/local eu-north-1 https://localhost:9000"),
            (
                "PROFILE=local ACCESS_KEY_ID=ENV SECRET_ACCESS_KEY=x REGION=b DEFAULT_REGION=a ENDPOINT_URL=https://c",
                "ENV/- b https://c",
            ),
            ("ENDPOINT_URL=https://c ENDPOINT_URL_S3=http://d ALLOW_HTTP=true", "profile/default eu-west-1 http://d"),
            ("PROFILE=web", "profile/web - -"),
            ("WEB_IDENTITY_TOKEN_FILE=/token ROLE_ARN=arn", "web/arn eu-west-1 -"),
            ("PROFILE=sso", "profile/sso - -"),
            ("PROFILE=sso ACCESS_KEY_ID=ENV SECRET_ACCESS_KEY=x SESSION_TOKEN=T", "ENV/T - -"),
            ("PROFILE=sso SKIP_SIGNATURE=true", "none - -"),
            ("SHARED_CREDENTIALS_FILE=/absent CONTAINER_CREDENTIALS_RELATIVE_URI=/x", "container eu-west-1 -"),
            ("SHARED_CREDENTIALS_FILE=/absent", "instance eu-west-1 -"),
        ] {
            assert_eq!(resolve(variables).unwrap(), expected, "{variables}");
        }
    }

    #[test]
    fn bad_settings_are_refused_without_their_values() {
        for (variables, expected) in [
            ("PROFILE=absent", "no AWS profile `absent`"),
            ("SECRET_ACCESS_KEY=SECRET@", "must be set together"),
            ("SHARED_CREDENTIALS_FILE=/absent EC2_METADATA_DISABLED=true", "no AWS credentials"),
            ("ENDPOINT_URL=http://localhost", "AWS_ALLOW_HTTP"),
            ("ENDPOINT_URL=https://me:SECRET@localhost", "no credentials in it"),
            ("ENDPOINT_URL=localhost:9000", "https://host:port"),
            ("ACCESS_KEY_ID=SECRET\nKEY", "`aws_access_key_id` has a character"),
        ] {
            let shown = resolve(variables).unwrap_err().to_string();
            assert!(shown.contains(expected) && !shown.contains("SECRET\n") && !shown.contains("SECRET@"), "{shown}");
        }
    }
}
