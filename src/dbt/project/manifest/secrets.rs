//! The values of `DBT_ENV_SECRET_` variables, which are never shown or saved.

use std::cmp::Reverse;

use serde_json::Value as Json;

use crate::project::Project;
use crate::template::env_vars;

const PREFIX: &str = "DBT_ENV_SECRET_";

/// Texts to hide.
#[derive(Clone, Debug, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// What is written in a secret's place.
    #[doc(hidden)]
    pub const MASK: &str = "*****";

    /// The secrets in this process's environment.
    pub fn of_process() -> Self {
        Self::among(env_vars(None))
    }

    /// The secrets among these variables.
    pub(crate) fn among(named: impl IntoIterator<Item = (String, String)>) -> Self {
        let secret = named.into_iter().filter(|(name, _)| name.to_uppercase().starts_with(PREFIX));
        Self(secret.map(|(_, value)| value).filter(|value| !value.trim().is_empty()).collect()).longest_first()
    }

    /// Puts the longest secrets first, since one may be part of another.
    fn longest_first(mut self) -> Self {
        self.0.sort_by_key(|secret| Reverse(secret.len()));
        self
    }

    /// The text, with a mask for each secret.
    pub fn hide(&self, text: String) -> String {
        self.0.iter().fold(text, |text, secret| text.replace(secret, Self::MASK))
    }

    /// Masks the secrets in each text of a value, which leaves it valid JSON.
    pub fn hide_in(&self, value: &mut Json) {
        match value {
            _ if self.0.is_empty() => {}
            Json::String(text) => *text = self.hide(std::mem::take(text)),
            Json::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Json::Object(entries) => entries.values_mut().for_each(|entry| self.hide_in(entry)),
            Json::Number(number) if self.0.contains(&number.to_string()) => *value = Self::MASK.into(),
            _ => {}
        }
    }
}

impl Project {
    /// The secrets that could reach an artifact. Jinja cannot read them, so they come only as vars; masking the others
    /// would spoil a schema that happens to be spelt like a user's name.
    #[doc(hidden)]
    pub fn secrets(&self) -> Secrets {
        let globals = &self.jinja.globals;
        let Secrets(mut secrets) = Secrets::among(env_vars(globals.environment.as_ref()));
        secrets.retain(|secret| {
            let in_json = Json::from(secret.as_str()).to_string();
            let holds = |var| serde_json::to_string(var).is_ok_and(|var| var.contains(&in_json[1..in_json.len() - 1]));
            globals.vars.values().any(holds)
        });
        let named = globals.vars.iter().filter(|(name, _)| name.starts_with(PREFIX));
        secrets.extend(Secrets::among(named.map(|(name, value)| (name.clone(), value.to_string()))).0);
        Secrets(secrets).longest_first()
    }
}
