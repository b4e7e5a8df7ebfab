//! The methods of Python's lists, sets and dicts, and the dispatch of calls to those of its other types.

use minijinja::value::{Value, ValueKind};

use super::collections::check_key;
use super::datetime::Temporal;
use super::operators::{equal, keep, position, sorted};
use super::print::repr;
use super::{Arguments, Dict, Given, Sequence, Shape, entries, items, regex, strings};
use crate::template::limits::{check_items, spend, spend_on};
use crate::{Error, Result};

/// Whether a value has one of the methods that templates name without calling, to test a type or to keep it at hand.
pub(in crate::template) fn has_method(value: &Value, name: &str) -> bool {
    let names = match value.kind() {
        ValueKind::String => "endswith format join lower replace split startswith strip upper",
        ValueKind::Map => "copy get items keys pop setdefault update values",
        _ if Sequence::shape_of(value) == Some(Shape::List) => "append copy extend insert pop remove",
        _ => "",
    };
    names.split_whitespace().any(|own| own == name)
}

/// Calls a method, if the value has it.
pub(in crate::template) fn method(value: &Value, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
    if let Some(text) = value.as_str() {
        spend_on(value)?;
        return strings::method(value, text, name, arguments);
    }
    if let Some(time) = value.downcast_object_ref::<Temporal>() {
        return time.method(name, arguments);
    }
    let changed = match (value.downcast_object_ref::<Sequence>(), value.downcast_object_ref::<Dict>()) {
        (Some(Sequence { names: Some(names), .. }), _)
            if ["keys", "values", "items", "get", "dict"].contains(&name) =>
        {
            let pairs = names.iter().cloned().zip(items(value)?);
            match name {
                "keys" => Some(Shape::Tuple.of(names.iter())),
                "values" => Some(Shape::Tuple.of(items(value)?)),
                "dict" => Some(Dict::of(pairs)),
                _ => read_dict(&Dict::of(pairs), name, arguments)?,
            }
        }
        (Some(list), _) if list.shape == Shape::List => change_list(list, name, arguments)?,
        (Some(set), _) if set.shape == Shape::Set => set_method(value, set, name, arguments)?,
        (_, Some(dict)) => change_dict(dict, name, arguments)?,
        _ => None,
    };
    match (changed, value.kind()) {
        (Some(result), _) => Ok(Some(result)),
        (_, ValueKind::Seq) => read_sequence(value, name, arguments),
        (_, ValueKind::Map) => read_dict(value, name, arguments),
        (_, ValueKind::Number) if name == "is_integer" => Ok(Some(value.as_i64().is_some().into())),
        _ => regex::method(value, name, arguments),
    }
}

fn missing(value: &Value) -> Error {
    repr(value).map_or_else(|error| error, |value| Error::query(format!("{value} is not among the items")))
}

fn read_sequence(value: &Value, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
    Ok(Some(match name {
        "copy" => Sequence::shape_of(value).unwrap_or(Shape::List).of(items(value)?),
        "index" => {
            let [sought, start] = arguments.bind(["value", "start"])?;
            let (items, start) = (items(value)?, start.size_or(0)?);
            (start + position(items.get(start..).unwrap_or_default(), &sought)?.ok_or_else(|| missing(&sought))?).into()
        }
        "count" => {
            let [sought] = arguments.bind(["value"])?;
            items(value)?.iter().map(|item| equal(item, &sought).map(usize::from)).sum::<Result<usize>>()?.into()
        }
        _ => return Ok(None),
    }))
}

fn change_list(list: &Sequence, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
    let len = list.items.lock().len();
    let from_start = |index: i64| if index < 0 { index + len as i64 } else { index };
    match name {
        "append" => list.items.lock().extend(arguments.bind(["object"])?),
        "extend" => {
            let added = items(&arguments.bind(["iterable"])?[0])?;
            list.items.lock().extend(added);
        }
        "insert" => {
            let [index, item] = arguments.bind(["index", "object"])?;
            spend(len / 16)?;
            let mut items = list.items.lock();
            let index = from_start(index.integer()?).clamp(0, items.len() as i64);
            items.insert(index as usize, item);
        }
        "pop" => {
            let index = from_start(arguments.bind(["index"])?[0].integer_or(-1)?);
            let mut items = list.items.lock();
            let index = usize::try_from(index).ok().filter(|&index| index < items.len());
            let index = index.ok_or_else(|| Error::query(format!("`pop()` is past the end of a list of {len}")))?;
            spend((items.len() - index) / 16)?;
            return Ok(Some(items.remove(index)));
        }
        "remove" => remove(list, &arguments.bind(["value"])?[0], true)?,
        "sort" => {
            let [reverse] = arguments.bind(["reverse"])?;
            let sorted =
                sorted(list.copied().into_iter().map(|item| (item.clone(), item)).collect(), reverse.is_true())?;
            *list.items.lock() = sorted;
        }
        "reverse" => spend(len).map(|()| list.items.lock().reverse())?,
        "clear" => list.items.lock().clear(),
        _ => return Ok(None),
    }
    check_items(list.items.lock().len()).map(|()| Some(Value::from(())))
}

fn remove(from: &Sequence, item: &Value, must_exist: bool) -> Result<()> {
    let mut items = from.copied();
    spend(items.len())?;
    match position(&items, item)? {
        Some(index) => drop(items.remove(index)),
        None if must_exist => return Err(missing(item)),
        None => {}
    }
    *from.items.lock() = items;
    Ok(())
}

fn set_method(value: &Value, set: &Sequence, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
    let other = arguments.positional.first().cloned().unwrap_or_default();
    let all = |shared| arguments.positional.iter().try_fold(value.clone(), |kept, other| keep(&kept, other, shared));
    let union = |sets: &[Value]| Sequence::set(sets.iter().map(items).collect::<Result<Vec<_>>>()?.concat());
    Ok(Some(match name {
        "union" => union(&[std::slice::from_ref(value), &arguments.positional].concat())?,
        "intersection" => all(true)?,
        "difference" => all(false)?,
        "symmetric_difference" => union(&[all(false)?, keep(&other, value, false)?])?,
        "issubset" => (!all(false)?.is_true()).into(),
        "issuperset" => (!keep(&other, value, false)?.is_true()).into(),
        "isdisjoint" => (!all(true)?.is_true()).into(),
        "add" => {
            check_key(&other)?;
            if position(&items(value)?, &other)?.is_none() {
                set.items.lock().push(other);
            }
            ().into()
        }
        "update" | "intersection_update" | "difference_update" => {
            let operation = name.strip_suffix("_update").unwrap_or("union");
            let updated = items(&set_method(value, set, operation, arguments)?.unwrap_or_default())?;
            *set.items.lock() = updated;
            ().into()
        }
        "remove" | "discard" => remove(set, &other, name == "remove")?.into(),
        "pop" | "clear" => return change_list(set, name, arguments),
        _ => return Ok(None),
    }))
}

fn read_dict(dict: &Value, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
    Ok(Some(match name {
        "get" => {
            let [key, default] = arguments.bind(["key", "default"])?;
            let default = if arguments.get(1, "default").is_some() { default } else { ().into() };
            dict.as_object().and_then(|dict| dict.get_value(&key)).unwrap_or(default)
        }
        "keys" => Shape::Set.of(items(dict)?),
        "values" => Shape::List.of(entries(dict)?.into_iter().map(|(_, item)| item)),
        "items" => Shape::List.of(entries(dict)?.into_iter().map(|(key, item)| Shape::Tuple.of([key, item]))),
        "copy" => Dict::of(entries(dict)?),
        _ => return Ok(None),
    }))
}

/// What `dict(...)` and `update(...)` are given.
impl Arguments {
    pub fn entries(&self) -> Result<Vec<(Value, Value)>> {
        let mut all = self.positional.iter().map(entries).collect::<Result<Vec<_>>>()?.concat();
        all.iter().try_for_each(|(key, _)| check_key(key))?;
        all.extend(self.named.iter().map(|(name, item)| (Value::from(name), item.clone())));
        Ok(all)
    }
}

fn change_dict(dict: &Dict, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
    let keyed = || arguments.bind(["key", "default"]).and_then(|bound| check_key(&bound[0]).map(|()| bound));
    let result = match name {
        "update" => {
            let added = arguments.entries()?;
            dict.0.lock().extend(added);
            ().into()
        }
        "setdefault" => {
            let [key, default] = keyed()?;
            dict.0.lock().entry(key).or_insert(default.or_none()).clone()
        }
        "__setitem__" => {
            let [key, item] = keyed()?;
            dict.0.lock().insert(key, item);
            ().into()
        }
        "pop" => {
            let [key, _] = keyed()?;
            spend(dict.0.lock().len() / 16)?;
            let removed = dict.0.lock().shift_remove(&key);
            removed.or_else(|| arguments.get(1, "default").cloned()).ok_or_else(|| missing(&key))?
        }
        "popitem" => {
            let (key, item) = dict.0.lock().pop().ok_or_else(|| Error::query("`popitem()` found the dict empty"))?;
            Shape::Tuple.of([key, item])
        }
        "clear" => {
            dict.0.lock().clear();
            ().into()
        }
        _ => return Ok(None),
    };
    check_items(dict.0.lock().len()).map(|()| Some(result))
}
