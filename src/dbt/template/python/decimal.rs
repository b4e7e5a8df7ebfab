//! The exact numbers that queries give.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use crate::template::syntax::Operator;
use minijinja::value::{DynObject, Object, ObjectRepr, Value};

/// How many digits Python gives a quotient.
const PRECISION: u32 = 28;

/// `units` times ten to the power of minus `scale`.
#[derive(Clone, Copy, Debug)]
pub(in crate::template) struct Decimal {
    pub units: i128,
    pub scale: u32,
}

impl Decimal {
    /// A decimal or an integer.
    pub fn of(value: &Value) -> Option<Self> {
        let integer = || Some(Self { units: value.clone().try_into().ok()?, scale: 0 });
        value.downcast_object_ref().copied().or_else(|| value.is_integer().then(integer)?)
    }

    pub fn to_float(self) -> f64 {
        format!("{}e-{}", self.units, self.scale).parse().unwrap_or_default()
    }

    /// The number's whole part.
    pub fn truncated(self) -> i128 {
        10_i128.checked_pow(self.scale).map_or(0, |unit| self.units / unit)
    }

    /// The same number with `scale` decimals, with a half rounded to even.
    pub fn rescaled(self, scale: u32) -> Option<Self> {
        let factor = 10_i128.checked_pow(scale.abs_diff(self.scale))?;
        if scale >= self.scale {
            return Some(Self { units: self.units.checked_mul(factor)?, scale });
        }
        let (whole, rest) = (self.units / factor, (self.units % factor).abs());
        let away = rest > factor / 2 || (rest == factor / 2 && whole % 2 != 0);
        Some(Self { units: whole + i128::from(away) * self.units.signum(), scale })
    }

    pub fn compare(self, other: Self) -> Ordering {
        let difference = self.apply(Operator::Sub, other);
        difference.map_or_else(|| self.to_float().total_cmp(&other.to_float()), |difference| difference.units.cmp(&0))
    }

    /// Applies an operator. Gives nothing for an overflow or a division by zero.
    pub fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let aligned = || Some((self.rescaled(scale)?.units, other.rescaled(scale)?.units));
        let (units, scale) = match operator {
            Operator::Add => (aligned().and_then(|(a, b)| a.checked_add(b))?, scale),
            Operator::Sub => (aligned().and_then(|(a, b)| a.checked_sub(b))?, scale),
            Operator::Rem => (aligned().and_then(|(a, b)| a.checked_rem(b))?, scale),
            Operator::FloorDiv => (aligned().and_then(|(a, b)| a.checked_div(b))?, 0),
            Operator::Mul => (self.units.checked_mul(other.units)?, self.scale.checked_add(other.scale)?),
            Operator::Div => return aligned().and_then(|(a, b)| divide(a, b, self.scale.saturating_sub(other.scale))),
            Operator::Pow if other.scale == 0 => {
                let power = u32::try_from(other.units).ok()?;
                (self.units.checked_pow(power)?, self.scale.checked_mul(power)?)
            }
            _ => return None,
        };
        (scale <= 1_000).then_some(Self { units, scale })
    }
}

fn divide(dividend: i128, divisor: i128, least_scale: u32) -> Option<Decimal> {
    let (mut units, mut rest, mut scale) = (dividend.checked_div(divisor)?, dividend % divisor, 0);
    while (rest != 0 || scale < least_scale) && units.abs() < 10_i128.pow(PRECISION - 1) {
        rest = rest.checked_mul(10)?;
        (units, rest, scale) = (units * 10 + rest / divisor, rest % divisor, scale + 1);
    }
    let half = rest.abs().cmp(&(divisor.abs() - rest.abs()));
    let away = half.is_gt() || (half.is_eq() && units % 2 != 0);
    Some(Decimal { units: units + i128::from(away) * dividend.signum() * divisor.signum(), scale })
}

impl Object for Decimal {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.units != 0
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(self.compare(*other.downcast_ref()?))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = self.scale as usize;
        let digits = format!("{:0>width$}", self.units.unsigned_abs(), width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        write!(f, "{}{whole}{}{fraction}", if self.units < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
    }
}
