//! Keys such as `landing//x.txt` or `Icon\r`, which a bucket allows and a store's path cannot hold. One of them would fail its
//! whole listing, so each part at fault is marked there. Such a file is an error only for a source that matches it.

use bytes::Bytes;
use itertools::Itertools;
use object_store::client::HttpRequest;
use object_store::path::Path;

/// Unicode keeps this character for a program's own use.
const MARK: char = '\u{fdd0}';

pub fn is_listing(request: &HttpRequest) -> bool {
    request.uri().query().is_some_and(|query| query.split('&').any(|pair| matches!(pair, "list-type=2" | "comp=list")))
}

/// A page of a listing, in which every key is a valid path.
pub fn mark(page: Bytes) -> Bytes {
    let Some(text) =
        str::from_utf8(&page).ok().filter(|text| ["//", "/.", ">.", "&#"].iter().any(|odd| text.contains(odd)))
    else {
        return page;
    };
    let marked = text.split('<').map(|element| match element.split_once('>') {
        Some((tag @ ("Key" | "Prefix" | "Name"), key)) if !key.is_empty() => {
            let (inner, end) = key.strip_suffix('/').map_or((key, ""), |inner| (inner, "/"));
            let part = |part: &str| if matches!(part, "" | "." | "..") { format!("{MARK}{part}") } else { part.into() };
            format!("{tag}>{}{end}", without_controls(&inner.split('/').map(part).join("/")))
        }
        _ => element.to_owned(),
    });
    marked.collect_vec().join("<").into()
}

/// XML spells a control character as `&#13;` or `&#xD;`.
fn without_controls(key: &str) -> String {
    let mut parts = key.split("&#");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |so_far, part| {
        let code = part.split(';').next().unwrap_or_default();
        let code = code.strip_prefix('x').map_or_else(|| code.parse(), |hex| u8::from_str_radix(hex, 16));
        match code.is_ok_and(|code| code.is_ascii_control()) {
            true => format!("{so_far}{MARK}#{part}"),
            false => format!("{so_far}&#{part}"),
        }
    })
}

/// The key that a listed path stands for, if it was marked.
pub fn original(path: &Path) -> Option<String> {
    path.as_ref().contains(MARK).then(|| path.as_ref().replace(MARK, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_becomes_a_path_that_remembers_it() {
        for key in ["landing//x.txt", "a/./b", "../a", "a///b"] {
            let page = mark(format!("<List xmlns=\"http://s3/\"><Key>{key}</Key></List>").into());
            let marked = str::from_utf8(&page).unwrap().split(['<', '>']).nth(4).unwrap();
            assert_eq!(original(&Path::parse(marked).unwrap()).as_deref(), Some(key));
        }
        assert_eq!(without_controls("a&#34;b&#xD;"), format!("a&#34;b{MARK}#xD;"));
        let plain = "<List xmlns=\"http://s3/\"><Prefix></Prefix><Prefix>a/</Prefix><Key>a/.b</Key></List>";
        assert_eq!(mark(plain.into()), plain);
    }
}
