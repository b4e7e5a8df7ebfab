//! One profile of AWS's shared `config` and `credentials` files.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use crate::{Error, Result};

type Settings = HashMap<String, String>;

#[derive(Default)]
pub struct Profile {
    pub name: String,
    pub settings: Settings,
}

impl Profile {
    /// The profile that `AWS_PROFILE` names, which must exist, or else the default one, which need not.
    pub fn load(env: &Settings) -> Result<Self> {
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
        let mut settings: Settings = found.into_iter().flatten().flatten().collect();
        let services = settings.get("services").and_then(|services| config.remove(&format!("services {services}")));
        if let Some(endpoint) = services.and_then(|mut services| services.remove("s3.endpoint_url")) {
            settings.insert("endpoint_url".to_owned(), endpoint);
        }
        Ok(Self { name: name.to_owned(), settings })
    }
}

pub fn home(env: &Settings) -> Option<PathBuf> {
    env.get("HOME").or(env.get("USERPROFILE")).map(PathBuf::from)
}

fn read(env: &Settings, variable: &str, name: &str) -> Result<String> {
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
fn sections(text: &str) -> HashMap<String, Settings> {
    let mut sections = HashMap::<String, Settings>::new();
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
