//! What a `ref()` or a `source()` means, in a project whose packages may share names.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Draft, Node, NodeId, Project, Resource, spelled};
use crate::template::Reference;
use crate::{Error, Result};

/// For each reference without a package, the packages that have such a node.
#[derive(Debug)]
pub(super) struct Names {
    holders: HashMap<Reference, Vec<Holder>>,
    root: String,
    /// Whether a package's own node beats the root project's.
    own_first: bool,
}

#[derive(Debug)]
struct Holder {
    package: String,
    /// The package's node of that name, unless the node is disabled.
    node: Option<NodeId>,
}

/// The outcome of looking a reference up.
pub(super) enum Lookup {
    Found(NodeId),
    Disabled,
    Unknown,
    /// These packages all have a node of that name.
    Ambiguous(Vec<String>),
}

impl Names {
    /// Indexes the nodes by name. Until [`Self::renumber`], an id is an index of `drafts`.
    pub fn new(drafts: &[Draft], root: &str, own_first: bool) -> Result<Self> {
        let mut holders = HashMap::<_, Vec<Holder>>::new();
        for (index, Draft { node, enabled, .. }) in drafts.iter().enumerate() {
            for name in node.references_to_it() {
                let holders = holders.entry(name).or_default();
                let twin = holders.iter().find_map(|holder| holder.node.filter(|_| holder.package == node.package()));
                if let Some(first) = twin.filter(|_| *enabled) {
                    return Err(same_name(&drafts[first.0].node, node).with_hint("rename or disable one of them"));
                }
                holders.push(Holder { package: node.package().to_owned(), node: enabled.then_some(NodeId(index)) });
            }
        }
        Ok(Self { holders, root: root.to_owned(), own_first })
    }

    pub fn renumber(&mut self, ids: &[NodeId]) {
        let nodes = self.holders.values_mut().flatten().filter_map(|holder| holder.node.as_mut());
        nodes.for_each(|node| *node = ids[node.0]);
    }

    /// Looks in the package that is named, or else in the root project, the package that asks, and all others.
    pub fn find(&self, asker: &str, reference: &Reference) -> Lookup {
        let (key, named) = split_package(reference);
        let holders = self.holders.get(&key).into_iter().flatten();
        let holders = holders.filter(|holder| named.is_none_or(|named| named == holder.package)).collect_vec();
        let order = if self.own_first { [asker, &self.root] } else { [&self.root, asker] };
        let rank =
            |holder: &&&Holder| order.iter().position(|&package| package == holder.package).unwrap_or(order.len());
        match holders.iter().filter(|holder| holder.node.is_some()).min_set_by_key(rank)[..] {
            [Holder { node: Some(node), .. }] => Lookup::Found(*node),
            [] if holders.is_empty() => Lookup::Unknown,
            [] => Lookup::Disabled,
            ref several => Lookup::Ambiguous(several.iter().map(|holder| holder.package.clone()).collect()),
        }
    }

    /// Why what `subject` refers to was not found.
    pub fn explain(&self, subject: &str, reference: &Reference, missing: &Lookup) -> Error {
        let what = if matches!(reference, Reference::Source { .. }) { "source" } else { "model" };
        let name = dotted(reference);
        let refers = |state: &str| Error::project(format!("{subject} refers to {state} {what} `{name}`"));
        match missing {
            Lookup::Disabled => refers("disabled").with_hint("enable it, or disable this one too"),
            Lookup::Ambiguous(packages) => refers("ambiguous").with_hint(format!(
                "it is in the packages {}: disable all but one, or write `ref('package', 'model')`",
                packages.join(" and ")
            )),
            Lookup::Unknown | Lookup::Found(_) => {
                let alike = self
                    .holders
                    .iter()
                    .filter(|(known, _)| std::mem::discriminant(*known) == std::mem::discriminant(reference));
                let names = alike.map(|(known, holders)| {
                    let package = split_package(reference).1.map(|_| format!("{}.", holders[0].package));
                    package.unwrap_or_default() + &dotted(known)
                });
                refers("unknown").with_suggestion(&name, names.collect_vec().iter().map(String::as_str))
            }
        }
    }
}

impl Project {
    /// The node that a reference means in a text of `package`.
    pub(super) fn resolve(&self, package: &str, reference: &Reference) -> Result<NodeId> {
        match self.names.find(package, reference) {
            Lookup::Found(id) => Ok(id),
            missing => Err(self.names.explain("this", reference, &missing)),
        }
    }
}

impl Node {
    /// The references, without a package, that can mean this node.
    fn references_to_it(&self) -> Vec<Reference> {
        let model = |version| Reference::Ref { package: None, name: self.name.clone(), version };
        match (self.resource, &self.fqn[..]) {
            (Resource::Source, [.., source, table]) => {
                vec![Reference::Source { source: source.clone(), table: table.clone() }]
            }
            _ if self.resource.is_refable() => {
                let version = self.version.as_ref().map(spelled);
                let is_latest = version == self.latest_version.as_ref().map(spelled);
                version.map(Some).into_iter().chain(is_latest.then_some(None)).map(model).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn is_named_by(&self, reference: &Reference) -> bool {
        let (key, package) = split_package(reference);
        package.is_none_or(|package| package == self.package()) && self.references_to_it().contains(&key)
    }
}

fn split_package(reference: &Reference) -> (Reference, Option<&str>) {
    match reference {
        Reference::Ref { package, name, version } => {
            (Reference::Ref { package: None, name: name.clone(), version: version.clone() }, package.as_deref())
        }
        Reference::Source { .. } => (reference.clone(), None),
    }
}

fn dotted(reference: &Reference) -> String {
    match reference {
        Reference::Ref { package, name, version } => {
            package.iter().chain([name]).cloned().chain(version.iter().map(|version| format!("v{version}"))).join(".")
        }
        Reference::Source { source, table } => format!("{source}.{table}"),
    }
}

pub(super) fn same_name(first: &Node, second: &Node) -> Error {
    let (kind, other) = (second.resource.name(), first.resource.name());
    Error::project(format!("{kind} `{}` has the same name as the {other} in {}", second.name, first.path.display()))
        .at(second.place.location())
}
