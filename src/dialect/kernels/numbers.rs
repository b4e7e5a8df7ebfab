//! Functions of whole numbers, and of several doubles.

use std::cmp::Ordering;
use std::f64::consts::{PI, TAU};

use arrow::datatypes::{DataType, i256};

use super::overflow;
use super::per_row::{Output, Row};
use crate::{Error, Result};

const EARTH_RADIUS_KM: f64 = 6_371.0;

fn within_38_digits(value: Option<i128>) -> Result<i128> {
    value.filter(|value| value.unsigned_abs() < 10_u128.pow(38)).ok_or_else(|| overflow(&i128::TYPE))
}

pub fn factorial(row: Row) -> Result<i128> {
    match row.integer(0) {
        ..0 => Err(Error::data("a negative number has no factorial")),
        last => within_38_digits((1..=i128::from(last)).try_fold(1, i128::checked_mul)),
    }
}

/// The ways to choose some of several things.
pub fn binomial(row: Row) -> Result<i128> {
    let (all @ 0.., chosen @ 0..) = (row.integer(0), row.integer(1)) else {
        return Err(Error::data("`binom` does not take a negative number"));
    };
    let next = |ways: i128, at: i64| (i256::from_i128(ways) * i256::from(all - at) / i256::from(at + 1)).to_i128();
    within_38_digits((0..chosen.min(all - chosen)).try_fold(i128::from(chosen <= all), next))
}

/// Past this, the gamma function is too large for a double.
const GAMMA_LIMIT: f64 = 172.0;

pub fn gamma(x: f64) -> f64 {
    match x {
        0.0 => 1.0 / x,
        ..0.0 if x == x.floor() => f64::NAN,
        ..0.0 => PI / ((PI * (x % 2.0)).sin() * gamma(1.0 - x)),
        ..GAMMA_LIMIT if x == x.floor() => (1..x as u32).map(f64::from).product(),
        _ => log_gamma(x).exp(),
    }
}

/// The logarithm of the gamma function's size, by Stirling's series, which a double exhausts from 15 up.
pub fn log_gamma(x: f64) -> f64 {
    match x {
        _ if x.is_infinite() || (x <= 0.0 && x == x.floor()) => f64::INFINITY,
        ..0.0 => (PI / (PI * (x % 2.0)).sin().abs()).ln() - log_gamma(1.0 - x),
        ..GAMMA_LIMIT if x == x.floor() => gamma(x).ln(),
        ..15.0 => log_gamma(x + 15.0) - (0..15).map(|step| x + f64::from(step)).product::<f64>().ln(),
        _ => {
            let terms = [1.0 / 1188.0, -1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
            (x - 0.5) * x.ln() - x + TAU.ln() / 2.0 + terms.iter().fold(0.0, |sum, term| sum / (x * x) + term) / x
        }
    }
}

pub fn gcd(row: Row) -> Result<i64> {
    let (mut a, mut b) = (row.integer(0).unsigned_abs(), row.integer(1).unsigned_abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a.try_into().map_err(|_| overflow(&DataType::Int64))
}

pub fn lcm(row: Row) -> Result<i64> {
    let multiple = (row.integer(0) / gcd(row)?.max(1)).checked_mul(row.integer(1)).and_then(i64::checked_abs);
    multiple.ok_or_else(|| overflow(&DataType::Int64))
}

/// A whole decimal and a number of its 128 bits.
fn bit_number(row: Row) -> Result<u32> {
    match row.unscaled(1) {
        bits @ 0..128 => Ok(bits as u32),
        other => Err(Error::data(format!("bits are numbered from 0 to 127, not {other}"))),
    }
}

pub fn shift_left(row: Row) -> Result<i128> {
    within_38_digits(Some(row.unscaled(0) << bit_number(row)?))
}

pub fn shift_right(row: Row) -> Result<i128> {
    Ok(row.unscaled(0) >> bit_number(row)?)
}

/// DuckDB's `<<` takes no negative number, and loses no bit.
pub fn checked_shift_left(row: Row) -> Result<i128> {
    match (row.unscaled(0), row.unscaled(1)) {
        (0, 0..) => Ok(0),
        (value @ 0.., by @ 0..128) if value >> (127 - by) == 0 => shift_left(row),
        (value, by) => Err(Error::data(format!("overflow: cannot shift {value} left by {by}"))),
    }
}

pub fn bits(row: Row, combine: fn(i128, i128) -> i128) -> Result<i128> {
    within_38_digits(Some(combine(row.unscaled(0), row.unscaled(1))))
}

/// Takes a value, the ends of a range and a number of buckets. The first three are doubles, or decimals of one scale.
pub fn width_bucket(row: Row) -> Result<i64> {
    let buckets = row.integer(3);
    let before = if row.data_type(0) == Some(&DataType::Float64) {
        let [value, low, high] = [0, 1, 2].map(|index| row.double(index));
        (low < high).then(|| ((value - low) * buckets as f64 / (high - low)).floor() as i128)
    } else {
        let [value, low, high] = [0, 1, 2].map(|index| i256::from_i128(row.unscaled(index)));
        let share = || ((value.min(high) - low) * i256::from(buckets) / (high - low)).as_i128();
        (low < high).then(|| if value < low { -1 } else { share() })
    };
    match before {
        Some(before) if (1..i64::MAX).contains(&buckets) => Ok(before.clamp(-1, buckets.into()) as i64 + 1),
        _ => Err(Error::data("`width_bucket` needs a low end below its high end, and at least one bucket")),
    }
}

/// The kilometres between two points, each a latitude and a longitude in degrees.
pub fn haversine(row: Row) -> Result<f64> {
    let [lat1, lon1, lat2, lon2] = [0, 1, 2, 3].map(|index| row.double(index).to_radians());
    let of_angle = |angle: f64| (angle / 2.0).sin().powi(2);
    let central = of_angle(lat2 - lat1) + lat1.cos() * lat2.cos() * of_angle(lon2 - lon1);
    Ok(2.0 * EARTH_RADIUS_KM * central.sqrt().clamp(0.0, 1.0).asin())
}

pub fn next_after(row: Row, up: fn(f64) -> f64, down: fn(f64) -> f64) -> f64 {
    let (from, toward) = (row.double(0), row.double(1));
    match from.partial_cmp(&toward) {
        Some(Ordering::Less) => up(from),
        Some(Ordering::Greater) => down(from),
        Some(Ordering::Equal) => toward,
        None => f64::NAN,
    }
}

/// One decimal over another, times ten to the third argument, with halves rounded to even.
pub fn quotient_to_even(row: Row) -> Result<i128> {
    let scaled = |index: usize, places: i64| i256::from_i128(row.unscaled(index).abs()) * power_of_ten(places);
    let (dividend, divisor) = (scaled(0, row.integer(2)), scaled(1, -row.integer(2)));
    let quotient = dividend.checked_div(divisor).ok_or_else(|| Error::data("division by zero"))?;
    let (rest, is_odd) = (dividend % divisor, quotient.as_i128() % 2 != 0);
    let rounds_up = rest > divisor - rest || (rest == divisor - rest && is_odd);
    let size = within_38_digits((quotient + i256::from(i32::from(rounds_up))).to_i128())?;
    Ok(size * row.unscaled(0).signum() * row.unscaled(1).signum())
}

/// Ten to the power of `places`, or 1 if that is negative.
fn power_of_ten(places: i64) -> i256 {
    i256::from(10).wrapping_pow(places.max(0) as u32)
}

/// A variance from a count, a sum, a sum of squares, what the count loses as a divisor, and the places that the result
/// has beyond the squares'.
pub fn exact_variance(row: Row) -> Result<Option<i128>> {
    let (count, sum, squares) = (row.integer(0), i256::from_i128(row.unscaled(1)), i256::from_i128(row.unscaled(2)));
    if count <= row.integer(3) {
        return Ok(None);
    }
    let spread = (squares * i256::from(count) - sum * sum) * power_of_ten(row.integer(4));
    let divisor = i256::from(count) * i256::from(count - row.integer(3)) * power_of_ten(-row.integer(4));
    within_38_digits(((spread + divisor / i256::from(2)) / divisor).to_i128()).map(Some)
}

/// A random number between two decimals of one scale, both included.
pub fn uniform(row: Row) -> Result<i128> {
    let range = row.unscaled(0)..=row.unscaled(1);
    if range.is_empty() {
        return Err(Error::data("the low end of `uniform` is above its high end"));
    }
    Ok(rand::random_range(range))
}

/// A random number with a mean and a standard deviation, by the Box-Muller transform.
pub fn normal(row: Row) -> Result<f64> {
    let radius = (-2.0 * (1.0 - rand::random::<f64>()).ln()).sqrt();
    Ok(row.double(0) + row.double(1) * radius * (TAU * rand::random::<f64>()).cos())
}
