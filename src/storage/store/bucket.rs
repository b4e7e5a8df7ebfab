//! From URLs to buckets, and from a bucket to its cloud's client. No message here quotes a setting's value.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

use super::outage::{PATIENCE, Patience};
use super::s3;
use super::transport::Transport;
use crate::{Error, Result};

/// Attempts at what fails for another reason than an outage.
const DEFAULT_ATTEMPTS: usize = 6;
/// The timeout is long because it covers the body too, and many transfers may share a slow link.
pub const DEFAULT_TIMEOUT: &str = "120s";

/// Environment variables.
pub type Env = HashMap<String, String>;

/// Whose service a bucket is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Aws,
    Google,
    Azure,
}

impl Cloud {
    /// The cloud of a bucket that [`split_url`] gave.
    pub fn of(bucket: &str) -> Self {
        match bucket.split_once(':') {
            Some(("s3", _)) => Self::Aws,
            Some(("gs", _)) => Self::Google,
            _ => Self::Azure,
        }
    }
}

/// The bucket of a URL, as `scheme://name` in one spelling, and the key in it. `None` for a local path.
pub fn split_url(location: &str) -> Result<Option<(String, &str)>> {
    let Some((scheme, rest)) = location.split_once("://") else { return Ok(None) };
    // The rest of a URL may hold credentials, so these errors leave it out.
    let scheme = match scheme {
        "s3" | "s3a" | "s3n" => "s3",
        "gs" | "gcs" => "gs",
        "az" | "azure" | "abfs" | "abfss" => "az",
        _ => {
            return Err(Error::project(format!("`{scheme}://` locations are not supported"))
                .with_hint("use a local path, or an `s3://`, `gs://` or `az://` URL"));
        }
    };
    let (host, mut key) = rest.split_once('/').unwrap_or((rest, ""));
    let mut name = host.to_owned();
    // DuckDB names an Azure account before the container, and Hadoop after it.
    if scheme == "az" && host.ends_with(".core.windows.net") && !host.contains('@') {
        let container;
        (container, key) = key.split_once('/').unwrap_or((key, ""));
        name = format!("{container}@{host}");
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c) || (scheme == "az" && c == '@');
    let is_option = |pair: &str| pair.starts_with("sig=") || (pair.starts_with("s3_") && pair.contains('='));
    let has_options = key.split_once('?').is_some_and(|(_, query)| query.split('&').any(is_option));
    if name.is_empty() || has_options || !name.chars().all(is_plain) {
        return Err(Error::project(format!("the URL must have the form `{scheme}://bucket/path`"))
            .with_hint("give credentials and the endpoint in the cloud's environment variables"));
    }
    Ok(Some((format!("{scheme}://{name}"), key)))
}

/// A client for a bucket. No request is made yet.
pub fn connect(bucket: &str, env: &Env) -> Result<Arc<dyn ObjectStore>> {
    match Cloud::of(bucket) {
        Cloud::Aws => Ok(Arc::new(s3::connect(bucket.trim_start_matches("s3://"), env)?)),
        Cloud::Google => google(bucket, env),
        Cloud::Azure => azure(bucket, env),
    }
}

fn google(bucket: &str, env: &Env) -> Result<Arc<dyn ObjectStore>> {
    let settings: HashMap<GoogleConfigKey, _> = settings(env, "GOOGLE_");
    let builder = GoogleCloudStorageBuilder::new()
        .with_config(GoogleConfigKey::Client(ClientConfigKey::Timeout), DEFAULT_TIMEOUT)
        .with_http_connector(patient(is_true(settings.get(&GoogleConfigKey::SkipSignature))));
    let builder = settings.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    // The cause may quote a key.
    let built = builder.with_url(bucket).with_retry(retries()).build().map_err(|_| {
        Error::project("the Google Cloud settings are not usable")
            .with_hint("GOOGLE_APPLICATION_CREDENTIALS must name a service account's or a user's JSON file")
    });
    Ok(Arc::new(built?))
}

fn azure(bucket: &str, env: &Env) -> Result<Arc<dyn ObjectStore>> {
    let mut all = env.get("AZURE_STORAGE_CONNECTION_STRING").map(|text| connection_string(text)).unwrap_or_default();
    // The Azure command line's names.
    for (name, key) in
        [("AZURE_STORAGE_ACCOUNT", AzureConfigKey::AccountName), ("AZURE_STORAGE_KEY", AzureConfigKey::AccessKey)]
    {
        all.extend(env.get(name).map(|value| (key, value.clone())));
    }
    all.extend(settings(env, "AZURE_"));
    let builder = MicrosoftAzureBuilder::new()
        .with_config(AzureConfigKey::Client(ClientConfigKey::Timeout), DEFAULT_TIMEOUT)
        .with_http_connector(patient(is_true(all.get(&AzureConfigKey::SkipSignature))));
    let builder = all.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let built = builder.with_url(bucket).with_retry(retries()).build().map_err(|_| {
        Error::project("the Azure settings are not usable").with_hint(
            "set AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY, or AZURE_STORAGE_CONNECTION_STRING",
        )
    });
    Ok(Arc::new(built?))
}

fn connection_string(text: &str) -> HashMap<AzureConfigKey, String> {
    let parts: Env = (text.split(';').filter_map(|part| part.trim().split_once('=')))
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let mut settings = HashMap::new();
    if let Some((account, suffix)) = parts.get("accountname").zip(parts.get("endpointsuffix")) {
        settings.insert(AzureConfigKey::Endpoint, format!("https://{account}.blob.{suffix}"));
    }
    for (name, key) in [
        ("accountname", AzureConfigKey::AccountName),
        ("accountkey", AzureConfigKey::AccessKey),
        ("sharedaccesssignature", AzureConfigKey::SasKey),
        ("blobendpoint", AzureConfigKey::Endpoint),
        ("usedevelopmentstorage", AzureConfigKey::UseEmulator),
    ] {
        settings.extend(parts.get(name).map(|value| (key, value.clone())));
    }
    if parts.get("defaultendpointsprotocol").is_some_and(|protocol| protocol == "http") {
        settings.insert(AzureConfigKey::Client(ClientConfigKey::AllowHttp), "true".to_owned());
    }
    settings
}

/// The variables with a prefix that are settings of a client.
pub fn settings<Key: FromStr + Eq + std::hash::Hash>(env: &Env, prefix: &str) -> HashMap<Key, String> {
    let own = env.iter().filter(|(name, _)| name.starts_with(prefix));
    own.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value.trim().to_owned()))).collect()
}

pub fn patient(is_anonymous: bool) -> Transport {
    Transport { patience: Some(Patience::new(is_anonymous)), region: None }
}

pub fn retries() -> RetryConfig {
    RetryConfig { max_retries: DEFAULT_ATTEMPTS - 1, retry_timeout: PATIENCE, ..RetryConfig::default() }
}

/// So many attempts, whatever the failure.
pub fn attempts(count: usize) -> RetryConfig {
    RetryConfig { max_retries: count.saturating_sub(1), retry_timeout: Duration::from_secs(300), ..retries() }
}

pub fn is_true(value: Option<&String>) -> bool {
    value.is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&value.to_lowercase().as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_bucket_and_holds_no_secret() {
        for (url, bucket, key) in [
            ("s3://a.b/c/d?.csv", "s3://a.b", "c/d?.csv"),
            ("s3a://a", "s3://a", ""),
            ("gcs://a/b", "gs://a", "b"),
            ("azure://a/b", "az://a", "b"),
            ("abfss://a@me.dfs.core.windows.net/b", "az://a@me.dfs.core.windows.net", "b"),
            ("az://me.blob.core.windows.net/a/b/c", "az://a@me.blob.core.windows.net", "b/c"),
        ] {
            assert_eq!(split_url(url).unwrap(), Some((bucket.to_owned(), key)));
        }
        assert_eq!(split_url("a/b").unwrap(), None);
        for url in
            ["s3://", "s3://id:SECRET@a/b", "ftp://SECRET", "s3://a/b?s3_secret=SECRET", "az://a/b?sv=1&sig=SECRET"]
        {
            assert!(!split_url(url).unwrap_err().to_string().contains("SECRET"));
        }
    }

    #[test]
    fn a_connection_string_gives_the_account_and_its_endpoint() {
        let settings = connection_string("AccountName=me;AccountKey=a2V5==;EndpointSuffix=core.windows.net;");
        assert_eq!(settings[&AzureConfigKey::AccessKey], "a2V5==");
        assert_eq!(settings[&AzureConfigKey::Endpoint], "https://me.blob.core.windows.net");
    }
}
