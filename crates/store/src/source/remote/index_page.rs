//! The names on a web server's index page, and the index's other pages.

use html5gum::{DefaultEmitter, Error as HtmlError, Token, Tokenizer};
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use url::Url;

use super::failure::{Answer, Failure};
use super::headers::next_link;
use super::store::{Child, ListPage, NextPage};

/// Elements that hold a listing, and whose end tag may not be omitted.
const CONTAINERS: [&[u8]; 4] = [b"pre", b"table", b"ul", b"ol"];
/// What the names of parameters end in that choose a page, unless they have `page` in them.
const PAGE_PARAMETERS: [&str; 7] = ["offset", "start", "skip", "marker", "cursor", "after", "token"];
/// The first words of a pager's links.
const PAGER_WORDS: [&str; 8] = ["next", "more", "older", "newer", "previous", "prev", "first", "last"];
const ARROWS: &str = "<>‹›«»←→";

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
pub struct PageOrigin<'a> {
    pub url: &'a Url,
    /// The folder that is being listed. Its path ends with a slash.
    pub folder: &'a Url,
    pub headers: &'a HeaderMap,
    pub was_redirected: bool,
    /// Whether a redirect has led to a folder of another name, as one to `/login/` does.
    pub is_renamed: bool,
}

pub fn parse(html: &[u8], origin: PageOrigin) -> Answer<ListPage> {
    let PageOrigin { url, folder, headers, was_redirected, is_renamed } = origin;
    let document = Document::parse(html);
    // Without a length or chunks, a broken connection looks like the end of the page.
    let is_framed = ["content-length", "transfer-encoding"].iter().any(|name| headers.contains_key(*name));
    if !document.has_end_tag && (document.ends_within_markup || !is_framed) {
        return Err(Failure::other("the folder's index page is cut off"));
    }
    let base = document.base.as_ref().and_then(|base| url.join(base).ok()).unwrap_or_else(|| url.clone());
    let links: Vec<_> =
        document.links.iter().filter_map(|it| Some((base.join(&it.href).ok()?, it))).collect();
    let (pagers, others): (Vec<_>, Vec<_>) =
        links.iter().partition(|(target, link)| link.turns_page(target, url, folder));
    let others = || others.iter();
    let inside = others().filter(|(target, _)| target.path() != url.path());
    let mut entries: Vec<_> = inside.filter_map(|(target, _)| entry(folder, target)).collect();
    let names_a_file = others().any(|(target, link)| link.file_name(target).is_some());
    let is_index = document.has_title(folder) || (names_a_file && !entries.is_empty());
    if (document.asks_for_password && (was_redirected || entries.is_empty())) || (is_renamed && !is_index) {
        return Err(Failure::WebPage);
    }
    let is_at_folder = url.path() == folder.path();
    if entries.is_empty() && entry(folder, url).is_none() && !is_at_folder {
        // The link that led here was to something else, such as the next folder.
        return Ok(ListPage::default());
    }
    let mut pages: Vec<_> = pagers.into_iter().map(|(target, _)| target.clone()).collect();
    pages.extend(next_link(headers).and_then(|link| url.join(link).ok()));
    if pages.iter().any(|page| page.origin() != url.origin()) {
        return Err(Failure::other("the folder's index page goes on at another server"));
    }
    if entries.is_empty() && pages.is_empty() && url.query().is_none() && !document.is_empty_index(folder) {
        return Err(Failure::other("the server's page for this folder is no index of its files"));
    }
    // An index may send all downloads elsewhere. Its files are still listed, and fail unless the folder gives them.
    if is_at_folder && entries.iter().all(|(_, child)| matches!(child, Child::Folder)) {
        let elsewhere = others().filter(|(target, _)| entry(folder, target).is_none());
        let names = elsewhere.filter_map(|(target, link)| link.file_name(target));
        entries.extend(names.map(|name| (name.into(), Child::Object(None))));
    }
    let cursor = |mut page: Url| {
        page.set_fragment(None);
        NextPage::Link(Box::new((folder.clone(), page)))
    };
    Ok(ListPage { entries, linked: pages.into_iter().map(cursor).collect(), ..ListPage::default() })
}

impl Link {
    /// Whether it belongs to a pager: it leads to a page of this folder, and its label or its query says that it turns
    /// the page. A link that is marked as the next may lead anywhere. All such pages are read, each once.
    fn turns_page(&self, target: &Url, url: &Url, folder: &Url) -> bool {
        let text = self.text.trim().to_lowercase();
        let name = entry(folder, target).map(|(name, _)| decode(&name).to_lowercase());
        // nginx and Apache cut a long name short, and Python marks a symlink.
        let is_entry = name.as_deref().is_some_and(|name| match text.strip_suffix("..>") {
            Some(start) => name.starts_with(start),
            None => name == text.trim_end_matches(['/', '@']),
        });
        if self.href.is_empty() || self.href.starts_with('#') || !target.has_host() || is_entry {
            return false;
        }
        let is_filler = |it: char| it.is_whitespace() || ARROWS.contains(it);
        let label = text.trim_matches(is_filler);
        // As in "Next 100" and "Older files", but not "Last modified".
        let word = label.split(is_filler).next().filter(|&word| word != "last" || label.len() == word.len());
        let is_labelled = word.is_some_and(|word| PAGER_WORDS.contains(&word))
            || (!text.is_empty() && label.bytes().all(|byte| byte.is_ascii_digit()));
        let is_this_index = [url, folder].iter().any(|own| own.path() == target.path());
        match name {
            _ if self.is_rel_next => true,
            _ if target.origin() != url.origin() => false,
            _ if is_this_index => is_labelled || only_page_differs(target, url),
            Some(name) if word == Some("next") => name.contains(".htm") || name.starts_with("page"),
            Some(name) => {
                let is_page =
                    name.contains(".htm") && (name.starts_with("index") || name.starts_with("page"));
                is_labelled && (is_page || name == "page")
            }
            None => word == Some("next"),
        }
    }

    /// Its text, if that is the name of the file that it leads to.
    fn file_name(&self, target: &Url) -> Option<&str> {
        let text = self.text.trim();
        let last = percent_decode_str(target.path().rsplit('/').next()?).decode_utf8_lossy();
        let is_named =
            last == text || target.query_pairs().any(|(_, value)| value.rsplit('/').next() == Some(text));
        Some(text).filter(|text| is_named && std::path::Path::new(text).extension().is_some())
    }
}

/// Whether `target` has parameters that `url` lacks, and all of them choose a page.
fn only_page_differs(target: &Url, url: &Url) -> bool {
    let is_new = |pair: &_| url.query_pairs().all(|own| own != *pair);
    let names: Vec<_> = target.query_pairs().filter(is_new).map(|(name, _)| name.to_lowercase()).collect();
    let chooses_page = |name: &String| {
        name == "p" || name.contains("page") || PAGE_PARAMETERS.iter().any(|it| name.ends_with(it))
    };
    !names.is_empty() && names.iter().all(chooses_page)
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

    /// Whether it says that it is an index, or names the folder.
    fn has_title(&self, folder: &Url) -> bool {
        let path = percent_decode_str(folder.path()).decode_utf8_lossy();
        ["Index of", "Directory listing"].iter().any(|title| self.text.contains(title))
            || (path != "/" && self.text.contains(path.trim_end_matches('/')))
    }

    /// Tells an empty folder's page from one that merely has no links to files, such as a catalogue's or an error's.
    fn is_empty_index(&self, folder: &Url) -> bool {
        let leads_up = |link: &Link| matches!(link.href.as_str(), ".." | "../");
        // A page with a script may be made in the browser.
        let is_blank = self.text.trim().is_empty() && self.links.is_empty() && !self.has_script;
        is_blank || self.has_title(folder) || self.links.iter().any(leads_up)
    }
}

/// A page that is not UTF-8 is most likely in the default encoding of browsers.
fn decode(bytes: &[u8]) -> String {
    let legacy = |_| encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0.into_owned();
    str::from_utf8(bytes).map_or_else(legacy, str::to_owned)
}

/// The name in `folder` that a link leads to or through.
fn entry(folder: &Url, target: &Url) -> Option<(Vec<u8>, Child)> {
    // Behind a proxy, a server may not know that it is reached by `https`.
    if (target.host(), target.port()) != (folder.host(), folder.port()) {
        return None;
    }
    let mut names = target.path_segments()?.map(|name| percent_decode_str(name).collect::<Vec<u8>>());
    for name in folder.path_segments()?.filter(|name| !name.is_empty()) {
        names.find(|name| !name.is_empty()).filter(|it| percent_decode_str(name).eq(it.iter().copied()))?;
    }
    let name = names.find(|name| !name.is_empty())?;
    Some((name, if names.next().is_some() { Child::Folder } else { Child::Object(None) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page_at(url: &str, html: &str) -> Answer<ListPage> {
        let (url, folder) = (url.parse().unwrap(), "https://host/p q/".parse().unwrap());
        let headers = HeaderMap::from_iter([(http::header::CONTENT_LENGTH, html.len().into())]);
        parse(
            html.as_bytes(),
            PageOrigin {
                url: &url,
                folder: &folder,
                headers: &headers,
                was_redirected: false,
                is_renamed: false,
            },
        )
    }

    fn names(html: &str) -> Answer<Vec<String>> {
        let shown = |(name, child): (Vec<u8>, Child)| {
            String::from_utf8(name).unwrap() + if matches!(child, Child::Folder) { "/" } else { "" }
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
    fn a_pagers_links_are_told_from_all_others() {
        let page = |link: &str| page_at("https://host/p q/", &format!("<a href=a>a</a>{link}")).unwrap();
        for link in [
            "<link rel=next href=?x=1>",
            "<a href=?x=1>Next 100 &raquo;</a>",
            "<a href=?x=1>&raquo;</a>",
            "<a href=?marker=a>go on</a>",
            "<a href=?pageNumber=2><img></a>",
            "<a href=index2.html>2</a>",
            "<a href=page/2/>2</a>",
        ] {
            assert_eq!((page(link).linked.len(), page(link).entries.len()), (1, 1), "{link}");
        }
        for link in [
            "<a href=#>Next</a>",
            "<a href=?C=N;O=D>Name</a>",
            "<a href=?C=M;O=A>Last modified</a>",
            "<a href=?C=N&O=D>&darr;</a>",
            "<a href=?page=3&sort=size>by size</a>",
            "<a href=?download=zip&start=1>zip</a>",
            "<a href=/about.html>More</a>",
            "<a href=2/>2</a>",
            "<a href=run2.h5>2</a>",
            "<a href=index2.html>index2.html</a>",
            "<a href='next run of all.html'>next run..&gt;</a>",
        ] {
            assert!(page(link).linked.is_empty(), "{link}");
        }
    }
}
