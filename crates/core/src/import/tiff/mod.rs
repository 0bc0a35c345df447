//! `.tiff`: the samples as they are stored, with pages along the first axis or along those that the file names.
//!
//! Nothing is interpreted: a palette's indices stay indices, and "white is zero" inverts nothing. Colour is the
//! last axis, or comes before the rows if it is stored in planes.

mod attributes;
mod directory;
mod modulo;
mod ome;
mod page;
mod segment;
mod series;

use std::collections::HashSet;

use tiff::tags::Tag;

use super::incoming::{Batcher, PIECE, SparseBlocks};
use super::{Context, Form, Incoming, Input, Item, cells, damaged, pixels};
use attributes::TagAttributes;
use directory::{Ifd, Tiff};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::Datatype;
use page::Page;
use series::Series;

const SUB_IFDS: Tag = Tag::Unknown(330);
/// The bits of `NewSubfileType` for a copy of lower resolution, and for a mask.
const REDUCED: u64 = 1;
const MASK: u64 = 4;

/// Where the pages are described. Their lists of strips are read again when they are needed, as all of them
/// together can be large.
enum Pages {
    Listed(Vec<u64>),
    /// They are stored one after another, and only the first is described. MetaMorph does so, and ImageJ past 4
    /// GiB.
    Packed(Box<Page>),
}

pub fn open(input: &Input, context: &Context, _: Option<&Datatype>) -> Result<Item> {
    let tiff = Tiff::open(input)?;
    let (mut offsets, thumbnails) = without_thumbnails(&tiff)?;
    if !thumbnails.is_empty() {
        context.note(input, format_args!("left out {} copies of lower resolution", thumbnails.len()));
    }
    let (block, mut attributes) = check_pages(&tiff, &offsets)?;
    let directory = tiff.directory(offsets[0])?;
    let (first, description) = (Page::read(&tiff, &directory)?, series::description(&directory)?);
    if let Some(other) = ome::other_file(&description).filter(|_| context.options.is_only_source) {
        return Err(Error::invalid(format!(
            "it is one part of an OME-TIFF, and `{other}` is another; name them all, or give --append to take a part"
        )));
    }
    let packed = series::packed_pages(&directory, &description, &first);
    if (2..packed).contains(&(offsets.len() as u64)) {
        return Err(page::too_few(packed));
    }
    let is_packed = offsets.len() == 1 && packed > 1 && first.check_packed(packed, offsets[0], &tiff)?;
    let count = if is_packed { packed } else { offsets.len() as u64 };
    let (datatype, page_shape) = (first.datatype()?, first.shape());
    let file = ome::OmeFile { name: input.name(), pages: count, thumbnails: &thumbnails };
    let series = series::find(&directory, &description, &first, &file)?;
    // Absent tiles are regions of the last axes.
    let is_usable = block.is_none() || series.shape.ends_with(&page_shape);
    let Series { shape, axes, order } =
        if is_usable { series } else { Series::along(&[('I', count)], &first) };
    if let Some(order) = order.filter(|_| !is_packed) {
        offsets = order.iter().map(|&page| offsets[page as usize]).collect();
    }
    attributes.extend(axes.map(|axes| ("axes", axes)));
    attributes.extend(description.starts_with("ImageJ=").then(|| ("imagej", description.clone())));
    attributes
        .extend(Some(("description", series::remarks(&directory)?)).filter(|(_, text)| !text.is_empty()));
    let sparse = match block {
        Some(block) => Some(SparseBlocks {
            block: [&vec![1; shape.len() - block.len()], &block[..]].concat(),
            fill: Some(attributes::nodata(&directory, &datatype)?)
                .filter(|fill| !fill.is_empty())
                .unwrap_or_else(|| vec![0; datatype.size]),
        }),
        None => None,
    };
    if element_count(&shape).saturating_mul(datatype.size as u64) > i64::MAX as u64 {
        return Err(Error::new(ErrorKind::TooLarge, "the shape is too large"));
    }
    let has_frames = count > 1 || first.is_volume() || (shape.len() > page_shape.len() && shape[0] == 1);
    let form = if has_frames { Form::Frames } else { Form::Image };
    let page_elements = element_count(&page_shape);
    let page_bytes = page_elements * datatype.size as u64;
    // A part is several small pages, or a share of one of few large ones.
    let per_part = (PIECE as u64 / page_bytes).max(1);
    let shares = (4 * context.threads as u64 / count).min(page_bytes / PIECE as u64).max(1);
    let pages = if is_packed { Pages::Packed(first.into()) } else { Pages::Listed(offsets) };
    let (input, size, whole) = (input.clone(), datatype.size, shape.clone());
    let incoming =
        Incoming::new(form, datatype, shape, count.div_ceil(per_part) * shares, move |part, sink| {
            let (tiff, mut batcher) = (Tiff::open(&input)?, Batcher::new(&whole, size, 0, sink));
            let (start, share) = (part / shares * per_part, part % shares);
            for number in start..count.min(start + per_part) {
                let page = match &pages {
                    Pages::Listed(offsets) => Page::read(&tiff, &tiff.directory(offsets[number as usize])?)?,
                    Pages::Packed(first) => first.moved_on(number),
                };
                (page.bands() * share / shares..page.bands() * (share + 1) / shares)
                    .try_for_each(|band| {
                        page.read_band(&tiff.file, band, number * page_elements, &mut batcher)
                    })
                    .map_err(|error| error.about(format_args!("page {}", number + 1)))?;
            }
            batcher.flush()
        });
    Ok(Item::Dataset(Incoming { attributes, sparse, ..incoming }))
}

fn area(directory: &Ifd) -> Result<u64> {
    Ok(directory.number(Tag::ImageWidth, 0)?.saturating_mul(directory.number(Tag::ImageLength, 0)?))
}

/// The offsets of the pages' IFDs, and the page numbers of the thumbnails that are left out: pages that are
/// marked as reduced and are smaller than the largest.
fn without_thumbnails(tiff: &Tiff) -> Result<(Vec<u64>, Vec<u64>)> {
    let (mut pages, mut seen, mut next) = (Vec::new(), HashSet::new(), tiff.first);
    while next != 0 {
        cancel::check()?;
        if !seen.insert(next) {
            return Err(damaged("its pages form a loop"));
        }
        let mut look = || {
            let directory = tiff.directory(next)?;
            let (kind, own) = (directory.number(Tag::NewSubfileType, 0)?, area(&directory)?);
            if kind & MASK != 0 {
                return Err(Error::invalid(
                    "it is a mask of the valid pixels; save the file with a value for no data",
                ));
            }
            for offset in directory.numbers(SUB_IFDS)?.into_iter().filter(|&offset| offset != 0) {
                if area(&tiff.directory(offset)?)? >= own {
                    return Err(Error::invalid("it has a further image in a SubIFD; save that as a page"));
                }
            }
            pages.push((next, own, kind & REDUCED != 0));
            Ok(directory.next)
        };
        next = look().map_err(|error| error.about(format_args!("page {}", seen.len())))?;
    }
    let largest =
        pages.iter().map(|&(_, area, _)| area).max().ok_or_else(|| Error::invalid("it has no pages"))?;
    let is_thumbnail = |&(_, area, is_reduced): &(u64, u64, bool)| is_reduced && area < largest;
    let thumbnails = (0..).zip(&pages).filter(|(_, page)| is_thumbnail(page)).map(|(n, _)| n).collect();
    pages.retain(|page| !is_thumbnail(page));
    // Zeiss's LSM lets its offsets wrap round, and they then lead to other pages' values.
    if tiff.offset_size == 4 && tiff.size > u32::MAX.into() && pages.len() > 1 {
        return Err(Error::invalid("its offsets do not reach past 4 GiB; save it as BigTIFF"));
    }
    Ok((pages.iter().map(|&(offset, ..)| offset).collect(), thumbnails))
}

/// Checks that all pages can be read, and are alike. Gives the shape of any strips or tiles that are absent, and
/// the attributes of the first page.
fn check_pages(tiff: &Tiff, offsets: &[u64]) -> Result<(Option<Vec<u64>>, TagAttributes)> {
    let (mut block, mut first) = (None, None::<(String, TagAttributes)>);
    for (&offset, number) in offsets.iter().zip(1..) {
        cancel::check()?;
        let look = || {
            let directory = tiff.directory(offset)?;
            let page = Page::read(tiff, &directory)?;
            page.check_readable()?;
            let description = series::description(&directory)?;
            let packed = series::packed_pages(&directory, &description, &page);
            match packed > 1 && !description.starts_with("ImageJ=") {
                true if offsets.len() > 1 && packed != offsets.len() as u64 => {
                    return Err(Error::invalid("it is a stack of its own; save each series as a file"));
                }
                true if offsets.len() == 1 && !page.is_streamed() => {
                    return Err(Error::invalid(
                        "it is a stack of compressed planes; save it as a TIFF of pages",
                    ));
                }
                // The byte count of ImageJ's only page may be that of all, cut to 32 bits.
                _ if packed > 1 && offsets.len() == 1 && page.is_streamed() => {}
                _ => page.check_within(tiff.size)?,
            }
            let datatype = page.datatype()?;
            let form = format!("{:?} of {}", page.shape(), cells::type_name(&datatype));
            Ok((page.sparse_block(), form, attributes::of(&directory, &datatype)?))
        };
        let (own_block, form, attributes) =
            look().map_err(|error| error.about(format_args!("page {number}")))?;
        block = block.or(own_block);
        let (usual, usual_attributes) = first.get_or_insert_with(|| (form.clone(), attributes.clone()));
        if form != *usual {
            return Err(Error::invalid(format!("page {number} is {form}, and the first is {usual}")));
        }
        // Many programs give such tags only to the first page.
        if let Some((name, _)) =
            attributes.iter().find(|it| pixels::changes_meaning(it.0) && !usual_attributes.contains(it))
        {
            return Err(Error::invalid(format!("page {number} and the first differ in their {name}")));
        }
    }
    Ok((block, first.map(|(_, attributes)| attributes).unwrap_or_default()))
}
