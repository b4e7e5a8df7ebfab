//! The groups of some rows, and each aggregate's state for them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, new_empty_array};
use arrow::compute::{FilterBuilder, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::{AggregateUDF, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use itertools::Itertools;

use super::packed::Packed;
use crate::Result;

/// Numbers distinct keys from 0.
pub struct Groups {
    keys: Keys,
    /// The group of each row that was last added.
    pub of_rows: Vec<usize>,
}

enum Keys {
    Packed(Packed),
    Stock(Box<dyn GroupValues>),
}

impl Groups {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        let types = types.into_iter().collect_vec();
        let keys = match Packed::new(&types) {
            Some(packed) => Keys::Packed(packed),
            None => {
                let fields = types.into_iter().enumerate().map(|(at, kind)| Field::new(at.to_string(), kind, true));
                Keys::Stock(new_group_values(Arc::new(Schema::new(fields.collect_vec())), &GroupOrdering::None)?)
            }
        };
        Ok(Self { keys, of_rows: Vec::new() })
    }

    pub fn add(&mut self, keys: &[ArrayRef]) -> Result<()> {
        match &mut self.keys {
            Keys::Packed(own) => own.add(keys, &mut self.of_rows),
            Keys::Stock(own) => Ok(own.intern(keys, &mut self.of_rows)?),
        }
    }

    pub fn count(&self) -> usize {
        match &self.keys {
            Keys::Packed(own) => own.count(),
            Keys::Stock(own) => own.len(),
        }
    }

    pub fn size(&self) -> usize {
        match &self.keys {
            Keys::Packed(own) => own.size(),
            Keys::Stock(own) => own.size(),
        }
    }

    pub fn into_keys(self) -> Result<Vec<ArrayRef>> {
        match self.keys {
            Keys::Packed(own) => own.into_keys(),
            Keys::Stock(mut own) => Ok(own.emit(EmitTo::All)?),
        }
    }
}

/// An aggregate with its `distinct` taken out, since [`Accumulating`] does that for any function.
#[derive(Clone)]
pub struct Function {
    pub plain: Arc<AggregateFunctionExpr>,
    pub is_distinct: bool,
    input: SchemaRef,
}

impl Function {
    pub fn new(
        function: &AggregateUDF,
        args: &[Arc<dyn PhysicalExpr>],
        input: SchemaRef,
        is_distinct: bool,
    ) -> Result<Self> {
        let plain = AggregateExprBuilder::new(Arc::new(function.clone()), args.to_vec()).schema(input.clone());
        Ok(Self { plain: Arc::new(plain.alias("value").build()?), is_distinct, input })
    }

    /// The call as it is, which deals with any `distinct` itself.
    pub fn whole(call: Arc<AggregateFunctionExpr>, input: SchemaRef) -> Self {
        Self { plain: call, is_distinct: false, input }
    }

    /// Starts with groups that have no row yet. Unless it is given a filter, an accumulator takes each group to have one.
    pub fn start_with(&self, groups: usize) -> Result<Accumulating> {
        let (mut accumulating, args) = (self.start()?, self.plain.expressions());
        let args: Vec<_> =
            args.iter().map(|arg| arg.data_type(&self.input).map(|kind| new_empty_array(&kind))).try_collect()?;
        accumulating.accumulator.update_batch(&args, &[], Some(&Vec::<bool>::new().into()), groups)?;
        Ok(accumulating)
    }

    pub fn start(&self) -> Result<Accumulating> {
        let plain = self.plain.clone();
        let accumulator = match plain.groups_accumulator_supported() {
            true => plain.create_groups_accumulator()?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || plain.create_accumulator())),
        };
        Ok(Accumulating { accumulator, is_distinct: self.is_distinct, seen: None })
    }
}

pub struct Accumulating {
    pub accumulator: Box<dyn GroupsAccumulator>,
    is_distinct: bool,
    /// Each pair of a group and arguments that a distinct aggregate has had.
    seen: Option<Groups>,
}

impl Accumulating {
    /// Adds the rows that pass the filter to their groups, of which there are `count`.
    pub fn update(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        let filter = filter.filter(|filter| filter.true_count() < filter.len());
        if !self.is_distinct {
            return Ok(self.accumulator.update_batch(args, groups, filter, count)?);
        }
        if let Some(filter) = filter {
            let filter = if filter.null_count() > 0 { prep_null_mask_filter(filter) } else { filter.clone() };
            let (groups, filter) =
                (filter.values().set_indices().map(|row| groups[row]), FilterBuilder::new(&filter).build());
            let args: Vec<_> = args.iter().map(|values| filter.filter(values)).try_collect()?;
            return self.update(&args, &groups.collect_vec(), None, count);
        }
        let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(groups.iter().map(|&group| group as u32)));
        let pairs = [&[numbers], args].concat();
        let seen = match &mut self.seen {
            Some(seen) => seen,
            none => none.insert(Groups::new(pairs.iter().map(|values| values.data_type().clone()))?),
        };
        let known = seen.count();
        seen.add(&pairs)?;
        let mut is_new = vec![true; seen.count() - known];
        let is_first = |&pair: &usize| pair.checked_sub(known).is_some_and(|new| std::mem::take(&mut is_new[new]));
        let firsts = BooleanArray::new(seen.of_rows.iter().map(is_first).collect(), None);
        Ok(self.accumulator.update_batch(args, groups, Some(&firsts), count)?)
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        Ok(self.accumulator.evaluate(EmitTo::All)?)
    }
}
