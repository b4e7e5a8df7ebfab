//! Keeps credentials out of the lock file and of messages.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::Error;
use crate::project::{ProjectOptions, Secrets};
use crate::template::{env_vars, reword};

/// The user and password of a web URL, and the parameters that sign one.
static CREDENTIALS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let signature = r"[?&][\w-]*(?:token|sig|signature|key|secret|password|credential)=";
    Regex::new(&format!(r"(?i)(https?://)[^/\s{{}}]+@|({signature})[^&\s{{}}`']+")).ok()
});

/// The values of secret variables, and whatever in a URL looks like a credential.
pub(super) struct Scrubber(Secrets);

impl Scrubber {
    pub fn of(project: &ProjectOptions) -> Self {
        Self(Secrets::among(env_vars(project.env.as_ref())))
    }

    /// The text without secrets. A call of `env_var` stays, since it only names one.
    pub fn scrub(&self, text: &str) -> String {
        let text = self.0.hide(text.to_owned());
        let Some(credentials) = &*CREDENTIALS else { return Secrets::MASK.to_owned() };
        let replace = |found: &Captures| match found.get(1) {
            Some(scheme) => scheme.as_str().to_owned(),
            None => [&found[2], Secrets::MASK].concat(),
        };
        credentials.replace_all(&text, replace).into_owned()
    }

    pub fn scrubbed(&self, error: &Error) -> Error {
        let hint = error.hint().map(|hint| self.scrub(hint));
        hint.into_iter().fold(reword(error, error.kind(), self.scrub(error.message())), Error::with_hint)
    }
}
