//! Calls whose arguments are more than values: lambdas, names, `*`, and `unnest`.

use arrow::datatypes::DataType::{self, Boolean, Int64, List, Struct, UInt64};
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{Expr, Operator, ident};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, LambdaFunction};
use itertools::Itertools;

use super::Binder;
use super::arguments::{arguments, arguments_of, idents, positional};
use super::rows::row_number;
use super::scope::{Input, Output, Scope, same_name};
use super::select_list::default_name;
use super::table_function::SEQUENCE;
use super::unnest::flattened;
use crate::dialect::declared::is_enum;
use crate::dialect::functions::nested::list::{as_list, keep};
use crate::dialect::functions::nested::object::object_key;
use crate::dialect::kernels::nested::lambda::{Body, Reduce, Try};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::unify::column_type;
use crate::dialect::refusal::{excerpt, refuse_if, unsupported};
use crate::dialect::syntax::LambdaUse;
use crate::dialect::types::{JSON, TEXT, describe, digits, list_of};
use crate::{Error, Result};
use incx_storage::format::Dialect::{DuckDb, Snowflake};

/// A call's name, its arguments, and the value before it if it is written as a method.
struct Written<'a> {
    name: &'a str,
    receiver: Option<Typed>,
    args: &'a [FunctionArg],
}

impl Binder<'_> {
    /// Binds a call whose arguments are more than values. `None` for an ordinary function.
    pub(super) fn special_call(
        &self,
        name: &str,
        receiver: Option<&Typed>,
        call: &ast::Function,
        scope: &Scope,
    ) -> Result<Option<Typed>> {
        if let Some(value) = self.framed_call(receiver, call, scope)? {
            return Ok(Some(value));
        }
        let args = arguments(call);
        let written = Written { name, receiver: receiver.cloned(), args };
        let value = match (self.dialect, name, LambdaUse::of(name)) {
            (DuckDb, _, Some(usage)) | (Snowflake, "transform" | "filter" | "reduce", Some(usage)) => {
                self.with_lambda(written, usage, scope)?
            }
            (DuckDb, "struct_pack" | "struct_insert" | "struct_update", _) => self.pack(written, scope)?,
            (DuckDb, "unnest" | "unlist" | "generate_subscripts", _) => self.unnest_call(written, scope)?,
            (DuckDb, "try", _) => self.attempt(written, scope)?,
            (DuckDb, "switch", _) if receiver.is_none() => self.switch(args, scope)?,
            (DuckDb, "invoke", _) => self.invoke(args, scope)?,
            (DuckDb, "array", _) => match &call.args {
                FunctionArguments::Subquery(query) => self.list_subquery(query, scope)?,
                _ => return Ok(None),
            },
            (_, "current_database", _) | (DuckDb, "current_catalog", _) if args.is_empty() => {
                self.current_name(self.namespace.map(|(database, _)| database))
            }
            (_, "current_schema", _) if args.is_empty() => self.current_name(self.namespace.map(|(_, schema)| schema)),
            (Snowflake, "identifier", _) => self.identifier(call, scope)?,
            (Snowflake, "seq1" | "seq2" | "seq4" | "seq8", _) if args.is_empty() => sequence(name, scope),
            _ => return Ok(None),
        };
        let has_clauses = matches!(&call.args, FunctionArguments::List(list) if !list.clauses.is_empty() || list.duplicate_treatment.is_some());
        let has_clauses = has_clauses || call.over.is_some() || call.filter.is_some() || !call.within_group.is_empty();
        refuse_if(has_clauses, format!("an aggregate's clauses in `{name}`"))?;
        Ok(Some(value))
    }

    /// `switch(value, map {key: result}, default)`, which is a `case`.
    fn switch(&self, args: &[FunctionArg], scope: &Scope) -> Result<Typed> {
        let (value, map, default) = match args.iter().map(positional).collect_vec()[..] {
            [Some(value), Some(ast::Expr::Map(map))] => (value, map, None),
            [Some(value), Some(ast::Expr::Map(map)), default @ Some(_)] => (value, map, default),
            _ => return Err(Error::query("`switch` takes a value, `map {key: result}` and perhaps a default")),
        };
        refuse_if(map.entries.is_empty(), "`switch` with an empty map")?;
        let branch =
            |entry: &ast::MapEntry| ast::CaseWhen { condition: *entry.key.clone(), result: *entry.value.clone() };
        self.case(Some(value), &map.entries.iter().map(branch).collect_vec(), default, scope)
    }

    /// The arguments that a `*` stands for in Snowflake's `object_construct`, `array_construct` or `count`.
    pub(super) fn starred(&self, name: &str, arg: &FunctionArgExpr, scope: &Scope) -> Result<Vec<Typed>> {
        let (has_keys, written) = (name.starts_with("object_"), self.written.to_string());
        let mut args = Vec::new();
        for column in self.star_argument(arg, scope)? {
            args.extend(has_keys.then(|| object_key(&column.name, &written)).transpose()?);
            args.push(column.value);
        }
        Ok(args)
    }

    /// Snowflake keeps names in upper case.
    pub(super) fn current_name(&self, name: Option<&String>) -> Typed {
        match name {
            Some(name) if self.dialect == Snowflake => Typed::text(&name.to_uppercase()),
            Some(name) => Typed::text(name),
            None => Typed::null().plain_cast(&TEXT),
        }
    }

    /// The first argument, and the others.
    fn first_argument<'w>(&self, call: Written<'w>, scope: &Scope) -> Result<(Typed, &'w [FunctionArg])> {
        match (call.receiver, call.args) {
            (Some(first), rest) => Ok((first, rest)),
            (None, [FunctionArg::Unnamed(FunctionArgExpr::Expr(first)), rest @ ..]) => {
                Ok((self.expr(first, scope)?, rest))
            }
            _ => Err(Error::query(format!("`{}` takes a value first", call.name))),
        }
    }

    fn with_lambda(&self, call: Written, usage: LambdaUse, scope: &Scope) -> Result<Typed> {
        let wrong = Error::query(format!("`{}` takes a list and a lambda, such as `lambda x: x + 1`", call.name));
        let (list, rest) = self.first_argument(call, scope)?;
        let list = if self.dialect == DuckDb {
            as_list(list)?
        } else {
            list.cast(&JSON, Snowflake)?.cast(&list_of(JSON), Snowflake)?
        };
        let lambda = match (&rest.iter().map(positional).collect_vec()[..], usage, self.dialect) {
            (_, LambdaUse::Reduce, Snowflake) => {
                return Err(unsupported("`reduce`").with_hint("use `flatten` and an aggregate"));
            }
            ([Some(ast::Expr::Lambda(lambda))], LambdaUse::Reduce, _) => return self.reduce(list, lambda, None, scope),
            ([Some(ast::Expr::Lambda(lambda)), Some(initial)], LambdaUse::Reduce, _) => {
                return self.reduce(list, lambda, Some(self.expr(initial, scope)?), scope);
            }
            ([Some(ast::Expr::Lambda(lambda))], ..) => lambda,
            _ => return Err(wrong),
        };
        let parameters = [list.item_type(), Int64].map(|data_type| Typed::new(ident(self.make_up("item")), data_type));
        let body = self.lambda_body(lambda, &parameters, scope)?;
        let parameters = parameters.map(|parameter| parameter.expr);
        let result = match usage {
            LambdaUse::Filter => keep(list.clone(), list.transform(body.cast(&Boolean, self.dialect)?, &parameters)?),
            _ => list.transform(body, &parameters)?,
        };
        if self.dialect == Snowflake { result.cast(&JSON, Snowflake) } else { Ok(result) }
    }

    /// `list_reduce`. Its accumulator has a type that holds both the start and the lambda's result.
    fn reduce(&self, list: Typed, lambda: &LambdaFunction, initial: Option<Typed>, scope: &Scope) -> Result<Typed> {
        let starts_with_item = initial.is_none();
        let start = initial.map_or_else(|| self.apply("list_first", vec![list.clone()]), Ok)?;
        let names = ["total", "item", "place"].map(|kind| ident(self.make_up(kind)));
        let bind = |total: &DataType| {
            let types = [total.clone(), list.item_type(), Int64];
            let parameters = names.iter().zip(types).map(|(name, data_type)| Typed::new(name.clone(), data_type));
            self.lambda_body(lambda, &parameters.collect_vec(), scope)
        };
        let mut returns = if start.data_type.is_null() { list.item_type() } else { start.data_type.clone() };
        let mut body = bind(&returns)?;
        if body.data_type != returns {
            returns = column_type(&returns, &body.data_type, DuckDb)?;
            body = bind(&returns)?;
        }
        let keeps_places =
            digits(&returns).zip(digits(&body.data_type)).is_some_and(|((_, own), (_, given))| given <= own);
        if !keeps_places && column_type(&returns, &body.data_type, DuckDb)? != returns {
            let (given, own) = (describe(&body.data_type), describe(&returns));
            return Err(unsupported(format!("reducing a list of {own} to {given}"))
                .with_hint("cast the list, or the lambda's result"));
        }
        let (body, mut captured) = Body::close(vec![body.cast(&returns, DuckDb)?.expr], &names)?;
        captured.insert(0, start.cast(&returns, DuckDb)?.expr);
        Ok(Typed::kernel(Reduce { body, starts_with_item }, list.followed_by(captured), returns))
    }

    pub(super) fn lambda_body(&self, lambda: &LambdaFunction, values: &[Typed], scope: &Scope) -> Result<Typed> {
        let most = if self.dialect == DuckDb { values.len() } else { 1 };
        refuse_if(lambda.params.len() > most, "a lambda with this many parameters")?;
        let mut parameters = scope.parameters.to_vec();
        for (written, value) in lambda.params.iter().zip(values) {
            let value = match &written.data_type {
                Some(data_type) => self.cast_to(value.clone(), data_type, false)?,
                None => value.clone(),
            };
            parameters.push(Output { name: written.name.value.clone(), value });
        }
        self.expr(&lambda.body, &Scope { parameters: &parameters, ..*scope })
    }

    /// `try(value)`. A literal's cast fails while it is bound, so a cast is bound as `try_cast`.
    fn attempt(&self, call: Written, scope: &Scope) -> Result<Typed> {
        let (None, [FunctionArg::Unnamed(FunctionArgExpr::Expr(written))]) = (call.receiver, call.args) else {
            return Err(Error::query("`try` takes one value"));
        };
        let value = match written {
            ast::Expr::Cast { expr, data_type, .. } if !data_type.to_string().contains(['[', '(']) => {
                self.cast_to(self.expr(expr, scope)?, data_type, true)?
            }
            other => self.expr(other, scope)?,
        };
        let (body, captured) = Body::close(vec![value.expr], &[ident(self.make_up("item"))])?;
        Ok(Typed::kernel(Try(body), Typed::literal(true).followed_by(captured), value.data_type))
    }

    /// `invoke(lambda, arguments...)`.
    fn invoke(&self, args: &[FunctionArg], scope: &Scope) -> Result<Typed> {
        match args.iter().map(positional).collect::<Option<Vec<_>>>().as_deref() {
            Some([ast::Expr::Lambda(lambda), values @ ..]) if lambda.params.len() == values.len() => {
                let values = self.exprs(values.iter().copied(), scope)?;
                refuse_if(values.iter().any(|value| value.expr.is_volatile()), "a random argument of `invoke`")?;
                self.lambda_body(lambda, &values, scope)
            }
            _ => Err(Error::query("`invoke` takes a lambda, and a value for each of its parameters")),
        }
    }

    /// A struct of named arguments, which may add to those of another, or replace them.
    fn pack(&self, call: Written, scope: &Scope) -> Result<Typed> {
        let (name, mut members, mut args) = (call.name, Vec::new(), call.args);
        if name != "struct_pack" {
            let (first, rest) = self.first_argument(call, scope)?;
            if !matches!(first.data_type, Struct(_)) {
                return Err(Error::query(format!("`{name}` takes a struct first")));
            }
            (members, args) = (first.fields(), rest);
        }
        for arg in args {
            let (field, value) = match arg {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => (name.value.clone(), value),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(
                    column @ (ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_)),
                )) => (default_name(column), column),
                other => {
                    let error = Error::query(format!("{} needs a name", excerpt(other)));
                    return Err(error.with_hint("write `name := value`"));
                }
            };
            let value = self.expr(value, scope)?;
            match members.iter_mut().find(|(own, _)| name == "struct_update" && same_name(own, &field)) {
                Some(member) => *member = (field, value),
                None => members.push((field, value)),
            }
        }
        Typed::structure(members, None)
    }

    fn unnest_call(&self, call: Written, scope: &Scope) -> Result<Typed> {
        let name = call.name;
        let (value, rest) = self.first_argument(call, scope)?;
        if name == "generate_subscripts" {
            refuse_if(rest.iter().map(ToString::to_string).ne(["1"]), "a dimension other than 1")?;
            let length = self.apply("array_length", vec![value])?;
            return Ok(unnested(self.apply("generate_series", vec![Typed::literal(1_i64), length])?));
        }
        match self.unnest_levels(value, rest, scope)? {
            (value, 0) => Ok(value),
            _ => Err(Error::query("a struct can only be unnested as a whole item of a select list")),
        }
    }

    /// The items of a list, to the depth that the options ask for, and the levels of struct that are still to be spread.
    fn unnest_levels(&self, mut value: Typed, options: &[FunctionArg], scope: &Scope) -> Result<(Typed, usize)> {
        let mut depth = 1;
        for option in options {
            let refusal = || unsupported(format!("the argument {} of `unnest`", excerpt(option)));
            let FunctionArg::Named { name, arg: FunctionArgExpr::Expr(setting), .. } = option else {
                return Err(refusal());
            };
            let setting = self.expr(setting, scope)?;
            depth = match (name.value.to_lowercase().as_str(), setting.as_integer()) {
                ("recursive", _) if setting == Typed::literal(true) && depth == 1 => usize::MAX,
                ("recursive", _) if [true, false].map(Typed::literal).contains(&setting) => depth,
                ("max_depth", Some(most @ 1..)) => most as usize,
                _ => return Err(refusal()),
            };
        }
        if !has_fields(&value) {
            value = as_list(value)?;
            while depth > 1 && matches!(value.item_type(), List(_)) {
                (value, depth) = (flattened(self.apply("flatten", vec![value])?), depth - 1);
            }
            (value, depth) = (unnested(value), depth - 1);
        }
        let is_struct = has_fields(&value);
        Ok((value, if is_struct { depth } else { 0 }))
    }

    /// The columns that DuckDB makes of a struct, with `unnest` or `.*`. `None` for any other item.
    pub(super) fn spread(&self, item: &ast::SelectItem, scope: &Scope) -> Result<Option<Vec<Output>>> {
        use ast::SelectItem::{ExprWithAlias, QualifiedWildcard, UnnamedExpr};
        let (value, depth) = match item {
            _ if self.dialect != DuckDb => return Ok(None),
            UnnamedExpr(expr) | ExprWithAlias { expr, .. } => {
                let Some(args) = arguments_of(expr, "unnest") else { return Ok(None) };
                let (value, rest) = self.first_argument(Written { name: "unnest", receiver: None, args }, scope)?;
                self.unnest_levels(value, rest, scope)?
            }
            QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                let parts = idents(name);
                let is_table = scope.inputs.iter().any(|input| input.is_in(&parts));
                let Some(value) = self.column(&parts, scope).ok().filter(|_| !is_table) else { return Ok(None) };
                let input = |(name, value)| Input { table: [].into(), name, value, replaced: false };
                let inputs = value.fields().into_iter().map(input).collect_vec();
                return (!inputs.is_empty())
                    .then(|| self.star(&[], options, &Scope { inputs: &inputs, ..*scope }))
                    .transpose();
            }
            _ => return Ok(None),
        };
        Ok((depth > 0).then(|| leaves(&value, depth)))
    }
}

/// An expression that stands for each item of a list, until the select list is computed.
fn unnested(list: Typed) -> Typed {
    Typed::new(Expr::Unnest(Unnest::new(list.expr.clone())), list.item_type())
}

fn has_fields(value: &Typed) -> bool {
    matches!(value.data_type, Struct(_)) && !is_enum(&value.data_type)
}

fn leaves(value: &Typed, depth: usize) -> Vec<Output> {
    let spread = |(name, value): (String, Typed)| match value.data_type {
        Struct(_) if depth > 1 && has_fields(&value) => leaves(&value, depth - 1),
        _ => vec![Output { name, value }],
    };
    value.fields().into_iter().flat_map(spread).collect()
}

/// `seq4()` and its kin count rows from 0, and start again where their width ends.
fn sequence(name: &str, scope: &Scope) -> Typed {
    let count = match scope.inputs {
        [generated] if generated.name == SEQUENCE => generated.value.clone(),
        _ => {
            let number = Typed::new(row_number(Vec::new(), Vec::new()), UInt64).canonical();
            number.operate(Operator::Minus, Typed::literal(1_i64), Int64)
        }
    };
    match name {
        "seq1" => count.operate(Operator::Modulo, Typed::literal(1_i64 << 7), Int64),
        "seq2" => count.operate(Operator::Modulo, Typed::literal(1_i64 << 15), Int64),
        "seq4" => count.operate(Operator::Modulo, Typed::literal(1_i64 << 31), Int64),
        _ => count,
    }
}
