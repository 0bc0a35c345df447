//! NWB and HDMF: tables and time series.

mod series;
mod table;

use super::linear::Linear;
use super::{Axis, Convention, Object, Shared};
use h5fs_base::error::Result;
use series::TimeSeries;

pub struct Nwb;

impl Convention for Nwb {
    fn name(&self) -> &'static str {
        "NWB"
    }

    fn decode(&self, object: &Object) -> Result<Option<Shared>> {
        if object.is_group() && object.has_attribute("colnames")? && type_of(object)?.is_some() {
            return table::decode(object).map(Some);
        }
        if object.is_dataset() && object.has_attribute("elements")? && table::is_enum(object)? {
            return table::categories(object).map(Some);
        }
        TimeSeries::of(object)?.map(|series| series.table()).transpose()
    }

    fn scaling(&self, dataset: &Object) -> Result<Option<Linear>> {
        series::scaling(dataset)
    }

    fn axes(&self, object: &Object) -> Result<Option<Vec<Axis>>> {
        if object.is_group() {
            return TimeSeries::of(object)?.map(|series| Ok(vec![series.time()?])).transpose();
        }
        let Some(series) = TimeSeries::around(object)? else { return Ok(None) };
        let mut axes = vec![series.time()?];
        axes.resize(object.array()?.shape().len(), Axis::default());
        Ok(Some(axes))
    }

    fn holds_more(&self, group: &Object) -> Result<bool> {
        Ok(TimeSeries::of(group)?.is_some())
    }
}

fn type_of(object: &Object) -> Result<Option<Vec<u8>>> {
    object.text("neurodata_type")?.map_or_else(|| object.text("data_type"), |name| Ok(Some(name)))
}
