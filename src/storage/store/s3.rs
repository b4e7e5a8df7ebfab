//! From `s3://` URLs and the standard AWS settings to a client. No message here quotes a setting's value.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, RetryConfig};
use url::Url;

use super::outage::{PATIENCE, Patience};
use crate::{Error, Result};

/// Attempts at what fails for another reason than an outage.
const DEFAULT_ATTEMPTS: usize = 6;
/// The timeout is long because it covers the body too, and many transfers may share a slow link.
const DEFAULT_TIMEOUT: &str = "120s";
const RETRY_FOR: Duration = Duration::from_secs(300);

const PROFILE_CREDENTIALS: [(&str, Key); 6] = [
    ("aws_access_key_id", Key::AccessKeyId),
    ("aws_secret_access_key", Key::SecretAccessKey),
    ("aws_session_token", Key::Token),
    ("web_identity_token_file", Key::WebIdentityTokenFile),
    ("role_arn", Key::RoleArn),
    ("role_session_name", Key::RoleSessionName),
];
/// Ways to get credentials that incx lacks. Ignoring one of them would make requests as someone else.
const UNSUPPORTED: [&str; 5] =
    ["source_profile", "credential_source", "sso_session", "sso_start_url", "credential_process"];

type Settings = HashMap<Key, String>;
/// Environment variables, or the settings of a profile.
type Texts = HashMap<String, String>;

/// The bucket and the key of a URL, or `None` for a local path.
pub fn split_url(location: &str) -> Result<Option<(&str, &str)>> {
    let Some((scheme, rest)) = location.split_once("://") else { return Ok(None) };
    // The rest of a URL may hold credentials, so these errors leave it out.
    if scheme != "s3" {
        return Err(Error::project(format!("`{scheme}://` locations are not supported"))
            .with_hint("use a local path or an `s3://` URL"));
    }
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let has_options = key.split_once('?').is_some_and(|(_, query)| query.starts_with("s3_") && query.contains('='));
    if bucket.is_empty() || has_options || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err(Error::project("an S3 URL must have the form `s3://bucket/path`")
            .with_hint("give credentials and the endpoint in the AWS variables or a profile"));
    }
    Ok(Some((bucket, key)))
}

/// A client for a bucket. No request is made yet.
pub fn connect(bucket: &str, env: &Texts) -> Result<AmazonS3> {
    let attempts = env.get("AWS_MAX_ATTEMPTS").map(|attempts| attempts.parse::<usize>()).transpose();
    let attempts = attempts.map_err(|_| Error::project("AWS_MAX_ATTEMPTS must be a whole number"))?;
    let (settings, mut builder) = (settings(env)?, AmazonS3Builder::new());
    if attempts.is_none() {
        let is_anonymous = is_true(settings.get(&Key::SkipSignature));
        builder = builder.with_http_connector(Patience { is_anonymous, ..Patience::default() });
    }
    let (attempts, retry_timeout) = attempts.map_or((DEFAULT_ATTEMPTS, PATIENCE), |attempts| (attempts, RETRY_FOR));
    let retry = RetryConfig { max_retries: attempts.saturating_sub(1), retry_timeout, ..Default::default() };
    let builder = settings.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let built = builder.with_bucket_name(bucket).with_retry(retry).build();
    built.map_err(|error| Error::project(format!("the AWS settings are not usable: {error}")))
}

pub fn no_credentials() -> Error {
    Error::project("no AWS credentials were found").with_hint(
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a public bucket, AWS_SKIP_SIGNATURE=true",
    )
}

/// The client's settings. Variables come before the profile, and credentials come from one of the two, never from both.
fn settings(env: &Texts) -> Result<Settings> {
    let known = |(name, value): (&String, &String)| {
        Some((name.starts_with("AWS_").then(|| name.to_lowercase().parse().ok())??, value.trim().to_owned()))
    };
    let (mut settings, profile): (Settings, _) = (env.iter().filter_map(known).collect(), Profile::load(env)?);
    let has_any = |settings: &Settings, keys: &[Key]| keys.iter().any(|key| settings.contains_key(key));
    let own = [Key::AccessKeyId, Key::SecretAccessKey, Key::WebIdentityTokenFile];
    let is_anonymous = is_true(settings.get(&Key::SkipSignature));
    if !is_anonymous && !has_any(&settings, &own) {
        if let Some(name) = UNSUPPORTED.iter().find(|name| profile.settings.contains_key(**name)) {
            return Err(Error::project(format!(
                "AWS profile `{}` uses `{name}`, which is not supported",
                profile.name
            ))
            .with_hint("first run: eval \"$(aws configure export-credentials --format env)\""));
        }
        for (name, key) in PROFILE_CREDENTIALS {
            settings.remove(&key);
            settings.extend(profile.settings.get(name).map(|value| (key, value.clone())));
        }
        let of_container = [Key::ContainerCredentialsRelativeUri, Key::ContainerCredentialsFullUri];
        let has_none = !has_any(&settings, &own) && !has_any(&settings, &of_container);
        if has_none && is_true(env.get("AWS_EC2_METADATA_DISABLED")) {
            return Err(no_credentials());
        }
    }
    for (key, fallback, in_profile) in
        [(Key::Region, Key::DefaultRegion, "region"), (Key::S3Endpoint, Key::Endpoint, "endpoint_url")]
    {
        if let Some(value) = settings.remove(&fallback).or_else(|| profile.settings.get(in_profile).cloned()) {
            settings.entry(key).or_insert(value);
        }
    }
    settings.entry(Key::Client(ClientConfigKey::Timeout)).or_insert_with(|| DEFAULT_TIMEOUT.to_owned());
    check(&settings).map(|()| settings)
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

fn is_true(value: Option<&String>) -> bool {
    value.is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&value.to_lowercase().as_str()))
}

/// One profile of AWS's shared `config` and `credentials` files.
struct Profile {
    name: String,
    settings: Texts,
}

impl Profile {
    /// The profile that `AWS_PROFILE` names, which must exist, or else the default one, which need not.
    fn load(env: &Texts) -> Result<Self> {
        let chosen = env.get("AWS_PROFILE").or(env.get("AWS_DEFAULT_PROFILE"));
        let name = chosen.map_or("default", String::as_str);
        let mut config = sections(&read(env, "AWS_CONFIG_FILE", "config")?);
        let mut credentials = sections(&read(env, "AWS_SHARED_CREDENTIALS_FILE", "credentials")?);
        let unprefixed = config.remove("default").filter(|_| name == "default");
        let found = [unprefixed, config.remove(&format!("profile {name}")), credentials.remove(name)];
        if chosen.is_some() && name != "default" && found.iter().all(Option::is_none) {
            return Err(Error::project(format!("there is no AWS profile `{name}`"))
                .with_hint("check AWS_PROFILE against ~/.aws/config and ~/.aws/credentials"));
        }
        let mut settings: Texts = found.into_iter().flatten().flatten().collect();
        let services = settings.get("services").and_then(|services| config.remove(&format!("services {services}")));
        if let Some(endpoint) = services.and_then(|mut services| services.remove("s3.endpoint_url")) {
            settings.insert("endpoint_url".to_owned(), endpoint);
        }
        Ok(Self { name: name.to_owned(), settings })
    }
}

pub fn home(env: &Texts) -> Option<PathBuf> {
    env.get("HOME").or(env.get("USERPROFILE")).map(PathBuf::from)
}

fn read(env: &Texts, variable: &str, name: &str) -> Result<String> {
    let path = env.get(variable).map(PathBuf::from).or_else(|| Some(home(env)?.join(".aws").join(name)));
    let Some(path) = path else { return Ok(String::new()) };
    match std::fs::read_to_string(&path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::project(format!("cannot read `{}`: {error}", path.display())))
        }
        text => Ok(text.unwrap_or_default()),
    }
}

/// A setting that is indented under one with no value gets the name `outer.inner`.
fn sections(text: &str) -> HashMap<String, Texts> {
    let mut sections = HashMap::<String, Texts>::new();
    let (mut section, mut outer) = (String::new(), None);
    for line in text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let indent = line.len() - line.trim_start().len();
        if let Some((header, _)) = line.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            (section, outer) = (header.split_whitespace().collect::<Vec<_>>().join(" "), None);
            sections.entry(section.clone()).or_default();
        } else if let Some((name, value)) = line.split_once('=') {
            let (name, value) = (name.trim().to_lowercase(), value.trim().to_owned());
            outer = outer.filter(|(_, outer_indent)| indent > *outer_indent);
            if value.is_empty() {
                outer = Some((name, indent));
            } else {
                let name = outer.as_ref().map_or_else(|| name.clone(), |(outer, _)| format!("{outer}.{name}"));
                sections.entry(section.clone()).or_default().insert(name, value);
            }
        }
    }
    sections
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

    /// The key's id, the token, the role, the region and the endpoint.
    fn resolve(variables: &str) -> Result<String> {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        std::fs::write(home.path().join(".aws/config"), CONFIG).unwrap();
        std::fs::write(home.path().join(".aws/credentials"), CREDENTIALS).unwrap();
        let variables = variables.split(' ').filter_map(|pair| pair.split_once('='));
        let mut env: HashMap<_, _> = variables.map(|(name, value)| (format!("AWS_{name}"), value.to_owned())).collect();
        env.insert("HOME".to_owned(), home.path().display().to_string());
        let settings = settings(&env)?;
        let keys = [Key::AccessKeyId, Key::Token, Key::RoleArn, Key::Region, Key::S3Endpoint];
        Ok(keys.map(|key| settings.get(&key).map_or("-", String::as_str)).join(" "))
    }

    #[test]
    fn variables_come_before_the_profile_and_credentials_never_mix() {
        for (variables, expected) in [
            ("", "DEFAULT - - eu-west-1 -"),
            ("SESSION_TOKEN=STRAY DEFAULT_REGION=a", "DEFAULT - - a -"),
            ("PROFILE=local", "LOCAL TOKEN - eu-north-1 https://localhost:9000"),
            ("PROFILE=local ACCESS_KEY_ID=ENV REGION=b DEFAULT_REGION=a ENDPOINT_URL=https://c", "ENV - - b https://c"),
            ("ENDPOINT_URL=https://c ENDPOINT_URL_S3=http://d ALLOW_HTTP=true", "DEFAULT - - eu-west-1 http://d"),
            ("PROFILE=web", "- - arn - -"),
            ("PROFILE=sso ACCESS_KEY_ID=ENV", "ENV - - - -"),
            ("PROFILE=sso SKIP_SIGNATURE=true", "- - - - -"),
        ] {
            assert_eq!(resolve(variables).unwrap(), expected, "{variables}");
        }
    }

    #[test]
    fn bad_settings_are_refused_without_their_values() {
        for (variables, expected) in [
            ("PROFILE=absent", "no AWS profile `absent`"),
            ("PROFILE=sso", "uses `sso_session`"),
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

    #[test]
    fn a_url_names_a_bucket_and_holds_no_secret() {
        assert_eq!(split_url("s3://a.b/c/d?.csv").unwrap(), Some(("a.b", "c/d?.csv")));
        assert_eq!((split_url("s3://a").unwrap(), split_url("a/b").unwrap()), (Some(("a", "")), None));
        for url in ["s3://", "s3://id:SECRET@a/b", "gs://SECRET", "s3://a/b?s3_secret_access_key=SECRET"] {
            assert!(!split_url(url).unwrap_err().to_string().contains("SECRET"));
        }
    }
}
