//! Python's `itertools`, and `zip` and `range`. Each gives all of its items at once.

use itertools::Itertools;
use minijinja::Value;

use super::operators::{binary, slice};
use super::{Arguments, Given, Shape, items};
use crate::template::MAX_ITEMS;
use crate::template::limits::{check_items, spend};
use crate::template::syntax::Operator;
use crate::{Error, Result};

fn tuples(rows: impl Iterator<Item = Vec<Value>>) -> Result<Value> {
    let rows = rows.take(MAX_ITEMS + 1).map(|row| spend(row.len() + 4).map(|()| Shape::Tuple.of(row)));
    Ok(Shape::Generator.of(rows.collect::<Result<Vec<_>>>()?))
}

pub(in crate::template) fn call(name: &str, arguments: &Arguments) -> Result<Value> {
    let lists = || arguments.positional.iter().map(items).collect::<Result<Vec<_>>>();
    let first = || items(arguments.positional.first().unwrap_or(&Value::UNDEFINED));
    match name {
        "range" => {
            let [first, second, step] = arguments.bind(["start", "stop", "step"])?;
            let (start, end) =
                if second.is_undefined() { (0, first.integer()?) } else { (first.integer()?, second.integer()?) };
            let step = Some(step.integer_or(1)?).filter(|&step| step != 0);
            let step = step.ok_or_else(|| Error::query("the step of `range()` cannot be 0"))?;
            let distance = if (end > start) == (step > 0) { end.abs_diff(start) } else { 0 };
            let len = usize::try_from(distance.div_ceil(step.unsigned_abs())).unwrap_or(usize::MAX);
            check_items(len)?;
            Ok(Shape::List.of((0..len as i64).map(|index| start.wrapping_add(step.wrapping_mul(index)))))
        }
        "zip" | "zip_longest" => {
            let (lists, fill) = (lists()?, arguments.keyword("fillvalue").cloned().unwrap_or(().into()));
            let lens = lists.iter().map(Vec::len);
            let len = if name == "zip" { lens.min() } else { lens.max() }.unwrap_or_default();
            tuples((0..len).map(|at| lists.iter().map(|list| list.get(at).unwrap_or(&fill).clone()).collect()))
        }
        "chain" => Ok(Shape::Generator.of(lists()?.concat())),
        "chain.from_iterable" => call("chain", &Arguments::of(first()?)),
        "product" => {
            let (lists, repeat) = (lists()?, arguments.keyword("repeat").map_or(Ok(1), |repeat| repeat.size_or(1))?);
            let len = lists.len().saturating_mul(repeat);
            check_items(len)?;
            tuples(lists.iter().cycle().take(len).map(|list| list.iter().cloned()).multi_cartesian_product())
        }
        "permutations" | "combinations" | "combinations_with_replacement" => {
            let [list, size] = arguments.bind(["iterable", "r"])?;
            let list = items(&list)?.into_iter();
            let size = size.size_or(list.len() as i64)?;
            check_items(size)?;
            match name {
                "permutations" => tuples(list.permutations(size)),
                "combinations" => tuples(list.combinations(size)),
                _ => tuples(list.combinations_with_replacement(size)),
            }
        }
        "accumulate" => {
            let mut sums = Vec::new();
            for item in items(&arguments.bind(["iterable"])?[0])? {
                sums.push(sums.last().map_or(Ok(item.clone()), |sum| binary(Operator::Add, sum, &item))?);
            }
            Ok(Shape::Generator.of(sums))
        }
        "compress" => {
            let [data, selectors] = arguments.bind(["data", "selectors"])?;
            let pairs = items(&data)?.into_iter().zip(items(&selectors)?);
            Ok(Shape::Generator.of(pairs.filter_map(|(item, selector)| selector.is_true().then_some(item))))
        }
        "islice" => {
            let [_, start, stop, step] = arguments.bind(["iterable", "start", "stop", "step"])?;
            let bounds = if stop.is_undefined() { [stop, start, step] } else { [start, stop, step] };
            slice(&Shape::Generator.of(first()?), &bounds)
        }
        "repeat" if arguments.get(1, "times").is_some() => {
            let [item, times] = arguments.bind(["object", "times"])?;
            binary(Operator::Mul, &Shape::Generator.of([item]), &times)
        }
        "tee" => {
            let copies = Shape::Tuple.of([Shape::Generator.of(first()?)]);
            binary(Operator::Mul, &copies, arguments.get(1, "n").unwrap_or(&2.into()))
        }
        _ => Err(Error::query(format!("incx does not support this use of `itertools.{name}`"))
            .with_hint("loop over a `range()`, and use `loop.index` or `loop.cycle()`")),
    }
}
