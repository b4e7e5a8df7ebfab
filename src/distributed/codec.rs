//! Packs one fragment's operators on the caller, and unpacks them on an executor.
//!
//! The caller unpacks all that it packs, and sends nothing that does not come back the same.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalPlanNode;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::fidelity::{changed, check_same};
use super::functions::Functions;
use super::input_placeholder::{Input, InputPlaceholder, equivalence_properties};
use super::packed::{PackedFormula, PackedTest};
use crate::engine::Function;
use crate::engine::operators::{Barrier, Operator, Ranking};
use crate::scan::{Dataset, PackedShare, Progress, Pruner, ScanExec};
use crate::wire::{Blob, from_json, garbled, to_json};
use crate::{Engine, Error, Result};
use incx_storage::format::Input as DatasetState;

pub struct Codec {
    engine: Engine,
    context: Arc<TaskContext>,
    pub functions: Functions,
    /// On the caller, the inputs of the placeholders that have been packed.
    pub inputs: Mutex<Vec<Input>>,
    /// On an executor, what each placeholder is filled with.
    arrivals: Mutex<Vec<Option<Arrival>>>,
}

pub enum Arrival {
    Rows(SendableRecordBatchStream),
    Shares(Vec<PackedShare>, Progress),
}

/// The nodes that DataFusion does not know.
#[derive(Serialize, Deserialize)]
enum Node {
    Barrier,
    InputPlaceholder { input: usize, schema: Blob, equivalences: PackedEquivalences, scan: Option<Scan> },
    Latest { schema: Blob, key: Vec<PackedFormula>, order: Vec<(PackedFormula, bool, bool)> },
}

/// The expressions that the planner found to be equal or constant in an input, and so did not sort by.
#[derive(Serialize, Deserialize)]
struct PackedEquivalences {
    equal: Vec<Vec<Blob>>,
    constant: Vec<Blob>,
}

#[derive(Serialize, Deserialize)]
struct Scan {
    name: String,
    columns: Blob,
    pruner: Vec<PackedTest>,
}

impl Codec {
    pub fn new(engine: &Engine, functions: Functions, arrivals: Vec<Arrival>) -> Self {
        let (context, arrivals) = (engine.state.task_ctx(), Mutex::new(arrivals.into_iter().map(Some).collect()));
        Self { engine: engine.clone(), context, functions, inputs: Mutex::default(), arrivals }
    }

    pub fn pack_operators(&self, plan: &Plan) -> Result<Blob> {
        let packed = Blob::of(&PhysicalPlanNode::try_from_physical_plan(plan.clone(), self)?);
        check_same(plan, &self.operators(&packed)?)?;
        Ok(packed)
    }

    pub fn operators(&self, packed: &Blob) -> Result<Plan> {
        Ok(packed.message::<PhysicalPlanNode>()?.try_into_physical_plan(&self.context, self)?)
    }

    pub fn pack_expr(&self, expr: &Arc<dyn PhysicalExpr>, columns: &Schema) -> Result<Blob> {
        let packed = Blob::of(&serialize_physical_expr(expr, self)?);
        let is_same = super::fidelity::same_expr(expr, &self.expr(&packed, columns)?);
        if is_same { Ok(packed) } else { Err(changed(expr)) }
    }

    pub fn expr(&self, packed: &Blob, columns: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(parse_physical_expr(&packed.message()?, &self.context, columns, self)?)
    }

    fn pack_placeholder(&self, placeholder: &Plan, input: &Input) -> Result<Node> {
        let (schema, facts) = (placeholder.schema(), placeholder.equivalence_properties());
        let pack = |expr: &Arc<dyn PhysicalExpr>| self.pack_expr(expr, &schema);
        let equivalences = PackedEquivalences {
            equal: facts.eq_group().iter().map(|class| class.iter().map(pack).collect()).try_collect()?,
            constant: facts.constants().iter().map(|constant| pack(&constant.expr)).try_collect()?,
        };
        let scan = input.scan.as_ref().and_then(|scan| scan.downcast_ref::<ScanExec>()).map(|scan| {
            let Dataset { name, schema, .. } = scan.dataset();
            let pruner = self.pack_tests(&scan.pruner().tests)?;
            Ok::<_, Error>(Scan { name: name.clone(), columns: Blob::of_schema(schema)?, pruner })
        });
        let (schema, scan, mut inputs) = (Blob::of_schema(&schema)?, scan.transpose()?, self.inputs.lock());
        inputs.push(input.clone());
        Ok(Node::InputPlaceholder { input: inputs.len() - 1, schema, equivalences, scan })
    }

    fn fill_placeholder(
        &self,
        input: usize,
        schema: &Blob,
        equivalences: &PackedEquivalences,
        scan: Option<Scan>,
    ) -> Result<Plan> {
        let (schema, arrival) = (schema.schema()?, self.arrivals.lock().get_mut(input).and_then(Option::take));
        let rows = match (arrival, scan) {
            (Some(Arrival::Shares(shares, progress)), Some(scan)) => return self.scan(scan, &schema, shares, progress),
            (Some(Arrival::Rows(rows)), _) => Some(rows),
            _ => None,
        };
        let expr = |packed| self.expr(packed, &schema);
        let classes = equivalences.equal.iter().map(|class| class.iter().map(expr).collect()).try_collect()?;
        let constants = equivalences.constant.iter().map(expr).try_collect()?;
        Ok(InputPlaceholder::plan(equivalence_properties(schema, classes, constants)?, None, rows))
    }

    fn scan(&self, scan: Scan, output: &Schema, shares: Vec<PackedShare>, progress: Progress) -> Result<Plan> {
        let schema = scan.columns.schema()?;
        let shares = shares.into_iter().map(|share| share.unpack(&self.engine.lake, schema.fields().len()));
        let shares: Vec<_> = shares.try_collect()?;
        let projection: Vec<_> = output.fields().iter().map(|field| schema.index_of(field.name())).try_collect()?;
        let (files, state) = (shares.iter().map(|share| share.file.clone()).collect(), DatasetState::Files([].into()));
        let (name, declared) = (scan.name, Default::default());
        let dataset =
            Dataset { name, state: state.into(), schema, declared, files, pruning: true, progress, external: None };
        Ok(Arc::new(ScanExec::new(dataset, &projection, Pruner { tests: self.tests(scan.pruner)? }, vec![shares])?))
    }

    fn pack_latest(&self, Ranking { schema, key, order, .. }: &Ranking) -> Result<Node> {
        let order =
            order.iter().map(|(formula, how)| Ok((self.pack_formula(formula)?, how.descending, how.nulls_first)));
        let order = order.collect::<Result<_>>()?;
        Ok(Node::Latest { schema: Blob::of_schema(schema)?, key: self.pack_formulas(key)?, order })
    }

    fn name(&self, function: &Function, bytes: &mut Vec<u8>) -> DfResult<()> {
        bytes.extend(to_json(&self.functions.origin(function)?)?.into_bytes());
        Ok(())
    }
}

debug_by_name!(Codec);

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<Plan> {
        Ok(match from_json(bytes)? {
            Node::Barrier => {
                Barrier.over(vec![inputs.first().cloned().ok_or_else(|| garbled("a barrier has no input"))?])?
            }
            Node::InputPlaceholder { input, schema, equivalences, scan } => {
                self.fill_placeholder(input, &schema, &equivalences, scan)?
            }
            Node::Latest { schema, key, order } => {
                let order = order.into_iter().map(|(formula, descending, nulls_first)| {
                    Ok((self.formula(formula)?, SortOptions { descending, nulls_first }))
                });
                let (key, order) = (self.formulas(key)?, order.collect::<Result<_>>()?);
                let (schema, resources) = (schema.schema()?, self.engine.resources.clone());
                Ranking { schema, key, order, partitioned_by: None, resources }.over(inputs.to_vec())?
            }
        })
    }

    fn try_encode(&self, plan: Plan, bytes: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> DfResult<()> {
        let node = match (InputPlaceholder::of(&plan), Ranking::of(&plan)) {
            (Some(InputPlaceholder { input: Some(input), .. }), _) => self.pack_placeholder(&plan, input)?,
            (_, Some(latest)) => self.pack_latest(latest)?,
            _ if Barrier::of(&plan).is_some() => Node::Barrier,
            _ => return Err(garbled(format!("`{}` has no portable form", plan.name())).into()),
        };
        bytes.extend(to_json(&node)?.into_bytes());
        Ok(())
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> DfResult<()> {
        self.name(&Function::Scalar(function.clone().into()), bytes)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> DfResult<Arc<ScalarUDF>> {
        Ok(self.functions.find(name, &from_json(bytes)?, Function::into_scalar)?)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> DfResult<()> {
        self.name(&Function::Aggregate(function.clone().into()), bytes)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> DfResult<Arc<AggregateUDF>> {
        Ok(self.functions.find(name, &from_json(bytes)?, Function::into_aggregate)?)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, bytes: &mut Vec<u8>) -> DfResult<()> {
        self.name(&Function::Window(function.clone().into()), bytes)
    }

    fn try_decode_udwf(&self, name: &str, bytes: &[u8]) -> DfResult<Arc<WindowUDF>> {
        Ok(self.functions.find(name, &from_json(bytes)?, Function::into_window)?)
    }
}
