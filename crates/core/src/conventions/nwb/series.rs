//! NWB's TimeSeries, with all its subtypes: `data`, whose first axis is time in seconds.
//!
//! The values in their unit are `data * conversion * channel_conversion + offset`.

use super::type_of;
use crate::array::{indices, mapped};
use crate::conventions::coded::DOUBLE;
use crate::conventions::linear::{Linear, Term, number, one_number};
use crate::conventions::{Axis, AxisTraits, Object, Shared, held};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};

/// The axis that `channel_conversion` lies along, which the schema fixes.
const CHANNELS: usize = 1;

pub struct TimeSeries<'a> {
    group: Object<'a>,
    data: Object<'a>,
}

/// The scaling of a series's `data`, or of another dataset that has a `conversion`, such as a `manifold`.
pub fn scaling(dataset: &Object) -> Result<Option<Linear>> {
    if !dataset.is_called(b"data") && !dataset.has_attribute("conversion")? {
        return Ok(None);
    }
    let typed = dataset.ask_groups(|group, name| {
        let channels = || if name == b"data" { group.get("channel_conversion") } else { Ok(None) };
        group.text("neurodata_type")?.map(|kind| Ok((kind, channels()?))).transpose()
    })?;
    // An IndexSeries has the attributes, but the schema says that they are not used.
    let Some((_, channels)) = typed.filter(|(kind, _)| kind != b"IndexSeries") else { return Ok(None) };
    let mut scale = match channels {
        Some(channels) => Term::of(&channels, CHANNELS, dataset.array()?.shape())?,
        None => 1.0.into(),
    };
    scale.number *= number(dataset, "conversion")?.unwrap_or(1.0);
    let offset = number(dataset, "offset")?.unwrap_or(0.0).into();
    Ok(Linear { scale, offset, ..Linear::default() }.if_needed())
}

impl<'a> TimeSeries<'a> {
    /// Extensions name their own types, so a series is known by its members.
    pub fn of(group: &Object<'a>) -> Result<Option<Self>> {
        if !group.is_group() || type_of(group)?.is_none() {
            return Ok(None);
        }
        // A link that leads nowhere counts, so that it is reported when the times are needed.
        let has = |name: &[u8]| Ok::<_, Error>(group.reader.snapshot.link(group.id(), name)?.is_some());
        if !has(b"data")? || !(has(b"timestamps")? || has(b"starting_time")?) {
            return Ok(None);
        }
        Ok(group.get("data")?.filter(Object::is_dataset).map(|data| Self { group: group.clone(), data }))
    }

    /// The series whose `data` a dataset is.
    pub fn around(dataset: &Object<'a>) -> Result<Option<Self>> {
        if !dataset.is_dataset() || !dataset.is_called(b"data") {
            return Ok(None);
        }
        dataset.ask_groups(|group, name| if name == b"data" { Self::of(group) } else { Ok(None) })
    }

    /// A row for each time. `control` labels the times, where a series has it.
    pub fn table(&self) -> Result<Shared> {
        let mut columns = vec![(b"time".to_vec(), self.times()?.0), (b"data".to_vec(), self.data.values()?)];
        if let Some(control) = self.group.get("control")? {
            columns.push((b"control".to_vec(), control.array()?));
        }
        self.group.table(columns)
    }

    pub fn time(&self) -> Result<Axis> {
        let axis = Axis { name: Some(b"time".into()), ..Axis::default() };
        Ok(match self.times() {
            Ok((times, traits)) => Axis { labels: vec![times], numbers: traits, ..axis },
            Err(fault) => cancel::check().map(|()| Axis { fault: Some(fault), ..axis })?,
        })
    }

    fn times(&self) -> Result<(Shared, AxisTraits)> {
        let path = self.group.found.path_text();
        let Some(&count) = self.data.array()?.shape().first() else {
            return Err(Error::io(format!("the data of {path} has no axis of time")));
        };
        if self.group.reader.snapshot.link(self.group.id(), b"timestamps")?.is_some() {
            let times = self.group.require("timestamps")?.array()?;
            if times.shape() != [count] {
                let shape = times.shape();
                let reason = format!("has {count} rows of data, and timestamps of the shape {shape:?}");
                return Err(self.group.damaged(reason));
            }
            return Ok((times, AxisTraits::default()));
        }
        let starting = self.group.require("starting_time")?;
        let start = one_number(&held(&starting.array()?)?, &starting.found.path_text())?;
        // One sample needs no rate, and writers give it 0 or NaN.
        let rate = if count > 1 { number(&starting, "rate")?.filter(|&rate| rate > 0.0) } else { Some(1.0) };
        let rate =
            rate.ok_or_else(|| Error::io(format!("the starting_time of {path} has no rate above 0")))?;
        let times = mapped(indices(count), DOUBLE, move |sample, out, _| {
            let sample: u64 = bytemuck::pod_read_unaligned(sample.bytes);
            out.copy_from_slice(&(sample as f64 / rate + start).to_ne_bytes());
            Ok(())
        });
        Ok((times, AxisTraits { are_ascending: true, ..AxisTraits::default() }))
    }
}
