//! The place in a fragment's operators where one of its inputs comes in.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{ConstExpr, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::EmissionType;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::engine::operators::{Node, Operator, Plan};
use crate::scan::properties;
use crate::{Error, Result};

/// An input of a fragment, as the caller has it.
#[derive(Clone)]
pub struct Input {
    /// What gives the input's rows: a plan of fragments, exchanges and constant rows.
    pub plan: Plan,
    pub is_whole: bool,
    /// Set if the input's rows are shares of this scan, and not the rows themselves.
    pub scan: Option<Plan>,
}

pub struct InputPlaceholder {
    pub input: Option<Input>,
    /// The rows, on an executor.
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

/// The equivalences among a placeholder's columns: the expressions in each class are equal, and some are constant.
pub fn equivalence_properties(
    schema: SchemaRef,
    classes: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    constants: Vec<Arc<dyn PhysicalExpr>>,
) -> Result<EquivalenceProperties> {
    let mut equivalences = EquivalenceProperties::new(schema);
    for (one, other) in classes.into_iter().flat_map(|class| class.into_iter().tuple_windows()) {
        equivalences.add_equal_conditions(one, other)?;
    }
    equivalences.add_constants(constants.into_iter().map(ConstExpr::from))?;
    Ok(equivalences)
}

impl InputPlaceholder {
    pub fn plan(
        equivalences: EquivalenceProperties,
        input: Option<Input>,
        rows: Option<SendableRecordBatchStream>,
    ) -> Plan {
        Node::leaf(Self { input, rows: Mutex::new(rows) }, properties(equivalences, 1, EmissionType::Incremental))
    }
}

impl Operator for InputPlaceholder {
    const NAME: &str = "InputPlaceholder";

    fn execute(node: &Node<Self>, _: usize, _: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        Ok(node.operator.rows.lock().take().ok_or_else(|| Error::internal("a task read an input twice"))?)
    }
}
