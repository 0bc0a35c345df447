//! The names on a web server's index page, and the page that follows it.

use html5gum::{DefaultEmitter, Error as HtmlError, Token, Tokenizer};
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use url::Url;

use super::failure::Failure;
use super::headers::next_link;
use super::store::{Cursor, Listed, Page};

/// Elements that hold a listing, and whose end tag may not be omitted.
const CONTAINERS: [&[u8]; 4] = [b"pre", b"table", b"ul", b"ol"];
/// Parameters by which pages are counted, and those by which a page names the place to go on from.
const PAGE_NUMBERS: [&str; 5] = ["page", "p", "offset", "start", "skip"];
const PAGE_TOKENS: [&str; 6] = ["marker", "cursor", "after", "page_token", "pagetoken", "continuation-token"];

#[derive(Default)]
struct Document {
    base: Option<String>,
    links: Vec<Link>,
    text: String,
    asks_for_password: bool,
    has_script: bool,
    has_end_tag: bool,
    ends_within_markup: bool,
}

struct Link {
    href: String,
    text: String,
    is_rel_next: bool,
}

/// Where a page came from.
pub struct Origin<'a> {
    pub url: &'a Url,
    /// The folder that is being listed. Its path ends with a slash.
    pub folder: &'a Url,
    pub headers: &'a HeaderMap,
    pub was_redirected: bool,
}

pub fn parse(html: &[u8], Origin { url, folder, headers, was_redirected }: Origin) -> Result<Page, Failure> {
    let document = Document::parse(html);
    // Without a length or chunks, a broken connection looks like the end of the page.
    let is_framed = ["content-length", "transfer-encoding"].iter().any(|name| headers.contains_key(*name));
    if !document.has_end_tag && (document.ends_within_markup || !is_framed) {
        return Err(Failure::Other("the folder's index page is cut off".into()));
    }
    let base = document.base.as_ref().and_then(|base| url.join(base).ok()).unwrap_or_else(|| url.clone());
    let links: Vec<_> =
        document.links.iter().filter_map(|it| Some((base.join(&it.href).ok()?, it))).collect();
    let next = next_link(headers).and_then(|link| url.join(link).ok()).or_else(|| next_page(url, &links));
    if next.as_ref().is_some_and(|next| next.origin() != url.origin()) {
        return Err(Failure::Other("the folder's index page goes on at another server".into()));
    }
    let entries =
        links.iter().filter(|(target, _)| Some(target) != next.as_ref() && target.path() != url.path());
    let entries: Vec<_> = entries.filter_map(|(target, _)| entry(folder, target)).collect();
    if document.asks_for_password && (was_redirected || entries.is_empty()) {
        return Err(Failure::WebPage);
    }
    if entries.is_empty() && next.is_none() && url.query().is_none() && !document.is_empty_index(folder) {
        return Err(Failure::Other("the server's page for this folder is no index of its files".into()));
    }
    let next = next.map(|page| Cursor::Link(Box::new((folder.clone(), page))));
    Ok(Page { entries, next, has_marker: false })
}

impl Document {
    fn parse(html: &[u8]) -> Self {
        let mut emitter = DefaultEmitter::default();
        // So that the text of a script is not taken for tags.
        emitter.naively_switch_states(true);
        let mut document = Self::default();
        let (mut depth, mut is_in_link) = (0, false);
        for token in Tokenizer::new_with_emitter(html, emitter).flatten() {
            match token {
                Token::StartTag(tag) => {
                    let attribute = |name: &str| tag.attributes.get(name.as_bytes()).map(|it| decode(it));
                    let has_word = |name, word| {
                        attribute(name)
                            .is_some_and(|it| it.to_lowercase().split_whitespace().any(|it| it == word))
                    };
                    let is_rel_next = has_word("rel", "next");
                    match (&tag.name[..], attribute("href")) {
                        (b"base", href) => document.base = document.base.take().or(href),
                        (name @ (b"a" | b"area" | b"link"), Some(href)) if name != b"link" || is_rel_next => {
                            document.links.push(Link { href, text: String::new(), is_rel_next });
                            is_in_link = name == b"a";
                        }
                        (b"input", _) => document.asks_for_password |= has_word("type", "password"),
                        (b"script", _) => document.has_script = true,
                        (name, _) => depth += i64::from(CONTAINERS.contains(&name)),
                    }
                }
                Token::EndTag(tag) => match &tag.name[..] {
                    b"a" => is_in_link = false,
                    b"body" | b"html" => document.has_end_tag = true,
                    name => depth -= i64::from(CONTAINERS.contains(&name)),
                },
                Token::String(text) => match document.links.last_mut().filter(|_| is_in_link) {
                    Some(link) => link.text += &decode(&text),
                    None => document.text += &decode(&text),
                },
                Token::Error(error) => {
                    document.ends_within_markup |=
                        matches!(*error, HtmlError::EofInTag | HtmlError::EofBeforeTagName)
                }
                _ => {}
            }
        }
        document.ends_within_markup |= depth > 0;
        document
    }

    /// Tells an empty folder's page from one that merely has no links to files, such as a catalogue's or an error's.
    fn is_empty_index(&self, folder: &Url) -> bool {
        let path = percent_decode_str(folder.path()).decode_utf8_lossy();
        let leads_up = |link: &Link| matches!(link.href.as_str(), ".." | "../");
        // A page with a script may be made in the browser.
        let is_blank = self.text.trim().is_empty() && self.links.is_empty() && !self.has_script;
        let names_folder = ["Index of", "Directory listing"].iter().any(|title| self.text.contains(title))
            || (path != "/" && self.text.contains(path.trim_end_matches('/')));
        is_blank || names_folder || self.links.iter().any(leads_up)
    }
}

/// A page that is not UTF-8 is most likely in the default encoding of browsers.
fn decode(bytes: &[u8]) -> String {
    let legacy = |_| encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0.into_owned();
    str::from_utf8(bytes).map_or_else(legacy, str::to_owned)
}

/// The link that is marked as the next page, or else the one to this page with the next higher number.
fn next_page(url: &Url, links: &[(Url, &Link)]) -> Option<Url> {
    let says_next = |target: &Url, link: &Link| {
        let words =
            link.text.trim_matches(|it: char| it.is_whitespace() || ">›»→".contains(it)).to_lowercase();
        // A file's link may say the same.
        let path = target.path();
        let is_page = path == url.path() || path.ends_with(".html") || path.contains("/page/");
        is_page && matches!(words.as_str(), "next" | "next page" | "more")
    };
    let value = |url: &Url, names: &[&str]| {
        let mut pairs = url.query_pairs();
        pairs.find(|(name, _)| names.contains(&&*name.to_lowercase())).map(|(_, value)| value.into_owned())
    };
    let number = |url: &Url| value(url, &PAGE_NUMBERS)?.parse::<u64>().ok();
    let others = || links.iter().filter(|(_, link)| !link.href.starts_with('#') && !link.href.is_empty());
    let others = || others().filter(|(target, _)| target.has_host());
    let marked = others().find(|(target, link)| link.is_rel_next || says_next(target, link));
    let pages = || others().map(|(target, _)| target).filter(|target| target.path() == url.path());
    let numbered = || {
        let later = pages().filter(|page| number(page) > number(url).or(Some(0)));
        // Further parameters may ask for another order.
        later.min_by_key(|page| (number(page), page.query_pairs().count()))
    };
    let token = |url: &Url| value(url, &PAGE_TOKENS).filter(|token| !token.is_empty());
    let by_token = || pages().find(|page| token(page).is_some() && token(page) != token(url));
    marked.map(|(target, _)| target).or_else(numbered).or_else(by_token).cloned()
}

/// The name in `folder` that a link leads to or through.
fn entry(folder: &Url, target: &Url) -> Option<(Vec<u8>, Listed)> {
    // Behind a proxy, a server may not know that it is reached by `https`.
    if (target.host(), target.port()) != (folder.host(), folder.port()) {
        return None;
    }
    let mut names = target.path_segments()?.map(|name| percent_decode_str(name).collect::<Vec<u8>>());
    for name in folder.path_segments()?.filter(|name| !name.is_empty()) {
        names.find(|name| !name.is_empty()).filter(|it| percent_decode_str(name).eq(it.iter().copied()))?;
    }
    let name = names.find(|name| !name.is_empty())?;
    Some((name, if names.next().is_some() { Listed::Folder } else { Listed::Object(None) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page_at(url: &str, html: &str) -> Result<Page, Failure> {
        let (url, folder) = (url.parse().unwrap(), "https://host/p q/".parse().unwrap());
        let headers = HeaderMap::from_iter([(http::header::CONTENT_LENGTH, html.len().into())]);
        parse(
            html.as_bytes(),
            Origin { url: &url, folder: &folder, headers: &headers, was_redirected: false },
        )
    }

    fn names(html: &str) -> Result<Vec<String>, Failure> {
        let shown = |(name, listed): (Vec<u8>, Listed)| {
            String::from_utf8(name).unwrap() + if matches!(listed, Listed::Folder) { "/" } else { "" }
        };
        Ok(page_at("https://host/p q/", html)?.entries.into_iter().map(shown).collect())
    }

    #[test]
    fn links_are_found_in_any_spelling_and_nowhere_else() {
        let html = r#"<link href=style.css><A Href = 'a&#x27;&eacute;&amp;'>x</A> <a href=b?download=1>b</a>
            <a href="/p%20q/c/">c</a> <a href="http://host/p q/d/deep">d</a> <a href="//other/p q/no">e</a>
            <a href="?C=N;O=D">Name</a> <a href=../>up</a> <a href=next>next</a> <a data-href="no">f</a>
            <!-- <a href="no"> --> <script>"<a href='no'>"</script>"#;
        assert_eq!(names(html).unwrap(), ["a'é&", "b", "c/", "d/", "next"]);
        assert_eq!(names("<base href=/><a href='p q/a'>a</a><a href=b>b</a>").unwrap(), ["a"]);
    }

    #[test]
    fn only_a_whole_index_is_a_listing() {
        for html in ["<pre></pre>", "<h1>Index of /p q</h1>", "<a href=../>up</a>"] {
            assert_eq!(names(html), Ok(Vec::new()), "{html}");
        }
        for html in [
            "<pre><a href=a>a</a>",
            "<a href=a>a</a><a hre",
            "<h1>Down for maintenance</h1>",
            "<script src=app.js></script>",
            "<h1>/p q/</h1><input type=password>",
        ] {
            assert!(names(html).is_err(), "{html}");
        }
    }

    #[test]
    fn the_next_page_is_found() {
        let next = |query: &str, html: &str| {
            let page =
                page_at(&format!("https://host/p q/{query}"), &format!("<a href=a>a</a>{html}")).unwrap();
            page.next.map(|next| {
                if let Cursor::Link(link) = next { link.1.query().unwrap().to_owned() } else { panic!() }
            })
        };
        assert_eq!(next("", "<link rel=next href=?x=1>").unwrap(), "x=1");
        assert_eq!(next("", "<a href=?x=1>Next &raquo;</a>").unwrap(), "x=1");
        assert_eq!(next("", "<a href=?marker=a>go on</a>").unwrap(), "marker=a");
        let numbers = "<a href=?page=9>9</a><a href=?page=3&sort=size>by size</a><a href=?page=3>3</a><a href=?page=1>1</a>";
        assert_eq!(next("?page=2", numbers).unwrap(), "page=3");
        assert_eq!(next("?page=9", numbers), None);
        assert_eq!(next("", "<a href=#>Next</a><a href=?C=M>Modified</a>"), None);
    }
}
