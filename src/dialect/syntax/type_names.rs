//! DuckDB's types and typed literals that the parser lacks. It does have `struct(...)`, so that stands for the other
//! types that have types in brackets.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{Near, after_brackets, marker, outermost_from, spell};

/// The names of the two fields of the struct that stands for a map.
pub(in crate::dialect) const MAP_FIELDS: [&str; 2] = ["map key", "map value"];

/// Units that the parser would take for an alias, and its own names for them.
const UNITS: &[(&str, &str)] = &[
    ("decades", "decade"),
    ("centuries", "century"),
    ("millennia", "millennium"),
    ("millenniums", "millennium"),
    ("quarters", "quarter"),
];

/// Names that can come before a literal, and that the parser would take for a column with an alias.
const LITERAL_TYPES: &[&str] = &["timestamp_s", "timestamp_ms", "timestamp_us", "timestamp_ns", "timestamptz_ns"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Brackets {
    Cast,
    /// The fields of a type, or the columns of a table.
    Members,
    Other,
}

pub(super) fn rewrite(tokens: &mut Vec<TokenWithSpan>) {
    let (mut open, mut at, mut has_query) = (Vec::new(), 0, false);
    while at < tokens.len() {
        let (near, span) = (Near(tokens, at), tokens[at].span);
        let is_type = at == 0
            || *near.token(-1) == Token::DoubleColon
            || open.last() == Some(&Brackets::Members)
                && matches!(near.token(-1), Token::Word(_))
                && !near.is(-1, &["default"])
            || open.last() == Some(&Brackets::Cast) && near.is(-1, &["as"]);
        match (near.token(0), near.token(1)) {
            (_, Token::LParen) if is_type && near.is(0, &["struct", "row", "map", "tuple"]) => {
                as_struct(tokens, at);
                open.push(Brackets::Members);
                at += 1;
            }
            (Token::LParen, _) if near.is(-1, &["cast", "try_cast"]) => open.push(Brackets::Cast),
            (Token::LParen, _) if open.is_empty() && !has_query && Near(tokens, 0).is(0, &["create"]) => {
                open.push(if near.is(-1, &["as"]) { Brackets::Other } else { Brackets::Members });
            }
            (Token::LParen, _) => open.push(Brackets::Other),
            (Token::RParen, _) => drop(open.pop()),
            (_, Token::SingleQuotedString(_)) if near.is(0, LITERAL_TYPES) => {
                let cast = [spell("cast (", span), vec![tokens[at + 1].clone()], spell("as", span)].concat();
                let written = [cast, vec![tokens[at].clone()], spell(")", span)].concat();
                tokens.splice(at..at + 2, written);
            }
            _ if near.is(0, &["interval"]) => singular_unit(tokens, at + 1),
            // The tokenizer ends a number at an underscore in its exponent.
            (Token::Number(start, _), Token::Word(rest))
                if rest.value.starts_with('_') && span.end == tokens[at + 1].span.start =>
            {
                let number = Token::Number(format!("{start}{}", rest.value), false);
                tokens.splice(at..at + 2, [TokenWithSpan::new(number, span)]);
            }
            _ => has_query |= near.is(0, &["select", "values", "with"]),
        }
        at += 1;
    }
}

/// Renames the type at a place, and names its members if they have no names.
fn as_struct(tokens: &mut Vec<TokenWithSpan>, at: usize) {
    let (near, span) = (Near(tokens, at), tokens[at].span);
    let (is_map, is_named) = (near.is(0, &["map"]), near.is(0, &["struct", "row"]));
    tokens.splice(at..=at, spell("struct", span));
    let mut before = at + 1;
    for place in (0..).take_while(|_| !is_named) {
        let name = match MAP_FIELDS.get(place).filter(|_| is_map) {
            Some(name) => (*name).to_owned(),
            None => crate::dialect::types::tuple_field(place + 1),
        };
        tokens.insert(before + 1, marker(&name, span));
        before = outermost_from(tokens, before + 1, |near| *near.token(0) == Token::Comma);
        if *Near(tokens, before).token(0) != Token::Comma {
            break;
        }
    }
}

fn singular_unit(tokens: &mut [TokenWithSpan], amount: usize) {
    let unit =
        if *Near(tokens, amount).token(0) == Token::LParen { after_brackets(tokens, amount) } else { amount + 1 };
    if let Some((_, singular)) = UNITS.iter().find(|(plural, _)| Near(tokens, unit).is(0, &[*plural])) {
        tokens[unit].token = Token::make_keyword(singular);
    }
}
