//! The order of a run, as pure bookkeeping.
//!
//! The whole graph is walked, so that order and failure pass through nodes that are not selected.

use std::collections::{BTreeSet, VecDeque};

/// What the schedule knows of a node, which it names by its index.
pub(super) struct Vertex {
    pub parents: Vec<usize>,
    pub is_test: bool,
    pub is_selected: bool,
}

/// What to do with a selected node whose turn has come.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Run(usize),
    Skip { node: usize, failed: usize },
}

/// Hands out each selected node once, after all that it waits for.
pub(super) struct Schedule {
    children: Vec<Vec<usize>>,
    is_selected: Vec<bool>,
    unfinished_parents: Vec<usize>,
    failed_ancestor: Vec<Option<usize>>,
    ready: VecDeque<usize>,
}

impl Schedule {
    /// With `tests_block`, a node also waits for each selected test whose parents are all its ancestors.
    pub fn new(graph: &[Vertex], tests_block: bool) -> Self {
        let mut children = vec![Vec::new(); graph.len()];
        for (node, vertex) in graph.iter().enumerate() {
            vertex.parents.iter().for_each(|&parent| children[parent].push(node));
        }
        if tests_block {
            let tests = graph.iter().enumerate().filter(|(_, vertex)| vertex.is_test && vertex.is_selected);
            let edges: Vec<_> = tests.map(|(test, vertex)| (test, blocked_by(vertex, graph, &children))).collect();
            edges.into_iter().for_each(|(test, blocked)| children[test].extend(blocked));
        }
        let mut unfinished_parents = vec![0; graph.len()];
        children.iter().flatten().for_each(|&child| unfinished_parents[child] += 1);
        Self {
            ready: (0..graph.len()).filter(|&node| unfinished_parents[node] == 0).collect(),
            is_selected: graph.iter().map(|vertex| vertex.is_selected).collect(),
            failed_ancestor: vec![None; graph.len()],
            children,
            unfinished_parents,
        }
    }

    /// The next turn, or `None` until a running node finishes.
    pub fn next_turn(&mut self) -> Option<Turn> {
        loop {
            let node = self.ready.pop_front()?;
            match self.failed_ancestor[node] {
                None if self.is_selected[node] => return Some(Turn::Run(node)),
                failed => self.release_children(node, failed),
            }
            if let Some(failed) = self.failed_ancestor[node].filter(|_| self.is_selected[node]) {
                return Some(Turn::Skip { node, failed });
            }
        }
    }

    /// Records the end of a node that was handed out to run.
    pub fn finish(&mut self, node: usize, has_failed: bool) {
        self.release_children(node, has_failed.then_some(node));
    }

    fn release_children(&mut self, node: usize, failed: Option<usize>) {
        for &child in &self.children[node] {
            self.failed_ancestor[child] = self.failed_ancestor[child].or(failed);
            self.unfinished_parents[child] -= 1;
            if self.unfinished_parents[child] == 0 {
                self.ready.push_back(child);
            }
        }
    }
}

/// The nodes that must wait for `test`, or enough of them that the rest descend from these.
fn blocked_by(test: &Vertex, graph: &[Vertex], children: &[Vec<usize>]) -> BTreeSet<usize> {
    let built_from = |node: usize| children[node].iter().copied().filter(|&child| !graph[child].is_test);
    if let [only] = test.parents[..] {
        return built_from(only).collect();
    }
    let descendants = |parent: usize| {
        let (mut found, mut pending) = (BTreeSet::new(), vec![parent]);
        while let Some(node) = pending.pop() {
            pending.extend(built_from(node).filter(|&child| found.insert(child)));
        }
        found
    };
    test.parents.iter().map(|&parent| descendants(parent)).reduce(|a, b| &a & &b).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn model(parents: &[usize]) -> Vertex {
        Vertex { parents: parents.to_vec(), is_test: false, is_selected: true }
    }

    fn test(parents: &[usize]) -> Vertex {
        Vertex { is_test: true, ..model(parents) }
    }

    fn skipped(graph: &[Vertex], tests_block: bool, failing: usize) -> Vec<usize> {
        let (mut schedule, mut skipped) = (Schedule::new(graph, tests_block), Vec::new());
        while let Some(turn) = schedule.next_turn() {
            match turn {
                Turn::Run(node) => schedule.finish(node, node == failing),
                Turn::Skip { node, failed } => {
                    assert_eq!(failed, failing);
                    skipped.push(node);
                }
            }
        }
        skipped
    }

    #[test]
    fn independent_nodes_are_handed_out_together() {
        let mut schedule = Schedule::new(&[model(&[]), model(&[]), model(&[0, 1])], true);
        let turns = [schedule.next_turn(), schedule.next_turn(), schedule.next_turn()];
        assert_eq!(turns, [Some(Turn::Run(0)), Some(Turn::Run(1)), None]);
        schedule.finish(1, false);
        assert_eq!(schedule.next_turn(), None);
        schedule.finish(0, false);
        assert_eq!(schedule.next_turn(), Some(Turn::Run(2)));
    }

    #[test]
    fn failure_passes_through_a_node_that_is_not_selected() {
        let graph = [model(&[]), Vertex { is_selected: false, ..model(&[0]) }, model(&[1]), model(&[])];
        assert_eq!(skipped(&graph, true, 0), [2]);
    }

    #[test]
    fn a_test_blocks_children_but_not_the_other_tests_of_its_model() {
        let graph = [model(&[]), test(&[0]), test(&[0]), model(&[0]), test(&[3])];
        assert_eq!(skipped(&graph, true, 1), [3, 4]);
        assert!(skipped(&graph, false, 1).is_empty());
    }

    #[test]
    fn a_test_of_two_models_blocks_only_what_descends_from_both() {
        let graph = [model(&[]), model(&[]), test(&[0, 1]), model(&[0]), model(&[3, 1])];
        assert_eq!(skipped(&graph, true, 2), [4]);
    }
}
