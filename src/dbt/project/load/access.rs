//! Groups, and who may refer to a model.

use serde_json::Value as Json;

use super::graph::place_of;
use crate::project::{Body, Draft, Node, Resource};
use crate::template::with_kind;
use crate::{Error, ErrorKind, Result};

/// Who may refer to a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    /// Only the model's group.
    Private,
    /// The model's package, and other packages unless that one has `restrict-access`.
    Protected,
    Public,
}

pub(crate) const LEVELS: [(&str, Level); 3] =
    [("private", Level::Private), ("protected", Level::Protected), ("public", Level::Public)];

/// What the rules of access depend on.
pub(super) struct AccessRules<'a> {
    pub groups: &'a [Json],
    /// The packages that have `restrict-access`.
    pub restricted: Vec<&'a str>,
}

impl Node {
    /// The node's `access`, if it is a model.
    pub(crate) fn access(&self) -> Result<Option<Level>> {
        if self.resource != Resource::Model {
            return Ok(None);
        }
        Ok(Some(self.choice("access", &LEVELS)?.unwrap_or(Level::Protected)))
    }

    pub(crate) fn group(&self) -> Option<&str> {
        self.setting("group")?.as_str()
    }
}

impl AccessRules<'_> {
    /// Puts each generic test in the group of what it tests, and checks the links of drafts.
    pub fn check(&self, drafts: &mut [Draft]) -> Result<()> {
        for index in 0..drafts.len() {
            let node = &drafts[index].node;
            let tested = node.links.first().filter(|_| matches!(node.body, Body::Generic(_)));
            if let Some(group) = tested.and_then(|(_, tested)| drafts[tested.0].node.setting("group").cloned()) {
                drafts[index].node.config.insert("group".to_owned(), group);
            }
        }
        let mut nodes = drafts.iter().filter(|draft| draft.enabled).map(|draft| &draft.node);
        nodes.try_for_each(|node| self.check_one(node, drafts)).map_err(|error| with_kind(&error, ErrorKind::Project))
    }

    fn check_one(&self, node: &Node, drafts: &[Draft]) -> Result<()> {
        if !node.resource.is_refable() && node.resource != Resource::Test {
            return Ok(());
        }
        node.access()?;
        let groups = || self.groups.iter().filter_map(|group| group["name"].as_str());
        if let Some(group) = node.group().filter(|&group| groups().all(|known| known != group)) {
            let error = node.config_error("group", format!("there is no group `{group}`"));
            return Err(error
                .with_hint("define it under `groups:` in a properties file")
                .with_suggestion(group, groups()));
        }
        for (reference, parent) in &node.links {
            let parent = &drafts[parent.0].node;
            let is_shut_out = parent.package() != node.package() && self.restricted.contains(&parent.package());
            let (rule, hint) = match parent.access()? {
                Some(Level::Private | Level::Protected) if is_shut_out => {
                    (format!("is not public in package `{}`", parent.package()), "refer to a public model")
                }
                Some(Level::Private) if node.group().is_none() || node.group() != parent.group() => (
                    format!("is private to group `{}`", parent.group().unwrap_or_default()),
                    "put both in one `group`, or give that model `access: protected`",
                ),
                _ => continue,
            };
            let message = format!("{} `{}` refers to `{}`, which {rule}", node.resource.name(), node.name, parent.name);
            return Err(Error::project(message).at(place_of(node, reference)).with_hint(hint));
        }
        Ok(())
    }
}
