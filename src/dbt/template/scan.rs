//! Reads Jinja without running it.

use std::ops::Range;
use std::sync::Arc;

use super::parser::tokenize;
use super::syntax::Token::{Str, Symbol, Word};
use super::{Excerpt, Reference, SourceFile};
use crate::{Error, Result};

/// A top-level `{% keyword name ... %} ... {% endkeyword %}`.
pub(crate) struct Block<'a> {
    pub keyword: &'a str,
    pub name: &'a str,
    /// What follows the name in the opening tag.
    pub arguments: &'a str,
    /// From the name to the closing tag's keyword.
    pub definition: Excerpt,
    /// From the start of the opening tag to the end of the closing one.
    pub whole: Range<usize>,
    /// What lies between the two tags.
    pub body: Excerpt,
}

/// Splits a file into its blocks of the given keywords. As in dbt, text between blocks means nothing, and since no
/// block is parsed here, a fault in one cannot stop the others from being used.
pub(crate) fn blocks<'a>(file: &'a Arc<SourceFile>, keywords: &[&str]) -> Result<Vec<Block<'a>>> {
    let text = &*file.text;
    let excerpt = |range| Excerpt { file: file.clone(), range };
    let mut tags = Tags { text, next: 0 };
    let mut blocks = Vec::new();
    while let Some(open) = tags.find(|tag| keywords.contains(&&text[tag.keyword.clone()])) {
        let keyword = &text[open.keyword.clone()];
        let name = word_at(text, open.keyword.end);
        let fault = |message| Error::project(message).at(file.at(open.whole.start).location());
        if name.is_empty() {
            return Err(fault(format!("this `{keyword}` block has no name")));
        }
        let mut depth = 1;
        let close = tags.find(|tag| {
            let word = &text[tag.keyword.clone()];
            depth += i32::from(word == keyword) - i32::from(word.strip_prefix("end") == Some(keyword));
            depth == 0
        });
        let close = close.ok_or_else(|| fault(format!("this `{keyword}` block has no `{{% end{keyword} %}}`")))?;
        blocks.push(Block {
            keyword,
            name: &text[name.clone()],
            arguments: &text[name.end..open.whole.end],
            definition: excerpt(name.start..close.keyword.start),
            whole: open.whole.start..close.whole.end,
            body: excerpt(open.whole.end..close.whole.start),
        });
    }
    Ok(blocks)
}

struct Tag {
    whole: Range<usize>,
    keyword: Range<usize>,
}

/// The `{% ... %}` tags of a text that are outside comments, expressions and `raw` blocks.
struct Tags<'a> {
    text: &'a str,
    next: usize,
}

impl Iterator for Tags<'_> {
    type Item = Tag;

    fn next(&mut self) -> Option<Tag> {
        let mut in_raw = false;
        loop {
            let start = self.next + self.text[self.next..].find('{')?;
            self.next = start + 1;
            match self.text.as_bytes().get(start + 1)? {
                b'#' if !in_raw => self.next = self.text[start..].find("#}").map_or(self.next, |at| start + at + 2),
                b'{' if !in_raw => self.next = find_unquoted(self.text, start, b"}}").map_or(self.next, |at| at + 2),
                b'%' => {
                    let control = usize::from(self.text[start + 2..].starts_with(['-', '+']));
                    let keyword = word_at(self.text, start + 2 + control);
                    match (&self.text[keyword.clone()], in_raw) {
                        ("raw", false) | ("endraw", true) => in_raw = !in_raw,
                        (_, true) => {}
                        (_, false) => {
                            self.next =
                                find_unquoted(self.text, keyword.end, b"%}").map_or(self.text.len(), |at| at + 2);
                            return Some(Tag { whole: start..self.next, keyword });
                        }
                    }
                }
                _ => {}
            }
        }
    }
}

fn word_at(text: &str, offset: usize) -> Range<usize> {
    let word = text[offset..].trim_start();
    let rest = word.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    text.len() - word.len()..text.len() - rest.len()
}

fn find_unquoted(text: &str, from: usize, closing: &[u8]) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut quote) = (from, None);
    while let Some(&byte) = bytes.get(at) {
        match quote {
            None if bytes[at..].starts_with(closing) => return Some(at),
            None if matches!(byte, b'\'' | b'"') => quote = Some(byte),
            Some(_) if byte == b'\\' => at += 1,
            Some(open) if byte == open => quote = None,
            _ => {}
        }
        at += 1;
    }
    None
}

/// A call of a plain name, as it is written.
pub(crate) struct Call<'a> {
    pub name: &'a str,
    /// Where the name is in the file.
    pub offset: usize,
    /// The arguments that are string literals.
    strings: Vec<&'a str>,
    /// The names of the keyword arguments, and where they are in the file.
    pub keywords: Vec<(&'a str, usize)>,
}

impl Call<'_> {
    /// What the call refers to, if it is a `ref` or a `source` with literal arguments.
    pub fn reference(&self) -> Option<Reference> {
        Reference::from_call(self.name, &self.strings)
    }
}

/// The calls in a template, whether or not they would run, up to its first lexical error.
pub(crate) fn calls(excerpt: &Excerpt) -> Vec<Call<'_>> {
    let tokens: Vec<_> = tokenize(excerpt.text()).collect();
    let mut calls = Vec::<Call>::new();
    // For each open bracket, the call whose arguments it holds.
    let mut open = Vec::<Option<usize>>::new();
    for window in tokens.windows(3) {
        let [(before, span), (token, _), (after, _)] = window else { continue };
        let offset = excerpt.range.start + span.start;
        let innermost = open.last().copied().flatten().map(|index| &mut calls[index]);
        match (before, token, after, innermost) {
            (Word(name), Symbol("("), ..) => {
                open.push(Some(calls.len()));
                calls.push(Call { name, offset, strings: Vec::new(), keywords: Vec::new() });
            }
            (_, Symbol("(" | "[" | "{"), ..) => open.push(None),
            (_, Symbol(")" | "]" | "}"), ..) => {
                open.pop();
            }
            (Word(name), Symbol("="), _, Some(call)) => call.keywords.push((name, offset)),
            (Symbol("(" | ","), Str(text), Symbol(")" | ","), Some(call)) => call.strings.push(text),
            _ => {}
        }
    }
    calls
}

/// The `dbt.ref("x")` and `dbt.source("x", "y")` calls of a Python model.
pub(crate) fn references_in_code(code: &str) -> Vec<Reference> {
    let references = code.split("dbt.").skip(1).filter_map(|rest| {
        let (function, arguments) = rest.split_once(')')?.0.split_once('(')?;
        let names: Vec<_> = arguments.split(',').map(|name| name.trim().trim_matches(['"', '\''])).collect();
        Reference::from_call(function, &names)
    });
    references.collect()
}
