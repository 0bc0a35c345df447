//! One page of a bucket's listing, in the XML of S3 (both versions), Google or Azure.
//!
//! `object_store`'s parser is not used. It overlooks `IsTruncated`, takes any XML for an empty listing, and refuses a
//! whole page for one key such as `a//b`.

use std::time::SystemTime;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::failure::{Answer, Failure};
use super::headers::parse_date;
use super::store::{Child, ListPage, NextPage, Version};

#[derive(Deserialize)]
enum Document {
    ListBucketResult(S3Listing),
    EnumerationResults(AzureListing),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct S3Listing {
    contents: Vec<S3Object>,
    common_prefixes: Vec<S3Prefix>,
    is_truncated: Option<bool>,
    next_continuation_token: String,
    next_marker: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct S3Object {
    key: String,
    size: Option<u64>,
    last_modified: Option<String>,
    e_tag: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct S3Prefix {
    prefix: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AzureListing {
    blobs: Blobs,
    #[serde(default)]
    next_marker: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Blobs {
    blob: Vec<Blob>,
    blob_prefix: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: BlobName,
    #[serde(default)]
    properties: Properties,
}

#[derive(Deserialize)]
struct BlobName {
    #[serde(default, rename = "@Encoded")]
    is_encoded: bool,
    #[serde(default, rename = "$text")]
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Properties {
    #[serde(rename = "Content-Length")]
    len: Option<u64>,
    #[serde(rename = "Last-Modified")]
    modified: String,
    etag: Option<String>,
    resource_type: String,
}

type Keys = Vec<(String, Child)>;

/// The names directly below `prefix`.
pub fn parse(xml: &[u8], prefix: &str) -> Answer<ListPage> {
    // The parser's message may quote the page, and so the request.
    let document = quick_xml::de::from_reader(xml)
        .map_err(|_| Failure::other("the server's listing is cut off or malformed"))?;
    let (keys, next) = match document {
        Document::ListBucketResult(listing) => listing.into_keys()?,
        Document::EnumerationResults(listing) => listing.into_keys(),
    };
    let mut page = ListPage { next, ..ListPage::default() };
    for (key, child) in keys {
        match key.strip_prefix(prefix).map(|rest| (rest, rest.split_once('/'))) {
            None => {}
            Some(("", _)) => page.has_marker = true,
            Some((_, Some((folder, _)))) => page.entries.push((folder.into(), Child::Folder)),
            Some((name, None)) => page.entries.push((name.into(), child)),
        }
    }
    Ok(page)
}

fn object(len: Option<u64>, etag: Option<String>, modified: Option<SystemTime>) -> Child {
    Child::Object(len.map(|len| Version { len, etag, modified: modified.unwrap_or(SystemTime::UNIX_EPOCH) }))
}

impl S3Listing {
    fn into_keys(self) -> Answer<(Keys, Option<NextPage>)> {
        let objects = self.contents.into_iter().map(|it| {
            let modified = it.last_modified.and_then(|time| time.parse::<jiff::Timestamp>().ok());
            (it.key, object(it.size, it.e_tag, modified.and_then(|time| time.try_into().ok())))
        });
        let keys: Keys =
            objects.chain(self.common_prefixes.into_iter().map(|it| (it.prefix, Child::Folder))).collect();
        let next = match self.is_truncated {
            Some(false) => None,
            _ if !self.next_continuation_token.is_empty() => {
                Some(NextPage::Token(self.next_continuation_token))
            }
            _ if !self.next_marker.is_empty() => Some(NextPage::Marker(self.next_marker)),
            None => None,
            Some(true) => {
                let unfinished = || Failure::other("the server's listing stops short, with no way to go on");
                Some(NextPage::Marker(keys.iter().map(|(key, _)| key).max().ok_or_else(unfinished)?.clone()))
            }
        };
        Ok((keys, next))
    }
}

impl AzureListing {
    fn into_keys(self) -> (Keys, Option<NextPage>) {
        let key = |name: BlobName| match name.is_encoded {
            true => percent_decode_str(&name.text).decode_utf8_lossy().into_owned(),
            false => name.text,
        };
        let blobs = self.blobs.blob.into_iter().map(|Blob { name, properties: it }| {
            match it.resource_type.as_str() {
                "directory" => (key(name), Child::Folder),
                _ => (key(name), object(it.len, it.etag, parse_date(&it.modified))),
            }
        });
        let folders = self.blobs.blob_prefix.into_iter().map(|it| (key(it.name), Child::Folder));
        let next = Some(self.next_marker).filter(|marker| !marker.is_empty());
        (blobs.chain(folders).collect(), next.map(NextPage::Token))
    }
}
