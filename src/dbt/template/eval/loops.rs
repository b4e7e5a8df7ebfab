//! `for` loops and their `loop`. As in Jinja, an item is read and filtered only when something needs it, so a body
//! that changes the list, or what the filter reads, affects later rounds.

use std::sync::Arc;

use minijinja::Value;

use super::{Callee, Flow, Machine};
use crate::template::limits::spend;
use crate::template::python::operators::equal;
use crate::template::python::{Arguments, Sequence, Shape, items};
use crate::template::syntax::{Loop, Name};
use crate::{Error, Result};

/// A loop that is running.
pub(super) struct Cursor {
    code: Arc<Loop>,
    /// The scope around the loop.
    scope: usize,
    /// How many times the loop has called itself.
    depth: usize,
    source: Value,
    /// How many items of the source have been read.
    read: usize,
    /// The items that passed the filter.
    accepted: Vec<Value>,
    index: usize,
    /// What `loop.changed()` was last given.
    last: Option<Value>,
}

impl Machine<'_> {
    pub(super) fn repeat(&mut self, code: &Arc<Loop>, source: Value, scope: usize, depth: usize) -> Result<Flow> {
        let source = match Sequence::shape_of(&source) {
            Some(_) => source,
            None => Shape::List.of(items(&source).map_err(|error| self.place(error, code.items.at))?),
        };
        let id = self.loops.len();
        self.loops.push(Cursor {
            code: code.clone(),
            scope,
            depth,
            source,
            read: 0,
            accepted: Vec::new(),
            index: 0,
            last: None,
        });
        let rounds = self.rounds(code, id, scope);
        self.loops.truncate(id);
        match rounds.map_err(|error| self.place(error, code.items.at))? {
            0 => self.scoped(Some(scope), |machine| machine.run(&code.otherwise)),
            _ => Ok(Flow::Finished),
        }
    }

    fn rounds(&mut self, code: &Loop, id: usize, scope: usize) -> Result<usize> {
        let (name, handle, mut index) = (Name::from("loop"), Value::from(Callee::Loop(id)), 0);
        while let Some(item) = self.item_at(id, index)? {
            self.loops[id].index = index;
            index += 1;
            let flow = self.scoped(Some(scope), |machine| {
                machine.set(&name, handle.clone());
                machine.assign(&code.target, item)?;
                machine.run(&code.body)
            })?;
            if flow == Flow::Break {
                break;
            }
        }
        Ok(index)
    }

    /// Reads on until the filter has passed the item at `index`.
    fn item_at(&mut self, id: usize, index: usize) -> Result<Option<Value>> {
        while self.loops[id].accepted.len() <= index {
            let cursor = &mut self.loops[id];
            let Some(item) = cursor.source.as_object().and_then(|list| list.get_value(&cursor.read.into())) else {
                return Ok(None);
            };
            cursor.read += 1;
            spend(8)?;
            let (code, scope) = (cursor.code.clone(), cursor.scope);
            let passes = code.filter.as_ref().map_or(Ok(true), |filter| {
                self.scoped(Some(scope), |machine| {
                    machine.assign(&code.target, item.clone())?;
                    Ok(machine.evaluate(filter)?.is_true())
                })
            })?;
            self.loops[id].accepted.extend(passes.then_some(item));
        }
        Ok(Some(self.loops[id].accepted[index].clone()))
    }

    fn cursor(&mut self, id: usize) -> Result<&mut Cursor> {
        self.loops.get_mut(id).ok_or_else(|| Error::query("`loop` is used after its loop has ended"))
    }

    pub(super) fn loop_attribute(&mut self, id: usize, name: &str) -> Result<Value> {
        let &mut Cursor { index, depth, .. } = self.cursor(id)?;
        let mut length = || self.item_at(id, usize::MAX).map(|_| self.loops[id].accepted.len());
        Ok(match name {
            "index" => (index + 1).into(),
            "index0" => index.into(),
            "first" => (index == 0).into(),
            "depth" => (depth + 1).into(),
            "depth0" => depth.into(),
            "length" => length()?.into(),
            "revindex" => length()?.saturating_sub(index).into(),
            "revindex0" => length()?.saturating_sub(index + 1).into(),
            "last" => self.item_at(id, index + 1)?.is_none().into(),
            "nextitem" => self.item_at(id, index + 1)?.unwrap_or_default(),
            "previtem" if index > 0 => self.item_at(id, index - 1)?.unwrap_or_default(),
            _ => Value::UNDEFINED,
        })
    }

    pub(super) fn loop_method(&mut self, id: usize, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
        let (cursor, given) = (self.cursor(id)?, &arguments.positional);
        Ok(match name {
            "cycle" => cursor.index.checked_rem(given.len()).map(|index| given[index].clone()),
            "changed" => {
                let now = Shape::Tuple.of(given);
                let same = cursor.last.replace(now.clone()).map_or(Ok(false), |last| equal(&last, &now))?;
                Some((!same).into())
            }
            _ => None,
        })
    }

    /// `loop(items)`, in a recursive loop.
    pub(super) fn recurse(&mut self, id: usize, arguments: &Arguments) -> Result<Value> {
        let ([items], cursor) = (arguments.bind(["iterable"])?, self.cursor(id)?);
        let (code, scope, depth) = (cursor.code.clone(), cursor.scope, cursor.depth + 1);
        self.capturing(|machine| machine.repeat(&code, items, scope, depth)).map(|(text, _)| text)
    }
}
