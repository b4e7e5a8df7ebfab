//! Formulas, and what is made of them, on their way to an executor.

use datafusion::logical_expr::Operator;
use serde::{Deserialize, Serialize};

use super::codec::Codec;
use crate::Result;
use crate::scan::{Formula, Test};
use crate::wire::{Blob, garbled};
use crate::write::Key;

/// The comparisons that can prune. A test with any other rules out nothing.
const COMPARISONS: [Operator; 5] = [Operator::Eq, Operator::Gt, Operator::GtEq, Operator::Lt, Operator::LtEq];

#[derive(Serialize, Deserialize)]
pub struct PackedFormula {
    columns: Vec<usize>,
    plain: Option<usize>,
    rises_with: Option<usize>,
    bounded_by: Option<(usize, i32)>,
    identity: String,
    inputs: Blob,
    physical: Blob,
}

#[derive(Serialize, Deserialize)]
pub enum PackedTest {
    /// The number is the operator's place in [`COMPARISONS`].
    Compare(PackedFormula, usize, Vec<Blob>),
    IsNull(PackedFormula),
    IsNotNull(PackedFormula),
    All(Vec<PackedTest>),
    Any(Vec<PackedTest>),
}

impl Codec {
    pub fn pack_formula(&self, formula: &Formula) -> Result<PackedFormula> {
        let Formula { columns, plain, rises_with, bounded_by, identity, inputs, physical, data_type: _ } =
            formula.clone();
        let (physical, inputs) = (self.pack_expr(&physical, &inputs)?, Blob::of_schema(&inputs)?);
        Ok(PackedFormula { columns, plain, rises_with, bounded_by, identity, inputs, physical })
    }

    pub fn formula(&self, packed: PackedFormula) -> Result<Formula> {
        let PackedFormula { columns, plain, rises_with, bounded_by, identity, inputs, physical } = packed;
        let inputs = inputs.schema()?;
        let physical = self.expr(&physical, &inputs)?;
        let data_type = physical.data_type(&inputs)?;
        Ok(Formula { columns, data_type, plain, rises_with, bounded_by, identity, inputs, physical })
    }

    pub fn pack_formulas(&self, formulas: &[Formula]) -> Result<Vec<PackedFormula>> {
        formulas.iter().map(|formula| self.pack_formula(formula)).collect()
    }

    pub fn formulas(&self, packed: Vec<PackedFormula>) -> Result<Vec<Formula>> {
        packed.into_iter().map(|formula| self.formula(formula)).collect()
    }

    pub fn pack_key(&self, key: Option<&Key>) -> Result<Option<Vec<PackedFormula>>> {
        key.map(|key| self.pack_formulas(&key.parts)).transpose()
    }

    pub fn key(&self, packed: Option<Vec<PackedFormula>>) -> Result<Option<Key>> {
        packed.map(|parts| self.formulas(parts).map(Key::new)).transpose()
    }

    pub fn pack_tests(&self, tests: &[Test]) -> Result<Vec<PackedTest>> {
        let pack = |test: &Test| {
            Ok(match test {
                Test::Compare(formula, op, values) => match COMPARISONS.iter().position(|known| known == op) {
                    Some(op) => PackedTest::Compare(self.pack_formula(formula)?, op, Blob::of_values(values)?),
                    None => PackedTest::All(Vec::new()),
                },
                Test::Among(..) => PackedTest::All(Vec::new()),
                Test::IsNull(formula) => PackedTest::IsNull(self.pack_formula(formula)?),
                Test::IsNotNull(formula) => PackedTest::IsNotNull(self.pack_formula(formula)?),
                Test::All(tests) => PackedTest::All(self.pack_tests(tests)?),
                Test::Any(tests) => PackedTest::Any(self.pack_tests(tests)?),
            })
        };
        tests.iter().map(pack).collect()
    }

    pub fn tests(&self, packed: Vec<PackedTest>) -> Result<Vec<Test>> {
        let unpack = |test| {
            Ok(match test {
                PackedTest::Compare(formula, op, values) => {
                    let op = COMPARISONS.get(op).ok_or_else(|| garbled("an unknown comparison"))?;
                    Test::Compare(self.formula(formula)?, *op, Blob::values(&values)?)
                }
                PackedTest::IsNull(formula) => Test::IsNull(self.formula(formula)?),
                PackedTest::IsNotNull(formula) => Test::IsNotNull(self.formula(formula)?),
                PackedTest::All(tests) => Test::All(self.tests(tests)?),
                PackedTest::Any(tests) => Test::Any(self.tests(tests)?),
            })
        };
        packed.into_iter().map(unpack).collect()
    }
}
