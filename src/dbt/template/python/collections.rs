//! Lists, tuples, sets and dicts. All who hold one see its changes.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use minijinja::value::{DynObject, Enumerator, Object, ObjectRepr, Value, ValueKind};
use parking_lot::Mutex;

use super::print::{is_collection, write_collection};
use super::type_name;
use crate::template::limits::{check_items, spend_deeply, spend_on, with_stack};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::template) enum Shape {
    List,
    Tuple,
    Set,
    /// What `map` and `select` give, which is true even when it is empty.
    Generator,
}

impl Shape {
    pub fn of(self, items: impl IntoIterator<Item = impl Into<Value>>) -> Value {
        let items = Mutex::new(items.into_iter().map(Into::into).collect());
        Value::from_object(Sequence { shape: self, items, names: None })
    }
}

#[derive(Debug)]
pub(in crate::template) struct Sequence {
    pub shape: Shape,
    pub items: Mutex<Vec<Value>>,
    /// What the items can also be looked up by, as those of a query's row can.
    pub names: Option<Arc<[Value]>>,
}

impl Sequence {
    pub fn named(names: &Arc<[Value]>, items: Vec<Value>) -> Value {
        Value::from_object(Self { shape: Shape::Tuple, items: Mutex::new(items), names: Some(names.clone()) })
    }

    pub fn set(items: Vec<Value>) -> Result<Value> {
        items.iter().try_for_each(check_key)?;
        Ok(Shape::Set.of(items.into_iter().collect::<IndexSet<_>>()))
    }

    pub fn shape_of(value: &Value) -> Option<Shape> {
        let other =
            (value.kind() == ValueKind::Seq).then_some(if value.is_tuple() { Shape::Tuple } else { Shape::List });
        value.downcast_object_ref::<Self>().map(|sequence| sequence.shape).or(other)
    }

    /// A copy of the items, so that no lock is held while they are used.
    pub fn copied(&self) -> Vec<Value> {
        self.items.lock().clone()
    }
}

impl Object for Sequence {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let index = match key.as_str() {
            // A quoted column keeps its case in Snowflake, so macros ask for either.
            Some(sought) => {
                let names = self.names.as_ref()?;
                let is_like = |name: &Value| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case(sought));
                names.iter().position(|name| name == key).or_else(|| names.iter().position(is_like))?
            }
            None => key.as_usize()?,
        };
        self.items.lock().get(index).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items.lock().len())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.shape == Shape::Generator || !self.items.lock().is_empty()
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        let other = other.downcast_ref::<Self>()?;
        let sorted = |set: &Self| itertools::sorted(set.copied());
        match self.shape.cmp(&other.shape) {
            Ordering::Equal => (self.shape == Shape::Set).then(|| sorted(self).cmp(sorted(other))),
            unequal => Some(unequal),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_collection(f, &Value::from_dyn_object(self.clone()))
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        with_stack(|| self.items.get_mut().clear());
    }
}

/// A dict, or a `namespace()`.
#[derive(Debug)]
pub(in crate::template) struct Dict(pub Mutex<IndexMap<Value, Value>>);

impl Dict {
    /// A dict of these entries. The keys must be ones that [`check_key`] allows.
    pub fn of(entries: impl IntoIterator<Item = (impl Into<Value>, impl Into<Value>)>) -> Value {
        Value::from_object(Self(Mutex::new(entries.into_iter().map(|(key, item)| (key.into(), item.into())).collect())))
    }

    pub fn checked(entries: Vec<(Value, Value)>) -> Result<Value> {
        entries.iter().try_for_each(|(key, _)| check_key(key))?;
        Ok(Self::of(entries))
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        check_key(key).ok()?;
        self.0.lock().get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.lock().keys().cloned().collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.0.lock().len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_collection(f, &Value::from_dyn_object(self.clone()))
    }
}

impl Drop for Dict {
    fn drop(&mut self) {
        with_stack(|| self.0.get_mut().clear());
    }
}

/// Sets an entry of a dict that [`from_json`](super::json::from_json) made.
pub(crate) fn set_entry(dict: &Value, key: &str, value: Value) {
    if let Some(dict) = dict.downcast_object_ref::<Dict>() {
        dict.0.lock().insert(key.into(), value);
    }
}

/// Refuses a key that could change while a dict or a set holds it.
pub(super) fn check_key(key: &Value) -> Result<()> {
    spend_deeply(key)?;
    match Sequence::shape_of(key) {
        Some(Shape::Tuple) => items(key)?.iter().try_for_each(check_key),
        None if key.downcast_object_ref::<Dict>().is_none() => Ok(()),
        _ => Err(Error::query(format!("{} cannot be a dict's key or a set's item", type_name(key)))),
    }
}

/// What a loop over a value meets.
pub(in crate::template) fn items(value: &Value) -> Result<Vec<Value>> {
    spend_on(value)?;
    if let Some(text) = value.as_str() {
        check_items(text.len())?;
    }
    match (value.downcast_object_ref::<Sequence>(), value.try_iter()) {
        (Some(sequence), _) => Ok(sequence.copied()),
        (_, Ok(items)) if !value.is_none() => Ok(items.collect()),
        _ => Err(Error::query(format!("cannot loop over {}", type_name(value)))),
    }
}

/// The entries of a dict, or of a list of pairs.
pub(in crate::template) fn entries(value: &Value) -> Result<Vec<(Value, Value)>> {
    let pair = |item: Value| match (value.kind(), Sequence::shape_of(&item).map(|_| items(&item))) {
        (ValueKind::Map, _) => Ok((item.clone(), value.get_item(&item).unwrap_or_default())),
        (_, Some(Ok(pair))) if pair.len() == 2 => Ok((pair[0].clone(), pair[1].clone())),
        _ => Err(Error::query(format!("expected a dict or a list of pairs, but got {}", type_name(value)))),
    };
    items(value)?.into_iter().map(pair).collect()
}

/// A copy of a value from YAML or JSON, whose lists and dicts can be changed.
pub(in crate::template) fn mutable(value: &Value) -> Value {
    let pairs = value.as_object().and_then(|object| object.try_iter_pairs());
    match (value.kind(), pairs) {
        (ValueKind::Map, Some(pairs)) if is_collection(value) => {
            Dict::of(pairs.map(|(key, item)| (key, mutable(&item))).collect::<Vec<_>>())
        }
        (ValueKind::Seq, Some(pairs)) => Shape::List.of(pairs.map(|(_, item)| mutable(&item)).collect::<Vec<_>>()),
        _ => value.clone(),
    }
}
