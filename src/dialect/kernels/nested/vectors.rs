//! Distances and products of two lists of doubles.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};

use crate::dialect::kernels::Kernel;
use crate::dialect::kernels::floats::positive_nan;
use crate::{Error, Result};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum Measure {
    Distance,
    InnerProduct,
    NegativeInnerProduct,
    CosineSimilarity,
    CosineDistance,
    /// The cross product's part along one of three axes.
    CrossProduct(usize),
}

impl Kernel for Measure {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let measures = args[0].as_list::<i32>().iter().zip(args[1].as_list::<i32>().iter()).map(|pair| match pair {
            (Some(a), Some(b)) if a.len() != b.len() => {
                Err(Error::data(format!("the vectors differ in length: {} and {}", a.len(), b.len())))
            }
            (Some(a), Some(_)) if matches!(self, Self::CrossProduct(_)) && a.len() != 3 => {
                Err(Error::data(format!("a cross product needs vectors of 3 numbers, not {}", a.len())))
            }
            (Some(a), Some(b)) if a.null_count() + b.null_count() > 0 => Err(Error::data("a vector cannot hold NULL")),
            (Some(a), Some(b)) => {
                let [a, b] = [&a, &b].map(|items| items.as_primitive::<Float64Type>().values());
                Ok(self.of(a, b).map(positive_nan))
            }
            _ => Ok(None),
        });
        Ok(Arc::new(measures.collect::<Result<Float64Array>>()?))
    }
}

impl Measure {
    /// Empty vectors have no angle.
    fn of(&self, a: &[f64], b: &[f64]) -> Option<f64> {
        let total = |term: fn(f64, f64) -> f64| a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + term(*a, *b));
        let product = || total(|a, b| a * b);
        let cosine = || (product() / (total(|a, _| a * a) * total(|_, b| b * b)).sqrt()).clamp(-1.0, 1.0);
        match self {
            Self::Distance => Some(total(|a, b| (a - b) * (a - b)).sqrt()),
            Self::InnerProduct => Some(product()),
            Self::NegativeInnerProduct => Some(-product()),
            Self::CrossProduct(axis) => {
                let (next, last) = ((axis + 1) % 3, (axis + 2) % 3);
                Some(a[next] * b[last] - a[last] * b[next])
            }
            Self::CosineSimilarity => (!a.is_empty()).then(cosine),
            Self::CosineDistance => (!a.is_empty()).then(|| 1.0 - cosine()),
        }
    }
}
