//! The arguments of calls, and the parts of names and rows, as they are written.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName,
};

pub(super) fn arguments(call: &Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &call.args { &list.args } else { &[] }
}

/// The value of an argument that has no name, and is not `*`.
pub(super) fn positional(arg: &FunctionArg) -> Option<&Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = arg { Some(value) } else { None }
}

/// The arguments of an expression that is a call of `function`.
pub(super) fn arguments_of<'e>(written: &'e Expr, function: &str) -> Option<&'e [FunctionArg]> {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = written else { return None };
    name.to_string().eq_ignore_ascii_case(function).then_some(&list.args)
}

/// Like [`arguments_of`], if they are all [`positional`].
pub(super) fn positionals_of<'e>(written: &'e Expr, function: &str) -> Option<Vec<&'e Expr>> {
    arguments_of(written, function)?.iter().map(positional).collect()
}

pub(super) fn only_argument<'e>(written: &'e Expr, function: &str) -> Option<&'e FunctionArgExpr> {
    let Expr::Function(call) = written else { return None };
    let [FunctionArg::Unnamed(only)] = arguments(call) else { return None };
    call.name.0.first()?.as_ident()?.value.eq_ignore_ascii_case(function).then_some(only)
}

pub(super) fn idents(name: &ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

/// The values of a row, or the one value.
pub(super) fn parts(written: &Expr) -> &[Expr] {
    match written {
        Expr::Tuple(parts) => parts,
        Expr::Nested(inner) => parts(inner),
        other => std::slice::from_ref(other),
    }
}
