//! The orders in which a drive can be told to read.

use std::ops::Range;

use entail_order::{CostModel, Geometry, ascending, plan, sltf};
use serde::Serialize;

/// Greedy choice among single files takes quadratic time, so larger batches join neighbours first.
const MAX_SINGLE_FILES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ordering {
    /// The product's solver.
    Tour,
    Arrival,
    Ascending,
    /// Shortest locate time first, with neighbours joined, by the model that the product fits.
    Sltf,
    /// The same among single files, as CTA does it.
    SltfByFile,
    /// Among single files and by CERN's model: CTA as it is.
    SltfCern,
}

impl Ordering {
    /// `extents` are in order of arrival.
    pub fn order(
        self,
        geometry: &Geometry,
        fitted: &CostModel,
        head: u64,
        extents: &[Range<u64>],
    ) -> Vec<usize> {
        let model = if self == Self::SltfCern { &CostModel::cern() } else { fitted };
        match self {
            Self::Tour => {
                plan(geometry, model, head, extents).steps.iter().map(|step| step.extent).collect()
            }
            Self::Arrival => (0..extents.len()).collect(),
            Self::Ascending => ascending(extents),
            Self::SltfByFile | Self::SltfCern if extents.len() <= MAX_SINGLE_FILES => {
                nearest_file_first(geometry, model, head, extents)
            }
            Self::Sltf | Self::SltfByFile | Self::SltfCern => sltf(geometry, model, head, extents),
        }
    }
}

fn nearest_file_first(
    geometry: &Geometry,
    model: &CostModel,
    mut head: u64,
    extents: &[Range<u64>],
) -> Vec<usize> {
    let mut left: Vec<usize> = (0..extents.len()).collect();
    let next = || {
        let locates_s =
            left.iter().map(|&file| model.locate_s(geometry, head, extents[file].start));
        let (nearest, _) = locates_s.enumerate().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let file = left.swap_remove(nearest);
        head = extents[file].end;
        Some(file)
    };
    std::iter::from_fn(next).collect()
}
