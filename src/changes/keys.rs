//! The rows of a step whose key is one of a set.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{concat, filter};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use itertools::Itertools;

use super::rows::Part;
use super::{Outcome, Propagation};
use crate::Result;
use crate::scan::{Among, Keys};

/// With no parts, it stands for every row.
#[derive(Clone, Default)]
pub struct KeyValues {
    /// The key's parts, over the step's columns.
    pub parts: Vec<Expr>,
    set: Option<Among>,
}

impl KeyValues {
    /// `values` has an array for each part.
    fn new(parts: Vec<Expr>, values: Vec<ArrayRef>) -> Result<Self> {
        Ok(Self { set: (!parts.is_empty()).then(|| Among::new(values)).transpose()?, parts })
    }

    pub fn is_everything(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn count(&self) -> usize {
        self.set.as_ref().map_or(0, Among::count)
    }

    pub fn values(&self) -> &[ArrayRef] {
        self.set.as_ref().map_or(&[], Among::values)
    }

    pub fn test(&self) -> Expr {
        self.set.as_ref().map_or(lit(true), |set| set.call(self.parts.clone()))
    }

    /// The same key over other columns, with only the parts that have a form there. It holds at least as many rows.
    pub fn moved(&self, form: impl Fn(usize, &Expr) -> Option<Expr>) -> Result<Self> {
        let kept =
            self.parts.iter().enumerate().filter_map(|(at, part)| Some((form(at, part)?, self.values()[at].clone())));
        let (parts, values): (Vec<_>, _) = kept.unzip();
        if parts.len() == self.parts.len() {
            Ok(Self { parts, set: self.set.clone() })
        } else {
            Self::new(parts, values)
        }
    }

    /// Only those of the rows that pass a test. It is one more part of the key, whose value is always true.
    pub fn and(&self, test: Expr) -> Result<Self> {
        let passes: ArrayRef = Arc::new(BooleanArray::from(vec![true; self.count().max(1)]));
        Self::new([&self.parts[..], &[test]].concat(), [self.values(), &[passes]].concat())
    }

    /// A test of each part by itself, in the form that a scan prunes by.
    pub fn scan_filters(&self) -> Result<Vec<Expr>> {
        let each = self.parts.iter().zip(self.values()).enumerate().map(|(at, (part, values))| {
            if values.as_boolean_opt().is_some_and(|values| values.true_count() == values.len()) {
                return Ok(part.clone());
            }
            Ok(self.moved(|own, part| (own == at).then(|| part.clone()))?.test())
        });
        each.collect()
    }

    pub fn has_all_parts_of(&self, other: &Self) -> bool {
        self.parts.len() == other.parts.len()
    }

    /// The keys of both, in the parts that they share.
    pub fn or(&self, other: &Self) -> Result<Self> {
        let shared = self.parts.iter().zip(self.values()).filter_map(|(part, values)| {
            let others = &other.values()[other.parts.iter().position(|own| own == part)?];
            Some(concat(&[values, others]).map(|both| (part.clone(), both)))
        });
        let (parts, values) = shared.process_results(|shared| shared.unzip())?;
        Self::new(parts, values)
    }
}

impl Propagation<'_> {
    /// The keys of some rows, or `None` if there are none. Each part is given over those rows and then over the step that
    /// the result is for. Rows with NULL in one of the first `strict` parts are left out.
    pub(super) async fn keys(
        &mut self,
        rows: &[&Option<Part>],
        parts: &[(Expr, Expr)],
        strict: usize,
    ) -> Outcome<Option<KeyValues>> {
        let Some(first) = rows.iter().copied().flatten().next() else { return Ok(None) };
        // JSON that is equal can be spelt in several ways.
        let is_key = |kind: DataType| Keys::supports(&kind) && kind != DataType::LargeUtf8;
        let usable =
            parts.iter().enumerate().filter(|(_, (own, _))| own.get_type(first.plan.schema()).is_ok_and(is_key));
        let (places, own, theirs): (Vec<_>, Vec<_>, Vec<_>) =
            usable.map(|(at, (own, theirs))| (at, own.clone(), theirs.clone())).multiunzip();
        let Some(mut values) = self.values(rows, &own).await? else { return Ok(None) };
        let strict = values.iter().zip(places).filter(|(_, at)| *at < strict).map(|(values, _)| values.logical_nulls());
        if let Some(known) = strict.fold(None, |all, nulls| NullBuffer::union(all.as_ref(), nulls.as_ref())) {
            if known.null_count() == known.len() {
                return Ok(None);
            }
            let known = BooleanArray::new(known.into_inner(), None);
            values = values.iter().map(|part| filter(part, &known)).try_collect()?;
        }
        Ok(Some(KeyValues::new(theirs, values)?))
    }
}
