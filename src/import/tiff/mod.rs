//! `.tiff`: the samples as they are stored, with pages along the first axis.
//!
//! Nothing is interpreted: a palette's indices stay indices, and "white is zero" inverts nothing. Colour is the
//! last axis, or comes before the rows if it is stored in planes.

mod page;
mod segment;

use std::collections::HashSet;

use tiff::decoder::Decoder;
use tiff::tags::IfdPointer;

use super::incoming::{PIECE, Run};
use super::{Context, Form, Incoming, Input, Item, cells, damaged};
use crate::cancel;
use crate::error::{Error, Result};
use crate::geometry::element_count;
use crate::model::Datatype;
use page::Page;

/// Where the pages are described. Their lists of strips are read again when they are needed, as all of them
/// together can be large.
enum Pages {
    Listed(Vec<IfdPointer>),
    /// They lie one after another, and only the first is described. ImageJ does so past 4 GiB.
    Packed(Box<Page>),
}

pub fn open(input: &Input, context: &Context, _: Option<&Datatype>) -> Result<Item> {
    let (pointers, first, sparse_block) = list_pages(input, context)?;
    let claimed = claimed_pages(&first);
    let (count, pages) = match claimed {
        Some(count @ 2..) if pointers.len() == 1 => {
            first.moved_on(count - 1)?.check_within(input.size())?;
            (count, Pages::Packed(first.clone().into()))
        }
        Some(count) if count > pointers.len() as u64 => {
            return Err(damaged(format_args!(
                "it says that it has {count} pages, and has {}",
                pointers.len()
            )));
        }
        _ => (pointers.len() as u64, Pages::Listed(pointers)),
    };
    let (datatype, page_shape) = (first.datatype()?, first.shape());
    let has_pages = count > 1 || described_shape(&first) == Some([&[1][..], &page_shape].concat());
    let shape = if has_pages { [&[count][..], &page_shape].concat() } else { page_shape.clone() };
    let sparse_block = sparse_block.map(|block| [&vec![1; shape.len() - block.len()], &block[..]].concat());
    if shape
        .iter()
        .try_fold(datatype.size as u64, |bytes, &side| bytes.checked_mul(side))
        .is_none_or(|bytes| bytes > i64::MAX as u64)
    {
        return Err(Error::new(libc::EFBIG, "the shape is too large"));
    }
    let page_elements = element_count(&page_shape);
    let page_bytes = page_elements.saturating_mul(datatype.size as u64);
    // A part is several small pages, or a share of one of few large ones.
    let per_part = (PIECE as u64 / page_bytes).max(1);
    let shares = (4 * context.threads as u64 / count).min(page_bytes / PIECE as u64).max(1);
    let form = if has_pages { Form::Frames } else { Form::Image };
    let (input, size, whole) = (input.clone(), datatype.size, shape.clone());
    let incoming =
        Incoming::new(form, datatype, shape, count.div_ceil(per_part) * shares, move |part, sink| {
            let (file, mut decoder) = (input.file()?, Decoder::new(input.reader()?).map_err(damaged)?);
            let (start, share) = (part / shares * per_part, part % shares);
            let mut page = |number: u64| match &pages {
                Pages::Listed(pointers) => Page::read(&mut decoder, pointers[number as usize]),
                Pages::Packed(first) => first.moved_on(number),
            };
            let bands = |page: &Page| page.bands() * share / shares..page.bands() * (share + 1) / shares;
            let skipped = if share == 0 {
                0
            } else {
                page(start).map(|page| page.elements_before(bands(&page).start))?
            };
            let mut run = Run::new(&whole, size, start * page_elements + skipped, sink);
            for number in start..count.min(start + per_part) {
                let page = page(number)?;
                bands(&page)
                    .try_for_each(|band| page.read_band(&file, band, &mut run))
                    .map_err(|error| error.about(format_args!("page {}", number + 1)))?;
            }
            run.flush()
        });
    Ok(Item::Dataset(Incoming { attributes: first.attributes, sparse_block, ..incoming }))
}

/// The pages that are no thumbnails, the first of them, and the shape of any strips or tiles that are absent. All
/// pages have one shape and type.
fn list_pages(input: &Input, context: &Context) -> Result<(Vec<IfdPointer>, Page, Option<Vec<u64>>)> {
    let mut decoder = Decoder::new(input.reader()?).map_err(damaged)?;
    let (mut pointers, mut seen, mut first) = (Vec::new(), HashSet::new(), None::<Page>);
    let mut sparse_block = None;
    let mut next = decoder.ifd_pointer();
    while let Some(pointer) = next {
        cancel::check()?;
        if !seen.insert(pointer.0) {
            return Err(damaged("its pages form a loop"));
        }
        let about_page = |error: Error| error.about(format_args!("page {}", seen.len()));
        let page = Page::read(&mut decoder, pointer).map_err(about_page)?;
        next = page.next;
        if page.is_thumbnail && (next.is_some() || first.is_some()) {
            continue;
        }
        page.check_within(input.size()).and_then(|()| page.check_readable()).map_err(about_page)?;
        let form = |page: &Page| {
            Ok::<_, Error>(format!("{:?} of {}", page.shape(), cells::type_name(&page.datatype()?)))
        };
        let own = form(&page).map_err(about_page)?;
        sparse_block = sparse_block.or_else(|| page.sparse_block());
        let usual = form(first.get_or_insert(page))?;
        if own != usual {
            return Err(Error::invalid(format!("page {} is {own}, and the first is {usual}", seen.len())));
        }
        pointers.push(pointer);
    }
    if seen.len() > pointers.len() {
        context.note(input, format_args!("left out {} thumbnails or masks", seen.len() - pointers.len()));
    }
    Ok((pointers, first.ok_or_else(|| damaged("it has no pages"))?, sparse_block))
}

/// The shape that tifffile and h5fs note in the first page's description.
fn described_shape(first: &Page) -> Option<Vec<u64>> {
    let description: serde_json::Value = serde_json::from_str(&first.description).ok()?;
    description.get("shape")?.as_array()?.iter().map(serde_json::Value::as_u64).collect()
}

/// How many pages the description of ImageJ or of tifffile says that there are.
fn claimed_pages(first: &Page) -> Option<u64> {
    if first.description.starts_with("ImageJ=") {
        return first.description.lines().find_map(|line| line.strip_prefix("images=")?.trim().parse().ok());
    }
    // Programs that rewrite a part of a file keep its description, so a shape alone proves nothing.
    let is_truncated = first.description.contains("\"truncated\": true");
    Some(element_count(&described_shape(first).filter(|_| is_truncated)?) / element_count(&first.shape()))
}
