//! What a failed call tells the user. A store's replies can quote the request, session token and all, so only their code
//! is ever shown.

use std::error::Error as Cause;
use std::io;

use itertools::Itertools;
use object_store::client::HttpError;

use super::Place;
use super::bucket::Cloud;
use crate::Error;

pub const NEEDS_CONDITIONAL_WRITES: &str = "use a store that honours `If-None-Match: *`, such as Amazon S3 or MinIO";
const CHECK_REGION: &str = "set AWS_REGION to the bucket's region";

/// What to check when a cloud's credentials, permissions or endpoint are at fault.
struct Remedies {
    credentials: &'static str,
    permissions: &'static str,
    endpoint: &'static str,
}

fn remedies(cloud: Cloud) -> Remedies {
    match cloud {
        Cloud::Aws => Remedies {
            credentials: "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or AWS_PROFILE",
            permissions: "a lake needs s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject; a source needs the first two",
            endpoint: "AWS_ENDPOINT_URL",
        },
        Cloud::Google => Remedies {
            credentials: "check GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
            permissions: "a lake needs the role Storage Object User, and a source Storage Object Viewer",
            endpoint: "GOOGLE_BASE_URL",
        },
        Cloud::Azure => Remedies {
            credentials: "check AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_KEY or AZURE_STORAGE_CONNECTION_STRING",
            permissions: "check the key; a lake needs the role Storage Blob Data Contributor, and a source its Reader",
            endpoint: "AZURE_STORAGE_ACCOUNT_NAME",
        },
    }
}

/// Whether the file is not there. A missing bucket gets the same status, and must not pass for an empty lake.
pub fn is_absent(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. })
        && !matches!(code(&error.to_string()), Some("NoSuchBucket" | "ContainerNotFound"))
}

/// The error for a failed local call. A vacuum can take a file that is being written: that counts as a missing file, so
/// the writer starts again.
pub fn failure_on_disk(error: &(dyn Cause + 'static)) -> Error {
    let failure = Error::storage(error.to_string());
    match causes(error).find_map(|cause| cause.downcast_ref().map(io::Error::kind)) {
        Some(io::ErrorKind::NotFound) => Error::damaged(error.to_string()),
        Some(io::ErrorKind::StorageFull) => {
            failure.with_hint("`incx vacuum --retention 0s` frees the space of old versions and of dropped tables")
        }
        _ => failure,
    }
}

fn causes<'a>(error: &'a (dyn Cause + 'static)) -> impl Iterator<Item = &'a (dyn Cause + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// A library's error with all its causes, on one line.
pub fn with_causes(error: &(dyn Cause + 'static)) -> String {
    causes(error).map(|cause| cause.to_string().split_whitespace().join(" ")).dedup().join(": ")
}

impl Place {
    /// The error for a failed call, with nothing secret in it.
    pub fn failed(&self, verb: &str, error: &(dyn Cause + 'static)) -> Error {
        let cause = match &self.store.bucket {
            Some(bucket) => explain(error, Cloud::of(bucket)),
            None => Error::storage(error.to_string()),
        };
        cause.context(format!("cannot {verb} `{self}`"))
    }

    /// The failure of a ranged read.
    pub(super) fn unreadable(&self, error: &object_store::Error) -> Error {
        let is_past_end = ["InvalidRange", "Wanted range starting at"].iter().any(|s| error.to_string().contains(s));
        match error {
            object_store::Error::Precondition { .. } => self.changed(),
            _ if self.e_tag.is_some() && (is_absent(error) || is_past_end) => self.changed(),
            _ if is_absent(error) => self.missing(),
            _ if is_past_end => self.truncated(),
            _ => self.failed("read", error),
        }
    }

    pub(super) fn missing(&self) -> Error {
        Error::damaged(format!("`{self}` is missing"))
    }

    pub(super) fn truncated(&self) -> Error {
        Error::damaged(format!("`{self}` is shorter than it should be"))
    }

    pub(super) fn changed(&self) -> Error {
        Error::storage(format!("`{self}` changed while it was being read"))
            .with_hint("run again; land files under a name that the source does not match, then rename them")
    }
}

fn explain(error: &(dyn Cause + 'static), cloud: Cloud) -> Error {
    if let Some(own) = causes(error).find_map(|cause| cause.downcast_ref::<Error>()) {
        return own.clone();
    }
    let (text, Remedies { credentials, permissions, endpoint }) = (error.to_string(), remedies(cloud));
    let (status, create) =
        (between(&text, "status code: ", ":"), format!("create it, or check its name and {endpoint}"));
    let (cause, hint) = match code(&text).or(status) {
        _ if text.contains("/computeMetadata/") || text.contains("/metadata/identity/") => {
            ("no credentials were found", credentials)
        }
        Some("NoSuchBucket" | "ContainerNotFound") => ("the bucket does not exist", create.as_str()),
        Some(
            "InvalidAccessKeyId"
            | "SignatureDoesNotMatch"
            | "InvalidToken"
            | "InvalidTokenId"
            | "AuthenticationFailed"
            | "AuthenticationRequired"
            | "401 Unauthorized",
        ) => ("the credentials were refused", credentials),
        Some("ExpiredToken" | "TokenRefreshRequired") => ("the credentials have expired", "renew them"),
        Some("AccessDenied" | "AuthorizationFailure" | "AuthorizationPermissionMismatch" | "403 Forbidden") => {
            ("access was denied", permissions)
        }
        Some("AuthorizationHeaderMalformed" | "PermanentRedirect") => ("the region is wrong", CHECK_REGION),
        Some("NotImplemented" | "501 Not Implemented") => {
            ("the store does not support conditional writes", NEEDS_CONDITIONAL_WRITES)
        }
        Some(other) => return Error::storage(format!("the store answered {other}")),
        None if text.contains("redirect without LOCATION") => ("the region is wrong", CHECK_REGION),
        None if causes(error).any(|cause| cause.is::<HttpError>()) => {
            let url = text.split(' ').find_map(|word| url::Url::parse(word).ok().filter(url::Url::has_host));
            let server = url.map_or_else(|| "the store".to_owned(), |url| url.origin().ascii_serialization());
            return Error::storage(format!("cannot reach {server}: {}", causes(error).last().unwrap_or(error)))
                .with_hint(format!("check the network and {endpoint}"));
        }
        // A URL's query can be a signature.
        None => return Error::storage(text.split(['<', '?']).next().unwrap_or_default()),
    };
    let code = code(&text).map(|code| format!(" ({code})")).unwrap_or_default();
    Error::storage(format!("{cause}{code}")).with_hint(hint)
}

fn code(text: &str) -> Option<&str> {
    between(text, "<Code>", "</Code>").or_else(|| between(text, "(code: ", ")"))
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explained(text: &str) -> String {
        explain(&io::Error::other(text), Cloud::Aws).to_string()
    }

    #[test]
    fn a_reply_gives_its_cause_and_never_its_body() {
        let cases = [
            ("403 Forbidden: <Code>SignatureDoesNotMatch</Code><Request>token:hunter2</Request>", "were refused"),
            ("400 Bad Request: <Code>ExpiredToken</Code><Token-0>hunter2</Token-0>", "have expired"),
            ("403 Forbidden: hunter2", "access was denied"),
            ("503 Service Unavailable: <Code>SlowDown</Code>hunter2", "answered SlowDown"),
            ("502 Bad Gateway: hunter2", "answered 502 Bad Gateway"),
        ];
        for (reply, cause) in cases {
            let shown = explained(&format!("Server returned non-2xx status code: {reply}"));
            assert!(shown.contains(cause) && !shown.contains("hunter2"), "{shown}");
        }
    }

    #[test]
    fn the_failure_of_the_last_source_of_credentials_means_that_there_are_none() {
        assert!(explained("Error performing GET /metadata/identity/oauth2/token in 1s").contains("no credentials"));
    }
}
