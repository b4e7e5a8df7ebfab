//! The rules that rewrite a plan, one file apiece.
//!
//! `scalar_subqueries` runs first, since only a literal can prune. The rules in `LOGICAL` then repeat until the plan
//! settles. The rules that choose how it is evaluated, such as `joins` and `latest`, run once, from `execute::physical`,
//! and those in `PHYSICAL` run on the operators.
//!
//! A rule of DataFusion's runs only if it is listed here, and it is listed only once its source has been read for
//! NULLs, repeated column names, empty inputs and chance. The test below has the reason why each of the others is left
//! out, and fails when an upgrade brings a new one.

mod aggregate_statistics;
mod barriers;
pub(crate) mod buckets;
pub(super) mod common_subplans;
mod comparisons;
pub(super) mod conjunctions;
mod cross_joins;
pub(super) mod date_bounds;
pub(super) mod distinct;
mod group_keys;
mod join_conditions;
pub(crate) mod joins;
pub(super) mod latest;
pub(super) mod min_max;
mod push_filters;
mod repeated_keys;
mod scalar_subqueries;
mod simplify;
mod unused_columns;

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

use self::aggregate_statistics::FromStatistics;
pub use self::push_filters::sources;
pub(super) use self::repeated_keys::drop_repeated_keys;
pub use self::scalar_subqueries::more_than_one_row;
pub use self::simplify::simplify_untyped;
pub use self::unused_columns::drop_unused_columns;

type LogicalRule = Arc<dyn OptimizerRule + Send + Sync>;
type Rewrite = fn(LogicalPlan, &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>>;

enum Step {
    Stock(&'static str),
    Own(Rule),
}

const LOGICAL: [Step; 15] = {
    use ApplyOrder::{BottomUp, TopDown};
    [
        Step::Stock("optimize_unions"),
        Step::Own(Rule("simplify", Some(BottomUp), simplify::simplify_node)),
        Step::Own(Rule("group_distinct_rows", Some(BottomUp), group_keys::group_distinct_rows)),
        Step::Stock("decorrelate_predicate_subquery"),
        Step::Stock("scalar_subquery_to_join"),
        Step::Stock("eliminate_filter"),
        Step::Stock("eliminate_limit"),
        Step::Stock("propagate_empty_relation"),
        Step::Stock("eliminate_outer_join"),
        Step::Stock("push_down_limit"),
        Step::Own(Rule("push_filters", Some(TopDown), push_filters::push_down)),
        Step::Own(Rule("avoid_cross_joins", Some(TopDown), cross_joins::avoid)),
        Step::Own(Rule("drop_derived_keys", Some(BottomUp), group_keys::drop_derived_keys)),
        Step::Stock("common_sub_expression_eliminate"),
        Step::Own(unused_columns::RULE),
    ]
};

const PHYSICAL: [&str; 10] = [
    "OutputRequirements",
    "aggregate_statistics",
    "join_selection",
    "LimitedDistinctAggregation",
    "EnsureRequirements",
    "CombinePartialFinalAggregate",
    "ProjectionPushdown",
    "LimitPushdown",
    "EnsureCooperative",
    "SanityCheckPlan",
];

pub(super) fn logical_rules() -> Vec<LogicalRule> {
    let stock = Optimizer::new().rules;
    let rules = LOGICAL.into_iter().filter_map(|step| match step {
        Step::Stock(name) => stock.iter().find(|rule| rule.name() == name).cloned(),
        Step::Own(rule) => Some(Arc::new(rule) as LogicalRule),
    });
    rules.collect()
}

pub(super) fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| PHYSICAL.contains(&rule.name()));
    for rule in rules.iter_mut().filter(|rule| rule.name() == FromStatistics.name()) {
        *rule = Arc::new(FromStatistics);
    }
    let before_sorts = rules.iter().take_while(|rule| rule.name() != "EnsureRequirements").count();
    rules.insert(before_sorts, Arc::new(barriers::AddBarriers));
    rules.insert(before_sorts, Arc::new(buckets::UseBuckets::InProcess));
    rules
}

/// A name, the order in which nodes are visited unless the rewrite walks the plan itself, and the rewrite.
#[derive(Debug)]
struct Rule(&'static str, Option<ApplyOrder>, Rewrite);

impl OptimizerRule for Rule {
    fn name(&self) -> &str {
        self.0
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.1
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        self.2(plan, config)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const LEFT_OUT: [(&str, &str); 23] = [
        ("eliminate_group_by_constant", "it runs within `drop_derived_keys`, where no key is made from a float"),
        ("simplify_expressions", "it loses NULLs in lists, and trusts a column that an outer join can blank"),
        ("push_down_filter", "it matches columns by name, filters below a total, and moves chance across a join"),
        ("extract_equijoin_predicate", "it adds `=` to the keys of a join in which NULLs match"),
        ("eliminate_cross_join", "it gives all joins one rule for NULLs, and loses keys that span inputs"),
        ("optimize_projections", "it runs within `unused_columns`, where it sees no keys"),
        ("replace_distinct_aggregate", "it trusts inferred keys, which an outer join or a grouping set breaks"),
        ("eliminate_join", "it trusts inferred keys"),
        ("eliminate_duplicated_expr", "it trusts inferred keys"),
        ("single_distinct_aggregation_to_group_by", "`distinct::group_twice` does its job"),
        ("rewrite_set_comparison", "the binder makes no such expression"),
        ("decorrelate_lateral_join", "the binder decorrelates lateral joins"),
        ("unions_to_filter", "it is off by default"),
        ("filter_null_join_keys", "it is off by default"),
        ("extract_leaf_expressions", "our scans read whole columns"),
        ("push_down_leaf_projections", "our scans read whole columns"),
        ("FilterPushdown", "it matches columns by name, and so filters the wrong side of a join"),
        ("OptimizeAggregateOrder", "it reverses aggregates, in ways that a cluster cannot serialise"),
        ("LimitAggregation", "it loses groups whose value is NULL"),
        ("LimitPushPastWindows", "it limits rows that a frame may need"),
        ("WindowTopN", "`latest` does its job"),
        ("TopKRepartition", "it limits rows that a frame may need"),
        ("PushdownSort", "our scans take no order"),
    ];

    #[test]
    fn every_stock_rule_is_kept_or_left_out_for_a_reason() {
        let (logical, physical) = (Optimizer::new().rules, PhysicalOptimizer::new().rules);
        let stock = logical.iter().map(|rule| rule.name()).chain(physical.iter().map(|rule| rule.name()));
        let kept = LOGICAL.iter().filter_map(|step| match step {
            Step::Stock(name) => Some(*name),
            Step::Own(_) => None,
        });
        // The second pass of the filter pushdown, and buffering, which is off by default.
        let others = ["FilterPushdown(Post)", "HashJoinBuffering"];
        let known = kept.chain(PHYSICAL).chain(LEFT_OUT.map(|(name, _)| name)).chain(others);
        assert_eq!(stock.collect::<BTreeSet<_>>(), known.collect());
    }
}
