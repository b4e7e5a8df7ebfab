//! DuckDB's text form of a nested value, such as `[1, 'a, b', NULL]`, `{a: 1}` or `{k=v}`, read as the text of each part.

use std::iter::Peekable;
use std::str::Chars;

use crate::Error;
use crate::dialect::kernels::per_row::Cell;
use incx_storage::format::find_name;

/// The kind of nested value that a text is read as.
#[derive(Debug)]
pub(in crate::dialect) enum NestedType {
    List,
    /// Read as a list of keys and values.
    Map,
    /// With the names of its fields.
    Struct(Vec<String>),
}

/// A part without its quotes, or `None` for NULL.
type Part = Option<String>;

impl NestedType {
    /// Malformed text is an error, or NULL with `or_null`.
    pub(in crate::dialect) fn read(&self, text: &str, or_null: bool) -> Option<Cell<'static>> {
        let cells = |parts: Vec<Part>| Cell::several(parts.into_iter().map(|part| Cell::text(part?)));
        let mut reader = Reader(text.trim_ascii().chars().peekable());
        let (read, kind) = match self {
            Self::List => (reader.items('[', ']').and_then(cells), "list"),
            Self::Map => (reader.entries().and_then(|entries| Cell::several(entries.into_iter().map(cells))), "map"),
            Self::Struct(names) => (reader.fields(names).and_then(cells), "struct"),
        };
        match read.filter(|_| reader.0.peek().is_none()) {
            None if !or_null => Cell::fail(Error::data(format!("cannot read '{text:.100}' as a {kind}"))),
            read => read,
        }
    }
}

struct Reader<'a>(Peekable<Chars<'a>>);

impl Reader<'_> {
    fn skip_spaces(&mut self) {
        while self.0.next_if(char::is_ascii_whitespace).is_some() {}
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.skip_spaces();
        self.0.next_if_eq(&wanted).is_some()
    }

    fn items(&mut self, open: char, close: char) -> Option<Vec<Part>> {
        self.eat(open).then_some(())?;
        let mut items = Vec::new();
        // A comma at the end is followed by an empty item only in a list.
        while (close == ']' && !items.is_empty()) || !self.eat(close) {
            items.push(self.part(&[',', close], true)?);
            if self.0.next()? == close {
                break;
            }
        }
        Some(items)
    }

    /// Pairs in braces, with `between` after each key.
    fn pairs(&mut self, between: char) -> Option<Vec<Vec<Part>>> {
        self.eat('{').then_some(())?;
        let mut pairs = Vec::new();
        while !self.eat('}') {
            let key = self.part(&[between], between == '=')?;
            self.0.next();
            pairs.push(vec![key, self.part(&[',', '}'], true)?]);
            if self.0.next()? == '}' {
                break;
            }
        }
        Some(pairs)
    }

    fn entries(&mut self) -> Option<Vec<Vec<Part>>> {
        self.pairs('=').filter(|entries| entries.iter().all(|entry| entry[0].is_some()))
    }

    fn fields(&mut self, names: &[String]) -> Option<Vec<Part>> {
        let mut fields = vec![None; names.len()];
        if self.0.peek() == Some(&'(') {
            for (place, value) in self.items('(', ')')?.into_iter().enumerate() {
                *fields.get_mut(place)? = value;
            }
            return Some(fields);
        }
        for mut pair in self.pairs(':')? {
            let place = find_name(names.iter().map(String::as_str), pair[0].as_deref()?)?;
            fields[place] = pair.pop()?;
        }
        Some(fields)
    }

    /// The part that comes before one of `ends`. If it `nests`, the quotes within its brackets are left for the cast
    /// that reads them.
    fn part(&mut self, ends: &[char], nests: bool) -> Option<Part> {
        self.skip_spaces();
        let (mut text, mut length, mut is_quoted, mut open) = (String::new(), 0, false, Vec::new());
        while !(open.is_empty() && ends.contains(self.0.peek()?)) {
            let c = self.0.next()?;
            match c {
                '\\' if matches!(self.0.peek(), Some('\'' | '"')) => text.extend(self.0.next()),
                '\'' | '"' => {
                    self.quoted(c, !open.is_empty(), &mut text)?;
                    is_quoted = true;
                }
                _ => text.push(c),
            }
            match c {
                '[' if nests => open.push(']'),
                '{' if nests => open.push('}'),
                '(' if nests => open.push(')'),
                _ => drop(open.pop_if(|close| *close == c)),
            }
            length = if c.is_ascii_whitespace() { length } else { text.len() };
        }
        text.truncate(length);
        Some((is_quoted || !text.eq_ignore_ascii_case("null")).then_some(text))
    }

    /// Adds the text before the closing quote.
    fn quoted(&mut self, quote: char, keeps_marks: bool, text: &mut String) -> Option<()> {
        text.extend(keeps_marks.then_some(quote));
        loop {
            let c = self.0.next()?;
            text.extend((keeps_marks || (c != quote && c != '\\')).then_some(c));
            match c {
                '\\' => text.push(self.0.next()?),
                _ if c == quote => return Some(()),
                _ => {}
            }
        }
    }
}
