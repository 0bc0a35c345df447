//! The mappings of a virtual dataset.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::geometry::BlockSel;

/// Which part of which dataset supplies which part of the virtual one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mapping {
    /// `.` for the same file. In both names, `%b` stands for the number of a block and `%%` for `%`.
    pub file: Vec<u8>,
    pub dataset: Vec<u8>,
    pub target: Selection,
    pub source: Selection,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Selection {
    All,
    /// Evenly spaced blocks along each axis.
    Regular(Vec<BlockSel>),
    /// Anything else, known by the box around it.
    Within(Vec<BlockSel>),
    Nothing,
}

impl Selection {
    /// A count or block without limit is `null`.
    pub fn to_json(&self) -> Value {
        match self {
            Self::All => "all".into(),
            Self::Nothing => "none".into(),
            Self::Within(_) => "irregular".into(),
            Self::Regular(axes) => {
                let finite = |value| (value != BlockSel::ENDLESS).then_some(value);
                let each = |part: fn(&BlockSel) -> u64| axes.iter().map(part).map(finite).collect::<Vec<_>>();
                json!({"start": each(|a| a.start), "stride": each(|a| a.stride), "count": each(|a| a.count), "block": each(|a| a.length)})
            }
        }
    }
}
