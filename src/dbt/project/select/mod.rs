//! dbt's node selection.
//!
//! Each criterion brings the tests of what it picks before it is combined with others, and so does each excluded one.
//! A test that reads more than one criterion picks is kept as a candidate, which a union may then complete.

mod expression;
mod method;

use std::collections::HashMap;

pub use expression::Indirect;
pub(super) use expression::NamedSelector;

use self::expression::{Criterion, Expression, Operator};
use super::{Node, NodeId, Project, Resource, State};
use crate::{Error, Result};

/// What a command says to select. The default is everything, or the default selector of `selectors.yml`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selectors<'a> {
    /// `--select`.
    pub select: &'a [String],
    /// `--exclude`.
    pub exclude: &'a [String],
    /// A selector of `selectors.yml`, in place of those two.
    pub selector: Option<&'a str>,
    /// Which tests come with a node. By default, what the project's `flags` say.
    pub indirect: Option<Indirect>,
    /// The only resource types to keep, if any are given. `all` and `default` stand for several.
    pub resource_types: &'a [String],
    /// Resource types to leave out.
    pub exclude_resource_types: &'a [String],
    /// What `state:`, `result:` and `source_status:` compare with.
    pub state: Option<&'a State>,
}

/// The nodes that selectors pick.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The nodes, of every kind, parents first.
    pub nodes: Vec<NodeId>,
    /// A warning for each criterion that matches no node, and each node that one may have missed.
    pub unmatched: Vec<Error>,
}

/// Whether each of the project's nodes is in the set.
type Set = Vec<bool>;

#[derive(Clone)]
struct Picked {
    nodes: Set,
    /// The picked nodes, and the tests that read any of them.
    candidates: Set,
}

impl Project {
    /// The nodes that selectors pick.
    pub fn selected(&self, selectors: &Selectors) -> Result<Selection> {
        let Selectors { select, exclude, .. } = *selectors;
        if select.iter().any(|terms| terms.trim().is_empty()) {
            // An unset shell variable must not turn a narrow run into a full one.
            return Err(Error::project("the selector is empty").with_hint("leave `--select` out to select everything"));
        }
        let by_default = self.flag("indirect_selection").as_str().map(str::parse).transpose()?;
        let indirect = selectors.indirect.or(by_default).unwrap_or_default();
        let mut picker =
            Picker { project: self, state: selectors.state, indirect, named: HashMap::new(), warnings: Vec::new() };
        let has_terms = !select.is_empty() || !exclude.is_empty();
        let default = self.selectors.iter().find(|selector| selector.is_default() && !has_terms);
        let mut picked = match selectors.selector.or(default.map(|selector| selector.name.as_str())) {
            Some(name) => {
                let ignored =
                    || Error::project("`--select` and `--exclude` are ignored, since there is a `--selector`");
                picker.warnings.extend(has_terms.then(ignored));
                picker.named(name)?.nodes
            }
            None => {
                let included = picker.pick(&Expression::parse(select)?, true)?.nodes;
                let excluded = picker.pick(&Expression::parse(exclude)?, true)?.nodes;
                included.iter().zip(excluded).map(|(&is_in, is_out)| (is_in || select.is_empty()) && !is_out).collect()
            }
        };
        let (only, never) =
            (method::resources(selectors.resource_types)?, method::resources(selectors.exclude_resource_types)?);
        for (is_in, node) in picked.iter_mut().zip(&self.nodes) {
            *is_in &= (only.is_empty() || only.contains(&node.resource)) && !never.contains(&node.resource);
        }
        let nodes = self.nodes.iter().map(|node| node.id).filter(|id| picked[id.0]).collect();
        Ok(Selection { nodes, unmatched: picker.warnings })
    }

    /// The nodes at most `depth` edges from one of `start`.
    fn reach(&self, start: &[bool], depth: usize, edges: fn(&Node) -> &Vec<NodeId>) -> Set {
        let mut reached = start.to_vec();
        let mut frontier: Vec<_> = self.nodes.iter().filter(|node| start[node.id.0]).collect();
        for _ in 0..depth.min(self.nodes.len()) {
            let new = frontier.into_iter().flat_map(edges).filter(|id| !std::mem::replace(&mut reached[id.0], true));
            frontier = new.map(|&id| self.node(id)).collect();
        }
        reached
    }
}

/// Evaluates the expressions of one command.
struct Picker<'a> {
    project: &'a Project,
    state: Option<&'a State>,
    indirect: Indirect,
    /// What each named selector picks, or `None` while it is being evaluated.
    named: HashMap<&'a str, Option<Picked>>,
    warnings: Vec<Error>,
}

impl Picker<'_> {
    fn named(&mut self, name: &str) -> Result<Picked> {
        let all = &self.project.selectors;
        let selector = all.iter().find(|selector| selector.name == name).ok_or_else(|| {
            Error::project(format!("there is no selector `{name}`"))
                .with_hint("define it in selectors.yml")
                .with_suggestion(name, all.iter().map(|selector| selector.name.as_str()))
        })?;
        if let Some(known) = self.named.get(name) {
            return known.clone().ok_or_else(|| Error::project(format!("the selector `{name}` refers to itself")));
        }
        self.named.insert(&selector.name, None);
        let picked = self.pick(&selector.expression, false)?;
        self.named.insert(&selector.name, Some(picked.clone()));
        Ok(picked)
    }

    /// As in dbt, only what `is_typed` on the command line is expected to match, and completes candidates.
    fn pick(&mut self, expression: &Expression, is_typed: bool) -> Result<Picked> {
        let (operator, parts) = match expression {
            Expression::Criterion(criterion) => return self.criterion(criterion, is_typed),
            Expression::Group(operator, parts) => (operator, parts),
        };
        let parts = parts.iter().map(|part| self.pick(part, is_typed)).collect::<Result<Vec<_>>>()?;
        let combine = |set: fn(&Picked) -> &Set| -> Set {
            let is_in = |index: usize| {
                let mut each = parts.iter().map(|part| set(part)[index]);
                match operator {
                    Operator::Union => each.any(|is_in| is_in),
                    Operator::Intersection => !parts.is_empty() && each.all(|is_in| is_in),
                    Operator::Difference => each.next() == Some(true) && !each.any(|is_out| is_out),
                }
            };
            (0..self.project.nodes.len()).map(is_in).collect()
        };
        let picked = Picked { nodes: combine(|part| &part.nodes), candidates: combine(|part| &part.candidates) };
        Ok(if is_typed && self.indirect != Indirect::Eager { self.completed(picked, self.indirect) } else { picked })
    }

    fn criterion(&mut self, criterion: &Criterion, is_typed: bool) -> Result<Picked> {
        let project = self.project;
        let is_bare = criterion.parents == 0 && criterion.children == 0 && !criterion.with_inputs;
        let matched = match criterion.method.as_str() {
            "selector" if is_bare => return self.named(&criterion.value),
            "selector" => self.named(&criterion.value)?.nodes,
            _ => method::matches(project, criterion, self.state).map_err(|error| criterion.blame(error))?,
        };
        self.warn(criterion, &matched, is_typed);
        let (up, down) =
            if criterion.with_inputs { (usize::MAX, usize::MAX) } else { (criterion.parents, criterion.children) };
        let descendants = project.reach(&matched, down, |node| &node.children);
        let ancestors =
            project.reach(if criterion.with_inputs { &descendants } else { &matched }, up, |node| &node.parents);
        let nodes: Set = descendants.iter().zip(ancestors).map(|(&below, above)| below || above).collect();
        let indirect = criterion.indirect.unwrap_or(self.indirect);
        let is_candidate = |node: &Node| {
            let is_read = || node.resource.is_test() && node.parents.iter().any(|parent| nodes[parent.0]);
            nodes[node.id.0] || (indirect != Indirect::Empty && is_read())
        };
        let candidates = project.nodes.iter().map(is_candidate).collect();
        Ok(self.completed(Picked { nodes, candidates }, indirect))
    }

    /// Adds the candidates whose parents are picked, as far as the mode asks.
    fn completed(&self, Picked { nodes, candidates }: Picked, indirect: Indirect) -> Picked {
        let project = self.project;
        let depth = if indirect == Indirect::Buildable { usize::MAX } else { 0 };
        let built = project.reach(&nodes, depth, |node| &node.parents);
        let is_there = |parent: &NodeId| match indirect {
            Indirect::Eager => true,
            Indirect::Buildable => built[parent.0] || project.node(*parent).resource == Resource::Source,
            Indirect::Cautious | Indirect::Empty => built[parent.0],
        };
        let is_in = |node: &Node| nodes[node.id.0] || (candidates[node.id.0] && node.parents.iter().all(is_there));
        Picked { nodes: project.nodes.iter().map(is_in).collect(), candidates }
    }

    fn warn(&mut self, Criterion { text, method, value, .. }: &Criterion, matched: &[bool], is_typed: bool) {
        let nodes = &self.project.nodes;
        if is_typed && !matched.contains(&true) {
            let names = nodes.iter().map(|node| node.name.as_str()).filter(|_| method == "fqn");
            let warning = Error::project(format!("the selector `{text}` matches no enabled node"));
            self.warnings.push(warning.with_suggestion(value, names).named("NoNodesForSelectionCriteria"));
        }
        if method == "tag" || method.starts_with("config.") {
            for node in nodes.iter().filter(|node| node.has_unread_config && !matched[node.id.0]) {
                let message =
                    format!("`{text}` may be missing `{}`, whose Jinja fails before its config is set", node.name);
                let hint = format!("see why with `incx compile --select {}`", node.name);
                self.warnings.push(Error::project(message).at(node.place.location()).with_hint(hint));
            }
        }
    }
}
