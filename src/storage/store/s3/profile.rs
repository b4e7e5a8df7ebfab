//! The chosen profile of AWS's shared `config` and `credentials` files.

use std::path::PathBuf;

use aws_config::profile::ProfileSet;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_runtime::env_config::property::PropertiesKey;
use aws_types::os_shim_internal::Fs;

use crate::store::bucket::Env;
use crate::store::failure::with_causes;
use crate::{Error, Result};

pub struct Profile {
    pub name: String,
    pub files: EnvConfigFiles,
    all: ProfileSet,
}

impl Profile {
    /// The profile that `AWS_PROFILE` names, which must exist, or else the default one, which need not.
    pub fn load(env: &Env) -> Result<Self> {
        let name = env.get("AWS_PROFILE").or(env.get("AWS_DEFAULT_PROFILE")).map_or("default", String::as_str);
        let home = env.get("HOME").or(env.get("USERPROFILE")).map(|home| PathBuf::from(home).join(".aws"));
        let mut files = EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Config, "");
        for (kind, variable, usual) in [
            (EnvConfigFileKind::Config, "AWS_CONFIG_FILE", "config"),
            (EnvConfigFileKind::Credentials, "AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ] {
            let path = env.get(variable).map(PathBuf::from).or_else(|| Some(home.as_ref()?.join(usual)));
            if let Some(path) = path.filter(|path| path.is_file()) {
                files = files.with_file(kind, path);
            }
        }
        let (files, disk, variables) = (files.build(), Fs::real(), env.clone().into());
        // It only reads files, and so never waits.
        let all = futures::executor::block_on(aws_config::profile::load(&disk, &variables, &files, None));
        let all = all.map_err(|error| Error::project(with_causes(&error)).context("cannot read the AWS profiles"))?;
        if name != "default" && all.get_profile(name).is_none() {
            return Err(Error::project(format!("there is no AWS profile `{name}`"))
                .with_hint("check AWS_PROFILE against ~/.aws/config and ~/.aws/credentials"));
        }
        Ok(Self { name: name.to_owned(), files, all })
    }

    pub fn get(&self, setting: &str) -> Option<&str> {
        self.all.get_profile(&self.name)?.get(setting)
    }

    /// The server that stands for S3.
    pub fn endpoint(&self) -> Option<&str> {
        let of_service = self.get("services").and_then(|services| {
            let key = PropertiesKey::builder().section_key("services").section_name(services).property_name("s3");
            self.all.other_sections().get(&key.sub_property_name("endpoint_url").build().ok()?)
        });
        of_service.map(String::as_str).or_else(|| self.get("endpoint_url"))
    }
}
