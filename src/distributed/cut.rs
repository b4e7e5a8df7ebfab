//! Cuts a plan into fragments at its exchanges.
//!
//! A fragment's operators are those of one task, and so have one partition. Whatever the planner knew of the rows at a
//! cut, their order included, is made true again on the other side.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::{
    Distribution, ExecutionPlanProperties, Partitioning, execute_stream, replace_children_if_necessary,
};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;

use super::codec::Codec;
use super::fidelity::changed;
use super::fragment::{FragmentExec, Sealed};
use super::functions::Functions;
use super::input_placeholder::{Input, InputPlaceholder, equivalence_properties};
use super::planning::shares_matches;
use super::task::{Body, Ending, Setting};
use super::{BUILD, Plan};
use crate::engine::Session;
use crate::engine::execute::fit_for_process;
use crate::engine::operators::Operator;
use crate::scan::{PackedShare, ScanExec};
use crate::wire::{Blob, to_json};
use crate::write::{detach, size_of};
use crate::{Error, Result};

/// The most bytes of rows that the caller computes and sends with a plan.
const MAX_CONSTANT_BYTES: usize = 32 << 20;

/// A fragment that more operators can still be put on.
#[derive(Clone)]
pub struct Piece {
    pub operators: Plan,
    pub tasks: usize,
    /// Whether a task's rows were chosen by hash, and so are a little of every date.
    pub is_shuffled: bool,
}

impl Piece {
    /// The piece's input, if no operator has been put on it.
    fn bare_input(&self) -> Option<&Input> {
        InputPlaceholder::of(&self.operators)?.input.as_ref()
    }
}

pub struct Cutter<'a> {
    pub session: &'a Session,
    pub setting: Setting,
}

impl Cutter<'_> {
    pub fn cut<'a>(&'a self, node: &'a Plan) -> BoxFuture<'a, Result<Piece>> {
        async move {
            if node.downcast_ref::<ScanExec>().is_some_and(|scan| scan.is_for_others(&self.session.engine.lake)) {
                return scan(node);
            }
            if node.is::<PlaceholderRowExec>() {
                return Ok(Piece { operators: node.clone(), tasks: 1, is_shuffled: false });
            }
            if node.children().is_empty() || node.is::<RecursiveQueryExec>() {
                return restored(self.compute_here(node).await?, node);
            }
            if node.is::<ScalarSubqueryExec>() {
                return Err(Error::query("it uses a random subquery as a value"));
            }
            let mut pieces = Vec::new();
            for child in node.children() {
                pieces.push(self.cut(child).await?);
            }
            let piece = if let Some(exchange) = node.downcast_ref::<RepartitionExec>() {
                let Partitioning::Hash(keys, tasks) = exchange.partitioning() else {
                    return Err(changed(&node.name()));
                };
                self.shuffle(pieces.remove(0), keys, *tasks)?
            } else if node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>() {
                self.gather(pieces.remove(0))?
            } else if node.is::<UnionExec>() {
                self.union(pieces, node.schema())?
            } else {
                return self.extend(node, pieces);
            };
            restored(piece, node)
        }
        .boxed()
    }

    /// Closes a fragment, whose rows have the columns of `schema`.
    pub fn seal(&self, piece: &Piece, schema: &Schema, ending: &dyn Fn(&Codec) -> Result<Ending>) -> Result<Plan> {
        let Session { engine, catalog, state, .. } = self.session;
        SanityCheckPlan::new().optimize(piece.operators.clone(), state.config_options())?;
        let codec =
            Codec::new(engine, Functions::of_caller(engine.state.clone(), catalog.bindings.clone()), Vec::new());
        let (operators, ending) = (codec.pack_operators(&piece.operators)?, ending(&codec)?);
        let (inputs, bindings) = (codec.inputs.lock().clone(), codec.functions.bindings()?);
        let is_scan = inputs.iter().map(|input| input.scan.is_some()).collect();
        let sealed = Sealed {
            build: BUILD.to_owned(),
            schema: Blob::of_schema(schema)?,
            is_whole: inputs.iter().map(|input| input.is_whole).collect(),
            body: to_json(&Body { setting: self.setting.clone(), bindings, operators, is_scan, ending })?,
        };
        Ok(Arc::new(FragmentExec::new(Arc::new(sealed), inputs.into_iter().map(|input| input.plan).collect(), None)?))
    }

    fn seal_rows(&self, piece: &Piece) -> Result<Plan> {
        self.seal(piece, &piece.operators.schema(), &|_| Ok(Ending::Rows))
    }

    /// Puts an operator on its inputs. An input that must be a single partition goes whole to every task.
    fn extend(&self, node: &Plan, mut pieces: Vec<Piece>) -> Result<Piece> {
        let (tasks, needs) =
            (pieces.iter().map(|piece| piece.tasks).max().unwrap_or(1), node.input_distribution_requirements());
        for ((piece, child), need) in pieces.iter_mut().zip(node.children()).zip(needs.per_child_distributions()) {
            match (piece.tasks, need) {
                (own, _) if own == tasks && (own == 1 || !shares_matches(node)) => {}
                (1, Distribution::SinglePartition) => *piece = restored(self.broadcast(piece)?, child)?,
                _ => return Err(changed(&node.name())),
            }
        }
        let inputs = pieces.iter().map(|piece| piece.operators.clone()).collect();
        let operators = match node.is::<InterleaveExec>() {
            true => Arc::new(CoalescePartitionsExec::new(UnionExec::try_new(inputs)?)),
            false => replace_children_if_necessary(node.clone(), inputs)?,
        };
        if let Some(order) = node.equivalence_properties().output_ordering()
            && !operators.equivalence_properties().ordering_satisfy(order)?
        {
            return Err(changed(&format_args!("the order of {}", node.name())));
        }
        Ok(Piece { operators, tasks, is_shuffled: pieces.iter().any(|piece| piece.is_shuffled) })
    }

    /// Sends rows to tasks by a hash of their keys. Ballista has none of our functions, so each key becomes a column.
    fn shuffle(&self, piece: Piece, keys: &[Arc<dyn PhysicalExpr>], tasks: usize) -> Result<Piece> {
        let schema = piece.operators.schema();
        let own =
            schema.fields().iter().enumerate().map(|(at, field)| (column(field.name(), at), field.name().clone()));
        let (mut sent, mut hashed) = (own.clone().collect_vec(), Vec::new());
        for key in keys {
            if key.downcast_ref::<Column>().is_none() {
                sent.push((key.clone(), format!("__key_{}", sent.len())));
                hashed.push(column(&sent[sent.len() - 1].1, sent.len() - 1));
            } else {
                hashed.push(key.clone());
            }
        }
        if sent.len() == schema.fields().len() {
            return by_hash(self.seal_rows(&piece)?, hashed, tasks);
        }
        let keyed = Piece { operators: Arc::new(ProjectionExec::try_new(sent, piece.operators)?), ..piece };
        let shuffled = by_hash(self.seal_rows(&keyed)?, hashed, tasks)?;
        Ok(Piece { operators: Arc::new(ProjectionExec::try_new(own, shuffled.operators)?), ..shuffled })
    }

    fn gather(&self, piece: Piece) -> Result<Piece> {
        if piece.tasks == 1 { Ok(piece) } else { Ok(gathered(self.seal_rows(&piece)?)) }
    }

    /// Sends all of a piece's rows to every task. They are computed only once, so that all readers get the same rows.
    fn broadcast(&self, piece: &Piece) -> Result<Piece> {
        let is_whole = piece.bare_input().is_some_and(|input| input.is_whole);
        if is_whole { Ok(piece.clone()) } else { Ok(gathered(self.seal_rows(piece)?)) }
    }

    fn union(&self, pieces: Vec<Piece>, schema: SchemaRef) -> Result<Piece> {
        let branches = pieces.iter().map(|piece| self.seal(piece, &schema, &|_| Ok(Ending::Rows)));
        let piece = reading(UnionExec::try_new(branches.try_collect()?)?, false);
        Ok(Piece { is_shuffled: pieces.iter().any(|piece| piece.is_shuffled), ..piece })
    }

    /// Runs a part that cannot be sent, such as a recursion, a series or a temporary table, and sends its rows instead.
    async fn compute_here(&self, node: &Plan) -> Result<Piece> {
        let state = &self.session.state;
        let mut rows = execute_stream(fit_for_process(node.clone(), self.setting.is_deep, state)?, state.task_ctx())?;
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            bytes += size_of(&batch);
            if bytes > MAX_CONSTANT_BYTES {
                let limit = MAX_CONSTANT_BYTES >> 20;
                return Err(Error::query(format!(
                    "a part of it, such as a series, a recursion or a temporary table, needs one process and gives over {limit} MiB"
                )));
            }
            batches.push(detach(&batch)?);
        }
        Ok(reading(MemorySourceConfig::try_new_exec(&[batches], node.schema(), None)?, false))
    }
}

fn column(name: &str, at: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(name, at))
}

/// A fragment that starts with the rows of a plan that Ballista can see.
fn reading(plan: Plan, is_whole: bool) -> Piece {
    let (tasks, equivalences) =
        (plan.output_partitioning().partition_count(), EquivalenceProperties::new(plan.schema()));
    let operators = InputPlaceholder::plan(equivalences, Some(Input { plan, is_whole, scan: None }), None);
    Piece { operators, tasks, is_shuffled: false }
}

pub fn gathered(fragment: Plan) -> Piece {
    reading(Arc::new(CoalescePartitionsExec::new(fragment)), true)
}

pub fn by_hash(fragment: Plan, columns: Vec<Arc<dyn PhysicalExpr>>, tasks: usize) -> Result<Piece> {
    let exchange = RepartitionExec::try_new(fragment, Partitioning::Hash(columns, tasks))?;
    Ok(Piece { is_shuffled: true, ..reading(Arc::new(exchange), false) })
}

/// A fragment that starts with a scan. Its input is a list of shares for each task, and Ballista sends a task only its
/// own list.
pub fn scan(node: &Plan) -> Result<Piece> {
    let scan = node.downcast_ref::<ScanExec>().ok_or_else(|| changed(&node.name()))?;
    let schema = Arc::new(Schema::new(vec![Field::new("share", DataType::Utf8, false)]));
    let mut lists = Vec::new();
    for shares in scan.partitions() {
        let shares: Vec<_> = shares.iter().map(|share| to_json(&PackedShare::new(share)?)).try_collect()?;
        lists.push(vec![RecordBatch::try_new(schema.clone(), vec![Arc::new(StringArray::from(shares))])?]);
    }
    let plan = MemorySourceConfig::try_new_exec(&lists, schema, None)?;
    let input = Input { plan, is_whole: false, scan: Some(node.clone()) };
    let operators = InputPlaceholder::plan(EquivalenceProperties::new(node.schema()), Some(input), None);
    Ok(Piece { operators, tasks: lists.len(), is_shuffled: false })
}

/// Gives rows that have crossed a cut the constants, the order and the limit that `node`'s had.
fn restored(piece: Piece, node: &Plan) -> Result<Piece> {
    let planned = node.equivalence_properties();
    let classes = planned.eq_group().iter().map(|class| class.iter().cloned().collect()).collect();
    let constants = planned.constants().into_iter().map(|constant| constant.expr).collect();
    let equivalences = equivalence_properties(node.schema(), classes, constants)?;
    let mut operators = match piece.bare_input().filter(|input| input.scan.is_none()) {
        Some(input) => InputPlaceholder::plan(equivalences, Some(input.clone()), None),
        None => piece.operators.clone(),
    };
    let is_exchange = node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>();
    let limit = node.fetch().filter(|_| is_exchange);
    let merged_by = node.downcast_ref::<SortPreservingMergeExec>().map(|merge| merge.expr().clone());
    match LexOrdering::new(merged_by.into_iter().chain(planned.output_ordering()).flatten()) {
        Some(order) if !operators.equivalence_properties().ordering_satisfy(order.clone())? => {
            operators = Arc::new(SortExec::new(order, operators).with_fetch(limit));
        }
        _ if limit.is_some() => operators = Arc::new(GlobalLimitExec::new(operators, 0, limit)),
        _ => {}
    }
    Ok(Piece { operators, ..piece })
}
