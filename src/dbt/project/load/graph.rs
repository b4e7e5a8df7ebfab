//! Resolves references into edges, and orders the nodes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use itertools::Itertools;

use super::access::AccessRules;
use super::declared;
use crate::project::names::{Lookup, Names, same_name};
use crate::project::{Body, Draft, Node, NodeId};
use crate::template::{Reference, calls};
use crate::{Error, Location, Result};

/// The enabled nodes, parents first and with their ids and edges set, and the disabled ones. `names` is renumbered.
pub(super) fn link(
    mut drafts: Vec<Draft>,
    names: &mut Names,
    access: &AccessRules,
    warnings: &mut Vec<Error>,
) -> Result<(Vec<Draft>, Vec<Node>)> {
    for draft in drafts.iter_mut().filter(|draft| draft.enabled) {
        resolve(draft, names, warnings)?;
    }
    declared::link_needs(&mut drafts);
    access.check(&mut drafts)?;
    check_distinct(&drafts)?;
    let order = order(&drafts)?;
    let mut ids = vec![NodeId(0); drafts.len()];
    for (position, &index) in order.iter().enumerate() {
        ids[index] = NodeId(position);
    }
    names.renumber(&ids);
    let mut unplaced: Vec<_> = drafts.into_iter().map(Some).collect();
    let mut linked = Vec::<Draft>::with_capacity(order.len());
    for mut draft in order.into_iter().filter_map(|index| unplaced[index].take()) {
        let node = &mut draft.node;
        node.id = NodeId(linked.len());
        node.links.iter_mut().for_each(|(_, parent)| *parent = ids[parent.0]);
        node.parents = node.parents.iter().map(|parent| ids[parent.0]).sorted().dedup().collect();
        node.parents.iter().for_each(|parent| linked[parent.0].node.children.push(node.id));
        linked.push(draft);
    }
    let disabled = unplaced.into_iter().flatten().map(|Draft { mut node, .. }| {
        node.config.insert("enabled".to_owned(), false.into());
        Node { links: Vec::new(), parents: Vec::new(), ..node }
    });
    Ok((linked, disabled.collect()))
}

/// Sets a draft's links and parents, as indexes of drafts. What builds nothing, such as a test, is dropped if what it
/// refers to is not there.
fn resolve(draft: &mut Draft, names: &Names, warnings: &mut Vec<Error>) -> Result<()> {
    for reference in std::mem::take(&mut draft.references) {
        let node = &mut draft.node;
        let missing = match names.find(node.package(), &reference) {
            Lookup::Found(parent) => {
                node.links.push((reference, parent));
                node.parents.push(parent);
                continue;
            }
            missing => missing,
        };
        let is_needed = node.resource.is_refable() || matches!(missing, Lookup::Ambiguous(_));
        let fault = || {
            let subject = format!("{} `{}`", node.resource.name(), node.name);
            names.explain(&subject, &reference, &missing).at(place_of(node, &reference))
        };
        match missing {
            // The node's references were read off its text, and may be in a branch that never runs.
            _ if is_needed && draft.problem.is_some() => {}
            _ if is_needed => return Err(fault()),
            Lookup::Disabled if node.resource.is_test() => draft.enabled = false,
            _ => {
                warnings.push(fault().context("left out").named("NodeNotFoundOrDisabled"));
                draft.enabled = false;
            }
        }
    }
    Ok(())
}

/// Where a node's text makes a reference, if it spells it out.
pub(super) fn place_of(node: &Node, reference: &Reference) -> Location {
    let Body::Sql(sql) = &node.body else { return node.place.location() };
    let calls = calls(sql);
    let call = calls.iter().find(|call| call.reference().as_ref() == Some(reference));
    call.map_or_else(|| node.place.location(), |call| sql.file.at(call.offset).location())
}

/// Checks that no two nodes share an id, and that no two nodes would write one relation.
fn check_distinct(drafts: &[Draft]) -> Result<()> {
    let (mut ids, mut relations) = (HashMap::new(), HashMap::new());
    for node in drafts.iter().filter(|draft| draft.enabled).map(|draft| &draft.node) {
        if !node.resource.is_refable() {
            if let Some(first) = ids.insert(&node.unique_id, node) {
                return Err(same_name(first, node).with_hint("remove one of them, or give it a `name` of its own"));
            }
        } else if !node.is_ephemeral()
            && let Some(first) = relations.insert(node.relation.folded(), node)
        {
            let name = |named: &Node| match first.package() == node.package() {
                true => named.listed_name(),
                false => format!("{}.{}", named.package(), named.listed_name()),
            };
            let message = format!("`{}` and `{}` would both be built as {}", name(first), name(node), node.relation);
            let location = node.origin("alias").location();
            return Err(Error::project(message).at(location).with_hint("give one of them another `alias` or `schema`"));
        }
    }
    Ok(())
}

/// The indexes of the enabled drafts, parents first, and otherwise by kind and then as they were found.
fn order(drafts: &[Draft]) -> Result<Vec<usize>> {
    let enabled = || (0..drafts.len()).filter(|&index| drafts[index].enabled);
    let mut waiting: Vec<_> = drafts.iter().map(|draft| draft.node.parents.len()).collect();
    let mut children = vec![Vec::new(); drafts.len()];
    for index in enabled() {
        drafts[index].node.parents.iter().for_each(|parent| children[parent.0].push(index));
    }
    let rank = |index: usize| Reverse((drafts[index].node.resource, index));
    let mut ready: BinaryHeap<_> = enabled().filter(|&index| waiting[index] == 0).map(rank).collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, index))) = ready.pop() {
        order.push(index);
        for &child in &children[index] {
            waiting[child] -= 1;
            if waiting[child] == 0 {
                ready.push(rank(child));
            }
        }
    }
    match enabled().find(|&index| waiting[index] > 0) {
        Some(stuck) => Err(cycle(drafts, &waiting, stuck)),
        None => Ok(order),
    }
}

/// The error for a cycle. Every stuck node has a stuck parent, so following them comes round.
fn cycle(drafts: &[Draft], waiting: &[usize], stuck: usize) -> Error {
    let stuck_parent = |index: usize| drafts[index].node.parents.iter().map(|id| id.0).find(|&id| waiting[id] > 0);
    let walk = |start| std::iter::successors(Some(start), |&index| stuck_parent(index));
    let start = walk(stuck).duplicates().next().unwrap_or(stuck);
    let members = walk(start).skip(1).take_while_inclusive(|&index| index != start);
    let path = [start].into_iter().chain(members).map(|index| &drafts[index].node.name).join(" -> ");
    let node = &drafts[start].node;
    let link = node.links.iter().find(|(_, parent)| waiting[parent.0] > 0);
    let location = link.map_or_else(|| node.place.location(), |(reference, _)| place_of(node, reference));
    Error::project(format!("these refer to each other in a cycle: {path}"))
        .at(location)
        .with_hint("remove one of these `ref` calls; a model reads its own table as `{{ this }}`")
}
