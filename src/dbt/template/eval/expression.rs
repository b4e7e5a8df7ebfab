//! Evaluates expressions.

use minijinja::Value;

use super::{Callee, Machine};
use crate::template::Record;
use crate::template::limits::{spend, spend_bytes, with_stack};
use crate::template::python::operators::{binary, negate, slice};
use crate::template::python::{Arguments, Dict, Given, Shape, entries, filter, has_method, items, test};
use crate::template::syntax::{Argument, Expr, Operator, Term};
use crate::{Error, Result};

impl Machine<'_> {
    pub fn evaluate(&mut self, expr: &Expr) -> Result<Value> {
        let value = spend(1).and_then(|()| with_stack(|| self.term(&expr.term)));
        value.map_err(|error| self.place(error, expr.at))
    }

    fn term(&mut self, term: &Term) -> Result<Value> {
        match term {
            Term::Constant(value) => Ok(value.clone()),
            Term::Name(name) => self.local(name).cloned().map_or_else(|| self.global(name), Ok),
            Term::Attribute(owner, name) => {
                let owner = self.owner(owner)?;
                let found = self.member(&owner, &name.into())?;
                let is_method = found.is_undefined() && has_method(&owner, name);
                Ok(if is_method { Callee::Method(owner, name.clone()).into() } else { found })
            }
            Term::Item(owner, key) => {
                let (owner, key) = (self.owner(owner)?, self.evaluate(key)?);
                self.member(&owner, &key)
            }
            Term::Slice(owner, [start, stop, step]) => {
                let owner = self.owner(owner)?;
                let bounds = [self.optional(start)?, self.optional(stop)?, self.optional(step)?];
                if owner.is_undefined() { Ok(owner) } else { slice(&owner, &bounds) }
            }
            Term::Not(operand) => Ok((!self.evaluate(operand)?.is_true()).into()),
            Term::Negate(operand) => negate(&self.evaluate(operand)?),
            Term::Binary(operator @ (Operator::And | Operator::Or), left, right) => {
                let left = self.evaluate(left)?;
                if left.is_true() == matches!(operator, Operator::Or) { Ok(left) } else { self.evaluate(right) }
            }
            Term::Binary(operator, left, right) => {
                let values = [self.evaluate(left)?, self.evaluate(right)?];
                self.operate(*operator, &values[0], &values[1]).map_err(|error| {
                    let unset = values.iter().zip([left, right]).find(|(value, _)| value.is_undefined());
                    unset.map_or(error, |(_, expr)| self.undefined(expr))
                })
            }
            Term::Chain(first, links) => {
                let mut left = self.evaluate(first)?;
                for (operator, negated, right) in links {
                    let right = self.evaluate(right)?;
                    if self.operate(*operator, &left, &right)?.is_true() == *negated {
                        return Ok(false.into());
                    }
                    left = right;
                }
                Ok(true.into())
            }
            Term::Conditional(test, then, otherwise) => match self.evaluate(test)?.is_true() {
                true => self.evaluate(then),
                false => self.optional(otherwise),
            },
            Term::Filter(name, input, arguments) => filter(name, &self.optional(input)?, &self.arguments(arguments)?),
            Term::Test(name, input, arguments) => {
                test(name, &self.evaluate(input)?, &self.arguments(arguments)?).map(Value::from)
            }
            Term::Call(callee, arguments) => self.call_expression(callee, arguments, None),
            Term::List(items) => Ok(Shape::List.of(self.all(items)?)),
            Term::Tuple(items) => Ok(Shape::Tuple.of(self.all(items)?)),
            Term::Dict(pairs) => {
                let pairs = pairs.iter().map(|(key, item)| Ok((self.evaluate(key)?, self.evaluate(item)?)));
                Dict::checked(pairs.collect::<Result<_>>()?)
            }
        }
    }

    fn operate(&mut self, operator: Operator, left: &Value, right: &Value) -> Result<Value> {
        match (operator, right.downcast_object_ref::<Callee>()) {
            (Operator::In, Some(_)) => Ok((!self.member(right, left)?.is_undefined()).into()),
            _ => binary(operator, left, right),
        }
    }

    fn optional(&mut self, expr: &Option<Expr>) -> Result<Value> {
        expr.as_ref().map_or(Ok(Value::UNDEFINED), |expr| self.evaluate(expr))
    }

    fn all(&mut self, exprs: &[Expr]) -> Result<Vec<Value>> {
        exprs.iter().map(|expr| self.evaluate(expr)).collect()
    }

    /// A value to look into or to call. As in dbt, it may be undefined only while the project is being parsed.
    pub(super) fn owner(&mut self, expr: &Expr) -> Result<Value> {
        let value = self.evaluate(expr)?;
        if value.is_undefined() && !self.session.is_parsing() { Err(self.undefined(expr)) } else { Ok(value) }
    }

    pub(super) fn undefined(&self, expr: &Expr) -> Error {
        let Some(name) = expr.spelling().filter(|_| !self.file.holds_secrets) else {
            return Error::query("this Jinja uses a value that is not defined");
        };
        let error = Error::query(format!("`{name}` is not defined"));
        let error = error.with_hint("check its spelling; if it is a package's, run `incx deps`");
        let known = self.known_names();
        let locals = self.scopes.iter().flat_map(|scope| &scope.names).map(|(name, _)| &**name);
        error.with_suggestion(&name, known.iter().map(String::as_str).chain(locals).filter(|known| *known != name))
    }

    /// `owner.key` or `owner[key]`.
    pub fn member(&mut self, owner: &Value, key: &Value) -> Result<Value> {
        match (owner.downcast_object_ref::<Callee>(), key.as_str()) {
            (Some(Callee::Loop(id)), Some(name)) => self.loop_attribute(*id, name),
            (Some(Callee::Package(package)), Some(name)) => Ok(self.package_member(package, name)),
            (Some(Callee::Function(path)), Some(name)) => self.function_member(path, name),
            _ => {
                spend_bytes(owner.as_str().map_or(0, str::len))?;
                match owner.get_item(key).ok().filter(|found| !found.is_undefined()) {
                    Some(found) => Ok(found),
                    None => Record::check_absent(owner, key).map(|()| Value::UNDEFINED),
                }
            }
        }
    }

    pub(super) fn arguments(&mut self, written: &[Argument]) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        for argument in written {
            match argument {
                Argument::Positional(expr) => arguments.positional.push(self.evaluate(expr)?),
                Argument::Named(name, expr) => arguments.named.push((name.clone(), self.evaluate(expr)?)),
                Argument::Spread(expr) => arguments.positional.extend(items(&self.evaluate(expr)?)?),
                Argument::SpreadNamed(expr) => {
                    for (name, value) in entries(&self.evaluate(expr)?)? {
                        arguments.named.push((name.string()?.into(), value));
                    }
                }
            }
        }
        Ok(arguments)
    }

    /// Applies a chain of filters to the text of a block.
    pub(super) fn filter_block(&mut self, chain: &Expr, text: Value) -> Result<Value> {
        let Term::Filter(name, earlier, arguments) = &*chain.term else { return Ok(text) };
        let input =
            earlier.as_ref().map_or(Ok(text.clone()), |earlier| with_stack(|| self.filter_block(earlier, text)))?;
        filter(name, &input, &self.arguments(arguments)?).map_err(|error| self.place(error, chain.at))
    }
}
