//! DuckDB's `pivot` and `unpivot` statements, which the parser lacks, as the clauses of those names that it has.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{self, Tokens, is, items, outermost};

/// Calls that stand among a clause's aggregates for the parts that only the statement has.
pub(in crate::dialect) const USING: &str = "pivot using";
pub(in crate::dialect) const GROUP_BY: &str = "pivot group by";

pub(super) fn spell_out(tokens: &mut Vec<TokenWithSpan>) {
    // Statements are rewritten from the end, so that one within another is already a query.
    for at in (0..tokens.len()).rev().filter(|&at| is(&tokens[at], &["pivot", "unpivot"])).collect::<Vec<_>>() {
        let starts = tokens[..at].last().is_none_or(|last| {
            matches!(last.token, Token::LParen | Token::RParen | Token::SemiColon) || is(last, &["as", "explain"])
        });
        if let Some((length, query)) = starts.then(|| as_query(&tokens[at..])).flatten() {
            tokens.splice(at..at + length, query);
        }
    }
}

/// The length of the statement that the tokens start with, and its query.
fn as_query(tokens: &Tokens) -> Option<(usize, Vec<TokenWithSpan>)> {
    let end = outermost(tokens, |token| token.token == Token::SemiColon || is(token, &["order", "limit"]));
    let (verb, rest) = tokens[..end].split_first()?;
    let (source, rest) = split(rest, "on");
    let opens_query = |token: &TokenWithSpan| token.token == Token::LParen || is(token, &["select", "from", "with"]);
    if rest.is_empty() || source.first()?.token == Token::LParen && !opens_query(source.get(1)?) {
        return None;
    }
    let spell = |text: &str| tokens::spell(text, verb.span);
    let call = |name: &str, args: &Tokens| tokens::call(name, args, verb.span);
    let clause = if is(verb, &["pivot"]) {
        let (rest, group_by) = split(rest, "group");
        let (on, using) = split(rest, "using");
        let mut aggregates: Vec<_> = items(using)
            .map(|item| item.split_at(alias_start(item)))
            .map(|(value, alias)| [&call(USING, value), alias].concat())
            .collect();
        aggregates.extend(using.is_empty().then(|| spell("count ( * )")));
        aggregates.extend(group_by.get(1..).map(|keys| call(GROUP_BY, keys)));
        let on: Vec<_> = items(on).map(|item| [&spell("("), item, &spell(")")].concat()).collect();
        let comma = &spell(",")[..];
        [aggregates.join(comma), spell("for ("), on.join(comma), spell(") in ( any )")].concat()
    } else {
        let (on, into) = split(rest, "into");
        let (name, values) = match into {
            [] => (spell("name"), spell("value")),
            _ => (into.get(1..2)?.to_vec(), [&spell("("), into.get(3..)?, &spell(")")].concat()),
        };
        [values, spell("for"), name, spell("in ("), on.to_vec(), spell(")")].concat()
    };
    Some((
        end,
        [&spell("select * from"), source, std::slice::from_ref(verb), &spell("("), &clause, &spell(")")].concat(),
    ))
}

/// The place of an aggregate's alias, which needs no `as` after a bracket.
fn alias_start(item: &Tokens) -> usize {
    match item {
        [.., before, last]
            if before.token == Token::RParen && matches!(last.token, Token::Word(_)) && !is(last, &["end"]) =>
        {
            item.len() - 1
        }
        _ => outermost(item, |token| is(token, &["as"])),
    }
}

/// What comes before a keyword, and what comes after it.
fn split<'t>(tokens: &'t Tokens, keyword: &str) -> (&'t Tokens, &'t Tokens) {
    let at = outermost(tokens, |token| is(token, &[keyword]));
    (&tokens[..at], tokens.get(at + 1..).unwrap_or_default())
}
